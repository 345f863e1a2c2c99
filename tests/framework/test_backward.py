"""The fused backward pass gives what the grad ops give one by one, and both give the true gradient."""

import numpy as np
import paddle.fluid as fluid
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from paddle.fluid import layers

from fluid_on_torch.runtime.lowering import lowering

X = np.random.RandomState(0).uniform(-1, 1, (4, 3)).astype("float32")


def source():
    x = fluid.data("x", [None, 3])
    x.stop_gradient = False
    return x


def run(build, fuse, steps=3):
    """Every step's fetches and the final parameters, and the source of the module that ran."""
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    startup.random_seed = 3
    torch.manual_seed(0)
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "fusion", fuse)
        fetches, executor = build(), fluid.Executor(fluid.CPUPlace())
        executor.run(startup, scope=scope)
        values = [value for _ in range(steps) for value in executor.run(main, {"x": X}, fetches, scope=scope)]
    (plan,) = (found for found in main._derived.values() if hasattr(found, "compiled"))
    return values + [np.array(scope.find_var(p.name).get_tensor()) for p in main.all_parameters()], plan.compiled.source


def both_ways(build):
    (fused, code), (plain, _) = run(build, True), run(build, False)
    for ours, theirs in zip(fused, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    return fused, code


def network(x):
    hidden = layers.fc(x, 5, act="tanh")
    return layers.fc(layers.dropout(hidden, 0.3) + hidden, 2), hidden


def minimized(optimizer=None):
    out, hidden = network(source())
    loss = layers.mean(layers.square(out))
    (optimizer or fluid.optimizer.Adam(0.1)).minimize(loss)
    return [loss, hidden.grad_name, "x@GRAD", "fc_0.w_0", "fc_0.w_0@GRAD"]


def two_losses():
    out, hidden = network(source())
    first, second = layers.mean(layers.square(out)), layers.mean(out * layers.reduce_sum(hidden))
    fluid.optimizer.SGD(0.5).minimize(first)
    fluid.optimizer.Momentum(0.1, 0.9).minimize(second)
    return [first, second]


def overwritten_input():
    hidden = layers.fc(source(), 3)
    loss = layers.mean(hidden * hidden)
    layers.assign(layers.exp(hidden), hidden)
    fluid.optimizer.SGD(0.1).minimize(loss + layers.mean(hidden))
    return [loss]


def clipped_error():
    hidden = layers.fc(source(), 3)
    hidden._set_error_clip(fluid.clip.ErrorClipByValue(0.01))
    loss = layers.mean(layers.square(layers.fc(hidden, 2)))
    fluid.optimizer.SGD(1.0).minimize(loss)
    return [loss, hidden.grad_name]


def gradient_penalty():
    x = source()
    (slope,) = fluid.gradients(network(x)[0], x)
    loss = layers.mean(layers.square(slope))
    fluid.optimizer.SGD(0.1).minimize(loss)
    return [loss, slope]


def shared_weight():
    x = source()
    for _ in range(3):
        x = layers.fc(x, 3, param_attr="w", bias_attr="b", act="sigmoid")
    loss = layers.mean(x)
    fluid.optimizer.SGD(1.0, regularization=fluid.regularizer.L2Decay(0.1)).minimize(loss)
    return [loss, "w@GRAD@RENAME@block0@1"]


def view_of_a_parameter():
    weight = layers.create_parameter([3, 2], "float32", name="w")
    before = layers.reshape(weight, [6])
    loss = layers.mean(layers.matmul(source(), weight))
    fluid.optimizer.SGD(1.0).minimize(loss)
    return [before - layers.reshape(weight, [6]), before]


PROGRAMS = [
    minimized,
    two_losses,
    overwritten_input,
    clipped_error,
    gradient_penalty,
    shared_weight,
    view_of_a_parameter,
]


@pytest.mark.parametrize("build", PROGRAMS)
def test_fused_equals_op_by_op(build):
    both_ways(build)


def test_an_unedited_pass_is_one_call_with_nothing_recomputed():
    _, code = both_ways(minimized)
    assert code.count("backpropagate") == 1
    assert "_grad_" not in code.replace("_GRAD_", "")
    assert code.count("adam_in_place") == 1


def test_an_update_does_not_reach_back_into_a_view():
    (step, *_), _ = both_ways(view_of_a_parameter)
    np.testing.assert_allclose(step, np.repeat(X.sum(0) / 8, 2), atol=1e-6)


def test_a_grad_op_reads_what_its_input_holds_when_it_runs():
    def build():
        x = source()
        y = layers.scale(x, 1.0)
        loss = layers.reduce_sum(layers.square(y))
        layers.assign(layers.ones_like(y) * 5, y)
        return fluid.gradients(loss, x)

    (gradient, *_), _ = both_ways(build)
    np.testing.assert_array_equal(gradient, np.full_like(X, 10))


def test_a_variable_written_twice_has_paddles_gradient():
    def build():
        x = source()
        y = layers.scale(x, 2.0)
        first = layers.reduce_sum(layers.scale(y, 3.0))
        layers.assign(layers.scale(y, 5.0), y)
        return fluid.gradients(first + layers.reduce_sum(y), x)

    (gradient, *_), _ = both_ways(build)
    np.testing.assert_array_equal(gradient, np.full_like(X, 18))  # The true one is 16.


def test_backward_writes_paddles_ops_and_names():
    hidden = layers.fc(fluid.data("x", [None, 3]), 2, act="relu")
    fluid.backward.append_backward(layers.mean(hidden * hidden))
    ops = fluid.default_main_program().global_block().ops[5:]
    types = "fill_constant mean_grad elementwise_mul_grad sum relu_grad elementwise_add_grad mul_grad"
    assert [op.type for op in ops] == types.split()
    assert ops[3].input("X") == [f"fc_0.tmp_2@GRAD@RENAME@block0@{index}" for index in range(2)]
    assert ops[-1].attr("op_role_var") == ["fc_0.w_0", "fc_0.w_0@GRAD"]


MOVES = {
    "add": (lambda a, b: a + b, lambda a, b: a + b),
    "multiply": (lambda a, b: a * b, lambda a, b: a * b),
    "tanh": (lambda a, b: layers.tanh(a), lambda a, b: a.tanh()),
    "sum": (lambda a, b: layers.sums([a, b, a]), lambda a, b: a + b + a),
    "swap": (
        lambda a, b: layers.concat(layers.split(a, [1, 2], 1)[::-1], 1),
        lambda a, b: torch.cat(a.split([1, 2], 1)[::-1], 1),
    ),
}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(sorted(MOVES)), *[st.integers(0, 9)] * 2, st.booleans()), min_size=1, max_size=8)
)
def test_random_graphs_match_torch(moves):
    def walk(x, side, stop):
        values = [x]
        for name, first, second, stopped in moves:
            value = MOVES[name][side](values[first % len(values)], values[second % len(values)])
            values.append(stop(value) if stopped and first % 3 == 0 else value)
        return values[-1] * values[len(values) // 2] + x

    def stop(variable):
        variable.stop_gradient = True
        return variable

    x = torch.tensor(X, requires_grad=True)
    walk(x, 1, torch.Tensor.detach).sum().backward()
    (gradient, *_), _ = both_ways(lambda: fluid.gradients(walk(x := source(), 0, stop), x))
    np.testing.assert_allclose(gradient, x.grad, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("through", [lambda w: w, lambda w: layers.reshape(w, [2])], ids=["itself", "view"])
def test_a_weight_given_as_a_target_gradient_counts_as_it_was_before_its_update(through):
    x, y = fluid.data("x", [2]), fluid.data("y", [2])
    x.stop_gradient = False
    weight = layers.create_parameter([2], "float32", default_initializer=fluid.initializer.Constant(2.0))
    (gradient,) = fluid.gradients(x + y, x, target_gradients=through(weight))
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(weight * weight))
    executor, ones = fluid.Executor(), np.ones(2, "float32")
    total = gradient + weight
    executor.run(fluid.default_startup_program())
    assert executor.run(feed={"x": ones, "y": ones}, fetch_list=[total])[0].tolist() == [2 - 2, 2 - 2]
