"""`paddle.nn.quant`: Layers that round to integers and back, so that a network learns to bear quantization.

`name` is the prefix of the names of a Layer's scales. Gradients pass through the rounding unchanged.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, emit, unique_name
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = [
    "FakeQuantAbsMax", "FakeQuantChannelWiseAbsMax", "FakeQuantMAOutputScaleLayer", "FakeQuantMovingAverageAbsMax",
    "MAOutputScaleLayer", "MovingAverageAbsMaxScale", "QuantStub", "QuantizedConv2D", "QuantizedConv2DTranspose",
    "QuantizedLinear",
]  # fmt: skip


class _Scaled(Layer):
    _scale: Any

    def _statistic(self, name: str, first: float, dtype: DTypeLike, size: int = 1) -> Value:
        attr = ParamAttr(unique_name.generate(name), Constant(first), trainable=False)
        statistic = self.create_parameter([size], attr, dtype)
        statistic.stop_gradient = True
        return statistic

    def _start_average(self, prefix: str, firsts: tuple[float, float, float], rate: float, dtype: DTypeLike) -> None:
        parts = zip(("scale", "state", "accum"), firsts)
        self._scale, self._state, self._accum = (self._statistic(f"{prefix}.{part}", x, dtype) for part, x in parts)
        self._moving_rate = rate

    def _averaged(self, op_type: str, **arguments: Any) -> Value:
        into = {"OutScale": self._scale}
        if self.training:
            arguments |= {"InState": self._state, "InAccum": self._accum}
            into |= {"OutState": self._state, "OutAccum": self._accum}
        attrs: dict[str, Any] = {"moving_rate": self._moving_rate, "is_test": not self.training}
        return emit(op_type, into=into, **attrs, **arguments)


class FakeQuantAbsMax(_Scaled):
    """Rounds to `quant_bits` bits over the input's largest magnitude, which with `quant_on_weight` is kept."""

    def __init__(
        self, name: str | None = None, quant_bits: int = 8, dtype: DTypeLike = "float32", quant_on_weight: bool = False
    ) -> None:
        super().__init__()
        self._quant_bits = quant_bits
        self._scale = self._statistic(f"{name or 'quant_dequant'}.scale", 0.001, dtype) if quant_on_weight else None

    def forward(self, input: Value) -> Value:
        into = {"OutScale": self._scale}
        return emit("fake_quantize_dequantize_abs_max", into=into, X=input, bit_length=self._quant_bits)


class FakeQuantChannelWiseAbsMax(_Scaled):
    """Rounds a weight to `quant_bits` bits, with a scale for each of the `channel_num` slices along `quant_axis`."""

    def __init__(
        self,
        name: str | None = None,
        channel_num: int | None = None,
        quant_bits: int = 8,
        quant_axis: int = 0,
        dtype: DTypeLike = "float32",
        quant_on_weight: bool = False,
    ) -> None:
        super().__init__()
        if not quant_on_weight or channel_num is None:
            raise AssertionError("FakeQuantChannelWiseAbsMax needs quant_on_weight=True and a channel_num")
        self._quant_bits, self._quant_axis = quant_bits, quant_axis
        self._scale = self._statistic(f"{name or 'quant_dequant'}.scale", 0.0, dtype, channel_num)

    def forward(self, input: Value) -> Value:
        attrs: dict[str, Any] = {"bit_length": self._quant_bits, "quant_axis": self._quant_axis}
        return emit("fake_channel_wise_quantize_dequantize_abs_max", into={"OutScale": self._scale}, X=input, **attrs)


