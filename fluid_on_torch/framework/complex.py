"""Paddle 1.8's complex tensor, which is a pair of real ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework.value import Value


class ComplexVariable:
    """Two eager tensors of one shape and dtype, `real` and `imag`. The functions in `paddle.complex` work on it."""

    def __init__(self, real: Value, imag: Value) -> None:
        if (real.shape, real.dtype) != (imag.shape, imag.dtype):
            raise AssertionError(
                "ComplexVariable: both parts must have one shape and dtype, "
                f"got {real.dtype} {list(real.shape)} and {imag.dtype} {list(imag.shape)}"
            )
        self.real, self.imag = real, imag

    @property
    def dtype(self) -> str:
        return "complex64" if self.real.dtype in (VarType.FP16, VarType.FP32) else "complex128"

    @property
    def shape(self) -> Sequence[int]:
        return self.real.shape

    @property
    def name(self) -> Any:
        """The parts' names, by "real" and "imag". Assign a pair of names, or a prefix for both."""
        return {"real": self.real.name, "imag": self.imag.name}

    @name.setter
    def name(self, name: Any) -> None:
        names = (f"{name}.real", f"{name}.imag") if isinstance(name, str) else name
        if not isinstance(names, (list, tuple)) or len(names) != 2:
            raise ValueError(f"a ComplexVariable's name must be a string or a pair of them, got {name!r}")
        self.real.name, self.imag.name = names

    def numpy(self) -> np.ndarray:
        return self.real.numpy() + 1j * self.imag.numpy()

    def __repr__(self) -> str:
        return f"REAL: {self.real}IMAG: {self.imag}"
