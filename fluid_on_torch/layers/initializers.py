"""`fluid.initializer`: callables that put the op which fills a variable at the front of a block."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType, dtype_name
from fluid_on_torch.framework import Block, Value, check_variable_and_dtype, default_main_program, mode, unique_name
from fluid_on_torch.framework.checks import FLOATS, require
from fluid_on_torch.framework.tensor.operands import constant_attributes
from fluid_on_torch.ops.tensor.creation import literal_attributes

__all__ = [
    "MSRA",
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
    "force_init_on_cpu",
    "init_on_cpu",
    "set_global_initializer",
]


class Initializer:
    """The base class. A subclass defines `__call__(var, block)`, which adds the ops that fill `var`."""

    _seed = 0
    _prepends = True

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(var, block)")

    def _check_block(self, block: Block | None) -> Block:
        return default_main_program().global_block() if block is None else block

    def _compute_fans(self, var: Value) -> tuple[int, int]:
        """How many inputs and outputs a unit has, for a matrix [in, out] or a filter [out, in, ...]."""
        shape = tuple(var.shape) or (1,)
        if len(shape) <= 2:
            return shape[0], shape[-1]
        return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])

    def _fill(self, var: Value, block: Block | None, op_type: str, label: str = "", **attrs: Any) -> Any:
        """Add the op. Paddle 1.8 can't fill a float16 variable, so that goes through a float32 one and a cast."""
        require(isinstance(var, Value), f"an initializer fills a Variable, got {type(var).__name__}")
        block, target = self._check_block(block), var
        if var.dtype == VarType.FP16 and not mode.eager:
            name = unique_name.generate(f"{label or op_type}.{var.name}.tmp")
            target = block.create_var(name=name, shape=var.shape, dtype=VarType.FP32, persistable=False)
        attrs = {"shape": list(var.shape), **attrs, "dtype": int(target.dtype)}
        add = (
            block._prepend_op if self._prepends and dialect.current().constant_initializer_prepends else block.append_op
        )
        op = add(type=op_type, outputs={"Out": target}, attrs=attrs, stop_gradient=True)
        if target is not var:
            types = {"in_dtype": VarType.FP32, "out_dtype": VarType.FP16}
            block.append_op(type="cast", inputs={"X": target}, outputs={"Out": var}, attrs=types)
        if not mode.eager:
            var.op = op
        return op

    def _draw(self, var: Value, block: Block | None, op_type: str, label: str = "", **attrs: Any) -> Any:
        """`_fill` with a random op, under this initializer's seed or else the Program's."""
        check_variable_and_dtype(var, "the variable", FLOATS, type(self).__name__)
        self._seed = self._seed or self._check_block(block).program.random_seed
        return self._fill(var, block, op_type, label, seed=self._seed, **attrs)

    def _draw_with_variance(self, var: Value, block: Block | None, uniform: bool, variance: float, label: str) -> Any:
        if uniform:
            limit = math.sqrt(3 * variance)
            return self._draw(var, block, "uniform_random", label, min=-limit, max=limit)
        return self._draw(var, block, "gaussian_random", label, mean=0.0, std=math.sqrt(variance))


def _require_given(**arguments: Any) -> None:
    for name, value in arguments.items():
        require(value is not None, f"the initializer's {name} must not be None")


class ConstantInitializer(Initializer):
    """Every element is `value`.

    Args:
        force_cpu: Asks for the value to stay on the host.
    """

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        _require_given(value=value)
        self._value, self._force_cpu = value, force_cpu

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        # Paddle 1.8 rounds the value to 32 bits even for a float64 variable.
        rounded = dialect.current().constant_initializer_rounds and getattr(var, "dtype", None) != VarType.INT64
        attrs = {"value": float(self._value)} if rounded else constant_attributes(self._value, var.dtype)
        return self._fill(var, block, "fill_constant", "constant_init", force_cpu=self._force_cpu, **attrs)


