"""Mixed precision: the dtypes that ops really run in, skipped steps, and how near float32 the losses stay."""

import re
from pathlib import Path

import numpy as np
import paddle
import paddle.fluid as fluid
import pytest
import torch
from paddle.fluid.contrib import mixed_precision

from fluid_on_torch.core import dialect

RANDOM = np.random.RandomState(0)
FEED = {"image": RANDOM.randn(8, 2, 5, 5).astype("float32"), "label": RANDOM.randint(0, 3, (8, 1)).astype("int64")}


def classifier():
    fluid.default_startup_program().random_seed = 3
    image = fluid.layers.scale(fluid.data("image", [None, 2, 5, 5]), 1.0)
    with mixed_precision.fp16_guard():
        hidden = fluid.layers.batch_norm(fluid.layers.conv2d(image, 4, 3), act="relu")
        hidden = fluid.layers.layer_norm(fluid.layers.fc(hidden, 6))
    probabilities, label = fluid.layers.fc(hidden, 3, act="softmax"), fluid.data("label", [None, 1], "int64")
    fluid.layers.accuracy(probabilities, label)
    return fluid.layers.mean(fluid.layers.cross_entropy(probabilities, label))


def start(optimizer, loss):
    test_program, executor = fluid.default_main_program().clone(for_test=True), fluid.Executor()
    optimizer.minimize(loss)
    executor.run(fluid.default_startup_program())
    if hasattr(optimizer, "amp_init"):
        optimizer.amp_init(fluid.CPUPlace(), test_program=test_program)
    return executor, test_program


def dtypes_run(executor):
    """What each forward op of the main Program really gave, which must be what it declares."""
    block = fluid.default_main_program().global_block()
    ops = [op for op in block.ops if op.attr("op_role") == 0 and op.type != "cast"]
    names = [next(iter(op._outputs.values()))[0] for op in ops]
    found = executor.run(feed=FEED, fetch_list=names, return_numpy=False)
    assert [tensor._dtype() for tensor in found] == [block.var(name).dtype for name in names]
    return [op.type for op, tensor in zip(ops, found) if tensor.data.element_size() == 2], found


LOW = ["conv2d", "elementwise_add", "batch_norm", "relu", "mul", "elementwise_add"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [*LOW, "mul", "elementwise_add"]),
        ({"use_bf16": True}, [*LOW, "mul", "elementwise_add"]),
        ({"amp_lists": mixed_precision.CustomOpLists(["layer_norm"], ["conv2d"])}, [*LOW[4:], "layer_norm", *LOW[4:]]),
        ({"amp_lists": mixed_precision.CustomOpLists(custom_black_varnames=["fc_1.w_0"])}, LOW),
        ({"use_pure_fp16": True}, [*LOW, "layer_norm"]),
    ],
)
def test_ops_run_in_the_listed_precision(options, expected):
    executor, _ = start(mixed_precision.decorate(fluid.optimizer.SGD(0.1), **options), classifier())
    low, tensors = dtypes_run(executor)
    assert low == expected
    assert (torch.bfloat16 if "use_bf16" in options else torch.float16) in {tensor.data.dtype for tensor in tensors}
    weights = [fluid.global_scope().value(name).dtype for name in ("fc_0.w_0", "batch_norm_0.w_0", "fc_1.w_0")]
    assert weights == [torch.float16 if "use_pure_fp16" in options else torch.float32, torch.float32, torch.float32]


WAYS = {
    "mixed": lambda inner: mixed_precision.decorate(inner, init_loss_scaling=128.0),
    "pure": lambda inner: mixed_precision.decorate(inner, init_loss_scaling=128.0, use_pure_fp16=True),
    "whole": lambda inner: paddle.static.amp.decorate(inner, level="O2", init_loss_scaling=128.0),
    "bf16": mixed_precision.bf16.decorate_bf16,
    "pure bf16": lambda inner: mixed_precision.bf16.decorate_bf16(inner, use_pure_bf16=True, use_bf16_guard=False),
}


@pytest.mark.parametrize("api", ["1.8", "2.3"])
@pytest.mark.parametrize("way", WAYS)
def test_losses_stay_near_those_of_float32(way, api, monkeypatch):
    def losses(decorate):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            loss, clip = classifier(), fluid.clip.GradientClipByGlobalNorm(1.0)
            inner = fluid.contrib.optimizer.Momentum(0.02, 0.9, grad_clip=clip, multi_precision=True)
            executor, test_program = start(decorate(inner), loss)
            programs = [fluid.default_main_program()] * 5 + [test_program]
            fetched = [executor.run(program, fed(program), [loss.name], return_numpy=False) for program in programs]
            return [tensor.data.item() for (tensor,) in fetched]

    def fed(program):
        convert = {"FP32": np.float32, "FP16": np.float16, "BF16": mixed_precision.bf16.convert_float_to_uint16}
        return FEED | {"image": convert[program.global_block().var("image").dtype.name](FEED["image"])}

    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[api])
    full, low = losses(lambda inner: inner), losses(WAYS[way])
    assert low != full and full[4] < 0.9 * full[0]
    assert low == pytest.approx(full, rel=0.05 if "bf16" in way else 0.01)


