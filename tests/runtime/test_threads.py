"""Threads that share a Scope, Ctrl-C beside a stalled reader, and the heap of a long loop."""

import os
import platform
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import fluid

from fluid_on_torch.core.readers import blocking_queue

FEED = {"x": np.ones((8, 16), "float32")}


def trained(x):
    hidden = fluid.layers.fc(x, 16, act="tanh", param_attr=fluid.initializer.Constant(0.1))
    loss = fluid.layers.mean(fluid.layers.fc(hidden, 1, param_attr=fluid.initializer.Constant(0.1)))
    fluid.optimizer.SGD(0.01).minimize(loss)
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    return executor, loss


def test_threads_that_train_give_the_steps_of_one():
    executor, loss = trained(fluid.data("x", [None, 16]))
    main = fluid.default_main_program()

    def step(_):
        return executor.run(main, FEED, [loss])[0].item()

    alone = list(map(step, range(200)))
    executor.run(fluid.default_startup_program())
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(step, range(200))) == sorted(alone)


def test_a_reader_may_save_while_the_step_waits_for_it(tmp_path):
    x = fluid.data("x", [None, 16])
    loader = fluid.io.DataLoader.from_generator([x], capacity=1, iterable=False)
    (executor, loss), main = trained(x), fluid.default_main_program()

    def batches():
        threading.Event().wait(0.2)
        fluid.io.save_params(executor, tmp_path, main)
        yield [FEED["x"]]

    loader.set_batch_generator(batches).start()
    assert np.isfinite(executor.run(main, fetch_list=[loss])[0]) and list(tmp_path.iterdir())
    loader.reset()


@pytest.mark.filterwarnings("ignore:a reader has not returned")
@pytest.mark.parametrize("in_the_body", [False, True])
@pytest.mark.parametrize("kind", ["buffered", "xmap_readers"])
def test_ctrl_c_does_not_wait_for_a_stalled_reader(kind, in_the_body, monkeypatch):
    monkeypatch.setattr(blocking_queue, "_PATIENCE_ON_LEAVING_SECONDS", 0.1)
    monkeypatch.setattr(blocking_queue, "_PATIENCE_AT_CTRL_C_SECONDS", 0.1)
    stalled, released, returned = threading.Event(), threading.Event(), threading.Event()

    def samples():
        yield 1
        stalled.set()
        released.wait(20)
        returned.set()

    reader = (
        paddle.reader.buffered(samples, 2) if kind == "buffered" else paddle.reader.xmap_readers(abs, samples, 2, 2)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            for _ in reader():
                stalled.wait()
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                released.wait(20 * in_the_body)
        assert not returned.is_set()
    finally:
        signal.signal(signal.SIGINT, before)
        released.set()


KEEPS = """
import ctypes
from fluid_on_torch.compat.process.allocator import keep_freed_memory
from fluid_on_torch.core import heap

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
resident = lambda: int(open("/proc/self/statm").read().split()[1]) >> 8
keep_freed_memory()
start = resident()
for step in range(200):  # Each step's block is larger than the holes so far, and a kept one lies behind it.
    block = libc.malloc(size := (1 << 20) + 64 * step)
    ctypes.memset(block, 1, size)
    libc.malloc(size + 32)
    libc.free(ctypes.c_void_p(block))
    heap.check()
print(resident() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is watched")
def test_holes_in_the_heap_are_given_back():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    assert int(subprocess.check_output([sys.executable, "-c", KEEPS], env=environment)) < 60
