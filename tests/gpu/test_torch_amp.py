"""Mixed precision stands on torch.amp. These run on the CPU, and on the device if TEST_DEVICE names one."""

import os

import numpy as np
import paddle
import paddle.fluid as fluid
import pytest
import torch
from paddle.fluid import dygraph, layers

from fluid_on_torch import from_torch

PLACE = fluid.CUDAPlace(0) if os.environ.get("TEST_DEVICE") else fluid.CPUPlace()
X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


class Watched(torch.nn.Linear):
    def forward(self, x):
        out = super().forward(x)
        self.computed_in = out.dtype
        return out


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_torch_module_in_a_region_runs_in_16_bits(dtype):
    with dygraph.guard(PLACE):
        layer, x = from_torch(module := Watched(4, 2)), dygraph.to_variable(X)
        with dygraph.amp_guard(dtype=dtype):
            low = layer(x)
            assert module.computed_in is getattr(torch, dtype)
            with dygraph.amp_guard(False):
                full = layer(x)
            assert module.computed_in is torch.float32
            layers.mean(low).backward()
        np.testing.assert_allclose(low.astype("float32").numpy(), full.numpy(), atol=2e-2)
        assert layer.parameters()[0].gradient().dtype == np.float32


def test_a_torch_module_in_a_decorated_program_runs_in_16_bits():
    out = from_torch(module := Watched(4, 2))(fluid.data("x", [None, 4]))
    fluid.contrib.mixed_precision.decorate(fluid.optimizer.SGD(0.1), init_loss_scaling=8.0).minimize(layers.mean(out))
    (executor := fluid.Executor(PLACE)).run(fluid.default_startup_program())
    before, after = (executor.run(feed={"x": X}, fetch_list=[out])[0] for _ in range(2))
    assert module.computed_in is torch.float16 and before.dtype == np.float32
    assert after.mean() < before.mean()


def test_paddles_lists_win_where_they_differ_from_torchs():
    with dygraph.guard(PLACE):
        x = dygraph.to_variable(X)
        with dygraph.amp_guard(custom_white_list=["exp"], custom_black_list=["matmul"]):
            assert layers.matmul(x, x, transpose_y=True).numpy().dtype == np.float32
            assert paddle.bmm(x.reshape([1, 3, 4]), x.reshape([1, 4, 3])).numpy().dtype == np.float32  # In no list.
            assert layers.exp(x).numpy().dtype == np.float16
            assert layers.mul(x, layers.transpose(x, [1, 0])).numpy().dtype == np.float16


def test_a_program_that_runs_inside_a_region_keeps_its_types():
    out, executor = layers.fc(fluid.data("x", [None, 4]), 2), fluid.Executor(PLACE)
    executor.run(fluid.default_startup_program())
    with dygraph.guard(PLACE), dygraph.amp_guard():
        assert executor.run(out.block.program, {"x": X}, [out])[0].dtype == np.float32


def test_a_backward_pass_inside_a_region_keeps_its_precision():
    gradients = []
    for inside in (False, True):
        with dygraph.guard(PLACE):
            x = dygraph.to_variable(X)
            x.stop_gradient = False
            loss = layers.reduce_sum(layers.matmul(x, x, transpose_y=True))
            with dygraph.amp_guard(inside):
                loss.backward()
            gradients.append(x.gradient())
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_torchs_scaler_unscales_16_bit_gradients_and_skips_an_overflow(dtype, monkeypatch):
    steps, step = [], torch.amp.GradScaler.step
    monkeypatch.setattr(torch.amp.GradScaler, "step", lambda *arguments: steps.append(step(*arguments)))
    with dygraph.guard(PLACE):
        model = paddle.nn.Linear(4, 1, weight_attr=fluid.initializer.Constant(1.0), bias_attr=False)
        optimizer = paddle.optimizer.SGD(1.0, parameters=model.parameters())
        model, optimizer = paddle.amp.decorate(model, optimizer, "O2", dtype)
        scaler = paddle.amp.GradScaler(init_loss_scaling=8.0, decr_every_n_nan_or_inf=1)
        for value in (0.25, np.inf):
            with paddle.amp.auto_cast(level="O2", dtype=dtype):
                loss = model(paddle.full([1, 4], value)).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            assert model.weight.astype("float32").numpy().ravel().tolist() == [0.75] * 4
    assert len(steps) == 2 and scaler.state_dict()["scale"] == 4
