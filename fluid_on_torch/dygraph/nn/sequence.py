"""Layers over LoD sequences. They make their parameters at the first call, and Paddle exports them only by name."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.dygraph.nn.base import OpLayer
from fluid_on_torch.framework import Value


class SequenceConv(OpLayer):
    """`layers.sequence_conv` as a Layer. Sequences are padded with zeros, whatever `padding` is.

    Args:
        num_filters: The number of output channels.
        filter_size: How many steps each output row sees.
        filter_stride: The step between windows. Paddle supports only 1.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        act: The name of an activation to apply to the result, such as "relu".
    """

    def __init__(
        self,
        name_scope: str,
        num_filters: int,
        filter_size: int = 3,
        filter_stride: int = 1,
        padding: bool | None = None,
        bias_attr: Any = None,
        param_attr: Any = None,
        act: str | None = None,
    ) -> None:
        super().__init__(act=act, name_scope=name_scope)
        self._num_filters, self._param_attr, self._bias_attr = num_filters, param_attr, bias_attr
        self._attrs = {
            "contextStride": filter_stride,
            "contextStart": -(filter_size // 2),
            "contextLength": filter_size,
        }

    def _build_once(self, input: Value) -> None:
        shape = [self._attrs["contextLength"] * input.shape[1], self._num_filters]
        self.weight = self.create_parameter(shape, self._param_attr, input.dtype)
        self.bias = self.create_parameter(shape[1:], self._bias_attr, input.dtype, is_bias=True)

    def forward(self, input: Value) -> Value:
        return self._finish(self._helper.emit("sequence_conv", X=input, Filter=self.weight, **self._attrs), self.bias)


class RowConv(OpLayer):
    """`layers.row_conv` as a Layer.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        act: The name of an activation to apply to the result, such as "relu".
    """

    def __init__(
        self, name_scope: str, future_context_size: int, param_attr: Any = None, act: str | None = None
    ) -> None:
        super().__init__(act=act, name_scope=name_scope)
        self._steps, self._param_attr = future_context_size + 1, param_attr

    def _build_once(self, input: Value) -> None:
        self.weight = self.create_parameter([self._steps, input.shape[-1]], self._param_attr, input.dtype)

    def forward(self, input: Value) -> Value:
        return self._finish(self._helper.emit("row_conv", X=input, Filter=self.weight))
