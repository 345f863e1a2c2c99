"""Jobs whose processes differ, meet a stranger, are interrupted or lose their parent. All on loopback."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading

import pytest
from incubate import jobs

import fluid_on_torch as fluid
from fluid_on_torch.core.comm import process_group, ps_client, rendezvous
from fluid_on_torch.dygraph.parallel import DataParallel
from fluid_on_torch.incubate.fleet import collective, roles
from fluid_on_torch.incubate.fleet.parameter_server import fleet


def _loss(width):
    return fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 4]), width, param_attr="w", bias_attr=False))


def _rank(kind):
    width = 8 + int(os.environ["PADDLE_TRAINER_ID"])
    if kind == "dygraph":
        with fluid.dygraph.guard():
            return repr(DataParallel(fluid.dygraph.Linear(4, width)))
    collective.fleet.init(roles.PaddleCloudRoleMaker(is_collective=True))
    collective.fleet.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(_loss(width))
    return fluid.Executor().run(fluid.default_startup_program())


@pytest.mark.parametrize(("kind", "name"), [("static", "w"), ("dygraph", "weight")])
def test_ranks_name_the_first_parameter_that_differs(kind, name):
    for said in jobs.run(jobs.ranks(2), _rank, kind):
        assert f"the parameter {name} is float32 [4, 8] on rank 0" in said and "float32 [4, 9] on rank 1" in said


def _member(server_width):
    fleet.init(roles.PaddleCloudRoleMaker())
    loss = _loss(server_width if fleet.is_server() else 8)
    fleet.distributed_optimizer(fluid.optimizer.SGD(0.1), fluid.DistributeTranspilerConfig()).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        return fleet.run_server()
    try:
        return fluid.Executor().run(fleet.startup_program)
    finally:
        ps_client._clients.clear()


def test_a_trainer_and_a_server_name_the_parameter_that_differs():
    for said in jobs.run(jobs.cluster(1, 1), _member, 9):
        assert "the parameter w is float32 [4, 8] on trainer 0, and float32 [4, 9] on the server" in said


def _meet_a_stranger(interrupted):
    rendezvous.MARGIN = 0.2
    if interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        process_group.world()
    except KeyboardInterrupt:
        return "interrupted"


@pytest.mark.parametrize(("limit", "said"), [("0.5", "another program may hold that port"), ("600", "interrupted")])
def test_a_silent_stranger_on_the_port_holds_nobody(limit, said):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        ends = f"127.0.0.1:{stranger.getsockname()[1]},{jobs.endpoints(1)[0]}"
        second = jobs.ranks(2, FLUID_ON_TORCH_PEER_TIMEOUT=limit, PADDLE_TRAINER_ENDPOINTS=ends)[1]
        assert said in jobs.run([second], _meet_a_stranger, said == "interrupted")[0]


def _wait_at_the_barrier():
    endpoint = os.environ["PADDLE_PSERVERS_IP_PORT_LIST"]
    if os.environ["TRAINING_ROLE"] == "PSERVER":
        threading.Thread(target=_member, args=(8,), daemon=False).start()  # It outlasts this answer.
        return "started"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (client := ps_client.client(0)).ask({endpoint: []})
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        client.ask({endpoint: [("barrier",)]})
    except KeyboardInterrupt:
        client.finish()
        return "interrupted"


def test_ctrl_c_reaches_a_trainer_that_waits_for_its_server():
    members = jobs.cluster(1, 2, FLUID_ON_TORCH_PEER_TIMEOUT="600")[:2]
    assert jobs.run(members, _wait_at_the_barrier) == ["started", "interrupted"]


PARENT = """
import os, time
from fluid_on_torch.core import lifeline
with lifeline.tied("sleep 600 & sleep 600", shell=True):
    if not os.fork():  # As a reader's worker, which may be there for longer.
        os.close(1)
        os.read(0, 1)
        os._exit(0)
    print("started", flush=True)
    time.sleep(600)
"""


def test_a_child_and_its_children_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        parent.kill()
        assert select.select([parent.stdout], [], [], 60)[0] and not parent.stdout.read()  # They all held that pipe.
