"""Subscripts against NumPy's, the seeded streams, nests, and the errors of the tensor layers."""

import collections

import numpy as np
import pytest
import torch
from numpy import s_

import fluid_on_torch as fluid
from fluid_on_torch.core import dialect
from fluid_on_torch.framework import VarBase, eager, mode
from fluid_on_torch.layers import utils
from fluid_on_torch.ops.utils import minstd

layers = fluid.layers
SOURCE = np.arange(60, dtype="float32").reshape(3, 4, 5)
INDICES = [
    s_[1],
    s_[-1, 1:3],
    s_[np.int64(2), :, -2],
    s_[::2],
    s_[0, ..., ::-1],
    s_[..., 3:0:-2],
    s_[:, :1:-1, None],
    s_[None, ..., None, 0],
    s_[1, None, 2],
    s_[[2, 0]],
    s_[:, [3, 1], 1:],
    s_[:, [0, 1], [4, 2]],
    s_[[[0], [2]], :, [1, 3, 4]],
    s_[::-1, [True, False, True, True]],
    s_[SOURCE % 7 == 0],
    s_[:, SOURCE[0] > 12],
]


@pytest.fixture(autouse=True)
def fresh_programs():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        yield


def run(*variables, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=list(variables))


def evaluate(function, how):
    """`function(x)` for x = SOURCE, and the gradient of its sum of squares."""
    if how == "static":
        x = layers.data("x", [4, 5], stop_gradient=False)
        out = function(x)
        return run(out, fluid.gradients(layers.reduce_sum(out * out), x)[0], x=SOURCE)
    watcher = eager.intercepting(lambda call, proceed: proceed(call)) if how == "traced" else mode.guard(True)
    with mode.guard(True), watcher:
        x = VarBase(SOURCE, stop_gradient=False)
        out = function(x)
        layers.reduce_sum(out * out).backward()
        return out.numpy(), x.gradient()


@pytest.mark.parametrize("how", ["static", "eager", "traced"])
@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_subscripts_read_as_numpy_does(index, how):
    value, gradient = evaluate(lambda x: x[index], how)
    expected = np.zeros_like(SOURCE)
    expected[index] = 2 * SOURCE[index]
    np.testing.assert_array_equal(value, SOURCE[index], strict=True)
    np.testing.assert_array_equal(gradient, expected)


@pytest.mark.parametrize("how", ["static", "eager", "traced"])
@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
@pytest.mark.parametrize("whole", [True, False])
def test_subscripts_write_as_numpy_does(index, how, whole):
    shape = SOURCE[index].shape
    other = -np.arange(np.prod(shape), dtype="float32").reshape(shape) if whole else 0.5

    def assign(x):
        x = x * 1
        x[index] = other
        return x

    value, gradient = evaluate(assign, how)
    expected, kept = SOURCE.copy(), 2 * SOURCE
    expected[index], kept[index] = other, 0
    np.testing.assert_array_equal(value, expected, strict=True)
    np.testing.assert_array_equal(gradient, kept)


@pytest.mark.parametrize("how", ["static", "eager"])
@pytest.mark.parametrize("position", [1, -1])
def test_a_tensor_may_be_a_position_or_a_bound(how, position):
    def pick(x):
        at = layers.fill_constant([1], "int64", position)
        return x[at, at:]

    np.testing.assert_array_equal(evaluate(pick, how)[0], SOURCE[position, position:])


@pytest.mark.parametrize(("api", "shape"), [("1.8", [1]), ("2.6", [])])
def test_one_element_has_the_dialects_shape(api, shape, monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[api])
    assert list(fluid.data("x", [2, 3])[1, 2].shape) == VarBase(SOURCE)[0, 1, 2].shape == shape


@pytest.mark.parametrize("index", [3, s_[0, 0, 0, 0], 1.5, s_[..., ...], "a", [0.5]])
def test_bad_subscripts_raise(index):
    for x in (fluid.data("x", SOURCE.shape), VarBase(SOURCE)):
        with pytest.raises(IndexError):
            x[index]


def test_a_step_keeps_integer_axes_in_the_dygraph_mode_of_paddle_1():
    with mode.guard(True):
        np.testing.assert_array_equal(VarBase(SOURCE)[-1, ::2].numpy(), SOURCE[-1:, ::2], strict=True)


