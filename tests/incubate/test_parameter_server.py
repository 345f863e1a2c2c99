"""Servers and their workers, each a real process on loopback."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
from incubate import jobs

import fluid_on_torch as fluid
from fluid_on_torch.core.comm import ps_client
from fluid_on_torch.core.values import Ragged, SparseRows
from fluid_on_torch.incubate.fleet import pslib, roles, unified
from fluid_on_torch.incubate.fleet.parameter_server import fleet
from fluid_on_torch.incubate.fleet.server_strategies import StrategyFactory
from fluid_on_torch.ops.ctr import split_merge_ids
from fluid_on_torch.runtime.ps.sparse_table import KeyedTable

COVERS = [
    "distributed_lookup_table", "fake_init", "fetch_barrier", "geo_sync", "listen_and_serv", "lookup_sparse_table",
    "merge_ids", "pull_keyed_rows", "push_keyed_rows", "recv", "ref_by_trainer_id", "rows_of_gradient", "send",
    "send_barrier", "split_byref", "split_ids", "split_selected_rows",
]  # fmt: skip


def _optimizer(kind):
    if kind == "plain":
        return fluid.optimizer.SGD(1.0)
    rate, decay = fluid.layers.piecewise_decay([2, 4], [0.05, 0.02, 0.01]), fluid.regularizer.L2Decay(0.01)
    return fluid.optimizer.Adam(rate, regularization=decay)


def _strategy(mode):
    if mode == "config":
        strategy = fluid.DistributeTranspilerConfig()
    else:
        strategy = getattr(StrategyFactory, f"create_{mode}_strategy")(*[5] * (mode == "geo"))
    (strategy if mode == "config" else strategy.get_program_config()).min_block_size = 16
    return strategy


def _alone(steps, load=None, start=0):
    (loss, _), executor = jobs.click_model(), fluid.Executor()
    _optimizer("adam").minimize(loss)
    executor.run(fluid.default_startup_program())
    if load:
        fluid.io.load_persistables(executor, load)
    return [executor.run(feed=feed, fetch_list=[loss])[0].item() for feed in jobs.clicks(steps, start=start)]


def _member(mode, kind, steps, options={}):
    fleet.init(roles.PaddleCloudRoleMaker())
    loss, chance = jobs.click_model(is_distributed=options.get("is_distributed", False))
    fleet.distributed_optimizer(_optimizer(kind), _strategy(mode)).minimize(loss)
    if fleet.is_server():
        fleet.init_server(options.get("load"))
        if options.get("kill") == ("server", fleet.server_index()):
            threading.Thread(target=_die_once_trained, daemon=True).start()
        fleet.run_server()
        return "served"
    executor, losses = fluid.Executor(), []
    executor.run(fleet.startup_program)
    fleet.init_worker()
    for feed in jobs.clicks(steps, fleet.worker_index(), fleet.worker_num(), options.get("start", 0)):
        losses.append(executor.run(fleet.main_program, feed, [loss])[0].item())
        if options.get("kill") == ("worker", fleet.worker_index()):
            os.kill(os.getpid(), signal.SIGKILL)
    if "save" in options and fleet.is_first_worker():
        fleet.save_persistables(executor, options["save"] + "/state")
        fleet.save_inference_model(executor, options["save"] + "/model", ["a", "b"], [chance])
    fleet.stop_worker()
    return losses


def _die_once_trained():
    while fluid.global_scope().value("@LR_DECAY_COUNTER@").item() < 2:
        threading.Event().wait(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("mode", ["config", "sync"])
def test_synchronous_training_is_one_process_on_the_joint_batch_and_resumes(mode, tmp_path):
    (expected,) = jobs.run([{}], _alone, 6)
    *served, first, second = jobs.run(jobs.cluster(), _member, mode, "adam", 3, {"save": str(tmp_path)})
    assert served == ["served"] * 2
    np.testing.assert_allclose(np.mean([first, second], 0), expected[:3], atol=1e-5)
    if mode == "sync":
        *_, resumed = jobs.run(jobs.cluster(3, 1), _member, mode, "adam", 3, {"load": f"{tmp_path}/state", "start": 3})
    else:
        (resumed,) = jobs.run([{}], _alone, 3, f"{tmp_path}/state", 3)
    np.testing.assert_allclose(resumed, expected[3:], atol=1e-5)
    program, _, fetches = fluid.io.load_inference_model(f"{tmp_path}/model", executor := fluid.Executor())
    feed = next(jobs.clicks(1, start=3))
    chance, click = executor.run(program, {"a": feed["a"], "b": feed["b"]}, fetches)[0], feed["click"]
    assert -np.log(np.where(click, chance, 1 - chance) + 1e-4).mean() == pytest.approx(expected[3], abs=1e-5)


@pytest.mark.parametrize("mode", ["async", "half_async", "geo"])
def test_asynchronous_modes_converge(mode):
    *served, first, second = jobs.run(jobs.cluster(), _member, mode, "plain", 120, {"is_distributed": mode == "async"})
    assert served == ["served"] * 2
    assert min(first[0], second[0]) > 0.4 and np.mean(first[-10:] + second[-10:]) < 0.2


def test_a_killed_server_is_named():
    members = jobs.cluster()
    _, killed, *workers = jobs.run(members, _member, "sync", "adam", 10**6, {"kill": ("server", 1)})
    endpoint = members[0]["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")[1]
    assert killed is None
    assert all(result.startswith(f"PeerError: the parameter server {endpoint} has died") for result in workers), workers


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_killed_worker_is_named_and_only_stops_a_synchronous_job(mode):
    server, survivor, killed = jobs.run(jobs.cluster(1), _member, mode, "plain", 5, {"kill": ("worker", 1)})
    assert killed is None and server.startswith("PeerError: trainer 1 ")
    assert "trainer 1 has died" in survivor if mode == "sync" else len(survivor) == 5


def test_a_missing_server_is_named():
    server, worker = jobs.cluster(1, 1, FLUID_ON_TORCH_PEER_TIMEOUT="0.3")
    (result,) = jobs.run([worker], _member, "sync", "plain", 1)
    assert f"the parameter server 127.0.0.1:{server['PADDLE_PORT']} did not start listening within 0.3 s" in result


def _bytes_per_step(height):
    unified.init()
    ids = fluid.data("ids", [None, 1], "int64")
    loss = fluid.layers.mean(fluid.layers.embedding(ids, [height, 8], is_sparse=True))
    unified.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(loss)
    if unified.is_server():
        unified.init_server()
        return unified.run_server()
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    executor.run(feed={"ids": np.arange(64)[:, None]})
    with pytest.raises(ValueError, match=rf"every id must lie in \[0, {height}\)"):
        executor.run(feed={"ids": np.array([[height]])})
    moved = sum(link.bytes_moved for link in ps_client.client(0).links.values())
    executor.close()
    return moved


def test_only_the_rows_in_use_travel():
    small, large = (jobs.run(jobs.cluster(1, 1), _bytes_per_step, height)[1] for height in (100, 100000))
    assert 2 * 64 * 8 * 4 < small <= large < small + 64


def _pslib_member(folder):
    (own := pslib.fleet).init(roles.GeneralRoleMaker())
    layers, slots = fluid.layers, [fluid.data(name, [None, 1], "int64", lod_level=1) for name in "ab"]
    click, table = fluid.data("click", [None, 1], "int64"), {"is_sparse": True, "is_distributed": True}
    with pslib.fleet_embedding(click_name=click.name):
        rows = [layers.embedding(slot, [0, 4], param_attr=fluid.ParamAttr("table"), **table) for slot in slots]
    features = layers.data_norm(layers.concat([layers.sequence_pool(item, "sum") for item in rows], 1))
    loss = layers.mean(layers.log_loss(layers.fc(features, 1, act="sigmoid"), layers.cast(click, "float32")))
    own.distributed_optimizer(fluid.optimizer.Adam(0.02), {"table": {"sparse_learning_rate": 0.2}}).minimize([loss])
    if own.is_server():
        return own.run_server()
    (executor := fluid.Executor()).run(fluid.default_startup_program())
    own.init_worker()
    with open(path := f"{folder}/part{own.worker_index()}", "w") as file:
        for feed in jobs.clicks(6, own.worker_index(), 2):  # The keys are far beyond any table's height.
            file.writelines(f"1 {a << 50 | a} 1 {b << 50 | b} 1 {c:.0f}\n" for (a,), (b,), (c,) in zip(*feed.values()))
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([*slots, click]), dataset.set_batch_size(16), dataset.set_filelist([path])
    dataset.load_into_memory()
    dataset.global_shuffle(own)
    losses, watcher = [], fluid.executor.FetchHandler({"loss": loss}, period_secs=0)
    watcher.handler = lambda values: losses.append(values["loss"].item())
    for _ in range(8):
        executor.train_from_dataset(dataset=dataset, fetch_handler=watcher)
    executor.infer_from_dataset(dataset=dataset)
    states = []
    for call, *arguments in [
        ("save_model", folder), ("confirm",), ("clear_model",), ("load_one_table", 0, folder), ("clear_one_table", 0),
        ("revert",), ("clear_model",), ("load_model", folder),
    ]:  # fmt: skip
        getattr(own, call)(*arguments)
        states.append(own._served.pull(["table"])["table@ROWS"].double().sum().item())
    seen, total = fluid.global_scope().value("dn.batch_size")[0].item() - 1e4, dataset.get_shuffle_data_size(own)
    own.stop_worker()
    return losses, states, seen, total


def test_pslib_trains_from_a_dataset_and_manages_its_tables(tmp_path):
    *served, (losses, states, seen, total), _ = jobs.run(jobs.cluster(), _pslib_member, str(tmp_path))
    assert served == [None, None] and total == 192
    assert np.mean(losses[:3]) > 0.5 and np.mean(losses[-6:]) < 0.25
    full = states[0]
    assert full > 0 and states == pytest.approx([full, full, 0, full, 0, full, 0, full])
    assert seen == pytest.approx(8 * 192, abs=1)


def test_keyed_table_follows_adagrad_counts_clicks_and_shrinks():
    table, keys = KeyedTable(3, counters=2, initial_range=0, learning_rate=0.5), torch.tensor([-7, 2**60])
    for _ in range(2):
        table.push(keys, torch.tensor([[2.0, 1, 1], [1, 0, 0]]), torch.tensor([2.0, 1]), 2)
    torch.testing.assert_close(table.pull(keys), torch.tensor([[4, 2, -0.5 - 0.5 * 0.75**0.5], [2, 0, 0]]))
    table.shrink()
    assert table.dump()[0].tolist() == [-7]


def test_partitions():
    block, ids = fluid.default_main_program().global_block(), torch.tensor([[5], [2], [5], [4]])
    outputs = {"Out": [block.create_var(name=name) for name in "pq"]}
    shares = split_merge_ids.split_ids(
        [ids], operator=block.append_op("split_ids", inputs={"Ids": ["ids"]}, outputs=outputs)
    )
    assert [share.flatten().tolist() for share in shares] == [[2, 4], [5]]
    (merged,) = split_merge_ids.merge_ids([Ragged(ids)], shares, [share * 10.0 for share in shares])
    assert merged.data.tolist() == (ids * 10).tolist()
    low, high = split_merge_ids.split_selected_rows(SparseRows(ids[:, 0], ids, 6), height_sections=[3, 3])
    assert (low.rows.tolist(), high.rows.tolist(), high.height) == ([2], [2, 2, 1], 3)
    assert split_merge_ids.ref_by_trainer_id(shares, torch.tensor([1])) is shares[1]


def test_lookup_sparse_table_grows():
    block, table = fluid.default_main_program().global_block(), fluid.global_scope().var("w").get_selected_rows()
    table.get_tensor().set(np.float32([[1], [2]]), fluid.CPUPlace())
    inputs = {"W": block.create_var(name="w", persistable=True), "Ids": fluid.data("ids", [None], "int64")}
    block.append_op("lookup_sparse_table", inputs=inputs, outputs={"Out": block.create_var(name="rows")})
    assert fluid.Executor().run(feed={"ids": np.array([90, 7, 90])}, fetch_list=["rows"])[0].tolist() == [[1], [2], [1]]
    with pytest.raises(ValueError, match="no row for the id 8"):
        fluid.Executor().run(feed={"ids": np.array([8])})


def test_clipping_stays_on_the_trainer_and_layerwise_rates_see_whole_parameters():
    loss, _ = jobs.click_model(is_sparse=False)
    fluid.optimizer.Lamb(0.1, grad_clip=fluid.clip.GradientClipByGlobalNorm(1.0)).minimize(loss)
    (transpiler := fluid.DistributeTranspiler(_strategy("config"))).transpile(0, pservers="127.0.0.1:1,127.0.0.1:2")
    served = [op.type for block in transpiler.get_pserver_program("127.0.0.1:1").blocks[1:] for op in block.ops]
    trained = [op.type for op in transpiler.get_trainer_program().global_block().ops]
    assert set(served) == {"lamb"} and "sqrt" in trained and "split_byref" not in trained
