"""What the built-in Layers share."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, check_variable_and_dtype, emit, mode
from fluid_on_torch.framework.checks import FLOATS
from fluid_on_torch.framework.tensor.operands import activate

WIDE_FLOATS = ("float32", "float64")


class OpLayer(Layer):
    """A Layer that is an op, and then perhaps a bias and an activation."""

    def __init__(self, dtype: DTypeLike = "float32", act: str | None = None, name_scope: str | None = None) -> None:
        super().__init__(name_scope, dtype)
        self._act = act

    def _check(self, x: Any, dtypes: tuple[str, ...] = FLOATS, argument: str = "input") -> None:
        if not mode.eager:
            check_variable_and_dtype(x, argument, dtypes, type(self).__name__)

    def _require(self, argument: str, attr: Any) -> None:
        if attr is False:
            raise AssertionError(f"{type(self).__name__}: {argument} can't be False, since that parameter is required")

    def _finish(self, x: Value, bias: Value | None = None, axis: int = 1) -> Value:
        if bias is not None:
            x = emit("elementwise_add", name=self._full_name, X=x, Y=bias, axis=axis)
        return x if self._act is None else activate(x, self._act, self._full_name)
