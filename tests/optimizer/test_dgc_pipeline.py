"""DGC and micro-batches. Paddle runs neither on a CPU, so they are checked against formulas and equivalents."""

import numpy as np
import pytest
from paddle import fluid

from fluid_on_torch.incubate.transpiler import collective

COVERS = ["dgc", "dgc_momentum"]
L = fluid.layers


def value(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def linear_loss(size):
    """A loss whose gradient for `w` is what is fed."""
    weight = L.create_parameter([size], "float32", name="w", default_initializer=fluid.initializer.Constant(1.0))
    return L.reduce_sum(weight * fluid.data("g", [size]))


@pytest.mark.parametrize("nesterov", [False, True])
def test_dgc_sends_the_largest_entries_and_keeps_the_rest(nesterov):
    size, rate, m, decay, clip = 16384, 0.1, 0.9, 0.01, 20.0
    settings = {"regularization": fluid.regularizer.L2Decay(decay), "grad_clip": fluid.clip.GradientClipByNorm(clip)}
    optimizer = fluid.optimizer.DGCMomentumOptimizer(rate, m, 2, 2, [0.5, 0.75], None, nesterov, 1, **settings)
    optimizer.minimize(linear_loss(size))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    w, u, v = np.ones(size), np.zeros(size), np.zeros(size)
    for step, fed in enumerate(np.random.RandomState(0).randn(6, size).astype("float32")):
        executor.run(feed={"g": fed})
        g = (fed if step < 2 else fed * clip / np.linalg.norm(fed)) + decay * w
        if step < 2:
            u = m * u + g
            w -= rate * (g + m * u if nesterov else u)
        else:
            u = m * (u + g) if nesterov else m * u + g
            v += u + g * nesterov
            sent = np.argsort(-abs(v))[: size // (2 if step == 2 else 4)]
            w[sent] -= rate * v[sent]
            u[sent] = v[sent] = 0
        np.testing.assert_allclose(value("w"), w, atol=1e-5)


def test_dgc_leaves_small_parameters_to_momentum_and_compresses_before_the_exchange():
    loss = linear_loss(16384) + L.mean(L.fc(fluid.data("x", [None, 2]), 1, bias_attr=False))
    fluid.optimizer.DGCMomentumOptimizer(0.1, 0.9, 0).minimize(loss)
    collective.average_gradients(program := fluid.default_main_program())
    types = [op.type for op in program.global_block().ops]
    assert types[types.index("dgc") :] == ["dgc", collective.ALL_REDUCE, "momentum", "dgc_momentum"]


def train(batches, microbatches):
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        x = fluid.data("x", [None, 3])
        loader = fluid.io.DataLoader.from_generator([x], capacity=4, iterable=False)
        loader.set_batch_generator(lambda: ([batch] for batch in batches))
        loss = L.mean(L.square(L.fc(x, 2, param_attr=fluid.initializer.Constant(0.5)) - 1))
        inner = fluid.optimizer.Adam(L.exponential_decay(0.1, 1, 0.5), grad_clip=fluid.clip.GradientClipByNorm(1.0))
        fluid.optimizer.PipelineOptimizer(inner, num_microbatches=microbatches).minimize(loss)
        executor = fluid.Executor()
        executor.run(fluid.default_startup_program())
        for _ in range(2):
            loader.start()
            with pytest.raises(fluid.core.EOFException):
                while True:
                    executor.run(fetch_list=[loss])
            loader.reset()
        return value("fc_0.w_0")


def test_microbatches_train_as_their_whole_batch_does_and_a_short_rest_is_dropped():
    rows = np.random.RandomState(0).randn(14, 3).astype("float32")
    np.testing.assert_allclose(train(rows.reshape(7, 2, 3), 3), train(rows[:12].reshape(2, 6, 3), 1), rtol=1e-5)


def test_microbatches_are_not_fed():
    fluid.optimizer.PipelineOptimizer(fluid.optimizer.SGD(0.1), 2).minimize(linear_loss(2))
    with pytest.raises(ValueError, match="2 micro-batches from its reader"):
        fluid.Executor().run(feed={"g": np.ones(2, "float32")})
