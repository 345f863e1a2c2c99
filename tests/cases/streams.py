"""Paddle 2's random stream: what each op draws after `paddle.seed`, and where it leaves the generator."""

import importlib
import random

import numpy as np
from casebook import Scenario

DRAWS = """
p.rand([5]), p.rand([3], 'float64'), p.rand([40000])[-3:], p.uniform([4], seed=5), p.uniform([4], min=2, max=5)
p.randn([5]), p.randn([3], 'float64'), p.randn([40001])[-3:], p.normal(p.rand([4]), 2.0)
p.randint(-3, 1000, [9]), p.randint(0, 7, [9], 'int32'), p.randint(0, 3 * 2**29, [9])
p.randperm(1), p.randperm(2), p.randperm(9), p.randperm(10), p.randperm(70000)[:9]
p.bernoulli(p.full([20], 0.3)), p.multinomial(p.rand([3, 9]), 12, True), p.multinomial(p.rand([3, 9]), 6)
F.dropout(p.ones([40000]), 0.1)[-40:], F.dropout2d(p.ones([4, 6, 1, 1]), 0.3), F.dropout(p.ones([3]), 1.0)
F.dropout(p.ones([2, 6]), 0.5, 1), p.fluid.layers.dropout(p.ones([20]), 0.5, seed=3), F.dropout(p.ones([3]), 0)
weight([9], I.TruncatedNormal(0, 0.02)), weight([2, 2, 2], I.KaimingNormal()), weight([3, 4], I.KaimingUniform())
weight([3, 5], I.Orthogonal()), weight([6, 2, 2], I.Orthogonal(2.0)), weight([3, 2], I.XavierNormal())
nn.Embedding(3, 2, padding_idx=0).weight, nn.Conv2DTranspose(1, 2, 2).weight, nn.Conv1D(2, 2, 3, groups=2).weight
nn.LSTM(3, 2, 3, 'bidirect', dropout=0.4)(p.rand([2, 3, 3]))[0], nn.GRU(3, 2, 2, dropout=0.4)(p.rand([2, 3, 3]))[0]
nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 2)(p.rand([2, 3, 4])), nn.SpectralNorm([3, 4]).weight_v
p.to_tensor(p.io.random_split(list(range(9)), [4, 5])[0].indices), p.fluid.layers.sampling_id(p.full([9, 4], 0.25))
"""


def draws(fluid, expression):
    p = importlib.import_module("paddle")
    names = {"p": p, "nn": p.nn, "F": p.nn.functional, "I": p.nn.initializer}
    names["weight"] = lambda shape, initializer: p.create_parameter(shape, "float32", default_initializer=initializer)
    with fluid.dygraph.guard():
        p.seed(11)
        return {str(index): value.numpy() for index, value in enumerate(eval(expression + ", p.rand([1])", names))}


def saved_state(fluid):
    p = importlib.import_module("paddle")
    with fluid.dygraph.guard():
        generator = p.seed(2**40 + 3)
        p.randn([3])
        state = generator.get_state()
        first = p.rand([2]).numpy()
        generator.set_state(state)
        return {"first": first, "again": p.rand([2]).numpy(), "seed": generator.initial_seed()}


def static_training(fluid):
    """A dropout that nothing reads still draws, and a gradient uses its forward op's mask."""
    p = importlib.import_module("paddle")
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 0
    p.seed(3)
    hidden = p.static.nn.fc(p.static.data("x", [4, 5]), 6)
    dropped = p.nn.functional.dropout(hidden)
    p.nn.functional.dropout(dropped)
    loss = p.mean(p.static.nn.fc(dropped, 3) ** 2)
    p.optimizer.SGD(0.1).minimize(loss)
    executor = p.static.Executor()
    executor.run(fluid.default_startup_program())
    return {"losses": [executor.run(feed={"x": np.ones([4, 5], "float32")}, fetch_list=[loss])[0] for _ in range(3)]}


def loader_workers(fluid):
    p = importlib.import_module("paddle")

    class Noise(p.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return np.array([np.random.rand(), random.random(), float(p.rand([1]))]), index

    with fluid.dygraph.guard():
        return {"rows": [row.numpy() for row, _ in p.io.DataLoader(Noise(), num_workers=2, use_shared_memory=False)]}


CASES = [
    *(Scenario(draws, str(row), api="2.3", expression=line) for row, line in enumerate(DRAWS.strip().splitlines())),
    *(Scenario(function, api="2.3") for function in (saved_state, static_training, loader_workers)),
]