class UniformInitializer(Initializer):
    """Draws from [low, high). `diag_num` elements, with `diag_step` others between them, are `diag_val` instead.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        _require_given(low=low, high=high, seed=seed, diag_num=diag_num, diag_step=diag_step, diag_val=diag_val)
        require(low <= high, f"Uniform: low must not exceed high, got {low} and {high}")
        require((diag_num > 0) == (diag_step > 0), "Uniform: give diag_num and diag_step together")
        self._low, self._high, self._seed = low, high, seed
        self._diag_num, self._diag_step, self._diag_val = diag_num, diag_step, diag_val

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        diagonal: dict[str, Any] = {name: getattr(self, f"_{name}") for name in ("diag_num", "diag_step", "diag_val")}
        return self._draw(var, block, "uniform_random", min=self._low, max=self._high, **diagonal)


class _Gaussian(Initializer):
    _op_type: str

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        _require_given(loc=loc, scale=scale, seed=seed)
        self._mean, self._std_dev, self._seed = loc, scale, seed

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        return self._draw(var, block, self._op_type, mean=self._mean, std=self._std_dev)


class NormalInitializer(_Gaussian):
    """Normal draws with the mean `loc` and the deviation `scale`.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """

    _op_type = "gaussian_random"


class TruncatedNormalInitializer(_Gaussian):
    """Normal draws that stay within `2 · scale` of `loc`.

    Args:
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """

    _op_type = "truncated_gaussian_random"


class XavierInitializer(Initializer):
    """Draws with the variance 2 / (fan_in + fan_out), after Glorot and Bengio (2010).

    Args:
        uniform: Draws from a uniform distribution, or else from a normal one.
        fan_in: The inputs of each unit. By default it follows from the shape.
        fan_out: The outputs of each unit. By default it follows from the shape.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """

    def __init__(
        self, uniform: bool = True, fan_in: float | None = None, fan_out: float | None = None, seed: int = 0
    ) -> None:
        _require_given(uniform=uniform, seed=seed)
        self._uniform, self._fan_in, self._fan_out, self._seed = uniform, fan_in, fan_out, seed

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        check_variable_and_dtype(var, "the variable", FLOATS, "Xavier")
        given = (self._fan_in, self._fan_out)
        fans = sum(own if fan is None else fan for fan, own in zip(given, self._compute_fans(var)))
        return self._draw_with_variance(var, block, self._uniform, 2 / fans, "xavier_init")


class MSRAInitializer(Initializer):
    """Draws with the variance gain² / fan_in, after He et al. (2015). The gain is √2 for ReLU.

    Args:
        uniform: Draws from a uniform distribution, or else from a normal one.
        fan_in: The inputs of each unit. By default it follows from the shape.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
        negative_slope: The slope of a leaky ReLU that follows.
        nonlinearity: The activation that follows, which sets the gain.
    """

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        seed: int = 0,
        negative_slope: float = 0,
        nonlinearity: str = "relu",
    ) -> None:
        _require_given(uniform=uniform, seed=seed)
        self._uniform, self._fan_in, self._seed = uniform, fan_in, seed
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        fan_in = self._compute_fans(var)[0] if self._fan_in is None else self._fan_in
        return self._draw_with_variance(var, block, self._uniform, self._gain**2 / fan_in, "masra_init")


class NumpyArrayInitializer(Initializer):
    """The values of an array, whose shape the variable takes."""

    def __init__(self, value: np.ndarray) -> None:
        require(isinstance(value, np.ndarray), f"NumpyArrayInitializer takes an array, got {type(value).__name__}")
        self._value = value

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        values = literal_attributes(self._value, dtype_name(var.dtype))
        return self._fill(var, block, "assign_value", "numpy_array_init", **values)


class BilinearInitializer(Initializer):
    """A filter [channels, channels, size, size] that makes a transposed convolution upsample."""

    _prepends = False

    def __call__(self, var: Value, block: Block | None = None) -> Any:
        if not isinstance(var, Value) or not isinstance(block, (Block, type(None))):
            raise ValueError(f"Bilinear takes a Variable and a Block, got {type(var)} and {type(block)}")
        if len(var.shape) != 4 or var.shape[2] != var.shape[3]:
            raise ValueError(f"Bilinear fills a square filter of four axes, got the shape {list(var.shape)}")
        size = var.shape[3]
        factor = math.ceil(size / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        # On Python 3, Paddle does not round the row down, so its filter is slightly sheared. Its losses need the same.
        cells = np.arange(size * size).reshape(size, size)
        weights = (1 - abs(cells % size / factor - centre)) * (1 - abs(cells / size / factor - centre))
        values = literal_attributes(np.broadcast_to(weights, var.shape), "float32")
        return self._fill(var, block, "assign_value", "bilinear_init", **values)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which weights must grow to keep a signal's variance through this activation."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 3 / 4}
    convolutions = (f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose"))
    gains |= dict.fromkeys(("sigmoid", "linear", *convolutions), 1)
    if nonlinearity not in gains:
        raise ValueError(f"the nonlinearity must be one of {', '.join(gains)}, got {nonlinearity!r}")
    return gains[nonlinearity]


GLOBAL_INITIALIZERS: dict[bool, Any] = {}
"""Initializers that replace the layers' own defaults, by whether the parameter is a bias."""


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Replace the layers' default initializers for weights and for biases. None restores them."""
    for initializer in (weight_init, bias_init):
        if not isinstance(initializer, (Initializer, type(None))):
            raise TypeError(f"set_global_initializer takes initializers or None, got {type(initializer).__name__}")
    GLOBAL_INITIALIZERS.update({False: weight_init, True: bias_init})


def force_init_on_cpu() -> bool:
    """Whether Paddle 1.7 and earlier would be told to initialize on the CPU: never."""
    return False


@contextlib.contextmanager
def init_on_cpu() -> Iterator[None]:
    """A placement hint of Paddle 1.7 and earlier, which can't change a value."""
    yield


Bilinear = BilinearInitializer
Constant = ConstantInitializer
MSRA = MSRAInitializer
Normal = NormalInitializer
TruncatedNormal = TruncatedNormalInitializer
Uniform = UniformInitializer
Xavier = XavierInitializer
