"""Ranks that train together, each a real process on loopback."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from incubate import jobs

import fluid_on_torch as fluid
from fluid_on_torch.core.comm import process_group, serialization
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework import emit
from fluid_on_torch.incubate import communication
from fluid_on_torch.incubate.fleet import collective, roles, unified
from fluid_on_torch.incubate.fleet.strategy import DistributedStrategy

COVERS = [
    "allreduce", "barrier", "broadcast", "c_allgather", "c_allreduce_buckets", "c_allreduce_max", "c_allreduce_min",
    "c_allreduce_prod", "c_allreduce_sum", "c_broadcast", "c_broadcast_buckets", "c_reducescatter",
    "c_sync_calc_stream", "c_sync_comm_stream", "sync_batch_norm",
]  # fmt: skip

_LEAVES = st.none() | st.integers() | st.text() | st.binary() | st.booleans() | st.floats(allow_nan=False)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.recursive(_LEAVES, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.integers(), x), max_leaves=8))
def test_messages_keep_plain_values(value):
    assert serialization.unpack(serialization.pack(value)) == value


def test_messages_keep_tensors_and_refuse_objects():
    rows = SparseRows(torch.tensor([3]), torch.ones(1, 2, dtype=torch.bfloat16), 9)
    tensors = [torch.tensor(True), torch.zeros(0, 3), torch.arange(6.0).view(2, 3).T, torch.arange(6)[::2]]
    back_rows, back, array = serialization.unpack(serialization.pack((rows, tensors, np.arange(3)[::-1])))
    torch.testing.assert_close([back_rows, back], [rows, tensors])
    assert array.tolist() == [2, 1, 0]
    with pytest.raises(TypeError, match="a object can't be sent"):
        serialization.pack([object()])


def _use_collectives():
    rank, found = communication.get_rank(), {}
    x = fluid.data("x", [3])
    x.stop_gradient = False
    outputs = {mode: communication._c_allreduce(x, reduce_type=mode) for mode in ("sum", "max", "min", "prod")}
    outputs["gather"] = communication._c_allgather(x, 3)
    outputs["scatter"] = emit(
        "c_sync_comm_stream", X=communication._c_reducescatter(emit("c_sync_calc_stream", X=x), 3)
    )
    outputs |= {"old sum": emit("allreduce", X=x), "old broadcast": emit("broadcast", X=x, root=1)}
    communication.barrier()
    outputs["gradient"] = fluid.gradients([outputs["sum"] * (rank + 1.0), outputs["gather"]], [x])[0]
    values = fluid.Executor().run(feed={"x": np.float32([1, 2, 3]) + rank}, fetch_list=list(outputs.values()))
    with fluid.dygraph.guard():

        def own(offset=0):
            return fluid.dygraph.to_variable(np.float32([rank + offset]))

        ends = communication.new_group([0, 2])
        communication.all_reduce(found.setdefault("ends", own(1)), communication.ReduceOp.SUM, ends, sync_op=True)
        communication.broadcast(found.setdefault("broadcast", own()), src=2)
        communication.reduce(found.setdefault("reduce", own(5)), 1)
        communication.scatter(found.setdefault("dealt", own()), [own(10), own(20), own(30)], src=1)
        communication.all_gather(gathered := [], own())
        communication.alltoall([own(10), own(20), own(30)], swapped := [])
        found |= {"all": fluid.layers.concat(gathered), "swapped": fluid.layers.concat(swapped), "sent": own(7)}
        if rank < 2:
            (communication.recv if rank else communication.send)(found["sent"], 1 - rank)
        found = {name: value.numpy().tolist() for name, value in found.items()}
    return found | {name: value.tolist() for name, value in zip(outputs, values)}


def test_collectives():
    for rank, found in enumerate(jobs.run(jobs.ranks(3), _use_collectives)):
        assert found == {
            **{"sum": [6, 9, 12], "max": [3, 4, 5], "min": [1, 2, 3], "prod": [6, 24, 60], "gradient": [9, 9, 9]},
            **{"gather": [1, 2, 3, 2, 3, 4, 3, 4, 5], "scatter": [6 + 3 * rank]},
            **{"old sum": [6, 9, 12], "old broadcast": [2, 3, 4], "ends": [(4, 2, 4)[rank]], "broadcast": [2]},
            **{"reduce": [(5, 18, 7)[rank]], "dealt": [11 + 10 * rank], "all": [0, 1, 2], "sent": [(7, 7, 9)[rank]]},
            "swapped": [10 * (rank + 1) + source for source in range(3)],
        }


def _train(switches, steps, load=None, save=None, start=0, kind="Adam"):
    unified.init(is_collective=True)
    strategy, (loss, _), executor = DistributedStrategy(), jobs.click_model(), fluid.Executor()
    for name, value in switches.items():
        setattr(strategy, name, value)
    optimizer = fluid.optimizer.Momentum(0.5, 0.9) if kind == "Momentum" else getattr(fluid.optimizer, kind)(0.05)
    unified.distributed_optimizer(optimizer, strategy).minimize(loss)
    executor.run(fluid.default_startup_program())
    if load:
        fluid.io.load_persistables(executor, load, fluid.default_main_program())
    losses, weights = [], []
    for feed in jobs.clicks(steps, unified.worker_index(), unified.worker_num(), start):
        losses.append(executor.run(feed=feed, fetch_list=[loss])[0].item())
        weights.append(np.array(fluid.global_scope().find_var("output").get_tensor()))
    if save:
        unified.save_persistables(executor, save)
    state = [name for name in fluid.global_scope().local_var_names() if "moment" in name]
    return {"losses": losses, "weights": np.array(weights), "state": state}


def _joint(results):
    return np.mean([result["losses"] for result in results], 0)


def test_sharding_shares_out_the_state_and_resumes_on_other_ranks(tmp_path):
    (alone,) = jobs.run([{}], _train, {}, 6)
    first = jobs.run(jobs.ranks(2), _train, {"sharding": True}, 3, None, str(tmp_path))
    second = jobs.run(jobs.ranks(4), _train, {"sharding": True}, 3, str(tmp_path), None, 3)
    np.testing.assert_allclose([*_joint(first), *_joint(second)], alone["losses"], atol=1e-5)
    for results in (first, second):
        assert sorted(name for result in results for name in result["state"]) == sorted(alone["state"])
        assert all(result["state"] for result in results)


def test_local_sgd_averages_only_when_it_is_due():
    first, second = jobs.run(jobs.ranks(2), _train, {"localsgd": True, "localsgd_configs": {"k_steps": 3}}, 5)
    assert [(a == b).all() for a, b in zip(first["weights"], second["weights"])] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("switches", "kind", "tolerance"), [({"amp": True}, "SGD", 2e-3), ({"lars": True}, "Momentum", 1e-5)]
)
def test_strategies_train_as_one_process_does(switches, kind, tolerance):
    (alone,), (plain,) = (jobs.run([{}], _train, own, 4, None, None, 0, kind) for own in (switches, {}))
    together = jobs.run(jobs.ranks(2), _train, switches, 4, None, None, 0, kind)
    np.testing.assert_allclose(_joint(together), alone["losses"], atol=tolerance)
    assert alone["losses"] != plain["losses"]


def test_gradient_merge_updates_with_the_mean():
    x, strategy = fluid.data("x", [1]), DistributedStrategy()
    weight = fluid.layers.create_parameter([1], "float32", default_initializer=fluid.initializer.Constant(0))
    strategy.gradient_merge, strategy.gradient_merge_configs = True, {"k_steps": 2}
    (own := unified.Fleet()).init(is_collective=True)
    own.distributed_optimizer(fluid.optimizer.SGD(1.0), strategy).minimize(weight * x)
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    found = [executor.run(feed={"x": np.float32([value])}, fetch_list=[weight])[0].item() for value in (1, 3, 5, 7)]
    assert found == [0, -2, -2, -8]


def _train_transpiled():
    """As scripts without fleet do: transpile after the startup program has run, and compile for two places."""
    (loss, _), job, executor = jobs.click_model(), process_group.current_job(), fluid.Executor()
    fluid.optimizer.Adam(0.05).minimize(loss)
    executor.run(fluid.default_startup_program())
    fluid.global_scope().value("output").add_(job.rank)
    config, strategy = fluid.DistributeTranspilerConfig(), fluid.BuildStrategy()
    config.mode, strategy.num_trainers, strategy.trainer_id = "nccl2", job.size, job.rank
    fluid.DistributeTranspiler(config).transpile(
        job.rank, trainers=",".join(job.endpoints), startup_program=fluid.Program()
    )
    program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, strategy)
    return {"losses": [executor.run(program, feed, [loss])[0].mean() for feed in jobs.clicks(4, job.rank, job.size)]}


def test_nccl2_mode_with_several_places_in_each_rank():
    (alone,) = jobs.run([{}], _train, {}, 4)
    np.testing.assert_allclose(
        _joint(jobs.run(jobs.ranks(2, CPU_NUM="2"), _train_transpiled)), alone["losses"], atol=1e-5
    )


def test_what_is_not_implemented_is_refused():
    strategy = DistributedStrategy()
    for name, value in [
        ("tensor_parallel", True),
        ("sharding_configs", {"mp_degree": 2}),
        ("amp_configs", {"colour": 1}),
    ]:
        with pytest.raises(NotImplementedError, match=name):
            setattr(strategy, name, value)
    with pytest.raises(AttributeError, match="shardng"):
        strategy.shardng = True


def _train_with_checkpoints(folder, dies_at):
    (own := collective.fleet).init(roles.PaddleCloudRoleMaker(is_collective=True))
    (loss, _), executor, losses = jobs.click_model(), fluid.Executor(), []
    own.distributed_optimizer(fluid.optimizer.Adam(0.05)).minimize(loss)
    executor.run(own.startup_program)
    status = own.load_check_point(executor, folder, own.worker_index()) or collective.TrainStatus()
    for epoch in range(status.next(), 4):
        if (epoch, own.worker_index()) == (dies_at, 2):
            os.kill(os.getpid(), signal.SIGKILL)
        for feed in jobs.clicks(2, own.worker_index(), own.worker_num(), 2 * epoch):
            losses.append(executor.run(own.main_program, feed, [loss])[0].item())
        if own.is_first_worker():
            own.save_check_point(executor, folder, collective.TrainStatus(epoch), remain_all_checkpoint=False)
    return {"losses": losses}


def test_a_killed_rank_is_named_and_the_job_resumes(tmp_path):
    *_, killed, _ = results = jobs.run(environments := jobs.ranks(4), _train_with_checkpoints, str(tmp_path), 2)
    endpoint = environments[0]["PADDLE_TRAINER_ENDPOINTS"].split(",")[2]
    assert killed is None
    assert all(result.startswith(f"PeerError: rank 2 ({endpoint}) has died") for result in results if result), results
    resumed, (alone,) = (
        jobs.run(jobs.ranks(2), _train_with_checkpoints, str(tmp_path), None),
        jobs.run([{}], _train, {}, 8),
    )
    np.testing.assert_allclose(_joint(resumed), alone["losses"][4:], atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["__paddle_fleet_checkpoint__.3"]


def _meet_and_stall():
    process_group.world()
    return time.sleep(6.5) if communication.get_rank() else process_group.world().barrier()


def test_missing_and_stalled_ranks_are_named():
    first, second = jobs.ranks(2, FLUID_ON_TORCH_PEER_TIMEOUT="1"), jobs.ranks(2, FLUID_ON_TORCH_PEER_TIMEOUT="1")
    no_second, no_first = jobs.run([first[0], second[1]], _meet_and_stall)
    assert no_second.startswith("PeerError: rank 1 (") and "did not join the job within 1 s" in no_second
    assert second[0]["PADDLE_TRAINER_ENDPOINTS"].split(",")[0] in no_first and "did not start listening" in no_first
    stalled, _ = jobs.run(jobs.ranks(2, FLUID_ON_TORCH_PEER_TIMEOUT="3"), _meet_and_stall)
    assert stalled.startswith("PeerError: rank 1 (") and "did not reach this collective within 3 s" in stalled


def _listening_addresses():
    process_group.world()
    own = {os.path.realpath(path).rpartition("[")[2][:-1] for path in Path("/proc/self/fd").iterdir()}
    rows = [line.split() for path in Path("/proc/self/net").glob("tcp*") for line in path.read_text().splitlines()]
    found = {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in own}
    process_group.world().barrier()
    return found


@pytest.mark.skipif(not Path("/proc/self/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_ranks_listen_on_loopback_alone():
    assert jobs.run(jobs.ranks(2), _listening_addresses) == [{"0100007F"}] * 2


def _use_role(kind):
    role, total = getattr(roles, kind)(), np.zeros(2)
    role.barrier_all()
    role.all_reduce_worker([1, role.worker_index()], total)
    role.barrier_worker()
    role._barrier_server()
    return role.is_worker(), role.worker_index(), total.tolist(), role.all_gather(role._get_rank()), role.server_num()


@pytest.mark.parametrize("kind", ["GeneralRoleMaker", "MPISymetricRoleMaker"])
def test_role_makers_meet(kind):
    results = jobs.run(jobs.cluster() if kind == "GeneralRoleMaker" else jobs.ranks(4), _use_role, kind)
    expected = [(works, i, [2 * works, works], [0, 1, 2, 3], 2) for works in (False, True) for i in range(2)]
    assert sorted(results) == expected
