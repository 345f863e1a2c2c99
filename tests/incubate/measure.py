"""The figures of docs/distributed.md: `PYTHONPATH=tests python -m incubate.measure`. pytest does not run this."""

import numpy as np
from incubate import jobs

import fluid_on_torch as fluid
from fluid_on_torch.core.comm import process_group, ps_client
from fluid_on_torch.incubate.fleet import unified
from fluid_on_torch.incubate.fleet.strategy import DistributedStrategy


def _in_one_step(feed, count):
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    before = count()
    executor.run(feed=feed)
    return count() - before


def _state_bytes():
    scope = fluid.global_scope()
    return sum(scope.value(name).nbytes for name in scope.local_var_names() if "moment" in name)


def rank(sharding):
    unified.init(is_collective=True)
    hidden, strategy = fluid.data("x", [None, 512]), DistributedStrategy()
    for _ in range(8):
        hidden = fluid.layers.fc(hidden, 512)
    strategy.sharding = sharding
    unified.distributed_optimizer(fluid.optimizer.Adam(), strategy).minimize(fluid.layers.mean(hidden))
    given = _in_one_step({"x": np.ones((4, 512), "f")}, lambda: process_group.world().bytes_given)
    return _state_bytes(), given


def member(height, is_sparse):
    unified.init()
    rows = fluid.layers.embedding(fluid.data("ids", [None, 1], "int64"), [height, 16], is_sparse=is_sparse)
    unified.distributed_optimizer(fluid.optimizer.Adam()).minimize(fluid.layers.mean(rows))
    if unified.is_server():
        unified.init_server()
        unified.run_server()
        return _state_bytes()
    feed = {"ids": np.linspace(0, height - 1, 1000).astype("int64")[:, None]}
    moved = _in_one_step(feed, lambda: sum(link.bytes_moved for link in ps_client.client(0).links.values()))
    unified.stop_worker()
    return moved


if __name__ == "__main__":
    for count, sharding in ((1, False), (2, False), (4, False), (2, True), (4, True)):
        state, given = map(max, zip(*jobs.run(jobs.ranks(count), rank, sharding)))
        print(f"{count} ranks, {sharding=}: state {state / 1e6:.1f} MB, step {given / 1e6:.1f} MB")
    for height in (10**4, 10**5, 10**6):
        for is_sparse in (True, False):
            *state, moved = jobs.run(jobs.cluster(2, 1), member, height, is_sparse)
            print(f"{height} rows, {is_sparse=}: state {max(state) / 1e6:.2f} MB, step {moved / 1e6:.2f} MB")
