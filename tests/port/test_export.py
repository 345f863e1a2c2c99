"""Exported source, loaded as a user would load it and held against Executor.run at a batch size of its own."""

import importlib.util
import json
import sys

import casebook
import numpy as np
import pytest
import torch
from paddle import fluid
from torch import nn

from fluid_on_torch import cli, export, to_torch
from fluid_on_torch.port.exporting import MismatchError
from fluid_on_torch.port.exporting.draft import WRITERS

layers = fluid.layers


def imported(folder):
    specification = importlib.util.spec_from_file_location("model", folder / "model.py")
    module = sys.modules["model"] = importlib.util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    finally:
        del sys.modules["model"]
    return module.load()


def exported(folder, outputs, **feed):
    """The model and its source. Sequences are fed as (rows, lengths)."""
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    for parameter in program.all_parameters():
        fluid.global_scope().value(parameter.name).add_(torch.rand(parameter.shape) / 4)
    export(program, list(feed), outputs, folder)
    fed = {
        name: fluid.create_lod_tensor(x[0].numpy(), [x[1].tolist()], fluid.CPUPlace())
        if isinstance(x, tuple)
        else x.numpy()
        for name, x in feed.items()
    }
    expected = executor.run(program.clone(for_test=True), fed, outputs, return_numpy=False)
    model, source = imported(folder), (folder / "model.py").read_text()
    actual = model(*feed.values())
    for want, got in zip(expected, actual if len(outputs) > 1 else [actual], strict=True):
        np.testing.assert_allclose(got.detach(), np.array(want), rtol=1e-4, atol=1e-5)
    assert "fluid_on_torch" not in source and "import paddle" not in source
    return model, source


def test_an_image_model_becomes_modules_and_passes_torch_export(tmp_path):
    x = layers.batch_norm(layers.conv2d(fluid.data("image", [None, 2, None, None]), 4, 3, padding=1), act="relu")
    x = layers.pool2d(layers.conv2d_transpose(x, 4, filter_size=2, stride=2), global_pooling=True, pool_type="avg")
    x = layers.reshape(x, [layers.shape(x)[0], 4])
    out = layers.fc(layers.dropout(layers.layer_norm(x), 0.25), 3, act="softmax", name="head")
    images = torch.randn(5, 2, 7, 9)
    model, source = exported(tmp_path, [out], image=images)
    kinds = [type(module) for module in model.children()]
    assert kinds == [nn.Conv2d, nn.BatchNorm2d, nn.ConvTranspose2d, nn.LayerNorm, nn.Dropout, nn.Linear]
    assert "self.head = nn.Linear(4, 3)" in source
    traced = torch.export.export(model, (images,), dynamic_shapes=[{0: torch.export.Dim("batch", min=2, max=99)}])
    torch.testing.assert_close(traced.module()(images[:3]), model(images[:3]))


def test_training_gives_the_programs_gradients_and_keeps_frozen_weights(tmp_path):
    frozen = fluid.ParamAttr(trainable=False)
    x = layers.fc(fluid.data("x", [None, 3]), 4, param_attr=frozen)
    cut = layers.tanh(x)
    cut.stop_gradient = True
    out = layers.batch_norm(layers.batch_norm(x * cut, is_test=True), act="sigmoid")
    batch = torch.randn(5, 3)
    model, _ = exported(tmp_path, [out], x=batch)
    module = to_torch(fluid.default_main_program(), "x", out)
    for each in (model.train(), module):
        each(batch)[0].sum().backward()
    torch.testing.assert_close(model.fc_0.bias.grad, module.fc_0.b_0.grad)
    torch.testing.assert_close(model.batch_norm_1.running_mean, module.batch_norm_1.w_1)
    assert model.fc_0.weight.grad is None


def test_shared_and_tied_weights_are_stored_once(tmp_path):
    x = fluid.embedding(fluid.data("ids", [None], "int64"), [7, 4], padding_idx=2, param_attr="table")
    for _ in range(2):
        x = layers.fc(x, 4, param_attr="shared.w_0", bias_attr="shared.b_0")
    out = layers.matmul(x, fluid.default_main_program().global_block().var("table"), transpose_y=True)
    model, _ = exported(tmp_path, [out], ids=torch.arange(5))
    assert list(model.state_dict()) == ["table.weight", "shared.weight", "shared.bias"]


def test_sequences(tmp_path):
    x = layers.embedding(fluid.data("words", [None, 1], "int64", lod_level=1), [9, 12])
    states = [
        layers.sequence_conv(x, 3, 4),
        layers.dynamic_lstm(x, 12, is_reverse=True)[0],
        layers.dynamic_gru(x, 4),
        layers.sequence_softmax(layers.fc(x, 1)),
    ]
    outputs = [layers.sequence_pool(*pair) for pair in zip(states, ("max", "first", "last", "sqrt"))]
    exported(tmp_path, outputs, words=(torch.arange(8)[:, None], torch.tensor([3, 1, 0, 4])))


def test_loops_and_branches_become_python(tmp_path):
    x, rnn = fluid.data("x", [None, 4, 3]), layers.StaticRNN()
    steps = layers.transpose(x, [1, 0, 2])
    with rnn.step():
        step = rnn.step_input(steps)
        state = rnn.memory(shape=[-1, 3], batch_ref=step)
        new = layers.fc([step, state], 3, act="tanh")
        rnn.update_memory(state, new)
        rnn.step_output(new)
    start = [layers.zeros([1], "int64"), x * 1.0, x * 2.0]
    _, first, _ = layers.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, a + b, a * 0.5), start)
    chosen = layers.cond(layers.reduce_mean(x) > 3, lambda: x * 2, lambda: x - 1)
    _, source = exported(tmp_path, [rnn(), first, chosen], x=torch.randn(5, 4, 3) + 5)
    assert all(f"\n        {word} " in source for word in ("for", "while", "if"))


