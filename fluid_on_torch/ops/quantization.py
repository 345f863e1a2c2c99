"""Quantization. A scale s is the largest magnitude that is kept, and b bits give the levels ±(2^(b-1) - 1).

The `fake_` ops keep their levels in floats. Gradients pass straight through their rounding and clipping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.ops.schema.attributes import Ints
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta, like


def top_level(bits: int) -> int:
    """The largest integer that a signed number of `bits` bits holds."""
    if not 1 <= bits <= 16:
        raise ValueError(f"the number of bits must lie in [1, 16], got {bits}")
    return (1 << (bits - 1)) - 1


def _abs_max(X: Tensor, axis: int = -1) -> Tensor:
    """The largest magnitude: [1] for the whole tensor if `axis` is negative, else one per index of that axis."""
    if axis < 0:
        low, high = X.detach().aminmax()
        return torch.maximum(-low, high).reshape(1)
    return X.detach().abs().movedim(axis, 0).reshape(X.shape[axis], -1).amax(1)


def _along(scale: Tensor, X: Tensor, axis: int) -> Tensor:
    """`scale`, shaped to multiply X."""
    expected = 1 if axis < 0 else X.shape[axis]
    if scale.numel() != expected:
        raise ValueError(f"the scale must have {expected} values for X of shape {list(X.shape)}, got {scale.numel()}")
    return scale.detach().reshape([] if axis < 0 else [-1] + [1] * (X.dim() - axis - 1))


def _fake(X: Tensor, scale: Tensor, axis: int, bits: int, round_type: int | None, restore: bool) -> Tensor:
    """X's levels or, with `restore`, the values that they stand for.

    `round_type` 1 takes ties away from zero. 0 takes them to even, and allows one more level below. Paddle 1.8 has no
    such attribute, and takes them to even wherever its loop is vectorized.
    """
    top, scale = top_level(bits), _along(scale, X, axis)
    gain = top * torch.where(scale > 1e-30, scale, scale + 1e-6).reciprocal()
    if round_type == 0:
        levels = (X.detach() * gain).round_().clamp_(-top - 1, top)
    else:
        levels = X.detach().clamp(-scale, scale).mul_(gain)
        levels = levels.round_() if round_type is None else (levels.abs() + 0.5).floor_().copysign_(levels)
    if restore:
        levels = levels.mul_(scale / top)
    if not X.requires_grad:
        return levels
    nothing = X - X.detach()
    return levels + (nothing if restore else nothing * gain)


def _scaled(X: Meta) -> dict[str, Meta]:
    return {"Out": X} | dict.fromkeys(("OutScale", "OutState", "OutAccum"), Meta((1,), X.dtype))


def _scaled_once(X: Meta) -> dict[str, Meta]:
    return {"Out": X, "OutScale": Meta((1,), X.dtype)}


def _scaled_by_channel(X: Meta, quant_axis: int) -> dict[str, Meta]:
    return {"Out": X, "OutScale": Meta((X.shape[quant_axis],), X.dtype)}


def _scaled_by_window(X: Meta, window_size: int) -> dict[str, Meta]:
    return _scaled_once(X) | {"OutScales": Meta((window_size,), X.dtype)}


def _kept_in_test(**repeats: str) -> Callable[[Mapping[str, Any]], Mapping[str, str]]:
    return lambda attrs: repeats if attrs.get("is_test") else {}


def _moving_average(X: Tensor, total: Tensor | None, count: Tensor | None, rate: float) -> tuple[Tensor, ...]:
    """The new scale, count and total: both decay by `rate`, then take in this batch."""
    if total is None or count is None:
        raise ValueError("InAccum and InState are required unless is_test is set")
    total, count = rate * total + _abs_max(X), rate * count + 1
    return total / count, count, total


_THROUGH: dict[str, Any] = {"grad": ("X",), "grad_reads": ()}
_SCALED, _AVERAGED = ("Out", "OutScale"), ("Out", "OutScale", "OutState?", "OutAccum?")


def _register(verb: str, restore: bool) -> None:
    @op(f"fake_{verb}_abs_max", outputs=_SCALED, shape=_scaled_once, **_THROUGH)
    def by_abs_max(X: Tensor, *, bit_length: int = 8, round_type: int | None = None) -> tuple[Tensor, Tensor]:
        """The scale is X's largest magnitude."""
        scale = _abs_max(X)
        return _fake(X, scale, -1, bit_length, round_type, restore), scale

    @op(f"fake_channel_wise_{verb}_abs_max", outputs=_SCALED, shape=_scaled_by_channel, ignore=("is_test",), **_THROUGH)
    def by_channel(
        X: Tensor, *, bit_length: int = 8, quant_axis: int = 0, round_type: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each index of `quant_axis` has its own scale."""
        scale = _abs_max(X, quant_axis)
        return _fake(X, scale, quant_axis, bit_length, round_type, restore), scale

    kept = _kept_in_test(OutScale="InScale", OutState="InState", OutAccum="InAccum")

    @op(
        f"fake_{verb}_moving_average_abs_max",
        outputs=_AVERAGED,
        shape=_scaled,
        untouched=kept,
        view_of=("InScale", "InAccum", "InState"),
        **_THROUGH,
    )
    def by_moving_average(
        X: Tensor,
        InScale: Tensor,
        InAccum: Tensor | None = None,
        InState: Tensor | None = None,
        *,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        is_test: bool = False,
        round_type: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The scale is a moving average of the batches' largest magnitudes."""
        scale = InScale
        if not is_test:
            scale, InState, InAccum = _moving_average(X, InAccum, InState, moving_rate)
        return _fake(X, scale, -1, bit_length, round_type, restore), scale, InState, InAccum


_register("quantize", restore=False)
_register("quantize_dequantize", restore=True)


@op(
    "fake_quantize_range_abs_max",
    view_of=("InScale", "OutScales"),
    outputs=("Out", "OutScale", "OutScales?"),
    shape=_scaled_by_window,
    carried=("OutScales",),
    untouched=_kept_in_test(OutScale="InScale"),
    **_THROUGH,
)
def fake_quantize_range_abs_max(
    X: Tensor,
    InScale: Tensor,
    Iter: Tensor | None = None,
    OutScales: Tensor | None = None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The scale is the largest magnitude of the last `window_size` batches, which OutScales remembers."""
    scale = InScale
    if not is_test:
        if Iter is None:
            raise ValueError("Iter is required unless is_test is set")
        step, current = Iter.reshape(1).to(X.device), _abs_max(X)
        window = X.new_zeros(window_size) if OutScales is None else OutScales
        slot = step % window_size
        OutScales = window.index_copy(0, slot, current)
        recent = (OutScales * (torch.arange(window_size, device=X.device) < step)).max()
        expired = (window[slot] - InScale).abs() < 1e-6
        scale = torch.where(InScale < current, current, torch.where(expired, recent, InScale))
    return _fake(X, scale, -1, bit_length, round_type, False), scale, OutScales


@op(
    "moving_average_abs_max_scale",
    view_of=("X", "InAccum", "InState", "OutScale"),
    outputs=_AVERAGED,
    shape=_scaled,
    carried=("OutScale",),
    untouched=lambda attrs: {"Out": "X"},
    **_THROUGH,
)
def moving_average_abs_max_scale(
    X: Tensor,
    InAccum: Tensor | None = None,
    InState: Tensor | None = None,
    OutScale: Tensor | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """Pass X on, and keep a moving average of its largest magnitude."""
    if not is_test:
        OutScale, InState, InAccum = _moving_average(X, InAccum, InState, moving_rate)
    return X, OutScale, InState, InAccum


@op("fake_dequantize_max_abs", shape=like("X"), **_THROUGH)
@op("dequantize_abs_max", shape=like("X", dtype=torch.float32), grad=False)
def dequantize_abs_max(X: Tensor, Scale: Tensor, *, max_range: float) -> Tensor:
    """Scale · X / max_range."""
    return _along(Scale, X, -1) * X / max_range


@op("fake_channel_wise_dequantize_max_abs", shape=like("X"), **_THROUGH)
def fake_channel_wise_dequantize_max_abs(
    X: Tensor, Scales: list[Tensor], *, quant_bits: Ints = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """With one scale X is a weight. With two it is a product: the scales are its weight's channels' and its input's."""
    if len(Scales) not in (1, 2) or len(quant_bits) < len(Scales):
        raise ValueError(f"give one or two Scales with their quant_bits, got {len(Scales)} and {list(quant_bits)}")
    if len(Scales) == 1:
        return _along(Scales[0], X, quant_axis) * X / top_level(quant_bits[0])
    scale = _along(Scales[0], X, x_num_col_dims) * _along(Scales[1], X, -1)
    return scale * X / (top_level(quant_bits[0]) * top_level(quant_bits[1]))


@op("dequantize_log", shape=like("X", dtype=torch.float32), grad=False)
def dequantize_log(X: Tensor, Dict: Tensor) -> Tensor:
    """The low seven bits of int8 X choose a magnitude in Dict [128], and the high bit is the sign."""
    magnitudes = Dict.flatten()[X.long() % 128]
    return torch.where(X < 0, -magnitudes, magnitudes)


def _linear_shape(X: Meta, Scale: Meta) -> dict[str, Meta]:
    return {"Y": X._replace(dtype=Scale.dtype), "OutScale": Scale}


def _check_symmetric(zero_point: Tensor | None) -> None:
    if zero_point is not None and zero_point.any():
        raise NotImplementedError("a ZeroPoint other than 0 is not supported")


@op(
    "quantize_linear",
    view_of=("X", "Scale"),
    outputs=("Y", "OutScale?"),
    shape=_linear_shape,
    ignore=("moving_rate",),
    **_THROUGH,
)
def quantize_linear(
    X: Tensor,
    Scale: Tensor,
    ZeroPoint: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
) -> tuple[Tensor, Tensor]:
    """ONNX's form: one scale if `quant_axis` is negative. In training the scale is X's largest magnitude."""
    _check_symmetric(ZeroPoint)
    scale = Scale if is_test else _abs_max(X, quant_axis)
    return X if only_observer else _fake(X, scale, quant_axis, bit_length, round_type, False), scale


@op(
    "dequantize_linear",
    view_of=("X",),
    outputs="Y",
    shape=lambda X, Scale: X._replace(dtype=Scale.dtype),
    ignore=("moving_rate", "is_test", "round_type"),
    **_THROUGH,
)
def dequantize_linear(
    X: Tensor,
    Scale: Tensor,
    ZeroPoint: Tensor | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    only_observer: bool = False,
) -> Tensor:
    """The values that the levels X stand for."""
    _check_symmetric(ZeroPoint)
    return X if only_observer else _along(Scale, X, quant_axis) * X / top_level(bit_length)


def _saturated(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _integer_shape(Input: Meta, is_negative_input: bool) -> Meta:
    return Input._replace(dtype=torch.int8 if is_negative_input else torch.uint8)


@op("quantize", outputs="Output", shape=_integer_shape, grad=False, ignore=("output_format", "data_format"))
def quantize(Input: Tensor, *, is_negative_input: bool = False, Scale: float = 1.0) -> Tensor:
    """MKL-DNN's form, where Scale is levels per unit: Input · Scale as int8 or uint8."""
    return _saturated(Input * Scale, torch.int8 if is_negative_input else torch.uint8)


@op("dequantize", outputs="Output", shape=like("Input", dtype=torch.float32), grad=False)
def dequantize(Input: Tensor, *, Scale: float = 1.0) -> Tensor:
    """Input / Scale as float32."""
    return Input.float() / Scale


@op("requantize", outputs="Output", shape=like("Input"), grad=False)
def requantize(Input: Tensor, *, Scale_in: float = 1.0, Scale_out: float = 1.0) -> Tensor:
    """The same values at another Scale."""
    return _saturated(Input * (Scale_out / Scale_in), Input.dtype)
