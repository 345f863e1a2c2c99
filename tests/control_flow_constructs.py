"""Dygraph functions of one tensor [rows, 3], each with a construct that depends on the tensor. Paddle runs them too."""

import math

from paddle import fluid

L = fluid.layers
CONSTRUCTS = []


def construct(function):
    CONSTRUCTS.append(function)
    return function


@construct
def if_elif_else(x):
    if L.mean(x) > 0.5:
        y = x * 2
    elif L.mean(x) > -0.5:
        step = x + 1
        y = step * step
    else:
        y = -x
    return y


@construct
def if_on_a_size(x):
    if x.shape[0] < 3:
        x = L.concat([x, L.zeros([2, 3], "float32")])
    return x * x.shape[0]


@construct
def conditional_expression(x):
    return x * (2 if L.mean(x) > 0 else 0.5) + (x if x.shape[0] % 2 else x * x)


@construct
def and_or_not(x):
    rows = len(x)
    if rows > 2 and L.mean(x[2]) > 0 or not L.mean(x) > -1:  # noqa: RUF021
        return x + 1
    return x - 1 if 1 < rows <= 4 else x


@construct
def while_with_a_python_counter(x):
    turns = 0
    while L.reduce_sum(L.abs(x)) < 40:
        x = x * 2
        turns += 1
    return turns * x + turns / 4


@construct
def while_true(x):
    while True:
        x = x * 1.5
        if L.reduce_max(L.abs(x)) > 9:
            break
    return x


@construct
def range_of_a_size(x):
    total = 0
    for index in range(x.shape[0] - 1, -1, -2):
        total += x[index] * (index // -2 + index % -3)
    return total


@construct
def rows_with_break_and_continue(x):
    total = L.zeros([3], "float32")
    for index, row in enumerate(x, 1):
        if L.mean(row) < -1:
            continue
        if index > 3:
            break
        total = total + row * index
    else:
        total = total + 100
    return total


@construct
def python_range_with_a_break(x):
    for turn in range(100000):
        x = x + 0.5
        if L.mean(x) > 3 + turn / 8:
            break
    return x * turn


@construct
def python_list_with_a_break(x):
    for change in (L.abs, L.exp, L.tanh):
        if L.mean(x) > 1:
            break
        x = change(x)
    return x


@construct
def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(3):
            if x[i][j] > 1:
                return x * (i + 1), x + j
    return x, -x


@construct
def swap(x):
    older, newer = x, x * 0.5
    for _ in range(len(x)):
        older, newer = newer, older + newer
    return older


def _note(outputs, value):
    if L.mean(value) > 0:
        outputs.append(value)


@construct
def growing_list(x):
    outputs = [L.ones([3], "float32")]
    for row in x:
        _note(outputs, row * outputs[-1])
    return L.stack(outputs) * len(outputs)


@construct
def list_methods(x):
    rows = [row * 2 for row in x]
    rows += [x[0]]
    rows[0] = rows.pop() + 1
    rest = rows[1:] + [x[0] * 3]
    return L.concat(rest), sum(rows)


@construct
def list_that_shrinks(x):
    kept = [x[0]]
    for index, row in enumerate(x):
        kept.append(row)
        if index % 2:
            kept.pop(0)
    return L.stack(kept)


@construct
def list_in_each_turn(x):
    sums = []
    for i in range(len(x)):
        earlier = []
        for a, b in zip(x[: i + 1], reversed(x)):
            earlier.append(a * b)
        sums.append(L.reduce_sum(L.stack(earlier), 0))
    return L.stack(sums)


@construct
def dict_of_state(x):
    state = {"sum": x[0] * 0, "count": 0}
    for row in x:
        if L.mean(row) > 0:
            state["sum"] += row
            state["count"] += 1
    return state["sum"] / max(state["count"], 1)


@construct
def casts(x):
    whole = int(L.reduce_sum(x))
    return x * whole + float(x.shape[0]) + bool(L.mean(x)) + math.ceil(x.shape[0] / 2)


@construct
def numpy_values(x):
    return x * 2 if L.mean(x).numpy()[0] > 0 else x


@construct
def assert_and_shapes(x):
    assert x.shape == (x * 2).shape and x.shape[0] > 0, "no rows"
    if x.shape[0] > 100:
        raise ValueError("too many rows")
    return L.reshape(x, [3, x.shape[0]]) / x.size


@construct
def growing_tensor(x):
    history = x[:1]
    while history.shape[0] < 2 * x.shape[0]:
        history = L.concat([history, history[-1:] * 0.5])
    return history * history.shape[0]
