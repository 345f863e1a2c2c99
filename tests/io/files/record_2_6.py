"""Write the samples of Paddle 2.6's files. Run it on that Paddle."""

import json
import os
import shutil
import tempfile
import types

import numpy as np
import paddle
import paddle.nn.functional as F

X = np.sin(np.arange(64) * 1.7).reshape(2, 2, 4, 4).astype("float32")


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = paddle.nn.Conv2D(2, 2, 3, padding=1), paddle.nn.BatchNorm2D(2)
        self.linear, self.layer_norm = paddle.nn.Linear(8, 3), paddle.nn.LayerNorm(3)

    def forward(self, x):
        x = F.avg_pool2d(F.hardswish(self.norm(self.conv(x))), 3, 2, ceil_mode=True, exclusive=False)
        x = self.layer_norm(self.linear(F.dropout(x.flatten(1), 0.5, training=self.training)))
        return F.softmax(F.gelu(x))


def newer_attributes(x):
    """Results without axes, Scalar attributes, an attribute that is a variable, and a remainder with 2.x's sign."""
    whole = (x * 10).astype("int64")[0, 0]
    return [
        x.sum() + paddle.full([], 0.1),
        x[:, 0, 0, :2] * paddle.to_tensor([1.5, -2.0]),
        paddle.sum(x, paddle.full([1], 2, "int64")),
        whole % paddle.full([1], 3, "int64"),
    ]


def record(folder):
    paddle.seed(0)
    paddle.base.framework.traceback = types.SimpleNamespace(extract_stack=list)  # Or ops would keep file paths.
    net = Net()

    expected = {"x": X.tolist(), "weight": net.linear.weight.tolist()}
    paddle.save(net.state_dict(), f"{folder}/net.pdparams")
    paddle.save([paddle.to_tensor([1, 2]), {"rate": 0.5}], f"{folder}/nested.pdopt")
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())

    def export(name, function):
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x = paddle.static.data("x", [None, 2, 4, 4])
            outputs = function(x)
        executor.run(startup)
        paddle.static.save_inference_model(f"{folder}/{name}", x, outputs, executor, program=main)
        program, _, targets = paddle.static.load_inference_model(f"{folder}/{name}", executor)
        expected[name] = [value.tolist() for value in executor.run(program, {"x": X}, targets)]

    export("net", lambda x: Net()(x))
    export("attributes", newer_attributes)
    with open(f"{folder}/expected.json", "w") as file:
        json.dump(expected, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(temporary)
        shutil.make_archive(os.path.join(os.path.dirname(os.path.abspath(__file__)), "paddle_2_6"), "zip", temporary)
