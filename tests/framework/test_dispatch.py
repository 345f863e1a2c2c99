"""What a thread shares with the script, and what it keeps to itself."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import paddle
from paddle import fluid

from fluid_on_torch.framework import mode


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def product_dtype():
    return paddle.matmul(paddle.ones([2, 2]), paddle.ones([2, 2])).dtype


def test_autocast_stays_in_its_thread(use_dialect):
    use_dialect("2.6")
    with fluid.dygraph.guard(), paddle.amp.auto_cast():
        assert (product_dtype(), in_thread(product_dtype)) == (paddle.float16, paddle.float32)


def test_threads_follow_the_script_but_not_a_trace():
    with fluid.dygraph.guard():
        fluid.dygraph.Linear(1, 1).eval()
        with mode.guard(False):
            assert in_thread(lambda: (fluid.in_dygraph_mode(), mode.training)) == (True, False)
    assert not in_thread(fluid.in_dygraph_mode)


def test_a_workers_guard_is_its_own():
    def work():
        with fluid.dygraph.guard():
            return fluid.in_dygraph_mode(), in_thread(fluid.in_dygraph_mode)

    assert in_thread(work) == (True, False)


def test_a_variable_is_no_sequence():
    x = fluid.data("x", [2])
    assert x and not isinstance(x, Iterable) and not hasattr(x, "__len__")
