"""Layers that draw random numbers. A seed other than 0 gives the same draws, Paddle's, on every run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value, check_dtype, check_type, convert_dtype, emit, mode, unique_name
from fluid_on_torch.framework.checks import FLOATS, INTEGERS, float_or_none, require
from fluid_on_torch.framework.ir.labels import device_guard
from fluid_on_torch.framework.tensor.operands import called, check_tensor, shape_operands, zero_dim
from fluid_on_torch.layers.declared import declared_with_dtype
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = [
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "randint",
    "randn",
    "random_crop",
    "randperm",
    "sampling_id",
    "uniform_random",
    "uniform_random_batch_size_like",
]

_PRECISE = ("float32", "float64")


def _draw(op_type: str, shape: Any, dtype: DTypeLike, **arguments: Any) -> Value:
    layer = arguments.get("layer", op_type)
    if not isinstance(shape, (list, tuple, Value)):
        raise TypeError(f"{layer}: shape must be a list or a Variable, got {type(shape).__name__}")
    if not isinstance(shape, Value):
        known = all(isinstance(size, Value) or size >= 0 for size in shape)
        require(known and (len(shape) > 0 or zero_dim()), f"{layer}: the shape needs sizes from 0, got {list(shape)}")
    return emit(op_type, dtype=var_type(dtype), **shape_operands(shape, layer), **arguments)


def uniform_random(
    shape: Any,
    dtype: DTypeLike = "float32",
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Value:
    """Draws from [min, max). `shape` is a tensor, or a list of numbers and tensors.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    check_dtype(dtype, "dtype", _PRECISE, "uniform_random")
    if convert_dtype(dtype) == "float64":
        departures.meet("uniform_random_float64")
    return _draw("uniform_random", shape, dtype, name=name, min=float_or_none(min), max=float_or_none(max), seed=seed)


def gaussian_random(
    shape: Any,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Value:
    """Draws from a normal distribution. `shape` is a tensor, or a list of numbers and tensors.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    check_dtype(dtype, "dtype", FLOATS, "gaussian_random")
    return _draw(
        "gaussian_random", shape, dtype, name=name, mean=float_or_none(mean), std=float_or_none(std), seed=seed
    )


def _batch_size_like(op_type: str, input: Value, shape: Sequence[int], dtype: DTypeLike, **attrs: Any) -> Value:
    check_type(input, "input", Value, op_type)
    check_type(shape, "shape", (list, tuple), op_type)
    check_dtype(dtype, "dtype", FLOATS, op_type)
    return emit(op_type, Input=input, shape=shape, dtype=var_type(dtype), **attrs)


def uniform_random_batch_size_like(
    input: Value,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Value:
    """`uniform_random`, whose size on the axis `output_dim_idx` is that of `input` on `input_dim_idx`.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    attrs = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx, "min": min, "max": max, "seed": seed}
    return _batch_size_like("uniform_random_batch_size_like", input, shape, dtype, **attrs)


def gaussian_random_batch_size_like(
    input: Value,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Value:
    """`gaussian_random`, whose size on the axis `output_dim_idx` is that of `input` on `input_dim_idx`.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    attrs = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx, "mean": mean, "std": std, "seed": seed}
    return _batch_size_like("gaussian_random_batch_size_like", input, shape, dtype, **attrs)


def _target(out: Value | None, dtype: DTypeLike, layer: str) -> dict[str, Value | None]:
    if out is not None:
        check_tensor(out, "out", [convert_dtype(dtype)], layer)
    return {"Out": out}


def randn(
    shape: Sequence[int],
    out: Value | None = None,
    dtype: DTypeLike = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Value:
    """Standard normal draws. As in Paddle 1.8, the op gets one of 100 seeds from NumPy, so its runs repeat.

    Args:
        out: An existing variable to write the result to.
        device: A label for the op, "cpu" or "gpu". It runs on its Executor's place.
        stop_gradient: Whether no gradient flows into the result.
    """
    dtype = "float32" if dtype is None else dtype
    check_type(shape, "shape", (list, tuple), "randn")
    check_dtype(dtype, "dtype", _PRECISE, "randn")
    into, seed = _target(out, dtype, "randn"), np.random.randint(0, 100)
    with device_guard(device):
        result = _draw("gaussian_random", shape, dtype, layer="randn", name=name, into=into, seed=seed)
    result.stop_gradient = stop_gradient
    return result


def randint(
    low: int,
    high: int | None = None,
    shape: Any = None,
    out: Value | None = None,
    dtype: DTypeLike = None,
    device: str | None = None,
    stop_gradient: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Value:
    """Integers from [low, high), or from [0, low) if `high` is None.

    Args:
        out: An existing variable to write the result to.
        device: A label for the op, "cpu" or "gpu". It runs on its Executor's place.
        stop_gradient: Whether no gradient flows into the result.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    dtype, (low, high) = "int64" if dtype is None else dtype, (0, low) if high is None else (low, high)
    check_dtype(dtype, "dtype", INTEGERS, "randint")
    if low >= high:
        raise ValueError(f"randint: low must be less than high, got {low} and {high}")
    into = _target(called(name, dtype) if out is None else out, dtype, "randint")
    with device_guard(device):
        result = _draw("randint", [1] if shape is None else shape, dtype, into=into, low=low, high=high, seed=seed)
    result.stop_gradient = stop_gradient
    return result


def randperm(
    n: int,
    out: Value | None = None,
    dtype: DTypeLike = "int64",
    device: str | None = None,
    stop_gradient: bool = True,
    seed: int = 0,
) -> Value:
    """The numbers below `n`, in random order.

    Args:
        out: An existing variable to write the result to.
        device: A label for the op, "cpu" or "gpu". It runs on its Executor's place.
        stop_gradient: Whether no gradient flows into the result.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    if n < 1:
        raise ValueError(f"randperm: n must be positive, got {n}")
    check_dtype(dtype, "dtype", INTEGERS, "randperm")
    check_type(stop_gradient, "stop_gradient", bool, "randperm")
    into = _target(out, dtype, "randperm")
    with device_guard(device):
        return emit("randperm", into=into, stop_gradient=stop_gradient, n=n, dtype=var_type(dtype), seed=seed)


def sampling_id(x: Value, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32") -> Value:
    """A class for each row of probabilities `x` [batch, classes]. As in Paddle it is int64, whatever `dtype` says.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    return declared_with_dtype(
        emit("sampling_id", X=x, min=float_or_none(min), max=float_or_none(max), seed=seed), dtype
    )


def random_crop(x: Value, shape: list[int], seed: int | Value | None = None) -> Value:
    """A window of `shape` from the last axes of `x`, placed anew for each item and on each run.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    check_tensor(x, "x", ("uint8", "int16", "int32", *_PRECISE), "random_crop")
    check_type(shape, "shape", (list, tuple), "random_crop")
    helper = LayerHelper("random_crop")
    seed = np.random.randint(-65536, 65536) if seed is None else seed
    if isinstance(seed, Value):
        return helper.emit("random_crop", into={"SeedOut": seed}, X=x, Seed=seed, shape=shape)
    if not isinstance(seed, (int, np.integer)):
        raise ValueError(f"random_crop: seed must be an int or a Variable, got {type(seed).__name__}")
    state = None
    if not mode.eager:
        name = unique_name.generate("random_crop_seed")
        state = helper.create_global_variable(True, name=name, shape=[1], dtype="int64")
    return helper.emit("random_crop", into={"SeedOut": state}, X=x, Seed=state, shape=shape, startup_seed=seed)
