"""Random programs of views, writes and `backward()`. `PADDLE_PYTHON tests/random_views.py` records a release."""

import gzip
import importlib
import json
import multiprocessing
import random
from pathlib import Path

import numpy as np

SEEDS = range(150)


def recording_path(api):
    return Path(__file__).parent / "recordings" / f"views-{api}.json.gz"


def steps_of_2x(paddle, api):
    """Functions of two tensors of the pool. Those that return a tensor add it to the pool."""

    def like(x, y):
        return paddle.ones(x.shape) * y.sum()

    def assign(x, y, index):
        x[index] = like(x[index], y)

    def without_grad(x, y):
        with paddle.no_grad():
            x[0] = 7.0

    def add(x, y):
        # Paddle 2.3 loses the gradient of what is added to a constant. We keep it, so that case is left out there.
        x.add_(like(x, y.detach() if api == "2.3" and x.stop_gradient else y))

    views = [
        lambda x, y: x.reshape([-1]),
        lambda x, y: x.unsqueeze(0),
        lambda x, y: x.flatten(),
        lambda x, y: x.detach(),
        lambda x, y: x[-1:],
        lambda x, y: x[::2],
        lambda x, y: x[0] if x.ndim > 1 else x[:1],
        lambda x, y: x.transpose(list(range(x.ndim))[::-1]),
        lambda x, y: x.clone(),
        lambda x, y: x * 2,
        lambda x, y: x * x,
    ]
    writes = [
        lambda x, y: x.scale_(0.5) is None,
        lambda x, y: x.clip_(-1.0, 2.5) is None,
        lambda x, y: x.zero_() is None,
        lambda x, y: assign(x, y, slice(0, 1)),
        lambda x, y: x.set_value(x.numpy() + 1),
        add,
        without_grad,
    ]
    return views + writes


def steps_of_1_8(fluid):
    layers = fluid.layers
    return [
        lambda x, y: layers.reshape(x, [-1]),
        lambda x, y: layers.unsqueeze(x, [0]),
        lambda x, y: layers.transpose(x, list(range(len(x.shape)))[::-1]),
        lambda x, y: x.detach(),
        lambda x, y: x[0:1],
        lambda x, y: x * 2,
        lambda x, y: x + layers.reduce_sum(y),
        lambda x, y: x.set_value(x.numpy() + 1),
    ]


def run(seed, api):
    """What a program leaves: the values of all its tensors, and the weight's gradient; or the step that was refused."""
    import paddle

    fluid = importlib.import_module("paddle.base" if api == "2.6" else "paddle.fluid")
    draw = random.Random(seed).random  # Python's other draws change between its versions.
    steps = steps_of_1_8(fluid) if api == "1.8" else steps_of_2x(paddle, api)
    with fluid.dygraph.guard(fluid.CPUPlace()):
        weight, constant = (fluid.dygraph.to_variable(np.arange(6, dtype="float32").reshape(2, 3) - n) for n in (1, 3))
        weight.stop_gradient = False
        pool = [weight, constant, weight * 3, weight + constant]
        wrote_into_graph = False
        for number in range(7):
            step, x, y = (items[int(draw() * len(items))] for items in (steps, pool, pool))
            try:
                result = step(x, y)
            except ValueError:
                return {"refused": number}
            if hasattr(result, "shape"):
                pool.append(result)
            else:
                wrote_into_graph |= not x.stop_gradient
        found = {"values": [x.numpy().tolist() for x in pool], "stopped": [x.stop_gradient for x in pool]}
        if api == "2.3" and wrote_into_graph:  # Its gradient is then often not the derivative. Ours is 2.6's.
            return found
        loss = weight * 0
        for number, x in enumerate(pool):
            loss = loss + (fluid.layers.reduce_sum(x) if api == "1.8" else x.sum()) * (number + 1)
        try:
            loss.backward()
        except RuntimeError:
            return dict(found, refused="backward")
        return dict(found, gradient=weight.gradient().tolist())


if __name__ == "__main__":
    import paddle

    release = paddle.__version__.rpartition(".")[0]
    if release == "2.3":  # There a refused backward pass spoils the next one.
        with multiprocessing.Pool(1, maxtasksperchild=1) as workers:
            recorded = workers.starmap(run, [(seed, release) for seed in SEEDS], chunksize=1)
    else:
        recorded = [run(seed, release) for seed in SEEDS]
    with gzip.GzipFile(recording_path(release), "wb", mtime=0) as file:
        file.write(json.dumps(recorded).encode())