def test_a_dynamic_rnn(tmp_path):
    rows, rnn = fluid.data("rows", [None, 2], lod_level=1), layers.DynamicRNN()
    with rnn.block():
        step, state = rnn.step_input(rows), rnn.memory(shape=[3])
        new = layers.fc([step, state], 3, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new)
    exported(tmp_path, [layers.sequence_last_step(rnn())], rows=(torch.randn(9, 2), torch.tensor([1, 6, 2])))


def test_other_ops_are_copied_into_the_file(tmp_path):
    x = layers.resize_nearest(layers.lrn(fluid.data("x", [None, 6, 4, 4])), [5, 7])
    x = layers.pool2d(x, 2, pool_stride=2, pool_padding="SAME") + layers.uniform_random([1], seed=4)
    exported(tmp_path, [layers.reduce_prod(x, 1), layers.argmax(x, 1)], x=torch.randn(4, 6, 4, 4))


def test_resizing_and_masks_become_torch_calls(tmp_path):
    x, lengths = fluid.data("x", [None, 2, None, None]), fluid.data("lengths", [None], "int64")
    outputs = [
        layers.resize_nearest(x, scale=2, align_corners=False),
        layers.resize_bilinear(x, scale=3, align_corners=False, align_mode=0),
        layers.resize_bilinear(x, [4, 9]),
        layers.sequence_mask(lengths, layers.shape(x)[2], "float32"),
    ]
    _, source = exported(tmp_path, outputs, x=torch.randn(4, 2, 5, 3), lengths=torch.tensor([0, 2, 5, 4]))
    assert source.count("F.interpolate") == 3 and source.count("def ") == 3


def test_names_never_become_code(tmp_path):
    names = ['"""\nraise SystemExit #', "../forward", "class", "torch", "9 ü", "training"]
    x = fluid.data(names[0], [None, 2]) + fluid.data("self", [None, 2])
    for name in names[1:]:
        x = layers.fc(x, 2, param_attr=name)
    feed = {names[0]: torch.randn(4, 2), "self": torch.randn(4, 2)}
    _, source = exported(tmp_path, [x], **feed)
    assert "SystemExit" not in source
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "model.safetensors"]


def test_ops_that_need_fluid_are_listed(tmp_path):
    x = layers.Print(fluid.data("x", [None, 2]))
    out = fluid.default_main_program().global_block().create_var(name="out", shape=[-1, 2], dtype="float32")
    layers.py_func(np.tanh, x, out)
    with pytest.raises(NotImplementedError, match=r"(?s)print: .*py_func: "):
        export(fluid.default_main_program(), "x", out, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_source_that_holds_for_one_batch_size_is_not_written(tmp_path, monkeypatch):
    wrong = WRITERS["mean"]._replace(write=lambda site: f"{site['X']}.sum().reshape(1) / 4")
    monkeypatch.setitem(WRITERS, "mean", wrong)
    out = layers.mean(fluid.data("x", [None, 2]))
    with pytest.raises(MismatchError, match="at batch size 3"):
        export(fluid.default_main_program(), "x", out, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_takes_an_example_and_keeps_edits(tmp_path, capsys):
    out = layers.log(fluid.data("x", [None, 2]) - 50)
    fluid.io.save_inference_model(tmp_path / "saved", ["x"], [out], fluid.Executor(fluid.CPUPlace()))
    command = ["export", str(tmp_path / "saved"), "-o", str(tmp_path / "out"), "--json"]
    assert cli.main(command) == 2 and "--example" in capsys.readouterr().err
    np.savez(tmp_path / "batch.npz", x=np.full((3, 2), 60, "float32"))
    command += ["--example", str(tmp_path / "batch.npz")]
    assert cli.main(command) == 0 and json.loads(capsys.readouterr().out)["batch_sizes"] == [3, 6]
    assert cli.main(command) == 2 and "--force" in capsys.readouterr().err
    assert cli.main([*command, "--force"]) == 0


WEIGHT_SLOTS = {"Filter", "W", "Scale", "Bias", "Mean", "Variance", "Alpha", "Weight"}
RECORDED = {}
for case in (case for family in casebook.FAMILIES for case in casebook.cases_of(family)):
    # The second batch is the first one doubled, which makes no sense of a shape.
    if getattr(case, "op", None) in WRITERS and "ShapeTensor" not in case.slots:
        RECORDED.setdefault(case.op, []).append(case)


@pytest.mark.parametrize("op_type", RECORDED)
def test_each_writer_agrees_with_its_kernel_on_the_recorded_cases(op_type, tmp_path):
    for case in RECORDED[op_type]:
        inputs, scope = case.inputs(), fluid.Scope()
        block, feed, outputs = case.build(fluid, inputs)
        for name, *_ in (item for slot in WEIGHT_SLOTS & inputs.keys() for item in inputs[slot]):
            block.var(name).persistable = True
            scope.store(name, feed.pop(name).data)
        batch = list(feed.values())
        report = export(block.program, list(feed), outputs[:1], tmp_path, scope, examples=[batch], overwrite=True)
        assert report.difference <= 1e-4, case.name
