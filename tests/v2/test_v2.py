"""Paddle 2's spellings: what can't be recorded, such as files, draws, errors and the dialects themselves."""

import io
import subprocess
import sys

import numpy as np
import pytest

from fluid_on_torch.compat.importer.facade import facade
from fluid_on_torch.core import dialect
from fluid_on_torch.dygraph.base import guard

paddle = facade("paddle")


@pytest.fixture(autouse=True)
def eager_2_6(monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS["2.6"])
    with guard():
        paddle.seed(0)
        yield


def train(model, optimizer, schedule, steps):
    for _ in range(steps):
        model(paddle.ones([2, 3])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()


def test_training_resumes_from_saved_state(tmp_path):
    def build():
        with paddle.utils.unique_name.guard():
            model = paddle.nn.Linear(3, 2)
        schedule = paddle.optimizer.lr.LinearWarmup(paddle.optimizer.lr.StepDecay(0.1, 2), 2, 0.0, 0.1)
        return model, paddle.optimizer.AdamW(schedule, parameters=model.parameters()), schedule

    first, second = build(), build()
    with paddle.utils.unique_name.guard():
        train(*first, 3)
    for index in (0, 1):
        paddle.save(first[index].state_dict(), tmp_path / "state")
        second[index].set_state_dict(paddle.load(tmp_path / "state"))
    with paddle.utils.unique_name.guard():
        train(*second, 3)
    train(*first, 3)
    np.testing.assert_array_equal(first[0].weight.numpy(), second[0].weight.numpy())


def test_a_nest_keeps_tensors_and_arrays_apart():
    file = io.BytesIO()
    paddle.save({"tensors": [paddle.to_tensor([1.5])], "array": np.arange(2), "epoch": 3}, file)
    file.seek(0)
    loaded = paddle.load(file)
    assert paddle.is_tensor(loaded["tensors"][0]) and loaded["tensors"][0].tolist() == [1.5]
    assert type(loaded["array"]) is np.ndarray and loaded["epoch"] == 3


def test_the_default_dtype_reaches_parameters_and_numbers():
    paddle.set_default_dtype("float64")
    try:
        made = [paddle.nn.Linear(1, 1).weight, paddle.nn.BatchNorm2D(1)._mean, paddle.to_tensor(0.1), paddle.rand([1])]
    finally:
        paddle.set_default_dtype("float32")
    assert {tensor.dtype for tensor in made} == {paddle.float64}


def test_a_converted_layer_still_trains():
    layer = paddle.nn.Linear(2, 1).to(dtype="float64")
    layer(paddle.ones([3, 2], "float64")).sum().backward()
    assert layer.weight.grad.dtype == paddle.float64 and layer.weight.grad.tolist() == [[3], [3]]


def test_dropout_drops_whole_channels_until_eval():
    layer, x = paddle.nn.Dropout2D(0.5), paddle.ones([8, 8, 2, 2])
    assert set(layer(x).sum([2, 3]).flatten().tolist()) == {0, 8}
    layer.eval()
    assert paddle.equal_all(layer(x), x)


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (lambda: paddle.nn.Linear(100, 300), (2 / 400) ** 0.5),
        (lambda: paddle.nn.Conv2D(50, 50, 3, groups=2), (2 / 450) ** 0.5),
        (lambda: paddle.nn.Linear(100, 300, paddle.nn.initializer.KaimingUniform()), (2 / 100) ** 0.5),
        (lambda: paddle.nn.Linear(100, 300, paddle.nn.initializer.Orthogonal(2)), 2 / 300**0.5),
    ],
)
def test_initial_weights_have_their_deviation(make, deviation):
    assert make().weight.numpy().std() == pytest.approx(deviation, rel=0.03)


def test_a_dirac_filter_passes_its_input_on():
    x = paddle.randn([1, 2, 3, 3])
    layer = paddle.nn.Conv2D(2, 2, 3, padding=1, weight_attr=paddle.nn.initializer.Dirac())
    np.testing.assert_allclose(layer(x).numpy(), x.numpy(), atol=1e-6)


def test_attention_with_a_cache_is_causal_attention():
    layer, x = paddle.nn.MultiHeadAttention(4, 2), paddle.randn([2, 3, 4])
    whole, cache = layer(x, attn_mask=paddle.tril(paddle.ones([3, 3])).astype("bool")), layer.gen_cache(x)
    for step in range(3):
        out, cache = layer(x[:, step : step + 1], cache=cache)
        np.testing.assert_allclose(out.numpy()[:, 0], whole.numpy()[:, step], atol=1e-5)