class FakeQuantMovingAverageAbsMax(_Scaled):
    """Rounds to `quant_bits` bits over a moving average of the largest magnitudes in training."""

    def __init__(
        self, name: str | None = None, moving_rate: float = 0.9, quant_bits: int = 8, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__()
        self._quant_bits = quant_bits
        self._start_average(name or "quant_dequant", (0.001, 1, 1), moving_rate, dtype)

    def forward(self, input: Value) -> Value:
        op_type = "fake_quantize_dequantize_moving_average_abs_max"
        return self._averaged(op_type, X=input, InScale=self._scale, bit_length=self._quant_bits)


class MovingAverageAbsMaxScale(_Scaled):
    """Passes its input on, and keeps a moving average of its largest magnitudes in training."""

    def __init__(self, name: str | None = None, moving_rate: float = 0.9, dtype: DTypeLike = "float32") -> None:
        super().__init__()
        self._start_average(name or "outscale", (0, 0, 0), moving_rate, dtype)

    def forward(self, input: Value) -> Value:
        return self._averaged("moving_average_abs_max_scale", X=input)


QuantStub = MovingAverageAbsMaxScale


class _Quantized(Layer):
    _output_axis = 1

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Callable[[], Layer] | None = None,
        act_pre_layer: Callable[[], Layer] | None = None,
        weight_quant_layer: Callable[[], Layer] | None = None,
        act_quant_layer: Callable[[], Layer] | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        vars(self)["_plain"] = layer  # No sublayer, so that the state dict keeps the keys `weight` and `bias`.

        def rounding(kind: str, name: str, bits: int, is_weight: bool) -> Layer:
            kinds = ("abs_max", "moving_average_abs_max", "channel_wise_abs_max")
            check_choice(type(self).__name__, "a quantize_type", kind, kinds)
            if kind == "channel_wise_abs_max":
                axis = self._output_axis
                return FakeQuantChannelWiseAbsMax(name, self.weight.shape[axis], bits, axis, "float32", is_weight)
            if kind == "abs_max":
                return FakeQuantAbsMax(name, bits, "float32", is_weight)
            return FakeQuantMovingAverageAbsMax(name, moving_rate, bits)

        of_weight = weight_quantize_type, self.weight.name, weight_bits, True
        of_input = activation_quantize_type, layer.full_name(), activation_bits, False
        self._fake_quant_weight = weight_quant_layer() if weight_quant_layer else rounding(*of_weight)
        self._fake_quant_input = act_quant_layer() if act_quant_layer else rounding(*of_input)
        self._act_preprocess = act_pre_layer() if act_pre_layer else None
        self._weight_preprocess = weight_pre_layer() if weight_pre_layer else None

    def forward(self, input: Value, *arguments: Any, **keywords: Any) -> Value:
        input = self._fake_quant_input(input if self._act_preprocess is None else self._act_preprocess(input))
        weight = self.weight if self._weight_preprocess is None else self._weight_preprocess(self.weight)
        twin = copy.copy(self._plain)
        vars(twin)["_parameters"] = {"weight": self._fake_quant_weight(weight), "bias": self.bias}
        return twin.forward(input, *arguments, **keywords)


class QuantizedLinear(_Quantized):
    """A Linear whose input and weight are rounded first. It shares the parameters of `layer`.

    Args:
        weight_quantize_type: "abs_max", "moving_average_abs_max" or "channel_wise_abs_max".
        activation_quantize_type: One of the first two.
        weight_pre_layer: Makes a Layer that the weight passes first. `act_pre_layer` does so for the input.
        weight_quant_layer: Makes a Layer that does the rounding instead. `act_quant_layer` does so for the input.
    """


class QuantizedConv2D(_Quantized):
    """A Conv2D whose input and weight are rounded first. The arguments are `QuantizedLinear`'s."""

    _output_axis = 0


class QuantizedConv2DTranspose(_Quantized):
    """A Conv2DTranspose whose input and weight are rounded first. The arguments are `QuantizedLinear`'s."""


class MAOutputScaleLayer(Layer):
    """`layer`, and then MovingAverageAbsMaxScale if it gives one tensor."""

    def __init__(
        self, layer: Any = None, moving_rate: float = 0.9, name: str | None = None, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__()
        self._layer = layer
        self._ma_output_scale = MovingAverageAbsMaxScale(name or layer.full_name(), moving_rate, dtype)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        out = self._layer(*inputs, **kwargs)
        return self._ma_output_scale(out) if isinstance(out, Value) else out


class FakeQuantMAOutputScaleLayer(Layer):
    """`layer`, and then FakeQuantMovingAverageAbsMax if it gives one tensor.

    It takes the arguments of `QuantizedLinear`, so that it can stand in its place, and rounds no weight.
    """

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        name: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._layer = layer
        self._fake_quant_output = FakeQuantMovingAverageAbsMax(name or layer.full_name(), moving_rate, activation_bits)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        out = self._layer(*inputs, **kwargs)
        return self._fake_quant_output(out) if isinstance(out, Value) else out
