"""Attention, and the encoder of Vaswani et al. (2017). Inputs are [batch, steps, width]."""

from __future__ import annotations

import collections
import copy
from typing import Any

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, DTypeLike
from fluid_on_torch.dygraph.containers import LayerList
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import require
from fluid_on_torch.framework.tensor.linalg import matmul
from fluid_on_torch.framework.tensor.manipulation import concat, reshape, transpose
from fluid_on_torch.framework.tensor.v2_operands import converted, sizes_of
from fluid_on_torch.layers.param_attr import ParamAttr
from fluid_on_torch.v2.nn import activation_pool_loss, functional
from fluid_on_torch.v2.nn.dense import Linear
from fluid_on_torch.v2.nn.normalization import LayerNorm
from fluid_on_torch.v2.tensor.creation import full

__all__ = ["MultiHeadAttention", "TransformerEncoder", "TransformerEncoderLayer"]

_Dropout = vars(activation_pool_loss)["Dropout"]


def _convert_attention_mask(attn_mask: Any, dtype: DTypeLike) -> Any:
    """A mask as what to add to the scores. Projects' own attention layers use this, and the next, by these names."""
    if attn_mask is None:
        return None
    mask = converted(attn_mask, dtype)
    return mask if attn_mask.dtype in DIFFERENTIABLE else (mask - 1) * 1e9


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    """An attr for each of `n` parts, from a list of them or from one, whose name then gets each part's number."""
    if isinstance(param_attr, (list, tuple)):
        require(len(param_attr) == n, f"a list of attrs must have {n} items, got {len(param_attr)}")
        return [ParamAttr._to_attr(None if attr is True else attr) for attr in param_attr]
    attrs = [copy.copy(attr) for attr in _convert_param_attr_to_list([param_attr] * n, n)]
    for number, attr in enumerate(attrs):
        if attr and attr.name:
            attr.name += f"_{number}"
    return attrs


class MultiHeadAttention(Layer):
    """softmax(q kᵀ / √head_dim + mask) v for each head. A mask of bools or integers is true where a query may look.

    Args:
        embed_dim: The width of the queries and of the result, [batch, length, embed_dim].
        num_heads: The number of heads. It must divide the width.
        dropout: The dropout on the attention weights.
        kdim: The width of the keys, by default `embed_dim`.
        vdim: The width of the values, by default `embed_dim`.
        need_weights: Returns the attention weights too.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """

    Cache = collections.namedtuple("Cache", ["k", "v"])
    """The keys and values of earlier steps, which each call extends."""
    StaticCache = collections.namedtuple("StaticCache", ["k", "v"])
    """Keys and values that take the place of the call's."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if num_heads <= 0 or embed_dim % num_heads:
            raise AssertionError(f"MultiHeadAttention: num_heads must divide embed_dim {embed_dim}, got {num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width or embed_dim, embed_dim, weight_attr, bias_attr) for width in (None, kdim, vdim, None)
        )

    def _heads(self, x: Value) -> Value:
        return transpose(reshape(x, [0, 0, self.num_heads, self.head_dim]), [0, 2, 1, 3])

    def compute_kv(self, key: Value, value: Value) -> tuple[Value, Value]:
        """The projected keys and values, as [batch, heads, steps, head_dim]."""
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Value, value: Value | None = None, type: Any = Cache) -> Any:
        """A StaticCache of these inputs, a Cache that starts as they are, or without `value` an empty Cache."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is None:
            key = value = full([sizes_of(key)[0], self.num_heads, 0, self.head_dim], 0, key.dtype)
        return self.Cache(key, value)

    def _prepare_qkv(self, query: Value, key: Value, value: Value, cache: Any = None) -> tuple[Any, ...]:
        """The heads' queries, keys and values, and if there is a cache its new state."""
        queries = self._heads(self.q_proj(query))
        if isinstance(cache, self.StaticCache):
            keys, values = cache
        else:
            keys, values = self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            keys, values = cache = self.Cache(concat([cache.k, keys], 2), concat([cache.v, values], 2))
        return (queries, keys, values) if cache is None else (queries, keys, values, cache)

    def forward(
        self, query: Value, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None
    ) -> Any:
        key, value = (query if x is None else x for x in (key, value))
        queries, keys, values, *caches = self._prepare_qkv(query, key, value, cache)
        scores = matmul(queries * self.head_dim**-0.5, keys, transpose_y=True)
        if attn_mask is not None:
            scores = scores + _convert_attention_mask(attn_mask, scores.dtype)
        weights = functional.dropout(functional.softmax(scores), self.dropout, training=self.training)
        out = self.out_proj(reshape(transpose(matmul(weights, values), [0, 2, 1, 3]), [0, 0, self.embed_dim]))
        extras = [weights] * self.need_weights + caches
        return (out, *extras) if extras else out


