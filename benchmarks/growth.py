"""How cost grows with the size of a Program, a table and a batch of sequences, and with the number of steps.

Run it with `fluid-on-torch run benchmarks/growth.py`. Times are CPU times.
"""

import contextlib
import time
from pathlib import Path

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

RNG = np.random.RandomState(0)
PLACE = fluid.CPUPlace()


@contextlib.contextmanager
def fresh():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        yield fluid.Executor(PLACE)


def seconds(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def best_step_ms(executor, loss, make_feed):
    executor.run(fluid.default_startup_program())
    feeds = [make_feed() for _ in range(12)]
    return 1e3 * min(seconds(lambda feed=feed: executor.run(feed=feed, fetch_list=[loss])) for feed in feeds)


def long_program(ops):
    def build():
        x = fluid.data("x", [None, 4])
        for _ in range(ops // 8):  # Three forward ops, three grad ops and two updates each.
            x = layers.fc(x, 4, act="tanh")
        fluid.optimizer.SGD(0.1).minimize(layers.mean(x))

    with fresh() as executor:
        built = seconds(build)
        executor.run(fluid.default_startup_program())
        lowered = seconds(lambda: executor.run(feed={"x": np.ones((2, 4), "float32")}))
    print(f"{ops:>10,} ops: built in {built:.2f} s, lowered and run in {lowered:.2f} s")


def sparse_table(rows):
    with fresh() as executor:
        loss = layers.mean(layers.embedding(fluid.data("ids", [None, 1], "int64"), [rows, 8], is_sparse=True))
        fluid.optimizer.Adam(0.01, lazy_mode=True).minimize(loss)
        step = best_step_ms(executor, loss, lambda: {"ids": RNG.randint(0, rows, (4096, 1))})
    print(f"{rows:>10,} rows: {step:.2f} ms a step")


def text_model():
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    hidden = layers.dynamic_gru(layers.embedding(words, [100, 48]), 16)
    loss = layers.mean(layers.sequence_pool(hidden, "max"))
    fluid.optimizer.Adam(0.01).minimize(loss)
    return loss


def sentences(lengths):
    return {"words": fluid.create_lod_tensor(RNG.randint(0, 100, (sum(lengths), 1)), [lengths], PLACE)}


def long_sequences(length):
    with fresh() as executor:
        step = best_step_ms(executor, text_model(), lambda: sentences([length] * 16))
    print(f"{16 * length:>10,} tokens: {step:.2f} ms a step")


def changing_shapes(steps):
    with fresh() as executor:
        loss = text_model()
        executor.run(fluid.default_startup_program())
        for step in range(1, steps + 1):
            executor.run(feed=sentences(RNG.randint(1, 9, RNG.randint(1, 40)).tolist()), fetch_list=[loss])
            if step in (steps // 10, steps):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                print(f"{step:>10,} steps: {pages * 4 / 1024:.0f} MB resident")


if __name__ == "__main__":
    changing_shapes(10_000)
    for measure, sizes in (
        (long_program, (2_000, 20_000)),
        (sparse_table, (10**6, 10**7)),
        (long_sequences, (100, 1000)),
    ):
        for size in sizes:
            measure(size)
