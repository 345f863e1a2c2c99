"""Each row of the register warns once where a run meets it. Followed values are those that Paddle 1.8.5 gave."""

import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle import fluid
from paddle.fluid import layers

import fluid_on_torch
from fluid_on_torch.core import departures, dialect


def given(values, dtype="float32"):
    variable = layers.assign(np.array(values, dtype))
    variable.stop_gradient = dtype != "float32"
    return variable


def run(*fetches, program=None, feed=None):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return [value.ravel().tolist() for value in executor.run(program, feed, list(fetches))]


def gradient(function, values):
    x = given(values)
    return run(*fluid.gradients(function(x), x))[0]


def group_norm_gradient():
    weights = np.float32([1, 0, 2, 5]).reshape(1, 2, 1, 2)
    return gradient(lambda x: layers.group_norm(x, 1) * layers.assign(weights), [[[[1, 4]], [[2, 8]]]])


def ignoring(label):
    return gradient(
        lambda x: layers.softmax_with_cross_entropy(x, given([[label]], "int64"), ignore_index=label), [[0, 0]]
    )


def overwritten_variable():
    def overwrite(x):
        target = x * 2
        layers.assign(x * 30, target)
        return target * 1

    return gradient(overwrite, [1])


def stopped_gradient_variable():
    x = given([1])
    hidden = x * 2
    fluid.gradients(hidden * 1, hidden)[0].stop_gradient = True
    return run(*fluid.gradients(hidden * 3 + x, x))[0]


def partial_gradient_clip():
    first, second = (layers.create_parameter([1], "float32", is_bias=True) for _ in range(2))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(1), [first])
    fluid.optimizer.SGD(1.0).minimize(layers.mean((first + second) * 5))
    return [value[0] for value in run(first, second)]


def minimize_parameter_list():
    with fluid.dygraph.guard():
        first, second = (layers.create_parameter([1], "float32", is_bias=True) for _ in range(2))
        (loss := first + second).backward()
        fluid.optimizer.SGD(1.0, parameter_list=[first]).minimize(loss, parameter_list=[second])
        return [float(first), float(second)]


def integer_scalar_rounded():
    with mock.patch.object(dialect, "_chosen", dialect.DIALECTS["2.6"]), fluid.dygraph.guard():
        return [int(fluid.dygraph.to_variable(np.int64([0])) + (2**24 + 1)) - 2**24]


FOLLOWED = {
    "group_norm_gradient": (group_norm_gradient, [0.908, -0.049, 1.087, 1.038], [0.162, -0.795, 0.341, 0.292]),
    "ignored_class_gradient": (lambda: ignoring(0), [-0.5, 0.5], [0, 0]),
    "round_half_to_even": (lambda: run(layers.round(given([2.5] * 9)))[0], [2] * 8 + [3], [3] * 9),
    "ignored_argument": (lambda: run(layers.swish(given([1]), beta=2.0))[0], [0.731], [0.881]),
    "overwritten_variable": (overwritten_variable, [32], [30]),
    "stopped_gradient_variable": (stopped_gradient_variable, [1], [7]),
    "partial_gradient_clip": (partial_gradient_clip, [-5, -5], [-1, -5]),
    "minimize_parameter_list": (minimize_parameter_list, [-1, 0], [0, -1]),
    "integer_scalar_rounded": (integer_scalar_rounded, [0], [1]),
}


def rows_met(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    ours = [item for item in caught if item.category is fluid_on_torch.PaddleDifferenceWarning]
    assert all(item.filename == __file__ for item in ours)
    return result, [str(item.message).rpartition("[")[2][:-1] for item in ours]


@pytest.mark.parametrize("row", FOLLOWED)
def test_a_followed_row_gives_paddles_result(row):
    function, paddles, _ = FOLLOWED[row]
    assert rows_met(function) == (pytest.approx(paddles, abs=1e-3), [row])


@pytest.mark.parametrize("row", FOLLOWED)
def test_the_switch_gives_the_true_result(row, monkeypatch):
    monkeypatch.setenv(departures.TRUE_RESULTS_VARIABLE, "1")
    function, _, true = FOLLOWED[row]
    assert rows_met(function)[0] == pytest.approx(true, abs=1e-3)


def sparse_momentum(ids):
    table = fluid.ParamAttr("table", fluid.initializer.Constant(0.0))
    rows = layers.embedding(given([[row] for row in ids], "int64"), [3, 1], is_sparse=True, param_attr=table)
    fluid.optimizer.Momentum(1.0, 0.9).minimize(layers.reduce_sum(rows))
    return run("table")[0]


def swapping_loop():
    start = [layers.fill_constant([1], "int64", value) for value in (0, 1, 0)]
    return run(layers.while_loop(lambda i, a, b: i < 5, lambda i, a, b: [i + 1, a + b, a], start)[2])[0]


def fed_twice():
    count = layers.increment(fluid.data("count", [1]))
    feed = {"count": fluid.LoDTensor()}
    feed["count"].set(np.float32([1]), fluid.CPUPlace())
    return run(count, feed=feed)[0] + run(count, feed=feed)[0]


def second_derivative():
    x = given([0.5])
    return run(*fluid.gradients(fluid.gradients(layers.sin(x), x), x))[0]


def set_value_on_an_array():
    with fluid.dygraph.guard():
        fluid.dygraph.to_variable(array := np.float32([2])).set_value(np.float32([7]))
        return array.tolist()


CORRECTED = {
    "ignored_label_gradient": (lambda: ignoring(-1), [0, 0]),
    "reduce_listed_axes": (lambda: run(layers.reduce_sum(given([[1, 2]]), [0, 1]))[0], [3]),
    "strided_slice_backwards": (lambda: run(layers.strided_slice(given([1, 2, 3]), [0], [2], [-1], [-2]))[0], [3, 1]),
    "sparse_unsorted_rows": (lambda: sparse_momentum([2, 0]), [-1, 0, -1]),
    "while_loop_order": (swapping_loop, [5]),
    "fed_tensor_is_written": (fed_twice, [2, 2]),
    "missing_second_derivative": (second_derivative, [-0.479]),
    "set_value_reaches_others": (set_value_on_an_array, [2]),
}


@pytest.mark.parametrize("row", CORRECTED)
def test_a_corrected_row_gives_the_true_result(row):
    function, true = CORRECTED[row]
    assert rows_met(function) == (pytest.approx(true, abs=1e-3), [row])


@pytest.mark.parametrize(
    "function",
    [
        lambda: sparse_momentum([0, 2]),
        lambda: sparse_momentum([2, 0, 2]),
        lambda: run(layers.reduce_sum(given([[1, 2]]))),
        lambda: run(layers.round(given([1.5] * 8))),
        lambda: run(layers.group_norm(given([[[[1, 4]]]]), 1)),
    ],
)
def test_a_run_that_only_comes_near_a_row_is_quiet(function):
    assert rows_met(function)[1] == []


def test_a_fault_of_1_8_is_neither_followed_nor_reported_in_2_x(use_dialect):
    use_dialect("2.3")
    assert rows_met(lambda: ignoring(0)) == ([0, 0], [])


def test_a_write_through_a_view_is_reported(use_dialect):
    use_dialect("2.6")
    with fluid.dygraph.guard(), pytest.warns(fluid_on_torch.PaddleDifferenceWarning, match="write_through_view"):
        paddle.zeros([2, 2])[0][1] = paddle.to_tensor(1.0, stop_gradient=False)


def test_every_row_is_met_somewhere_in_the_source():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(fluid_on_torch.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'departures\.meet\(\s*"(\w+)"', source)) == set(departures.REGISTER)
