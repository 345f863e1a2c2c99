"""Programs whose variables are overwritten, aliased, or used again after an update."""

import numpy as np
import random_programs
from casebook import Scenario


def weight(fluid, name):
    return fluid.layers.create_parameter([3, 2], "float32", name)


def energy(fluid, matrix):
    x = fluid.default_main_program().global_block().var("x")
    return fluid.layers.mean(fluid.layers.square(fluid.layers.mul(x, matrix)))


def clipped_before_use(fluid, w):
    fluid.layers.assign(fluid.layers.clip(w, -0.3, 0.3), w)
    fluid.optimizer.SGD(0.1).minimize(energy(fluid, w))


def used_on_both_sides_of_an_update(fluid, w):
    before = energy(fluid, w)
    fluid.optimizer.SGD(0.1).minimize(before)
    fluid.optimizer.SGD(0.1).minimize(before + energy(fluid, w))


def incremented(fluid, w):
    total = energy(fluid, w)
    before = fluid.layers.square(total)
    fluid.optimizer.SGD(0.01).minimize(before + fluid.layers.square(fluid.layers.increment(total)))


def stopped_loss(fluid, w):
    loss = energy(fluid, w)
    loss.stop_gradient = True
    fluid.optimizer.SGD(0.1).minimize(loss)


def gradient_is_a_view_of_another_weight(fluid, w):
    other = weight(fluid, "other")
    fluid.optimizer.SGD(0.3).apply_gradients([(w, fluid.layers.assign(other)), (other, fluid.layers.assign(w))])


def error_clip_in_a_loop(fluid, w):
    layers, rnn = fluid.layers, fluid.layers.StaticRNN()
    steps = layers.stack([fluid.default_main_program().global_block().var("x")] * 2)
    with rnn.step():
        hidden = layers.mul(rnn.step_input(steps), w)
        hidden._set_error_clip(fluid.clip.ErrorClipByValue(0.05))
        rnn.step_output(layers.square(hidden))
    fluid.optimizer.SGD(0.5).minimize(layers.mean(rnn()))


def frozen_after_minimize(fluid, w):
    layers = fluid.layers
    fluid.optimizer.SGD(0.1).minimize(energy(fluid, layers.cond(layers.mean(w) > -9, lambda: w * 2, lambda: w * 3)))
    w.stop_gradient = True


def bias_fed_with_another_rank(fluid):
    layers, column = fluid.layers, np.random.randn(2, 1).astype("float32")
    x, bias = fluid.data("x", [2, 2]), layers.data("bias", [2], append_batch_size=False)
    total = layers.elementwise_add(layers.mul(x, x), bias, axis=1)
    return {
        "total": fluid.Executor(fluid.CPUPlace()).run(None, {"x": np.dot(column, column.T), "bias": column}, [total])
    }


def trained(fluid, build):
    fluid.data("x", [None, 3])
    w, executor = weight(fluid, "w"), fluid.Executor(fluid.CPUPlace())
    globals()[build](fluid, w)
    executor.run(fluid.default_startup_program())
    return {"w": [executor.run(feed={"x": np.random.randn(4, 3).astype("float32")}, fetch_list=[w]) for _ in range(3)]}


def metric_built_after_a_parallel_update(fluid):
    fluid.data("x", [None, 3])
    w, executor = weight(fluid, "w"), fluid.Executor(fluid.CPUPlace())
    loss = energy(fluid, w)
    fluid.optimizer.SGD(0.1).minimize(loss)
    gain = loss - energy(fluid, w)
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    executor.run(fluid.default_startup_program())
    return {"gain": [executor.run(program, {"x": np.random.randn(4, 3).astype("float32")}, [gain]) for _ in range(2)]}


def drawn(fluid, seed):
    # Paddle's own gradients are faulty for loops, and for second derivatives beside other features.
    return random_programs.run(fluid, seed, without=("loop", "slope"))


SEEDS = (500, 501, 503, 504, 505, 506, 507, 508, 509, 510, 511, 512)
BUILDS = [
    clipped_before_use,
    used_on_both_sides_of_an_update,
    incremented,
    stopped_loss,
    error_clip_in_a_loop,
    frozen_after_minimize,
    gradient_is_a_view_of_another_weight,
]
CASES = [
    *(Scenario(trained, build.__name__, build=build.__name__) for build in BUILDS),
    Scenario(bias_fed_with_another_rank),
    Scenario(metric_built_after_a_parallel_update),
    *(Scenario(drawn, str(seed), rtol=1e-3, atol=1e-4, seed=seed) for seed in SEEDS),
]