class TransformerEncoderLayer(Layer):
    """Self-attention and then two linear layers, each with a residual and a LayerNorm.

    An attr may be a pair: for the attention, and for the linear layers.

    Args:
        d_model: The width of the model.
        nhead: The number of heads. It must divide `d_model`.
        dim_feedforward: The width between the two linear layers.
        dropout: The dropout on each sublayer's output.
        attn_dropout: The dropout on the attention weights, by default `dropout`.
        act_dropout: The dropout after the activation, by default `dropout`.
        normalize_before: Normalizes each sublayer's input, and not the sum after it.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self._arguments = (d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout)
        self._options: dict[str, Any] = {
            "normalize_before": normalize_before,
            "weight_attr": weight_attr,
            "bias_attr": bias_attr,
        }
        self._epsilon, self.normalize_before = layer_norm_eps, normalize_before
        weights, biases = (_convert_param_attr_to_list(attr, 2) for attr in (weight_attr, bias_attr))
        attn_dropout, act_dropout = (dropout if p is None else p for p in (attn_dropout, act_dropout))
        self.self_attn = MultiHeadAttention(d_model, nhead, attn_dropout, weight_attr=weights[0], bias_attr=biases[0])
        self.linear1 = Linear(d_model, dim_feedforward, weights[1], biases[1])
        self.dropout = _Dropout(act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[1], biases[1])
        self.norm1, self.norm2 = LayerNorm(d_model, layer_norm_eps), LayerNorm(d_model, layer_norm_eps)
        self.dropout1, self.dropout2 = _Dropout(dropout), _Dropout(dropout)
        self.activation = getattr(functional, activation)

    @property
    def _config(self) -> dict[str, Any]:
        """The arguments that make another such layer. A subclass may set its own."""
        names = "d_model", "nhead", "dim_feedforward", "dropout", "activation", "attn_dropout", "act_dropout"
        epsilon = {} if self._epsilon == 1e-5 else {"layer_norm_eps": self._epsilon}  # Older subclasses lack it.
        return vars(self).get("_own_config") or dict(zip(names, self._arguments)) | self._options | epsilon

    @_config.setter
    def _config(self, config: dict[str, Any]) -> None:
        self._own_config = config

    def forward(self, src: Value, src_mask: Value | None = None, cache: Any = None) -> Any:
        before = self.normalize_before
        x = self.norm1(src) if before else src
        attended = self.self_attn(x, x, x, src_mask, cache)
        if cache is not None:
            attended, cache = attended
        src = src + self.dropout1(attended)
        src = src if before else self.norm1(src)
        hidden = self.activation(self.linear1(self.norm2(src) if before else src))
        src = src + self.dropout2(self.linear2(self.dropout(hidden)))
        src = src if before else self.norm2(src)
        return src if cache is None else (src, cache)

    def gen_cache(self, src: Value) -> Any:
        """An empty cache."""
        return self.self_attn.gen_cache(src)


class TransformerEncoder(Layer):
    """`encoder_layer`, then new layers with its arguments, and then `norm`.

    Args:
        num_layers: How many layers are stacked.
    """

    def __init__(self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__()
        self.layers = LayerList(
            [type(encoder_layer)(**encoder_layer._config) if depth else encoder_layer for depth in range(num_layers)]
        )
        self.num_layers, self.norm = num_layers, norm

    def forward(self, src: Value, src_mask: Value | None = None, cache: Any = None) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                src = layer(src, src_mask=src_mask)
            else:
                src, extended = layer(src, src_mask=src_mask, cache=cache[depth])
                caches.append(extended)
        src = src if self.norm is None else self.norm(src)
        return src if cache is None else (src, caches)

    def gen_cache(self, src: Value) -> list[Any]:
        """An empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]
