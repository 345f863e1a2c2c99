"""Arguments: the number of steps, and a change. After two steps, it fetches only in every other one."""

import sys

import numpy as np
import paddle.fluid as fluid

layers, change = fluid.layers, "".join(sys.argv[2:])


def block(x):
    x = layers.leaky_relu(layers.batch_norm(layers.conv2d(x, 4, 3, padding=1, bias_attr=False)))
    return layers.pool2d(x, 3, "avg", 2, 1)


if change == "swapped":
    from torch import nn

    from fluid_on_torch import from_torch

    pool = nn.AvgPool2d(3, 2, 1, count_include_pad=False)
    module = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.LeakyReLU(0.01), pool)
    block = from_torch(module, replaces=block)

image, label = fluid.data("image", [None, 2, 4, 4]), fluid.data("label", [None, 1], "int64")
logits = layers.fc(layers.dropout(block(image), 0.25, dropout_implementation="upscale_in_train"), 3)
layers.scale(logits, 3.0 if change == "unused" else 2.0)
accuracy, loss = layers.accuracy(logits, label), layers.mean(layers.softmax_with_cross_entropy(logits, label))
rate = layers.piecewise_decay([5], [0.2 if change == "unused" else 0.1, 0.05])
fluid.optimizer.Momentum(rate, 0.9, regularization=fluid.regularizer.L2Decay(1e-4)).minimize(loss)
executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())
random = np.random.RandomState(0)
for step in range(int(sys.argv[1])):
    images = random.randn(8, 2, 4, 4).astype("float32")
    feed = {"image": images, "label": images[:, 0, 0, :3].argmax(1)[:, None]}
    executor.run(feed=feed, fetch_list=[accuracy, loss] if step < 2 or step % 2 else [])