def test_a_slice_of_a_parameter_keeps_its_values():
    with mode.guard(True):
        weight = layers.create_parameter([2, 2], "float32", default_initializer=fluid.initializer.Constant(1))
        row = weight[0]
        weight[0, 0] = 5
        assert row.numpy().tolist() == [1, 1]
        assert weight.numpy().tolist() == [[5, 1], [1, 1]]
        assert not weight.stop_gradient


def test_the_generator_is_minstd_rand():
    """The C++ standard gives the 10,000th values from the seed 1."""
    assert minstd.raw(1, 10000)[-1] == 399268537
    assert minstd.raw(1, 10000, multiplier=16807)[-1] == 1043618065


@pytest.mark.parametrize("draw", [minstd.uniform, minstd.normal])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_stream_does_not_depend_on_what_was_drawn_before(draw, dtype):
    seed = 4242
    short = draw(seed, 5, dtype).clone()
    long = draw(seed, 1001, dtype)
    assert torch.equal(long[:5], short)
    assert torch.equal(draw(seed, 5, dtype), short)
    assert draw(seed, 0, dtype).shape == (0,)


def test_kept_streams_are_bounded(monkeypatch):
    monkeypatch.setattr(minstd, "_CACHE_BYTES", 4000)
    for seed in range(1, 20):
        minstd.uniform(seed, 300 * (seed % 5 + 1))
    assert 0 < sum(values.nbytes for values in minstd._cache.values()) <= 4000


def test_unseeded_draws_follow_their_distributions_and_change():
    torch.manual_seed(0)
    truncated = layers.create_parameter([4000], "float32", default_initializer=fluid.initializer.TruncatedNormal(1, 2))
    draws = (
        layers.uniform_random([4000], min=2, max=4),
        layers.gaussian_random([4000], 1, 3),
        layers.randint(2, 5, [99]),
    )
    uniform, normal, integers, bounded = run(*draws, truncated)
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() <= 4
    assert (normal.mean(), normal.std()) == pytest.approx((1, 3), abs=0.15)
    assert set(integers) == {2, 3, 4}
    assert 3.9 < abs(bounded - 1).max() <= 4
    assert not np.array_equal(run(draws[0])[0], uniform)


def test_an_initializer_fills_the_values_of_new_sparse_rows():
    table = fluid.global_scope().var("table").get_selected_rows()
    fluid.op.Operator("fill_constant", Out="table", shape=[1, 2], value=3.0).run(fluid.global_scope(), fluid.CPUPlace())
    assert np.array(table.get_tensor()).tolist() == [[3, 3]]


def test_nests_keep_their_structure():
    point = collections.namedtuple("point", "x y")
    nest = {"b": [1, point(2, (3,))], "a": 4}
    assert utils.flatten(nest) == [4, 1, 2, 3]
    doubled = utils.map_structure(lambda a, b: a + b, nest, nest)
    assert list(doubled.items()) == [("b", [2, point(4, (6,))]), ("a", 8)]
    utils.assert_same_structure(nest, doubled)
    with pytest.raises(TypeError, match="list where the other has a tuple"):
        utils.assert_same_structure([1], (1,))
    with pytest.raises(ValueError, match="branch differently"):
        utils.assert_same_structure([[1], 2], [1, [2]])
    with pytest.raises(ValueError, match="4 leaves"):
        utils.pack_sequence_as(nest, [1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, i: layers.reshape(x, [0, 7]), "number of elements"),
        (lambda x, i: layers.concat([x, layers.transpose(x, [0, 2, 1])], 0), "agree on every axis but 0"),
        (lambda x, i: layers.split(x, [1, 2], 1), "add up to 4"),
        (lambda x, i: layers.one_hot(i, 3), r"lie in \[0, 3\), got -1 to 2"),
        (lambda x, i: layers.gather(x, i), "out of"),
        (lambda x, i: layers.scatter(x, i, x), "not be negative"),
        (lambda x, i: layers.topk(x, 6)[0], "not exceed"),
        (lambda x, i: layers.crop(x, [1, 4, 5], [0, 1, 0]), "exceeds"),
        (lambda x, i: layers.range(0, 3, -1, "int32"), "step must lead"),
        (lambda x, i: layers.shard_index(i, 3, 2, 0), r"lie in \[0, 3\)"),
    ],
)
def test_operands_that_do_not_fit_are_refused_with_the_line(build, message):
    with pytest.raises(fluid.core.EnforceNotMet, match=message) as caught:
        run(build(fluid.data("x", [None, 4, 5]), fluid.data("i", [2, 1], "int64")), x=SOURCE, i=np.array([[2], [-1]]))
    assert "test_tensor.py" in str(caught.value)
