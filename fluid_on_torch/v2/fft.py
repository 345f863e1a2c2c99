"""`paddle.fft`: discrete Fourier transforms with NumPy's conventions.

`n` or `s` cuts the input, or pads it with zeros, before the transform. For the transforms that give real values, it is
the size of the result. `norm` says which direction is divided by the size: "backward", "forward", or "ortho" for both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, DTypeLike
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.complex_numbers import is_complex
from fluid_on_torch.framework.tensor.gather_scatter import slice
from fluid_on_torch.framework.tensor.manipulation import roll
from fluid_on_torch.framework.tensor.v2_operands import Axes, as_list, axis_in, converted, named
from fluid_on_torch.v2.settings import dtype_or_default, get_default_dtype
from fluid_on_torch.v2.tensor.creation import to_tensor

_KINDS = {
    "fft": ("c2c", True, "The transform"),
    "ifft": ("c2c", False, "The inverse transform"),
    "rfft": ("r2c", True, "The first half of the transform of real values"),
    "ihfft": ("r2c", False, "The first half of the inverse transform of real values"),
    "hfft": ("c2r", True, "The real transform of a Hermitian signal, from its first half"),
    "irfft": ("c2r", False, "The real inverse transform of a Hermitian spectrum, from its first half"),
}
__all__ = [*(kind + rank for kind in _KINDS for rank in ("", "2", "n")), "fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def _resized(x: Value, axis: int, size: int) -> Value:
    if size <= x.shape[axis] or x.shape[axis] < 0:
        return x if size == x.shape[axis] else slice(x, [axis], [0], [size])
    return emit("pad", X=x, paddings=[(size - x.shape[axis]) * (side == 2 * axis + 1) for side in range(2 * x.ndim)])


def transform(kind: str, x: Value, sizes: Any, axes: Any, norm: str, name: str | None = None) -> Value:
    """One of the six transforms over several axes: by default the last ones that have a size, or else all."""
    check_choice(kind, "norm", norm, ("backward", "forward", "ortho"))
    kernel, forward, _ = _KINDS[kind]
    sizes = None if sizes is None else as_list(sizes)
    axes = [axis_in(x, axis, kind) for axis in (range(-len(sizes or x.shape), 0) if axes is None else axes)]
    if len(set(axes)) < len(axes) or (sizes is not None and (len(sizes) != len(axes) or min(sizes) < 1)):
        raise ValueError(f"{kind}: different axes and a positive size for each are needed, got {axes} and {sizes}")
    x = x if x.dtype in DIFFERENTIABLE else x.astype(get_default_dtype())
    attrs: dict[str, Any] = {"axes": axes, "normalization": norm, "forward": forward}
    if kernel == "c2r":
        x = x if is_complex(x) else x.astype("complex128" if x.element_size() == 8 else "complex64")
        if sizes is not None:
            attrs["last_dim_size"], sizes = sizes[-1], [*sizes[:-1], sizes[-1] // 2 + 1]
    elif not is_complex(x):
        kernel, attrs["onesided"] = "r2c", kernel == "r2c"
    elif kernel == "r2c":
        raise TypeError(f"{kind} takes real values, got {x.dtype}")
    for axis, size in zip(axes, sizes or ()):
        x = _resized(x, axis, size)
    return emit(f"fft_{kernel}", name=name, X=x, **attrs)


def _family(kind: str) -> dict[str, Callable[..., Value]]:
    def one(x: Value, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None) -> Value:
        return transform(kind, x, None if n is None else [n], [-1 if axis is None else axis], norm, name)

    def two(x: Value, s: Any = None, axes: Any = (-2, -1), norm: str = "backward", name: str | None = None) -> Value:
        if any(given is not None and len(given) != 2 for given in (s, axes)):
            raise ValueError(f"{kind}2: s and axes must be pairs, got {s} and {axes}")
        return transform(kind, x, s, axes, norm, name)

    def many(x: Value, s: Any = None, axes: Any = None, norm: str = "backward", name: str | None = None) -> Value:
        return transform(kind, x, s, axes, norm, name)

    forms: Any = {"": (one, "one axis"), "2": (two, "two axes"), "n": (many, "several axes")}
    return {kind + end: named(f, kind + end, f"{_KINDS[kind][2]}, over {over}.") for end, (f, over) in forms.items()}


for _kind in _KINDS:
    globals().update(_family(_kind))


def fftfreq(n: int, d: float = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """The frequencies of `fft`'s results, for `n` samples that are `d` apart."""
    return converted(to_tensor(np.fft.fftfreq(n, d)), dtype_or_default(dtype))


def rfftfreq(n: int, d: float = 1.0, dtype: DTypeLike = None, name: str | None = None) -> Value:
    """The frequencies of `rfft`'s results."""
    return converted(to_tensor(np.fft.rfftfreq(n, d)), dtype_or_default(dtype))


def _shifted(x: Value, axes: Axes, sign: int, name: str | None) -> Value:
    chosen: Sequence[int] = as_list(axes) or list(range(x.ndim))
    for axis in chosen:
        size = x.shape[axis] if x.shape[axis] >= 0 else emit("shape", Input=x, stop_gradient=True)[axis_in(x, axis, "")]
        x = roll(x, size // 2 * sign, axis, name)
    return x


def fftshift(x: Value, axes: Axes = None, name: str | None = None) -> Value:
    """A spectrum with the frequency zero moved to the middle of some axes, by default of all."""
    return _shifted(x, axes, 1, name)


def ifftshift(x: Value, axes: Axes = None, name: str | None = None) -> Value:
    """The reverse of `fftshift`."""
    return _shifted(x, axes, -1, name)
