"""What fleet does in dygraph mode in one process, and 2.3's rules for collectives."""

import numpy as np
import pytest
from incubate import jobs

from fluid_on_torch.compat.importer.facade import facade
from fluid_on_torch.core.comm import process_group
from fluid_on_torch.core.departures import PaddleDifferenceWarning
from fluid_on_torch.dygraph.base import guard
from fluid_on_torch.incubate.fleet.recompute import Recomputed
from fluid_on_torch.incubate.fleet.unified import Fleet

paddle, fleet = facade("paddle"), facade("paddle.distributed.fleet")


@pytest.fixture(autouse=True)
def alone_in_2_3(use_dialect, monkeypatch):
    use_dialect("2.3")
    for name, value in (("_worlds", {}), ("rings", {}), ("_declared", None)):
        monkeypatch.setattr(process_group, name, value)
    with guard():
        yield


def trained(apply):
    """The gradients, the next draw, and how often the first layer ran."""
    paddle.seed(4)
    nn, calls = paddle.nn, []
    net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
    net[0].register_forward_pre_hook(lambda *_: calls.append(1))
    x = paddle.rand([4, 3])
    x.stop_gradient = False
    with paddle.amp.auto_cast(dtype="bfloat16"):
        loss = apply(net, x).astype("float32").square().sum()
    loss.backward()
    return [x.grad.numpy(), net[0].weight.grad.numpy(), paddle.rand([1]).numpy()], len(calls)


@pytest.mark.parametrize("apply", [lambda net, x: fleet.utils.recompute(net, x), lambda net, x: Recomputed(net)(x)])
def test_recomputing_repeats_the_draws_and_the_precision(apply):
    (expected, once), (actual, twice) = trained(lambda net, x: net(x)), trained(apply)
    assert (once, twice) == (1, 2)
    for got, wanted in zip(actual, expected):
        np.testing.assert_array_equal(got, wanted)


def test_a_lone_rank_keeps_its_model_and_is_told_of_a_static_strategy():
    own, strategy, model = Fleet(), fleet.DistributedStrategy(), paddle.nn.Linear(1, 1)
    strategy.amp = strategy.lamb = True
    own.init(is_collective=True, strategy=strategy)
    with pytest.warns(PaddleDifferenceWarning, match="lamb"):
        assert own.distributed_model(model) is model
    layout = own.get_hybrid_communicate_group()
    assert (layout.get_sharding_parallel_world_size(), layout.get_data_parallel_rank()) == (1, 0)


def test_a_collective_needs_a_group_and_takes_its_stream_by_position():
    x = paddle.ones([1])
    with pytest.raises(RuntimeError, match="init_parallel_env"):
        paddle.distributed.all_reduce(x)
    paddle.distributed.init_parallel_env()
    paddle.distributed.all_reduce(x, paddle.distributed.ReduceOp.SUM, None, False)
    assert x.tolist() == [1]


def test_a_sparse_embedding_updates_only_the_rows_it_read():
    paddle.enable_static()
    ids = paddle.static.data("ids", [None, 1], "int64")
    attr = paddle.ParamAttr("table", paddle.nn.initializer.Constant(1.0))
    paddle.optimizer.SGD(1.0).minimize(paddle.sum(paddle.static.nn.sparse_embedding(ids, [3, 1], param_attr=attr)))
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    (table,) = executor.run(feed={"ids": np.array([[2], [2]])}, fetch_list=["table"])
    assert table.ravel().tolist() == [1, 1, -1]


def _train_on_a_rank():
    strategy = fleet.DistributedStrategy()
    strategy.recompute, strategy.hybrid_configs = True, {"sharding_degree": 2}
    with guard():
        fleet.init(is_collective=True, strategy=strategy)
        layout, ones = fleet.get_hybrid_communicate_group(), paddle.nn.initializer.Constant(1.0)
        net = paddle.nn.Sequential(paddle.nn.Linear(1, 1, ones), paddle.nn.Linear(1, 1, ones))
        model, x = fleet.distributed_model(net), paddle.full([1, 1], 1 + 2 * fleet.worker_index())
        model(x).backward()
        averaged = net[0].weight.grad.item()
        net.clear_gradients()
        with model.no_sync():
            model(2 * x).backward()
        fleet.utils.hybrid_parallel_util.fused_allreduce_gradients(net.parameters(), layout)
        place = layout.get_sharding_parallel_rank(), layout.get_data_parallel_world_size()
        return averaged, net[0].weight.grad.item(), place


def test_ranks_average_the_gradients_of_a_recomputed_model():
    assert jobs.run(jobs.ranks(2, FLUID_ON_TORCH_API="2.3"), _train_on_a_rank) == [(2, 4, (0, 1)), (2, 4, (1, 1))]
