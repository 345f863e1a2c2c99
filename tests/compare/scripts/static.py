"""A small unseeded classifier with dropout and noise. Its argument plants a fault."""

import random
import sys

import numpy as np
import paddle.fluid as fluid

fault = sys.argv[1] if sys.argv[1:] else None
layers = fluid.layers

image = fluid.data("image", [None, 1, 6, 6])
label = fluid.data("label", [None, 1], "int64")
noisy = image + layers.gaussian_random([1, 6, 6], std=0.1)
hidden = layers.conv2d(noisy, 4, 3, padding=1)
hidden = layers.batch_norm(hidden, epsilon=1e-3 if fault == "epsilon" else 1e-5)
hidden = layers.pool2d(hidden, 3, "avg", 2, 1, exclusive=fault != "pooling")
hidden = layers.fc(hidden, 12, act="tanh" if fault == "activation" else "relu")
hidden = layers.dropout(hidden, 0.3)
square = np.random.randn(12, 12).astype("float32") / 3
start = fluid.initializer.NumpyArrayInitializer(square.T.copy() if fault == "transposed" else square)
hidden = layers.fc(hidden, 12, param_attr=fluid.ParamAttr("square", start))
scores = layers.fc(hidden, 3, act="softmax")
loss = layers.mean(layers.cross_entropy(scores, label))
evaluation = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.Momentum(0.105 if fault == "rate" else 0.1, 0.8 if fault == "momentum" else 0.9).minimize(loss)

executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())
images, labels = np.random.randn(32, 1, 6, 6).astype("float32"), np.random.randint(3, size=(32, 1))
for step in range(8):
    rows = random.sample(range(32), 16)
    shuffled = fault == "shuffled" or (fault == "late" and step == 5)
    executor.run(feed={"image": images[rows[::-1] if shuffled else rows], "label": labels[rows]}, fetch_list=[loss])
executor.run(evaluation, {"image": images, "label": labels}, [loss, scores])
