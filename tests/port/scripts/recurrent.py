"""A dygraph RNN whose state goes from one batch to the next, under Momentum with a schedule of the script's own."""

import numpy as np
import paddle.fluid as fluid

dygraph, layers = fluid.dygraph, fluid.layers


class Cell(fluid.Layer):
    def __init__(self):
        super().__init__()
        self.gates = dygraph.Linear(10, 6, act="tanh")

    def forward(self, x, state):
        return self.gates(layers.concat([x, state], 1))


class Tagger(fluid.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.cell, self.head = dygraph.Embedding([9, 4]), Cell(), dygraph.Linear(6, 3)

    def forward(self, words, state):
        x, states = layers.dropout(self.table(words), 0.2), []
        for step in range(4):
            state = self.cell(x[:, step], state)
            states.append(state)
        return self.head(layers.stack(states, 1)), state


class Halving(dygraph.learning_rate_scheduler.LearningRateDecay):
    def step(self):
        return 0.2 if self.step_num < 2 else 0.2 * 0.5 ** (self.step_num // 2)


with dygraph.guard():
    model, state = Tagger(), dygraph.to_variable(np.zeros((5, 6), "float32"))
    optimizer = fluid.optimizer.Momentum(
        Halving(), 0.9, model.parameters(), regularization=fluid.regularizer.L2Decay(0.01)
    )
    for step in range(1, 100):
        words = np.random.randint(9, size=(5, 4))
        logits, state = model(dygraph.to_variable(words), state.detach())
        loss = layers.mean(layers.softmax_with_cross_entropy(logits, dygraph.to_variable(words[..., None] % 3)))
        loss.backward()
        optimizer.minimize(loss)
        model.clear_gradients()
        if step == 5:
            fluid.save_dygraph(model.state_dict(), "step_5")
            fluid.save_dygraph(optimizer.state_dict(), "step_5")
