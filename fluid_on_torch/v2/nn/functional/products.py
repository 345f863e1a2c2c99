"""Products of several inputs: bilinear forms and attention."""

from __future__ import annotations

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor.gather_scatter import where
from fluid_on_torch.framework.tensor.linalg import matmul
from fluid_on_torch.framework.tensor.manipulation import transpose, tril
from fluid_on_torch.framework.tensor.v2_operands import sizes_of
from fluid_on_torch.v2.nn.functional.activations import softmax
from fluid_on_torch.v2.nn.functional.common import dropout
from fluid_on_torch.v2.tensor.creation import ones

__all__ = ["bilinear", "scaled_dot_product_attention"]


def bilinear(x1: Value, x2: Value, weight: Value, bias: Value | None = None, name: str | None = None) -> Value:
    """x1 · weight[k] · x2 + bias[0, k] for each row and each k."""
    return emit("bilinear_tensor_product", name=name, X=x1, Y=x2, Weight=weight, Bias=bias)


def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    name: str | None = None,
) -> Value:
    """softmax(q kᵀ / √width + mask) v, for tensors [batch, steps, heads, width]. A causal query sees no later key."""
    queries, keys, values = (transpose(x, [0, 2, 1, 3]) for x in (query, key, value))
    scores = matmul(queries * query.shape[-1] ** -0.5, keys, transpose_y=True)
    if attn_mask is not None:
        scores = where(attn_mask, scores, -float("inf")) if attn_mask.dtype == VarType.BOOL else scores + attn_mask
    if is_causal:
        scores = where(tril(ones(sizes_of(scores)[-2:])) > 0, scores, -float("inf"))
    return transpose(matmul(dropout(softmax(scores), dropout_p, training=training), values), [0, 2, 1, 3], name)
