"""Real processes on loopback, forked from one that has the package imported, and the model that they train."""

import importlib
import multiprocessing
import os
import pkgutil
import traceback
from pathlib import Path

import numpy as np
import torch

import fluid_on_torch
from fluid_on_torch import ops
from fluid_on_torch.core.comm.env import free_ports

_context = multiprocessing.get_context("forkserver")
_kernels = [module.name for module in pkgutil.walk_packages(ops.__path__, "fluid_on_torch.ops.")]
_fleets = [f"fluid_on_torch.incubate.{name}" for name in ("communication", "fleet.pslib", "fleet.unified")]
_context.set_forkserver_preload(["pytest", "hypothesis.strategies", *_fleets, *_kernels])


def endpoints(count):
    return [f"127.0.0.1:{port}" for port in free_ports("127.0.0.1", count)]


def _enter(answer, environment, module, name, arguments):
    os.environ.update({"FLUID_ON_TORCH_PEER_TIMEOUT": "60", **environment})
    fluid_on_torch.install()
    torch.set_num_threads(1)
    function = getattr(importlib.import_module(f"incubate.{module}"), name)
    try:
        answer.send(function(*arguments))
    except Exception as error:
        traceback.print_exc()
        answer.send(f"{type(error).__name__}: {error}")


def run(environments, function, *arguments):
    """What `function` gives in a process with each environment: an error as text, and None if the process died."""
    members, results, call = [], [], (Path(function.__code__.co_filename).stem, function.__name__, arguments)
    for environment in environments:
        taken, answer = _context.Pipe(duplex=False)
        members.append((_context.Process(target=_enter, args=(answer, environment, *call)), taken))
        members[-1][0].start()
        answer.close()
    try:
        for _, taken in members:
            assert taken.poll(120), "a process hangs"
            try:
                results.append(taken.recv())
            except EOFError:
                results.append(None)
    finally:
        for process, _ in members:
            process.kill()
    return results


def ranks(count, **extra):
    common = {"PADDLE_TRAINERS_NUM": str(count), "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints(count)), **extra}
    return [{"PADDLE_TRAINER_ID": str(rank), **common} for rank in range(count)]


def cluster(servers=2, workers=2, **extra):
    """The environments of some servers, and then of their workers."""
    found = endpoints(servers + workers)
    common = {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(found[:servers]), "PADDLE_TRAINERS_NUM": str(workers), **extra}
    common["PADDLE_TRAINER_ENDPOINTS"] = ",".join(found[servers:])
    serving = [{"TRAINING_ROLE": "PSERVER", "POD_IP": "127.0.0.1", "PADDLE_PORT": x[10:]} for x in found[:servers]]
    working = [{"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": str(index)} for index in range(workers)]
    return [own | common for own in serving + working]


def given(name, *shape):
    values = np.random.RandomState(len(name)).uniform(-0.3, 0.3, shape).astype("f")
    return fluid_on_torch.ParamAttr(name, initializer=fluid_on_torch.initializer.NumpyArrayInitializer(values))


def click_model(**table):
    """Two slots of ids in one table of 40 rows. Returns the loss and the predicted chance of a click."""
    layers, table = fluid_on_torch.layers, {"is_sparse": True, "param_attr": given("table", 40, 4), **table}
    slots = [layers.embedding(fluid_on_torch.data(name, [None, 1], "int64"), [40, 4], **table) for name in "ab"]
    hidden = layers.fc(layers.concat(slots, 1), 8, act="tanh", param_attr=given("hidden_w", 8, 8))
    chance = layers.fc(hidden, 1, act="sigmoid", param_attr=given("output", 8, 1))
    return layers.mean(layers.log_loss(chance, fluid_on_torch.data("click", [None, 1]))), chance


def clicks(steps, index=0, count=1, start=0):
    """One worker's share of batches of 32, in which a click depends on both ids."""
    for step in range(start, start + steps):
        a, b = np.random.RandomState(step).randint(1, 20, (2, 32, 1))
        whole = {"a": a, "b": b + 20, "click": (a % 3 + b % 2 > 1).astype("f")}
        yield {name: np.split(value, count)[index] for name, value in whole.items()}
