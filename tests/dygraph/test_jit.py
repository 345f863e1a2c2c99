"""Tracing dygraph code, saving it, and loading it again."""

import numpy as np
import pytest

import fluid_on_torch as fluid
from fluid_on_torch.dygraph.jit import api
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.framework import mode

D, L = fluid.dygraph, fluid.layers


class Net(D.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = D.Conv2D(1, 2, 3), D.BatchNorm(2, act="relu"), D.Dropout(0.5)
        self.head, self.offset = D.Linear(8, 3), D.to_variable(np.arange(3, dtype="float32"))

    def forward(self, image):
        features = L.reshape(self.drop(self.norm(self.conv(image))), [-1, 8])
        return self.head(features) + self.offset + L.reduce_sum(features.detach(), 1, keep_dim=True)


class Branching(D.Layer):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def forward(self, x):
        return x * 2 if self.read(L.mean(x)) else x


def images(batch):
    return np.random.RandomState(batch).randn(batch, 1, 4, 4).astype("float32")


def evaluated(model, batch):
    model.eval()
    return model(D.to_variable(images(batch))).numpy()


def test_a_traced_layer_takes_any_batch_and_follows_training(tmp_path):
    model = Net()
    model(D.to_variable(images(5)))
    model.eval()
    _, traced = D.TracedLayer.trace(model, [D.to_variable(images(2))])
    model.head.bias.set_value(np.ones(3, "float32"))
    np.testing.assert_allclose(traced([images(3)])[0], evaluated(model, 3), atol=1e-5)
    traced.save_inference_model(str(tmp_path))
    np.testing.assert_allclose(api.load(tmp_path)(images(4)).numpy(), evaluated(model, 4), atol=1e-5)


def test_a_saved_layer_is_for_inference_and_trains_on(tmp_path):
    model = Net()
    api.save(model, tmp_path / "net", [InputSpec([None, 1, 4, 4])])
    loaded = api.load(tmp_path / "net")
    np.testing.assert_allclose(loaded(images(3)).numpy(), evaluated(model, 3), atol=1e-5)
    assert set(model.state_dict()) <= set(loaded.state_dict())
    model.train()
    loaded.train()
    L.mean(loaded(images(3))).backward()
    model(D.to_variable(images(3)))
    state = loaded.state_dict()
    np.testing.assert_allclose(state["head.bias"].gradient(), [1 / 3] * 3, atol=1e-6)
    np.testing.assert_allclose(state["norm._mean"].numpy(), model.norm._mean.numpy(), atol=1e-6)
    assert state["norm._mean"].gradient() is None


def test_a_decorated_method_trains_and_saves_its_last_call(tmp_path):
    class Decorated(Net):
        @D.declarative
        def forward(self, image, factor=1.0):
            return super().forward(image) * factor

    model = Decorated()
    L.mean(model(images(2), factor=3.0)).backward()
    np.testing.assert_allclose(model.head.bias.gradient(), [1, 1, 1], atol=1e-6)
    D.ProgramTranslator().save_inference_model(str(tmp_path))
    np.testing.assert_allclose(D.jit.load(tmp_path)(images(3)).numpy(), 3 * evaluated(model, 3), atol=1e-5)


def test_cond_is_saved_with_both_branches(tmp_path):
    api.save(lambda x: L.cond(L.mean(x) > 0, lambda: x * 2, lambda: x - 1), tmp_path / "f", [InputSpec([None])])
    loaded = api.load(tmp_path / "f")
    assert [float(loaded(np.array([value], "float32"))) for value in (3, -3)] == [6, -4]


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
@pytest.mark.parametrize("read", [lambda mean: mean in [1], lambda mean: np.array(mean)[0] > 0, lambda m: "ab"[int(m)]])
def test_control_flow_on_a_value_runs_but_is_not_saved(tmp_path, read):
    model, x = api.to_static(Branching(read)), D.to_variable(np.ones(1, "float32"))
    assert float(model(x)) == 2
    _, traced = D.TracedLayer.trace(model, x)
    for save in (lambda: api.save(model, tmp_path / "f"), lambda: traced.save_inference_model(str(tmp_path))):
        with pytest.raises(NotImplementedError, match=r'(?s)reads a tensor.*test_jit\.py", line \d+'):
            save()
    assert not list(tmp_path.iterdir())
    assert fluid.in_dygraph_mode()
    assert mode.tracer is None


def test_saving_needs_to_know_the_inputs(tmp_path):
    with pytest.raises(ValueError, match="give input_spec"):
        api.save(Net(), tmp_path / "net")


def test_run_program_differentiates_a_stretch_of_ops():
    program = fluid.Program()
    with fluid.framework._dygraph_guard(None), fluid.program_guard(program):
        square = L.square(fluid.data("x", [2]))
        L.log(square)
    x, out = D.to_variable(np.array([2, 3], "float32"), "x"), fluid.framework._varbase_creator(name=square.name)
    x.stop_gradient = False
    attrs = {"global_block": program.desc.block(0), "start_op_index": 0, "end_op_index": 1}
    fluid.framework._dygraph_tracer().trace_op("run_program", {"X": [x]}, {"Out": [out]}, attrs)
    out.backward()
    assert (out.numpy().tolist(), x.gradient().tolist()) == ([4, 9], [4, 6])