@pytest.mark.parametrize(("api", "scales"), [("1.8", [8, 8, 8, 4, 4, 4, 8]), ("2.3", [8, 8, 4, 4, 4, 8, 8])])
@pytest.mark.parametrize("name", ["Momentum", "Adam", "Adamax"])
def test_an_overflow_skips_the_step_and_lowers_the_scale(name, api, scales, monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[api])
    loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [1, 2]), 1))
    inner = getattr(fluid.optimizer, name)(0.1, 0.9, regularization=fluid.regularizer.L2Decay(0.1))
    optimizer = mixed_precision.decorate(inner, None, 8.0, 2, 2, 2.0, 0.5)
    executor, _ = start(optimizer, loss)
    names, seen = ["fc_0.w_0", *inner.get_opti_var_name_list()], []
    for x in (1, 6e4, 6e4, 6e4, 1, 1, 1):
        before = [fluid.global_scope().value(name).clone() for name in names]
        seen += executor.run(feed={"x": np.full((1, 2), x, "float32")}, fetch_list=[optimizer.get_loss_scaling()])
        assert all(map(torch.equal, before, map(fluid.global_scope().value, names))) == (x > 1)
    assert np.concatenate(seen).tolist() == scales


def test_what_a_branch_reads_stays_in_float32():
    x = fluid.data("x", [1, 2])
    hidden = fluid.layers.fc(fluid.layers.fc(x, 2), 2)
    loss = fluid.layers.mean(fluid.layers.cond(fluid.layers.mean(x) > 0, lambda: hidden * x, lambda: hidden + x))
    executor, _ = start(mixed_precision.decorate(fluid.optimizer.SGD(0.1), init_loss_scaling=2.0), loss)
    found = executor.run(feed={"x": np.ones((1, 2), "float32")}, fetch_list=["fc_0.tmp_1", hidden, "fc_0.w_0@GRAD"])
    assert [array.dtype.name for array in found] == ["float16", "float32", "float32"] and found[2].any()


def test_the_pure_mode_leaves_a_hand_made_schedule_in_float32():
    rate = 1e-9 * fluid.layers.cast(fluid.layers.autoincreased_step_counter(), "float32")
    optimizer = mixed_precision.decorate(fluid.optimizer.SGD(rate), use_pure_fp16=True, use_fp16_guard=False)
    executor, _ = start(optimizer, fluid.layers.mean(fluid.layers.fc(fluid.data("x", [1, 2]), 1)))
    assert executor.run(feed={"x": np.ones((1, 2), "float16")}, fetch_list=[rate])[0] == np.float32(1e-9)


def test_auto_cast_follows_its_lists_and_nests():
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(np.ones((2, 2), "float32"))
        product = lambda: fluid.layers.matmul(x, x)  # noqa: E731
        with fluid.dygraph.amp_guard():
            results = [
                product(),
                fluid.layers.relu(product()),
                fluid.layers.elementwise_add(product(), x),
                fluid.layers.softmax(product()),
            ]
            with fluid.dygraph.amp_guard(False):
                results.append(product())
            with paddle.amp.auto_cast(custom_white_list=["exp"], custom_black_list=["matmul"], dtype="bfloat16"):
                results += [product(), fluid.layers.exp(x)]
            with paddle.amp.auto_cast(level="O2"):
                results.append(x + x)
        results.append(product())
        names = [result.dtype.name for result in results]
    assert names == ["FP16", "FP16", "FP32", "FP32", "FP32", "FP32", "BF16", "FP16", "FP32"]


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_the_scaler_unscales_skips_and_resumes(level):
    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(2, 1, fluid.initializer.Constant(1.0))
        optimizer = fluid.optimizer.SGD(0.25, linear.parameters())
        paddle.amp.decorate(linear, optimizer, level, save_dtype="float32")
        scaler, history = fluid.dygraph.AmpScaler(init_loss_scaling=8.0, incr_every_n_steps=2), []
        for x in (1, 6e4, 1, 1):
            with paddle.amp.auto_cast(level=level):
                loss = fluid.layers.mean(linear(fluid.dygraph.to_variable(np.full((1, 2), x, "float32"))))
            scaled = scaler.scale(loss)
            scaled.backward()
            scaler.minimize(optimizer, scaled)
            optimizer.clear_gradients()
            state, scaler = scaler.state_dict(), fluid.dygraph.AmpScaler()
            scaler.load_state_dict(state)
            history.append((linear.weight.numpy()[0, 0], state["scale"].item()))
        assert history == [(0.75, 8), (0.75, 4), (0.5, 4), (0.25, 8)]
        assert (linear.weight.dtype.name == "FP16") == ("master_weights" in optimizer.state_dict()) == (level == "O2")
        assert linear.state_dict()["weight"].dtype.name == "FP32"


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="both the white and the black list: exp"):
        mixed_precision.AutoMixedPrecisionLists(["exp"], ["exp"])
    with pytest.raises(AssertionError, match="call minimize first"):
        mixed_precision.decorate(fluid.optimizer.SGD(0.1)).amp_init(fluid.CPUPlace())
    with pytest.raises(ValueError, match="got 'float8'"):
        paddle.static.amp.decorate(fluid.optimizer.SGD(0.1), dtype="float8")


@pytest.mark.parametrize("page", ["mixed-precision.md", "sparsity.md"])
def test_the_examples_print_what_the_page_says(page, capsys):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.S)
    for example in examples:
        exec(example, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", "".join(examples)) != []


def test_only_a_minimize_of_the_users_own_is_reported_as_skipped(recwarn):
    class Logged(fluid.optimizer.SGD):
        def minimize(self, *args, **kwargs):
            raise AssertionError("mixed precision does not call this")

    mixed_precision.decorate(paddle.optimizer.AdamW(0.1)).minimize(classifier())
    assert not recwarn
    with fluid.program_guard(fluid.Program(), fluid.Program()), pytest.warns(UserWarning, match="not Logged.minimize"):
        mixed_precision.decorate(Logged(0.1)).minimize(classifier())
