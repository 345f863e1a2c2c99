"""Arithmetic against NumPy, where it parts from Paddle on purpose, and its errors."""

import numpy as np
import paddle.fluid as fluid
import pytest
from paddle.fluid import layers

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import VarBase, emit, mode
from fluid_on_torch.layers.layer_function_generator import generate_activation_fn, generate_layer_fn


@pytest.fixture
def eager():
    with mode.guard(True):
        yield


def tensor(values, dtype="float32"):
    return VarBase(np.array(values, dtype))


def run(variable, **feed):
    return fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[variable])[0]


@pytest.mark.parametrize("seed", range(20))
def test_broadcasting_from_an_axis_matches_numpy(seed):
    rng = np.random.RandomState(seed)
    shape = rng.randint(2, 5, rng.randint(1, 6)).tolist()
    start = rng.randint(len(shape))
    part = [size if rng.rand() < 0.7 else 1 for size in shape[start : rng.randint(start, len(shape)) + 1]]
    large, small = rng.rand(*shape), rng.rand(*part)
    x, y = fluid.data("x", shape, "float64"), fluid.data("y", part, "float64")
    expected = large - small.reshape(part + [1] * (len(shape) - start - len(part)))
    for result, sign in ((layers.elementwise_sub(x, y, start), 1), (layers.elementwise_sub(y, x, start), -1)):
        assert result.shape == tuple(shape)
        np.testing.assert_array_equal(run(result, x=large, y=small), sign * expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod"])
def test_reductions_match_numpy(name, seed):
    rng = np.random.RandomState(seed)
    array = rng.rand(*rng.randint(1, 4, rng.randint(1, 7)))
    axes, keep = (rng.permutation(array.ndim)[: rng.randint(array.ndim) + 1] - seed % 2 * array.ndim).tolist(), seed < 5
    result = getattr(layers, f"reduce_{name}")(fluid.data("x", array.shape, "float64"), axes, keep)
    expected = np.atleast_1d(getattr(np, name)(array, tuple(axes), keepdims=keep))
    assert result.shape == expected.shape
    np.testing.assert_allclose(run(result, x=array), expected)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: layers.clip_by_norm(tensor([0, 0]), 1.0), [0, 0]),
        (lambda: layers.clamp(tensor([-5, 5]), max=1.0), [-5, 1]),
        (lambda: layers.clamp(tensor([-5, 5], "float16"), min=1.0), [1, 5]),
        (lambda: layers.scale(tensor([-1, 1]), 2.0, act="relu"), [0, 2]),
        (lambda: layers.round(tensor([2.5] * 16 + [0.49999997, np.inf])), [2] * 16 + [0, np.inf]),
        (lambda: layers.equal(tensor([np.inf]), tensor([np.inf])), [True]),
        (lambda: np.float32(2) * tensor([1, 2]), [2, 4]),
        (lambda: np.array([3, 4]) - tensor([1, 2]), [2, 2]),
        (lambda: tensor([1, 2]) + tensor([1, 1], "int64"), [2, 3]),
    ],
)
def test_eager_values(eager, compute, expected):
    np.testing.assert_allclose(compute().numpy(), expected, rtol=1e-6)


def test_large_integers_stay_exact():
    big = 2**40 + 1
    assert run(fluid.data("x", [1], "int64") + big, x=np.array([1])).tolist() == [big + 1]
    with mode.guard(True):
        assert (tensor([big], "int64") == big).numpy().all()
        assert (big - tensor([1], "int64")).numpy().tolist() == [big - 1]


