"""Attention with dropout, under Adam with a warm-up, clipping, and a decay that the script writes itself."""

import numpy as np
import paddle.fluid as fluid

layers = fluid.layers


def dense(x, name):
    weight = fluid.ParamAttr(f"{name}.w_0", fluid.initializer.TruncatedNormal(scale=0.3))
    return layers.fc(x, 8, num_flatten_dims=2, param_attr=weight, bias_attr=f"{name}.b_0")


def encoder_layer(x, name):
    q, k, v = (dense(x, f"{name}_{part}") for part in ("query", "key", "value"))
    weights = layers.softmax(layers.matmul(q, k, transpose_y=True, alpha=0.5))
    weights = layers.dropout(weights, 0.2, dropout_implementation="upscale_in_train")
    return layers.layer_norm(x + layers.dropout(layers.matmul(weights, v), 0.1), begin_norm_axis=2)


words, label = fluid.data("words", [None, None], "int64"), fluid.data("label", [None, 1], "int64")
x = fluid.embedding(words, [11, 8], param_attr="words_table")
for depth in range(3):
    x = encoder_layer(x, f"layer_{depth}")
loss = layers.mean(layers.cross_entropy(layers.fc(layers.reduce_mean(x, 1), 3, act="softmax"), label))

program = fluid.default_main_program()
rate = layers.linear_lr_warmup(layers.polynomial_decay(0.01, 20, 0.0), 3, 0.0, 0.01)
before = {weight: weight * 1.0 for weight in program.all_parameters() if len(weight.shape) > 1}
fluid.optimizer.Adam(rate, grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5)).minimize(loss)
for weight, old in before.items():
    layers.assign(weight - old * 0.1 * rate, weight)

executor = fluid.Executor(fluid.CPUPlace())
executor.run(fluid.default_startup_program())
for step in range(1, 100):
    batch = np.random.randint(11, size=(4, 3 + step % 3))
    executor.run(feed={"words": batch, "label": batch[:, :1] % 3}, fetch_list=[loss])
    if step == 5:
        fluid.io.save_persistables(executor, "step_5")