def test_pos_weight_scales_the_positive_labels():
    logits, labels = paddle.to_tensor([-2.0, -2.0]), paddle.to_tensor([1.0, 0.0])
    losses = paddle.nn.BCEWithLogitsLoss(reduction="none", pos_weight=paddle.to_tensor([3.0]))(logits, labels)
    np.testing.assert_allclose(losses.numpy(), [3 * np.log1p(np.exp(2)), np.log1p(np.exp(-2))], rtol=1e-5)


def test_each_row_of_a_gather_gets_its_own_gradient():
    x = paddle.to_tensor(np.zeros((2, 2), "float32"), stop_gradient=False)
    (paddle.gather(x, paddle.to_tensor([1, 1]), 1) * paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]])).sum().backward()
    assert x.grad.tolist() == [[0, 3], [0, 7]]


def test_data_sets_combine():
    numbers = paddle.io.TensorDataset([paddle.arange(5)])
    parts = paddle.io.random_split(paddle.io.ComposeDataset([numbers, numbers]), [0.5, 0.5])
    batches = paddle.io.DataLoader(paddle.io.ConcatDataset(parts), batch_size=5, num_workers=1)
    ((first, second),) = batches
    assert [len(part) for part in parts] == [3, 2]
    assert sorted(first.tolist()) == list(range(5)) and first.tolist() == second.tolist()


def test_workers_draw_different_numbers():
    class Noise(paddle.io.Dataset):
        def __getitem__(self, index):
            return np.random.rand(1)

        def __len__(self):
            return 4

    assert len({batch.item() for batch in paddle.io.DataLoader(Noise(), num_workers=2)}) == 4


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: paddle.static.data("x", [1]), AssertionError, "enable_static"),
        (lambda: paddle.to_tensor([1.0], stop_gradient=False).scale_(2), ValueError, "a leaf that needs a gradient"),
        (lambda: paddle.nn.BatchNorm2D(2)(paddle.ones([2, 2])), ValueError, r"4 axes, got the shape \[2, 2\]"),
        (lambda: paddle.nn.ReLU(inplace=True), TypeError, "ReLU.*inplace"),
        (lambda: paddle.optimizer.Adam(beta1=1.0, parameters=[]), ValueError, "beta1"),
        (lambda: paddle.optimizer.SGD(parameters=[{"params": [], "lr": 1.0}]), ValueError, "got lr"),
        (lambda: paddle.save(paddle.nn.ReLU(), io.BytesIO()), ValueError, "state_dict"),
        (lambda: paddle.set_device("xpu"), ValueError, "xpu"),
        (lambda: paddle.warp, AttributeError, "outside what fluid_on_torch covers"),
    ],
)
def test_errors_name_their_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(("api", "printed"), [("2.3", "2.3.2 True [1] (1,)"), ("2.6", "2.6.2 True [] ()")])
def test_a_dialect_sets_the_mode_the_methods_and_the_scalars(api, printed, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy, paddle\n"
        "total = paddle.fluid.dygraph.to_variable(numpy.ones(2)).sum()\n"
        "facts = paddle.__version__, paddle.in_dynamic_mode(), total.shape\n"
        "paddle.enable_static()\n"
        "print(*facts, paddle.static.data('x', [None, 2]).mean().shape)\n"
    )
    command = [sys.executable, "-m", "fluid_on_torch", "run", "--api", api, str(script)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == printed


def test_scripts_that_also_serve_paddle_3_take_their_older_branch():
    assert not paddle.framework.in_pir_mode() and not paddle.base.framework.use_pir_api()
    assert paddle.framework.in_dynamic_or_pir_mode() == paddle.in_dynamic_mode()


def test_a_programs_state_goes_through_a_file_and_back(tmp_path):
    paddle.enable_static()
    main, startup, scope = paddle.static.Program(), paddle.static.Program(), paddle.static.Scope()
    with paddle.static.program_guard(main, startup):
        layer = paddle.nn.Linear(2, 1)
        paddle.optimizer.Momentum(0.5).minimize(paddle.mean(layer(paddle.ones([1, 2]))))
    paddle.static.Executor().run(startup, scope=scope)
    layer.weight.set_value(np.float32([[1], [2]]), scope)
    assert set(main.state_dict("param", scope)) == {layer.weight.name, layer.bias.name}
    assert len(main.state_dict("opt", scope)) == 3
    paddle.save(main.state_dict(scope=scope), str(tmp_path / "state"))
    paddle.static.Executor().run(main, scope=scope)
    assert np.array(layer.weight.get_value(scope)).tolist() == [[0.5], [1.5]]
    with pytest.warns(UserWarning, match="not loaded") as caught:
        main.set_state_dict(paddle.load(str(tmp_path / "state")) | {"stray": 1, layer.bias.name: np.ones(3)}, scope)
    assert len(caught) == 2 and np.array(layer.weight.get_value(scope)).tolist() == [[1], [2]]
