"""Sharing memory between eager tensors as Paddle 2 does.

Tensors that share memory share torch's version counter, so a write is seen by all of them, and a backward pass that
needs the old values fails. They don't share their history: as in Paddle, a write gives a new gradient function only to
the tensor that it was made on. torch would also rewrite the history of that tensor's base, so we write through a
detached alias, which torch doesn't count as a view.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import torch_private

is_alias_of = torch_private.is_alias_of


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return gradients


def aliases(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """`alias` for the outputs of one op. They stay one node of the graph, so unused ones are reached too."""
    if tensors and tensors[0].requires_grad and torch.is_grad_enabled():
        return _Alias.apply(*tensors)
    return [tensor.detach() for tensor in tensors]


def alias(tensor: Tensor) -> Tensor:
    """The same memory, version counter and gradient, in a tensor that torch lets us write in place."""
    return aliases([tensor])[0]


def contiguous_copy(tensor: Tensor) -> Tensor:
    """A copy that passes gradients back."""
    return tensor.clone(memory_format=torch.contiguous_format)


def copied_parts(parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """Copies of the parts that one op cut a tensor into, still as one node of the graph."""
    return aliases([contiguous_copy(part) for part in parts])


def apart_from(source: Tensor, target: Tensor) -> Tensor:
    """`source`, copied if writing to `target` could change it."""
    return source.clone() if is_alias_of(source, target) else source


def detached_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy that is outside the graph."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def alike(old: Any, new: Any) -> bool:
    """Whether one can be written into the memory of the other."""
    both = isinstance(old, Tensor) and isinstance(new, Tensor)
    return both and old.shape == new.shape and old.dtype == new.dtype and old.device == new.device
