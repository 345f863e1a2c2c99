"""The same kind of model in dygraph mode. Its argument plants a fault."""

import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import dygraph, layers

fault = sys.argv[1] if sys.argv[1:] else None


class Net(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.conv = dygraph.Conv2D(1, 4, 3, padding=1, bias_attr=False)
        self.norm = dygraph.BatchNorm(4, epsilon=1e-3 if fault == "epsilon" else 1e-5)
        self.pool = dygraph.Pool2D(3, "avg", 2, 1, exclusive=fault != "pooling")
        self.hidden = dygraph.Linear(36, 12, act="tanh" if fault == "activation" else "relu")
        self.square = dygraph.Linear(12, 12)
        self.scores = dygraph.Linear(12, 3)

    def forward(self, image):
        hidden = self.conv(image + layers.gaussian_random([1, 6, 6], std=0.1))
        hidden = self.norm(hidden)
        hidden = self.pool(hidden)
        hidden = self.hidden(layers.reshape(hidden, [-1, 36]))
        hidden = self.square(layers.dropout(hidden, 0.3))
        return self.scores(hidden)


with dygraph.guard(fluid.CPUPlace()):
    net = Net()
    if fault == "transposed":
        net.square.weight.set_value(net.square.weight.numpy().T.copy())
    optimizer = fluid.optimizer.Adam(0.0105 if fault == "rate" else 0.01, parameter_list=net.parameters())
    images, labels = np.random.randn(16, 1, 6, 6).astype("float32"), np.random.randint(3, size=(16, 1))
    for _ in range(5):
        scores = net(dygraph.to_variable(images[::-1].copy() if fault == "shuffled" else images))
        loss = layers.mean(layers.softmax_with_cross_entropy(scores, dygraph.to_variable(labels)))
        loss.backward()
        optimizer.minimize(loss)
        net.clear_gradients()
        print(loss.numpy())
    net.eval()
    print(net(dygraph.to_variable(images)).numpy().argmax(1))