@pytest.mark.parametrize(
    ("name", "remainder", "quotient", "half", "mean_shape"),
    [("1.8", -1, -3, -3, [1]), ("2.3", 1, -3, -3.5, [1]), ("2.6", 1, -4, -3.5, [])],
)
def test_dialects(eager, monkeypatch, name, remainder, quotient, half, mean_shape):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[name])
    n = tensor([-7], "int64")
    assert [result.numpy().item() for result in (n % 2, n // 2, n / 2)] == [remainder, quotient, half]
    assert layers.elementwise_mod(n, tensor([2], "int64")).numpy().item() == remainder
    assert layers.mean(tensor([1, 2])).shape == layers.reduce_max(tensor([1, 2])).shape == mean_shape


def test_values_are_hashable_and_differ_from_other_things():
    x, y = fluid.data("x", [1]), fluid.data("y", [1])
    assert {x: 1, y: 2}[y] == 2
    assert x not in (None, "x")
    assert not fluid.default_main_program().global_block().ops


def test_operators_build_in_their_operands_program():
    x = fluid.data("x", [1])
    with fluid.program_guard(fluid.Program()):
        assert (2 / x).block is x.block


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("...ij,...jk->...ki", [(2, 1, 2, 3), (3, 3, 4)]), ("ba,ac", [(2, 3), (3, 4)]), ("ii->", [(2, 2)])],
)
def test_einsum_declares_its_shape(equation, shapes):
    result = emit("einsum", Operands=[fluid.data(f"x{i}", shape) for i, shape in enumerate(shapes)], equation=equation)
    assert result.shape == (np.einsum(equation, *map(np.ones, shapes)).shape or (1,))


def test_generated_layers():
    x, factor = fluid.data("x", [2]), fluid.data("factor", [1])
    result = generate_layer_fn("scale")(generate_activation_fn("square")(x), scale_tensor=factor, bias=-3.0, act="relu")
    assert run(result, x=np.float32([1, 2]), factor=np.float32([2])).tolist() == [0, 5]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: layers.elementwise_add(x, fluid.data("y", [4])), Exception, r"\[2, 3\] and \[4\]"),
        (lambda x: layers.elementwise_add(x, fluid.data("y", [3]), axis=2), Exception, "can't start at axis 2"),
        (lambda x: layers.reduce_sum(x, 2), Exception, r"\[-2, 2\).*got 2"),
        (lambda x: layers.mul(x, x), Exception, "got 3 and 2"),
        (lambda x: layers.matmul(x, x), AssertionError, r"\[2, 3\] and \[2, 3\]"),
        (lambda x: layers.trace(x, dim1=1, dim2=-1), AssertionError, "got 1 and -1"),
        (lambda x: layers.prelu(x, "row"), ValueError, "got 'row'"),
        (lambda x: layers.relu(x.astype("int32")), TypeError, "got int32"),
        (lambda x: x.astype("int32") * 0.5, AssertionError, "0.5: cast it"),
        (lambda x: x + np.ones(3), TypeError, "layers.assign"),
        (lambda x: x + "one", TypeError, "unsupported operand"),
        (lambda x: fluid.contrib.fused_elemwise_activation(x, x, "relu,tanh"), Exception, "must pair one of"),
        (lambda x: generate_layer_fn("relu")(1.0), ValueError, "x must be a Variable, got float"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build(fluid.data("x", [2, 3]))


@pytest.mark.parametrize(("version", "expected"), [(1008005, [-1, -3]), (2003002, [1, -3]), (2006002, [1, -4])])
def test_a_model_keeps_the_division_of_the_paddle_that_saved_it(version, expected):
    x = fluid.data("x", [1], "int64")
    names, program = [(x % 2).name, (x // 2).name], fluid.default_main_program()
    for op in program.global_block().ops:
        if op.has_attr("floored"):
            op._remove_attr("floored")  # Paddle writes no such attribute.
    program.desc._set_version(version)
    loaded = fluid.Program.parse_from_string(program.desc.serialize_to_string())
    results = fluid.Executor(fluid.CPUPlace()).run(loaded, {"x": np.array([-7])}, names)
    assert [result.item() for result in results] == expected


def test_the_swish_layer_drops_beta_as_paddles_does_and_says_so(eager):
    with pytest.warns(UserWarning, match="beta=2.0 has no effect"):
        assert layers.swish(tensor([1]), beta=2.0).numpy() == pytest.approx(1 / (1 + np.exp(-1)))
