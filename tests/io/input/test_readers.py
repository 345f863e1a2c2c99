"""Reader decorators: Paddle's order, failures that reach the caller, and nothing left running."""

import itertools
import multiprocessing
import os
import random
import select
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from fluid_on_torch.io import readers


def count(n):
    return lambda: iter(range(n))


def failing():
    yield 1
    raise KeyError("no such word")


def test_shuffle_draws_as_paddle_does():
    random.seed(3)
    shuffled = list(readers.shuffle(count(11), 4)())
    assert (shuffled, random.random()) == ([3, 0, 2, 1, 4, 5, 7, 6, 9, 8, 10], 0.6055995301393269)


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        (readers.batch(count(5), 2), [[0, 1], [2, 3], [4]]),
        (readers.batch(count(5), 2.0, drop_last=True), [[0, 1], [2, 3]]),
        (readers.batch(count(0), 2), []),
        (readers.cache(count(3)), [0, 1, 2]),
        (readers.chain(count(2), count(1)), [0, 1, 0]),
        (readers.compose(count(2), lambda: [(7, 8), None]), [(0, 7, 8), (1, None)]),
        (readers.compose(count(1), count(3), check_alignment=False), [(0, 0)]),
        (readers.firstn(itertools.count, 2), [0, 1]),
        (readers.firstn(count(2), -1), [0, 1]),
        (readers.map_readers(pow, count(4), count(3)), [1, 1, 4]),
        (readers.buffered(count(9), 2), list(range(9))),
        (readers.buffered(count(9), 0), list(range(9))),
        (readers.xmap_readers(abs, count(50), 4, 3), list(range(50))),
        (readers.multiprocess_reader([count(3), lambda: [(7, 8)]]), [0, [7, 8], 1, 2]),
        (readers.multiprocess_reader([count(3), lambda: [(7, 8)]], use_pipe=False), [0, (7, 8), 1, 2]),
    ],
)
def test_every_pass_gives_the_samples(reader, expected):
    assert [list(reader()), list(reader())] == [expected, expected]


def test_misuse_is_named():
    with pytest.raises(readers.ComposeNotAligned, match="reader 1 ended after 2"):
        list(readers.compose(count(3), count(2))())
    with pytest.raises(ValueError, match="batch_size must be at least 1, got 0"):
        readers.batch(count(3), 0)
    with pytest.raises(TypeError, match="without calling it"):
        list(readers.batch(failing(), 2)())


def test_each_trainer_gets_its_batch_of_every_whole_round(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    assert list(readers.distributed_batch_reader(count(8))()) == [1, 4]


@pytest.mark.parametrize(
    ("reader", "error"),
    [
        (readers.buffered(failing, 4), KeyError),
        (readers.xmap_readers(abs, failing, 2, 4), KeyError),
        (readers.xmap_readers(lambda key: {1: 1}[key], lambda: [1, "no such word"], 2, 4), KeyError),
        (readers.multiprocess_reader([failing]), ValueError),
    ],
)
def test_a_failure_follows_the_samples_before_it(reader, error):
    samples = reader()
    assert next(samples) == 1
    with pytest.raises(error, match="no such word"):
        next(samples)


def test_a_killed_worker_is_reported():
    with pytest.raises(ValueError, match="killed by signal 9"):
        list(readers.multiprocess_reader([itertools.count, lambda: os.kill(os.getpid(), signal.SIGKILL)])())
    assert not multiprocessing.active_children()


def test_a_worker_may_reuse_its_buffer():
    def reusing():
        buffer = np.zeros(1)
        for buffer[0] in range(20):
            yield buffer

    assert [sample[0] for sample in readers.multiprocess_reader([reusing])()] == list(range(20))


def test_stopping_early_ends_threads_and_processes():
    def stuck():
        yield 0
        signal.pause()

    before = set(threading.enumerate())
    samples = readers.xmap_readers(
        abs, readers.buffered(readers.multiprocess_reader([stuck, itertools.count]), 2), 2, 2
    )()
    next(samples)
    samples.close()
    assert set(threading.enumerate()) <= before
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_workers_end_with_their_parent(ending):
    script = (
        "import itertools, os, signal\nfrom fluid_on_torch.io import readers\n"
        f"samples = readers.multiprocess_reader([itertools.count] * 2)()\nprint(next(samples), flush=True)\n{ending}"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"0\n"
        # The workers share the pipe, so it ends only when they have.
        assert select.select([parent.stdout], [], [], 60)[0]
        assert parent.stdout.read() == b""
