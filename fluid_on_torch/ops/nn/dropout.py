"""Dropout. An op with a seed of its own restarts Paddle's stream, so its mask is the same on every run."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import seeding
from fluid_on_torch.ops.schema import Ints, Meta, like, op, registry
from fluid_on_torch.ops.utils import minstd


def _upscales(implementation: str, probability: float) -> bool:
    if implementation not in ("downgrade_in_infer", "upscale_in_train"):
        raise ValueError(
            f"dropout_implementation must be 'downgrade_in_infer' or 'upscale_in_train', got {implementation!r}"
        )
    if not 0 <= probability <= 1:
        raise ValueError(f"dropout_prob must lie in [0, 1], got {probability}")
    return implementation == "upscale_in_train"


def _gain(implementation: str, probability: float) -> float:
    """What training multiplies the kept values by."""
    return 1 / (1 - probability) if _upscales(implementation, probability) and probability < 1 else 1.0


def _from_stream(stream: Any, count: int, probability: float, dtype: torch.dtype) -> Tensor:
    """Zeros with this probability among ones, from a stream of Paddle 2."""
    return torch.from_numpy(stream.at_least(count, probability)).view(torch.uint8).to(dtype)


@functools.lru_cache(maxsize=8)
def _seeded_factors(
    seed: int, count: int, probability: float, gain: float, dtype: torch.dtype, device: torch.device, is_2_x: bool
) -> Tensor:
    with torch.inference_mode(False):  # The tensor outlives this call, and autograd may meet it later.
        if is_2_x and (stream := seeding.stream(seed, device)):
            return _from_stream(stream, count, probability, dtype).to(device).mul_(gain)
        return (minstd.uniform(seed, count, torch.float32) >= probability).to(device, dtype) * gain


def _drawn(x: Tensor, shape: Sequence[int], probability: float) -> Tensor:
    """Zeros with this probability among ones, from the process's generator."""
    if probability < 1 and (stream := seeding.stream(0, x.device)):
        return _from_stream(stream, math.prod(shape), probability, x.dtype).view(shape)
    if not x.is_cpu or not 0.01 <= probability <= 0.99:
        return x.new_empty(shape).bernoulli_(1 - probability)
    # Drawing is most of dropout's cost on a CPU, so each 64-bit draw decides four values, to within 2^-17.
    count = math.prod(shape)
    draws = x.new_empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    return draws[:count].float().ge_(round(probability * 2**16) - 2**15).to(x.dtype).view(shape)


def _factors(x: Tensor, shape: Sequence[int], probability: float, gain: float, seed: Any) -> Tensor:
    """`gain` where a value is kept, and 0 where it is dropped."""
    if seed is None:
        kept = _drawn(x, shape, probability)
        return kept if gain == 1 else kept.mul_(gain)
    count, settings = math.prod(shape), (probability, gain, x.dtype, x.device, seeding.has_global_stream())
    if isinstance(seed, Tensor):  # It changes with every step, so keeping the mask would only hold memory.
        return _seeded_factors.__wrapped__(int(seed), count, *settings).view(shape)
    # A short mask is the start of a long one, so a power of two serves batches of many sizes.
    return _seeded_factors(seed, 1 << (count - 1).bit_length(), *settings)[:count].view(shape)


def _mask_shape(shape: Sequence[int], axis: Ints) -> Sequence[int]:
    return [size if index in axis else 1 for index, size in enumerate(shape)] if axis else shape


def _dropout_shape(X: Meta, axis: Ints, dropout_prob: float, dropout_implementation: str) -> dict[str, Meta]:
    _upscales(dropout_implementation, dropout_prob)
    return {"Out": X, "Mask": Meta(tuple(_mask_shape(X.shape, axis)), torch.uint8)}


@op(
    "dropout",
    "dropout_nd",
    view_of=("X",),
    outputs=("Out", "Mask"),
    shape=_dropout_shape,
    grad=("X",),
    grad_reads=("Mask",),
    random=True,
)
def dropout(
    X: Tensor,
    Seed: Tensor | None = None,
    *,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
    dropout_implementation: str = "downgrade_in_infer",
    axis: Ints = (),
    wanted: Collection[str] = (),
) -> tuple[Tensor, Tensor | None]:
    """Zero each value with probability p. With `axis`, the mask varies along those axes only.

    `downgrade_in_infer` multiplies by 1 - p at test time; `upscale_in_train` divides by it in training.
    """
    if is_test or dropout_prob == 0:
        if not is_test and not fix_seed and Seed is None and (stream := seeding.stream(0, X.device)):
            stream.words(X.numel())  # Paddle draws the mask even so.
        out = X if _upscales(dropout_implementation, dropout_prob) or dropout_prob == 0 else X * (1 - dropout_prob)
        return out, torch.ones_like(X, dtype=torch.uint8) if "Mask" in wanted else None
    chosen = Seed if Seed is not None else seed if fix_seed and (seed or not seeding.stream(0, X.device)) else None
    gain = _gain(dropout_implementation, dropout_prob)
    factors = _factors(X, _mask_shape(X.shape, axis), dropout_prob, gain, chosen if dropout_prob < 1 else None)
    # Not a plain product, which would turn a dropped infinity into NaN.
    out = torch.ops.aten.threshold_backward(X, factors, 0)
    return out if gain == 1 else out.mul_(gain), factors.bool().to(torch.uint8) if "Mask" in wanted else None


def dropout_grad(
    Mask: Tensor, gradient: Tensor, *, dropout_prob: float = 0.5, dropout_implementation: str = "downgrade_in_infer"
) -> Tensor:
    """The gradient from the stored mask, for when the forward op is in another block and its draw can't be replayed."""
    return gradient * Mask * _gain(dropout_implementation, dropout_prob)


_GRADIENT = registry.OpDef("dropout_grad", dropout_grad, "X@GRAD", like("Out@GRAD"), lod="Out@GRAD", grad=("Out@GRAD",))
_GRADIENT.inputs = {name: registry.Slot(name) for name in ("Mask", "Out@GRAD")}  # No parameter can have this name.
registry.register(_GRADIENT)
