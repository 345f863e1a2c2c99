"""Small training Programs drawn from a seed, full of shared, overwritten and aliased variables.

They run on real Paddle 1.8 too, so this file keeps to Python 3.7.
"""

import random

import numpy as np

ROWS = WIDTH = 4


class Grower:
    """Adds layers to a pool of [ROWS, WIDTH] variables. Each `grow_*` method gives one more."""

    def __init__(self, fluid, seed, without=()):
        self.fluid, self.layers, self.rng = fluid, fluid.layers, random.Random(seed)
        self.moves = sorted(name for name in dir(self) if name.startswith("grow_") and name[5:] not in without)
        x = fluid.data("x", [ROWS, WIDTH])
        x.stop_gradient = self.rng.random() < 0.5
        self.ids = fluid.data("ids", [ROWS, 1], "int64")
        self.pool, self.history, self.depth = [self.layers.fc(x, WIDTH), x], [], 0

    def pick(self):
        return self.rng.choice(self.pool[-3:] if self.rng.random() < 0.6 else self.pool)

    def shared(self, kind):
        return self.fluid.ParamAttr(f"{kind}_{self.rng.randrange(2)}", learning_rate=1.0 if kind != "dense" else 0.5)

    def grow(self, count):
        for _ in range(count):
            move = self.rng.choice(self.moves)
            self.history.append("." * self.depth + move[5:])
            self.pool.append(getattr(self, move)())
        return self.pool[-1]

    def inside(self, *given):
        """The result of a few layers whose variables stay in the current block."""
        outer, self.pool, self.depth = self.pool, [*self.pool, *given], self.depth + 1
        result = self.layers.tanh(self.grow(2) + self.pick())
        self.pool, self.depth = outer, self.depth - 1
        return result

    def grow_dense(self):
        return self.layers.fc(self.pick(), WIDTH, param_attr=self.shared("dense"), act=self.rng.choice([None, "tanh"]))

    def grow_several(self):
        return self.layers.fc([self.pick(), self.pick()], WIDTH)

    def grow_unary(self):
        return getattr(self.layers, self.rng.choice(["tanh", "sigmoid", "relu", "square", "softmax"]))(self.pick())

    def grow_binary(self):
        return getattr(self.layers, "elementwise_" + self.rng.choice(["add", "sub", "mul"]))(self.pick(), self.pick())

    def grow_sum(self):
        return self.layers.sums([self.pick() for _ in range(self.rng.randint(1, 3))])

    def grow_view(self):
        x, kind = self.pick(), self.rng.randrange(4)
        if kind < 2:
            return self.layers.assign(x) if kind else self.layers.scale(x, 1.0)
        return self.layers.transpose(x, [1, 0]) if kind == 2 else self.layers.reshape(x, [ROWS, WIDTH])

    def grow_halves(self):
        left, right = self.layers.split(self.pick(), 2, dim=1)
        return self.layers.concat([right, self.rng.choice([left, right])], 1)

    def grow_weight(self):
        return self.layers.create_parameter([ROWS, WIDTH], "float32", attr=self.shared("dense"))

    def grow_constant(self):
        return self.layers.scale(self.layers.fill_constant([ROWS, WIDTH], "float32", 0.25), 2.0) + self.pick()

    def grow_stopped(self):
        result = self.layers.scale(self.pick(), 0.5)
        result.stop_gradient = True
        return result

    def grow_overwritten(self):
        target = self.layers.scale(self.pick(), 0.5)
        before = self.layers.assign(target)
        self.layers.assign(self.layers.tanh(self.pick()), target)
        return before + target

    def grow_state(self):
        state = self.layers.create_global_var([ROWS, WIDTH], 0.5, "float32", persistable=True)
        state.stop_gradient = True
        before = self.layers.assign(state)
        self.layers.assign(self.layers.tanh(self.pick()), state)
        return before * self.pick()

    def grow_effect(self):
        x = self.layers.scale(self.pick(), 0.5)
        self.layers.py_func(lambda value: None, self.ids, None)
        return x

    def grow_table(self):
        return self.layers.embedding(self.ids, [ROWS, WIDTH], self.rng.random() < 0.6, param_attr=self.shared("table"))

    def grow_tied(self):
        table = self.layers.create_parameter([ROWS, WIDTH], "float32", attr=self.shared("table"))
        return self.layers.matmul(self.pick(), table, transpose_y=True)

    def grow_dropout(self):
        return self.layers.dropout(self.pick(), 0.3, seed=self.rng.randint(1, 9))

    def grow_norm(self):
        return self.rng.choice([self.layers.batch_norm, self.layers.layer_norm])(self.pick(), epsilon=1e-3)

    def grow_image(self):
        image = self.layers.conv2d(self.layers.reshape(self.pick(), [ROWS, 1, 2, 2]), WIDTH, 3, padding=1, act="relu")
        return self.layers.reshape(self.layers.pool2d(image, 2), [ROWS, WIDTH])

    def grow_slope(self):
        if self.depth:
            return self.grow_unary()
        x = self.layers.scale(self.pick(), 0.5)
        x.stop_gradient = False
        y = self.layers.square(self.layers.fc(x, WIDTH, param_attr=self.shared("dense"), bias_attr=False))
        return self.fluid.gradients(y, x)[0]

    def grow_branch(self):
        if self.depth > 1:
            return self.grow_unary()
        test = self.layers.reduce_mean(self.pick()) > 0.1234
        return self.layers.cond(test, self.inside, self.inside)

    def grow_loop(self):
        if self.depth > 1:
            return self.grow_unary()
        start = [self.layers.zeros([1], "int64"), self.layers.scale(self.pick(), 0.5)]
        return self.layers.while_loop(lambda i, x: i < 2, lambda i, x: [i + 1, self.inside(x)], start)[1]

    def grow_steps(self):
        if self.depth:
            return self.grow_unary()
        rnn, steps, first = self.layers.StaticRNN(), self.layers.stack([self.pick(), self.pick()]), self.pick()
        with rnn.step():
            item, memory = rnn.step_input(steps), rnn.memory(init=first)
            new = self.layers.fc(item + memory, WIDTH, param_attr=self.shared("dense"), act="tanh")
            rnn.update_memory(memory, new)
            rnn.step_output(new)
        return self.layers.reduce_mean(rnn(), 0)

    def train(self):
        """Minimize a new loss."""
        fluid, choose = self.fluid, self.rng.choice
        loss = self.layers.reduce_mean(self.layers.square(self.layers.tanh(self.pool[-1] + self.pick() + self.pool[0])))
        name, settings = choose(
            [("SGD", {}), ("Momentum", {"momentum": 0.9}), ("Adam", {"epsilon": 0.01}), ("Adagrad", {"epsilon": 0.1})]
        )
        optimizer = getattr(fluid.optimizer, name)(
            choose([lambda: 0.1, lambda: self.layers.exponential_decay(0.1, 1, 0.5)])(),
            regularization=choose([None, None, fluid.regularizer.L2Decay(1.0), fluid.regularizer.L1Decay(0.1)]),
            grad_clip=choose([None, None, fluid.clip.GradientClipByGlobalNorm(0.1)]),
            **settings,
        )
        wrapper = choose(["", "", "", "Lookahead", "Recompute", "Average"])
        self.history.append(name + wrapper)
        if wrapper == "Recompute":
            optimizer = fluid.optimizer.RecomputeOptimizer(optimizer)
            optimizer._set_checkpoints([self.pool[0], self.pick()])
        elif wrapper == "Lookahead" and sum(item.endswith(wrapper) for item in self.history) == 1:
            optimizer = fluid.optimizer.LookaheadOptimizer(optimizer, 0.5, 2)
        optimizer.minimize(loss)
        if wrapper == "Average":
            fluid.optimizer.ExponentialMovingAverage(0.5).update()
        return loss


