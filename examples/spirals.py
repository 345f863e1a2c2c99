"""A classifier for three interleaved spirals, written as it would have been for Paddle 1.8.

It trains, saves an inference model, loads it again and predicts. Run it with `fluid-on-torch run examples/spirals.py`.
"""

import tempfile

import numpy as np
import paddle
import paddle.fluid as fluid

ARMS = 3


def point(arm, distance):
    angle = 2 * np.pi * arm / ARMS + 4 * distance
    return np.array([np.cos(angle), np.sin(angle)], "float32") * np.float32(distance)


def samples():
    rng = np.random.RandomState(0)
    for _ in range(640):
        arm = rng.randint(ARMS)
        yield point(arm, rng.uniform(0.1, 1)) + rng.normal(0, 0.02, 2), arm


def train(exe, folder):
    xy = fluid.data("xy", [None, 2], "float32")
    label = fluid.data("label", [None, 1], "int64")
    hidden = fluid.layers.fc(fluid.layers.fc(xy, 32, act="tanh"), 32, act="tanh")
    scores = fluid.layers.fc(hidden, ARMS, act="softmax")
    loss = fluid.layers.mean(fluid.layers.cross_entropy(scores, label))
    accuracy = fluid.layers.accuracy(scores, label)
    fluid.optimizer.Adam(learning_rate=0.01).minimize(loss)

    exe.run(fluid.default_startup_program())
    feeder = fluid.DataFeeder([xy, label], exe.place)
    for epoch in range(8):
        batches = paddle.batch(samples, batch_size=32)()
        results = [exe.run(feed=feeder.feed(batch), fetch_list=[loss, accuracy]) for batch in batches]
        print("epoch {}: loss {:.4f}, accuracy {:.2f}".format(epoch, *np.mean(results, axis=0).ravel()))
    fluid.io.save_inference_model(folder, ["xy"], [scores], exe)


def predict(exe, folder):
    with fluid.scope_guard(fluid.Scope()):
        program, feed_names, targets = fluid.io.load_inference_model(folder, exe)
        points = np.stack([point(arm, 0.7) for arm in range(ARMS)])
        (scores,) = exe.run(program, feed={feed_names[0]: points}, fetch_list=targets)
    print("the saved model puts a point of each arm in the classes", scores.argmax(axis=1).tolist())


if __name__ == "__main__":
    fluid.default_startup_program().random_seed = 1
    executor = fluid.Executor(fluid.CPUPlace())
    with tempfile.TemporaryDirectory() as model_folder:
        train(executor, model_folder)
        predict(executor, model_folder)
