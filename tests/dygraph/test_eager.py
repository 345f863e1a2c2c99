"""The eager engine: aliasing, memory, errors, interceptors, and Layer's bookkeeping."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import fluid_on_torch as fluid
from fluid_on_torch.framework import VarBase, eager, emit
from fluid_on_torch.framework.eager import autograd
from fluid_on_torch.framework.eager.codegen import write_caller
from fluid_on_torch.ops.schema import registry

D, L = fluid.dygraph, fluid.layers


def leaf(*values):
    x = D.to_variable(np.array(values, "float32"))
    x.stop_gradient = False
    return x


def train_step(model, optimizer):
    loss = L.mean(model(D.to_variable(np.ones((1, 2), "float32"))))
    loss.backward()
    optimizer.minimize(loss)
    model.clear_gradients()
    return loss


def test_every_op_has_a_caller():
    for definition in registry.all_ops().values():
        if not definition.open_schema and not definition.type.endswith("_grad"):
            assert callable(write_caller(definition, tuple(definition.all_outputs)))


def test_results_do_not_follow_a_later_update():
    model = D.Linear(2, 2)
    before, weight = model.weight.numpy(), model.weight
    kept = [L.assign(weight), L.reshape(weight, [4]), weight.detach(), weight.astype("float32"), weight[:]]
    train_step(model, fluid.optimizer.SGD(1.0, parameter_list=model.parameters()))
    assert not np.allclose(weight.numpy(), before)
    for tensor in kept:
        np.testing.assert_array_equal(tensor.numpy().ravel(), before.ravel())


def test_results_do_not_follow_a_reused_buffer():
    buffer = np.zeros((2, 2), "float32")
    first, _ = L.unstack(D.to_variable(buffer))
    buffer += 1
    assert first.numpy().tolist() == [0, 0]


def test_stopping_a_copy_leaves_the_original_alone():
    x = leaf(1, 2)
    same = L.assign(x)
    loss = x * 2 + same
    same.stop_gradient = True
    loss.backward()
    assert x.gradient().tolist() == [2, 2]


def test_an_unused_output_gets_zeros():
    used, unused = L.split(leaf(1, 2) * 2, 2)
    used.backward()
    assert unused.gradient().tolist() == [0]


def test_views_made_without_gradients_have_none():
    x = leaf(1, 2) * 2
    with D.no_grad():
        assert L.reshape(x, [2, 1]).stop_gradient
        assert all(part.stop_gradient for part in L.split(x, 2))


def test_an_update_op_writes_in_place_only_to_its_own_input():
    x, rate = leaf(1, 2), leaf(0.5)
    view = L.reshape(x * 1, [2])
    assert emit("sgd", Param=x, Grad=x, LearningRate=rate).numpy().tolist() == [0.5, 1]
    assert x.numpy().tolist() == [1, 2]
    emit("sgd", Param=x, Grad=view, LearningRate=rate, into={"ParamOut": x})
    assert (x.numpy().tolist(), x.stop_gradient) == ([0.5, 1], False)


def test_sparse_gradients_stay_sparse():
    table = D.Embedding([5, 2], is_sparse=True)
    table(D.to_variable(np.array([3, 1, 3]))).backward()
    values, rows = table.weight.gradient()
    assert (values.shape, rows.tolist()) == ((3, 2), [3, 1, 3])
    table.clear_gradients()
    assert table.weight.gradient() is None


def test_lod_goes_with_the_rows():
    x = D.to_variable(np.ones((3, 2), "float32"))
    x.value().get_tensor().set_recursive_sequence_lengths([[1, 2]])
    assert L.sequence_pool(L.relu(x), "sum").numpy().tolist() == [[1, 1], [2, 2]]


def test_memory_is_flat():
    model = D.Linear(2, 2)
    optimizer = fluid.optimizer.Adam(parameter_list=model.parameters())

    def objects_after(steps):
        for _ in range(steps):
            train_step(model, optimizer)
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(20)
    assert objects_after(300) - settled < 100
    x = leaf(1)
    for _ in range(3 * autograd.SWEEP_EVERY):
        L.relu(x)
    assert len(autograd.recent) + len(autograd._survivors) <= autograd.SWEEP_EVERY + 8


def test_gradients_cross_to_torch_and_back():
    source = torch.ones(2, requires_grad=True)
    (D.to_variable(source * 3) * 2).backward()
    assert source.grad.tolist() == [6, 6]
    x = leaf(1, 2)
    (x * x)._data.sum().backward()
    assert x.gradient().tolist() == [2, 4]


def test_an_interceptor_sees_and_changes_calls():
    seen = []

    def double(call, proceed):
        seen.append((call.definition.type, list(call.inputs), call.attrs["scale"]))
        return proceed(call._replace(arguments=call.arguments | {"scale": 2 * call.attrs["scale"]}))

    with eager.intercepting(double):
        assert float(leaf(1) * 3) == 6
    assert (seen, float(leaf(1) * 3)) == ([("scale", ["X"], 3)], 3)


def test_check_nan_inf(monkeypatch):
    monkeypatch.setitem(fluid.core.flags.FLAGS, "FLAGS_check_nan_inf", True)
    with pytest.raises(fluid.core.EnforceNotMet, match="log: the output Out holds"):
        L.log(leaf(-1))


def test_core_ops():
    parts = fluid.core.ops.split(leaf(1, 2, 3, 4), 2, "num", 2, "axis", 0)
    assert [part.numpy().tolist() for part in parts] == [[1, 2], [3, 4]]
    softmax, loss = fluid.core.ops.softmax_with_cross_entropy(leaf([0, 0]), D.to_variable(np.array([[1]])))
    assert (softmax.shape, loss.shape) == ([1, 2], [1, 1])


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: L.relu(np.ones(2)), TypeError, "relu: in dygraph mode X must come from to_variable"),
        (lambda: L.matmul(leaf([1, 2]), leaf([1, 2])), ValueError, r"(?s)matmul: .*X: float32 \[1, 2\]"),
        (lambda: emit("scale", X=leaf(1), scale="big"), TypeError, "the attribute scale"),
        (lambda: emit("relu", X=leaf(1), Y=leaf(1)), NotImplementedError, "the input Y"),
        (lambda: emit("mul", X=leaf([1]), Y=leaf([1]), scale_x=2.0), NotImplementedError, "scale_x=2.0"),
        (lambda: fluid.core.ops.matmul(leaf(1)), TypeError, "takes X, Y, Out"),
        (lambda: D.grad(leaf(1) * 2, leaf(1)), ValueError, "allow_unused"),
        (lambda: bool(leaf(1, 2)), AssertionError, r"shape \[2\]"),
        (lambda: leaf(1).set_value(np.ones(1)), AssertionError, "float64"),
    ],
)
def test_errors_name_their_cause(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_a_freed_graph_is_named():
    shared = L.square(leaf(1))
    (shared * 2).backward()
    with pytest.raises(fluid.core.EnforceNotMet, match="retain_graph=True"):
        (shared * 3).backward()


def test_members_and_hooks():
    inner = D.Linear(2, 2, bias_attr=False)
    model = D.Sequential(("first", inner), ("again", inner), ("list", D.LayerList([D.Linear(2, 1)])))
    model.register_buffer("count", leaf(1))
    model.register_buffer("cache", leaf(1), persistable=False)
    assert [name for name, _ in model.named_parameters()] == ["first.weight", "list.0.weight", "list.0.bias"]
    assert list(model.state_dict()) == ["count", "first.weight", "again.weight", "list.0.weight", "list.0.bias"]
    with pytest.raises(TypeError, match="weight must be a parameter"):
        inner.weight = 3
    handle = inner.register_forward_post_hook(lambda layer, inputs, output: 7)
    assert inner(leaf([1, 2])) == 7
    handle.remove()
    assert isinstance(inner(leaf([1, 2])), VarBase)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_by_itself(duplicate):
    model = D.Linear(2, 2)
    before, twin = model.weight.numpy(), duplicate(model)
    train_step(twin, fluid.optimizer.SGD(1.0, parameter_list=twin.parameters()))
    np.testing.assert_array_equal(model.weight.numpy(), before)
    np.testing.assert_allclose(twin.weight.numpy(), before - 0.5, atol=1e-6)


@pytest.mark.parametrize("bias", [{}, {"bias": np.ones(3, "float32")}, {"bias": np.ones(2)}])
def test_a_failed_load_changes_nothing(bias):
    model = D.Linear(2, 2)
    before = model.weight.numpy()
    with pytest.raises((RuntimeError, AssertionError), match=r"bias|b_0"):
        model.set_dict({"weight": before + 1, **bias})
    np.testing.assert_array_equal(model.weight.numpy(), before)


def test_training_resumes_from_a_checkpoint(tmp_path):
    def fresh():
        model = D.Linear(2, 2, act="tanh")
        return model, fluid.optimizer.Adam(D.ExponentialDecay(0.1, 1, 0.5), parameter_list=model.parameters())

    model, optimizer = fresh()
    train_step(model, optimizer)
    D.save_dygraph(model.state_dict(), tmp_path / "run")
    D.save_dygraph(optimizer.state_dict(), tmp_path / "run")
    expected = [float(train_step(model, optimizer)) for _ in range(3)]
    with D.guard():
        model, optimizer = fresh()
        for owner, state in zip((model, optimizer), D.load_dygraph(tmp_path / "run")):
            owner.set_dict(state)
        assert [float(train_step(model, optimizer)) for _ in range(3)] == expected
