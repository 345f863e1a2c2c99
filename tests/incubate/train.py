"""A legacy script that trains one model in several ways, on any number of ranks: `train.py RESULTS.json`.

Each rank takes its share of the same batches, so the losses should not depend on how many ranks there are.
"""

import json
import os
import sys

import numpy as np
import paddle
import paddle.distributed.fleet as unified
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet import collective
from paddle.fluid.incubate.fleet.base import role_maker

RANK, RANKS = int(os.environ.get("PADDLE_TRAINER_ID", 0)), int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
layers = fluid.layers


def batches():
    data = np.random.RandomState(0)
    for _ in range(6):
        whole = {
            "ids": data.randint(0, 20, (8, 1)),
            "x": data.randn(8, 4).astype("f"),
            "y": data.randn(8, 1).astype("f"),
        }
        yield {name: np.split(value, RANKS)[RANK] for name, value in whole.items()}


def weights(*shape):
    """Different on every rank, so that only the broadcast of the first rank's can give the right losses."""
    values = np.random.RandomState(sum(shape) + RANK).uniform(-1, 1, shape).astype("f")
    return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(values))


def static(distribute, normalizes=False):
    main, startup, executor = fluid.Program(), fluid.Program(), fluid.Executor(fluid.CPUPlace())
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        ids, x, y = fluid.data("ids", [None, 1], "int64"), fluid.data("x", [None, 4]), fluid.data("y", [None, 1])
        rows = layers.embedding(ids, [20, 4], is_sparse=True, param_attr=weights(20, 4))
        hidden = layers.fc(rows + x, 8, param_attr=weights(4, 8), bias_attr=False)
        hidden = layers.tanh(layers.batch_norm(hidden) if normalizes else hidden)
        loss = layers.mean(layers.square_error_cost(layers.fc(hidden, 1, param_attr=weights(8, 1)), y))
        adam = fluid.optimizer.Adam(0.05, grad_clip=fluid.clip.GradientClipByGlobalNorm(1.0))
        program = distribute(adam, loss, hidden) or main
        executor.run(startup)
        return [executor.run(program, feed, [loss])[0].item() for feed in batches()]


def fleet_of_1_8(optimizer, loss, hidden):
    collective.fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    strategy = collective.DistributedStrategy()
    strategy.sync_batch_norm = True
    collective.fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
    return collective.fleet.main_program


def fleet_of_2(**switches):
    def distribute(optimizer, loss, hidden):
        strategy = unified.DistributedStrategy()
        strategy.recompute_configs = {"checkpoints": [hidden.name]}
        for name, value in switches.items():
            setattr(strategy, name, value)
        unified.distributed_optimizer(optimizer, strategy).minimize(loss)

    return distribute


class Model(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.table = fluid.dygraph.Embedding([20, 4], is_sparse=True, param_attr=weights(20, 4))
        self.head = fluid.dygraph.Linear(4, 1, param_attr=weights(4, 1))
        self.norm = paddle.nn.SyncBatchNorm(4)
        self.unused = fluid.dygraph.Linear(1, 1)

    def forward(self, ids, x, y):
        hidden = self.norm(self.table(layers.squeeze(ids, [1])) + x)
        return layers.mean(layers.square_error_cost(self.head(hidden), y))


def dygraph():
    with fluid.dygraph.guard(fluid.CPUPlace()):
        model = fluid.dygraph.DataParallel(Model(), fluid.dygraph.prepare_context())
        optimizer = fluid.optimizer.Momentum(0.05, 0.9, parameter_list=model.parameters())
        for feed in batches():
            loss = model(**{name: fluid.dygraph.to_variable(value) for name, value in feed.items()})
            yield loss.numpy().item()
            loss = model.scale_loss(loss)
            loss.backward()
            model.apply_collective_grads()
            optimizer.minimize(loss)
            model.clear_gradients()


if __name__ == "__main__":
    paddle.enable_static()
    unified.init(is_collective=True)
    losses = {
        "static": static(fleet_of_1_8, normalizes=True),
        "sharded": static(fleet_of_2(sharding=True, recompute=True)),
        "merged": static(
            fleet_of_2(sharding=True, lamb=True, gradient_merge=True, gradient_merge_configs={"k_steps": 2})
        ),
        "dygraph": list(dygraph()),
    }
    joint = {name: (unified.util.all_reduce(own) / RANKS).tolist() for name, own in losses.items()}
    if RANK == 0:
        with open(sys.argv[1], "w") as file:
            json.dump(joint, file)
