"""What `export` makes of repeated blocks, Layers, sequences and initializers."""

import importlib.util
import sys

import numpy as np
import pytest
import torch
from paddle import fluid

from fluid_on_torch import cli, export
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.port.exporting.checking import TOLERANCE, difference

layers = fluid.layers


def imported(folder):
    specification = importlib.util.spec_from_file_location("exported", folder / "model.py")
    module = sys.modules["exported"] = importlib.util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    finally:
        del sys.modules["exported"]
    return module


def exported(folder, feeds, output, **options):
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    export(fluid.default_main_program(), feeds, [output], folder, **options)
    return imported(folder), (folder / "model.py").read_text()


def residual_layers(depth):
    x = layers.fc(fluid.data("x", [None, 3]), 4, name="stem")
    for index in range(depth):
        inner = layers.fc(x, 8, act="relu", name=f"res_layer_{index}_up")
        x = layers.tanh(x + layers.fc(inner, 4, name=f"res_layer_{index}_down"))
    return x


def test_the_source_does_not_grow_with_the_depth(tmp_path):
    sources = []
    for depth in (2, 9):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            module, source = exported(tmp_path / str(depth), "x", residual_layers(depth))
        assert len(module.load().res_layers) == depth and "res_layers.1.down.bias" in module.load().state_dict()
        sources.append(source)
    assert sources[0].replace("range(2)", "range(9)") == sources[1]


def test_a_fresh_model_has_the_initializers_and_stays_frozen(tmp_path):
    x = layers.dynamic_gru(fluid.data("x", [None, 12], lod_level=1), 4, param_attr=fluid.initializer.Uniform(2, 3))
    out = layers.fc(x, 1, param_attr=fluid.ParamAttr(initializer=fluid.initializer.Constant(7), trainable=False))
    model = exported(tmp_path, "x", out)[0].Model()
    assert model.gru_0_w_0.min() >= 2 and (model.fc_0.weight == 7).all() and not model.fc_0.weight.requires_grad


def test_boxes_keep_their_image(tmp_path):
    out = layers.multiclass_nms(fluid.data("boxes", [None, 3, 4]), fluid.data("scores", [None, 2, 3]), 0.5, 3, 3)
    boxes, scores = torch.tensor([[0, 0, 1, 1], [3, 3, 4, 4], [6, 6, 7, 7.0]]).repeat(2, 1, 1), torch.zeros(2, 2, 3)
    scores[0, 1, 0] = scores[1, 1] = 0.9
    rows, lengths = exported(tmp_path, ["boxes", "scores"], out)[0].load()(boxes, scores)
    assert (len(rows), lengths.tolist()) == (4, [1, 3])


def test_only_rows_that_tie_may_swap():
    def gap(second_score, order):
        rows = torch.tensor([[1, 0.9, 0.1, 0.2], [1, second_score, 0.5, 0.7], [1, 0.9, 0.3, 0.4]])
        return difference("boxes", Ragged(rows, ((0, 2, 3),)), (rows[order], torch.tensor([2, 1])), is_ranked=True)

    assert gap(0.899999, [1, 0, 2]) <= TOLERANCE < min(gap(0.8, [1, 0, 2]), gap(0.9, [2, 1, 0]))


def test_a_cross_entropy_is_one_call(tmp_path):
    out = layers.softmax_with_cross_entropy(fluid.data("x", [None, 4]), fluid.data("y", [None, 1], "int64"))
    source = exported(tmp_path, ["x", "y"], out)[1]
    assert "F.cross_entropy" in source and source.count("def ") == 3


class Block(fluid.Layer):
    def __init__(self, size, width):
        super().__init__()
        self.project, self.norm = fluid.dygraph.Linear(size, width), fluid.dygraph.BatchNorm(width)

    def forward(self, x):
        return layers.dropout(self.norm(self.project(layers.reshape(x, [x.shape[0], x.shape[1]]))), 0.5)


class Network(fluid.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = fluid.dygraph.LayerList([Block(3, 4), Block(4, 5)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x + fluid.dygraph.to_variable(np.arange(5, dtype="float32"))


def test_a_layer_keeps_its_classes_and_names(tmp_path):
    with fluid.dygraph.guard():
        network, batch = Network(), torch.randn(7, 3)
        assert export(network, directory=tmp_path, examples=[[batch[:2]]]).batch_sizes == [2, 4]
        assert network.training and not network.blocks[0].norm._mean.numpy().any()
        network.eval()
        expected = network(fluid.dygraph.to_variable(batch.numpy())).numpy()
    model = imported(tmp_path).load()
    assert [type(x).__name__ for x in (model, *model.blocks)] == ["Network", "Block", "Block"]
    assert model.blocks[1].project.weight.shape == (5, 4)
    np.testing.assert_allclose(model(batch).detach(), expected, atol=1e-6)


def test_onnx_takes_any_batch_size(tmp_path):
    reference = pytest.importorskip("onnx.reference")
    pytest.importorskip("onnxscript")
    module, _ = exported(tmp_path, "x", residual_layers(1), onnx=True)
    batch = torch.randn(6, 3)
    (result,) = reference.ReferenceEvaluator(str(tmp_path / "model.onnx")).run(None, {"x": batch.numpy()})
    np.testing.assert_allclose(result, module.load()(batch).detach(), atol=1e-5)


def test_a_checkpoint_becomes_a_torch_file_and_is_listed(tmp_path, capsys):
    layers.fc(fluid.data("x", [None, 3]), 2)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_persistables(executor, tmp_path / "saved")
    assert cli.main(["convert", str(tmp_path / "saved"), str(tmp_path / "weights.pt")]) == 0
    assert torch.equal(torch.load(tmp_path / "weights.pt")["fc_0.w_0"], fluid.global_scope().value("fc_0.w_0"))
    for name in ("saved", "weights.pt"):
        assert cli.main(["inspect", str(tmp_path / name)]) == 0 and "2 tensors, 8 values" in capsys.readouterr().out
