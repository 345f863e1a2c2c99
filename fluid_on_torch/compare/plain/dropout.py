"""Giving PyTorch's dropout the masks that another run had."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor


@contextlib.contextmanager
def dropout_masks(next_mask: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """Let dropout, also that inside attention, keep what `next_mask(x)` marks. For None it draws as usual."""
    own_dropout, own_attention = F.dropout, F.scaled_dot_product_attention

    def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        mask = next_mask(input) if training and 0 < p < 1 else None
        if mask is None:
            return own_dropout(input, p, training, inplace)
        factors = mask.reshape(input.shape).to(input) / (1 - p)
        return input.mul_(factors) if inplace else input * factors

    def attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        if not dropout_p:
            return own_attention(query, key, value, attn_mask, 0.0, *more, **named)
        identity = torch.eye(key.shape[-2]).to(value).expand(*value.shape[:-1], -1)  # It brings out the weights.
        return dropout(own_attention(query, key, identity, attn_mask, 0.0, *more, **named), dropout_p) @ value

    with mock.patch.multiple(F, dropout=dropout, scaled_dot_product_attention=attention):
        yield