def run(fluid, seed, without=(), history=None):
    """Train Program number `seed` for three steps and evaluate it. Returns every fetch and weight, by a label."""
    main, startup, results = fluid.Program(), fluid.Program(), {}
    main.random_seed = startup.random_seed = 3
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(fluid.core.Scope()):
        grower = Grower(fluid, seed, without)
        if history is not None:
            grower.history = history
        grower.grow(grower.rng.randint(2, 7))
        evaluated, test = grower.pool[-1].name, main.clone(for_test=True)
        fetches = [grower.train()]
        if "second_loss" not in without and grower.rng.random() < 0.3:
            grower.grow(grower.rng.randint(0, 2))
            fetches.append(grower.train())
        fetches += [grower.pick() for _ in range(grower.rng.randint(0, 3))]
        gradients = [name for name in sorted(main.global_block().vars) if name.endswith(".w_0@GRAD")]
        fetches += gradients[: grower.rng.randint(0, 1)]
        executor, data = fluid.Executor(fluid.CPUPlace()), np.random.RandomState(seed)
        executor.run(startup)
        for step in range(3):
            feed = {"x": data.randn(ROWS, WIDTH).astype("float32"), "ids": data.randint(0, ROWS, (ROWS, 1), "int64")}
            for index, value in enumerate(executor.run(main, feed, fetches)):
                results[f"step {step}, fetch {index}"] = value
        results["evaluation"] = executor.run(test, feed, [evaluated])[0]
        for weight in main.all_parameters():
            results[weight.name] = np.array(fluid.global_scope().find_var(weight.name).get_tensor())
    return results
