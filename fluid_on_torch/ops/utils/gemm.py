"""Matrix products through the faster of torch's two CPU libraries.

torch multiplies float32 matrices with MKL, which keeps to AVX2 on AMD processors. oneDNN, which torch also ships, uses
AVX-512 there and takes half the time on large products. The choice depends on the sizes alone, so results repeat.
"""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private

LEAST_MULTIPLICATIONS = 3_000_000
"""Below this, oneDNN's overhead per call eats the gain."""
LEAST_SIZE = 32
"""With fewer rows or columns than this, repacking the operands does, and MKL's sums round less."""


def _onednn_is_faster() -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    try:
        with Path("/proc/cpuinfo").open() as description:
            return "AuthenticAMD" in description.read(200)
    except OSError:
        return "AuthenticAMD" in platform.processor()


use_onednn = _onednn_is_faster()


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        use_onednn
        and type(a) is Tensor
        and a.numel() * b.shape[1] >= LEAST_MULTIPLICATIONS
        and a.dtype is b.dtype is torch.float32
        and a.is_cpu
        and a.dim() > 1
        and a.shape[-1] == b.shape[0]
        and min(a.numel() // a.shape[-1], *b.shape) >= LEAST_SIZE
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    )


def _onednn(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    # It reads any layout of `b` but strided ones through a slow reference kernel.
    weight = b.t() if b.is_contiguous() or b.t().is_contiguous() else b.contiguous().t()
    return torch_private.onednn._linear_pointwise.default(
        a, weight, None if bias is None else bias.contiguous(), "none", [], ""
    )


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        return _onednn(a, b, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        for_a, for_b, for_bias = ctx.needs_input_grad
        return (
            affine(gradient, b.t()) if for_a else None,
            affine(a.t(), gradient) if for_b else None,
            gradient.sum(0) if for_bias else None,
        )


def affine(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, for a [..., k], b [k, n] and bias [n]."""
    if _suits_onednn(a, b) and (bias is None or bias.dtype is a.dtype):
        recorded = a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
        if not (recorded and torch.is_grad_enabled()):
            return _onednn(a, b, bias)
        product = _Affine.apply(a.flatten(0, -2), b, bias)
        return product if a.dim() == 2 else product.unflatten(0, a.shape[:-1])
    if bias is None:
        return a @ b
    return torch.addmm(bias, a, b) if a.ndim == 2 else torch.nn.functional.linear(a, b.t(), bias)


def product_then_bias(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    """`affine`, rounded as a product and a sum are one after the other. `addmm` sums from the bias on."""
    return affine(a, b, bias) if _suits_onednn(a, b) else (a @ b).add_(bias)


def add_product(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`total + a @ b`, for matrices."""
    return total + affine(a, b) if _suits_onednn(a, b) else torch.addmm(total, a, b)
