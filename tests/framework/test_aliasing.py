"""Views, in-place writes and their gradients, in each dialect. Expected values are what the real releases give."""

import gzip
import json

import numpy as np
import paddle
import pytest
import random_views

from fluid_on_torch.framework import mode


@pytest.fixture(autouse=True)
def dygraph_mode():
    with mode.guard(True):
        yield


@pytest.fixture(params=["2.3", "2.6"])
def api(request, use_dialect):
    use_dialect(request.param)
    return request.param


@pytest.mark.parametrize("release", ["1.8", "2.3", "2.6"])
def test_random_programs_match_paddle(release, use_dialect):
    use_dialect(release)
    recorded = json.loads(gzip.decompress(random_views.recording_path(release).read_bytes()))
    found = [random_views.run(seed, release) for seed in random_views.SEEDS]
    assert [seed for seed in random_views.SEEDS if found[seed] != recorded[seed]] == []


def test_a_reshape_sees_a_write(api):
    x = paddle.zeros([2, 3])
    y = x.reshape([6])
    x.add_(paddle.ones([2, 3]))
    assert y.tolist() == [1] * 6


def test_a_detached_tensor_sees_a_write(api):
    x = paddle.ones([1])
    detached = x.detach()
    x.add_(x)
    assert detached.tolist() == [2]


def test_a_row_is_a_view_from_2_6_on(api):
    x = paddle.zeros([2, 2])
    x[0][1] = 5
    assert x[0].tolist() == {"2.3": [0, 0], "2.6": [0, 5]}[api]


def test_a_row_of_a_weight_is_a_view_from_2_6_on(api):
    layer = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(0.5))
    with paddle.no_grad():
        layer.weight[0].zero_()
    assert layer.weight.tolist() == {"2.3": [[0.5], [0.5]], "2.6": [[0], [0.5]]}[api]


def test_a_weight_changed_before_backward_is_refused(api):
    weight = paddle.to_tensor([2.0], stop_gradient=False)
    loss = (weight * weight * 3).sum()
    error, cause = {"2.3": (ValueError, "a leaf that needs a gradient"), "2.6": (RuntimeError, "changed in place")}[api]
    with pytest.raises(error, match=cause):
        with paddle.no_grad():
            weight.scale_(10)
        loss.backward()


def test_an_assignment_carries_its_gradient(api):
    layer, steps = paddle.nn.Linear(2, 1), paddle.zeros([3, 1])
    for step in range(3):
        steps[step] = layer(paddle.full([2], step + 1.0))
    steps.sum().backward()
    assert layer.weight.grad.tolist() == [[6], [6]]


def test_a_gradient_is_written_through_detach_and_follows_the_next_ones(api):
    first, second = (paddle.to_tensor([1.0], stop_gradient=False) for _ in range(2))
    ((first + second) * 5).sum().backward()
    seen = first.grad.detach().clip_(-1, 1)
    assert (first.grad.item(), second.grad.item()) == (1, 5)
    first.sum().backward()
    assert seen.item() == 2
    first.clear_grad()
    assert seen.item() == 0


def test_the_result_of_a_convolution_has_views_too(api):
    result = paddle.nn.Conv2D(2, 3, 1)(paddle.ones([1, 2, 2, 2]))
    result.reshape([-1])[5] = 9.0
    assert result.numpy().ravel()[5] == 9


def test_a_write_through_a_backward_slice_reaches_its_source(use_dialect):
    use_dialect("2.6")
    x = paddle.zeros([2, 2])
    x[::-1][0][1] = 3
    assert x.tolist() == [[0, 0], [0, 3]]


def test_unbound_rows_can_be_used_after_a_write_to_one(use_dialect):
    use_dialect("2.6")
    weight = paddle.to_tensor([[1.0], [2.0]], stop_gradient=False)
    first, second = (weight * 1).unbind()
    first.scale_(3)
    (first + second).sum().backward()
    assert weight.grad.tolist() == [[3], [1]]


def test_setting_data_shares_memory(use_dialect):
    use_dialect("2.6")
    x, other = paddle.zeros([1]), paddle.ones([2])
    x.data = other
    other.scale_(2)
    assert x.tolist() == [2, 2]


def test_in_place_results_must_fit(api):
    with pytest.raises(ValueError, match=r"add_: the result is of shape \[2, 3\]"):
        paddle.ones([3]).add_(paddle.ones([2, 3]))


def test_scalars_have_paddles_precision(api):
    assert (float(paddle.ones([1], "float64") * 0.1) == 0.1) == (api == "2.6")
    with pytest.warns(UserWarning, match="16777217 is rounded"):
        assert int(paddle.to_tensor([0]) + (2**24 + 1)) == 2**24


def test_numpy_reads_values_and_calls_no_method():
    assert np.mean(paddle.to_tensor([1.0, 2.0])) == 1.5


@pytest.mark.parametrize("cut", ["split", "unbind", "unstack"])
def test_an_unused_part_gets_a_gradient_of_zeros(cut, use_dialect):
    use_dialect("2.6")
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    used, unused = paddle.split(x * 2, 2) if cut == "split" else getattr(paddle, cut)(x * 2)
    unused.retain_grads()
    used.sum().backward()
    assert unused.grad.flatten().tolist() == [0, 0]
    assert x.grad.tolist() == [[2, 2], [0, 0]]
