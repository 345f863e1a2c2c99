"""The decoder of Vaswani et al. (2017), and their whole model. Inputs are [batch, steps, width]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.dygraph.containers import LayerList
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.manipulation import triu
from fluid_on_torch.v2.nn import activation_pool_loss, functional
from fluid_on_torch.v2.nn.dense import Linear
from fluid_on_torch.v2.nn.normalization import LayerNorm
from fluid_on_torch.v2.nn.transformer import MultiHeadAttention, TransformerEncoder, TransformerEncoderLayer
from fluid_on_torch.v2.tensor.creation import full

__all__ = ["Transformer", "TransformerDecoder", "TransformerDecoderLayer"]

_Dropout = vars(activation_pool_loss)["Dropout"]


def _three(attr: Any) -> Sequence[Any]:
    """The attrs of self-attention, cross-attention and the linear layers. Of two, the first is for both attentions."""
    attrs = list(attr) if isinstance(attr, (list, tuple)) else [attr]
    if not 1 <= len(attrs) <= 3:
        raise AssertionError(f"an attr is one value or a list of up to three, got {len(attrs)}")
    return attrs[:1] * (3 - len(attrs)) + attrs


class TransformerDecoderLayer(Layer):
    """Self-attention, attention to the memory, and two linear layers, each with a residual and a LayerNorm.

    An attr may be a list, with one for each of those three. The arguments are `TransformerEncoderLayer`'s.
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
    ) -> None:
        config = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        self._config, self.normalize_before = config, normalize_before
        weights, biases = _three(weight_attr), _three(bias_attr)
        attn_dropout, act_dropout = (dropout if p is None else p for p in (attn_dropout, act_dropout))
        self.self_attn, self.cross_attn = (
            MultiHeadAttention(d_model, nhead, attn_dropout, weight_attr=weights[n], bias_attr=biases[n])
            for n in (0, 1)
        )
        self.linear1 = Linear(d_model, dim_feedforward, weights[2], biases[2])
        self.dropout = _Dropout(act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[2], biases[2])
        self.norm1, self.norm2, self.norm3 = (LayerNorm(d_model) for _ in range(3))
        self.dropout1, self.dropout2, self.dropout3 = (_Dropout(dropout) for _ in range(3))
        self.activation = getattr(functional, activation)

    def _entering(self, x: Value, norm: Layer) -> Value:
        return norm(x) if self.normalize_before else x

    def _leaving(self, x: Value, norm: Layer) -> Value:
        return x if self.normalize_before else norm(x)

    def forward(
        self, tgt: Value, memory: Value, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        own, of_memory = (None, None) if cache is None else cache
        x = self._entering(tgt, self.norm1)
        x = self.self_attn(x, x, x, tgt_mask, own)
        x, own = (x, None) if cache is None else x
        tgt = self._leaving(tgt + self.dropout1(x), self.norm1)
        x = self.cross_attn(self._entering(tgt, self.norm2), memory, memory, memory_mask, of_memory)
        x, of_memory = (x, None) if cache is None else x
        tgt = self._leaving(tgt + self.dropout2(x), self.norm2)
        x = self.linear2(self.dropout(self.activation(self.linear1(self._entering(tgt, self.norm3)))))
        tgt = self._leaving(tgt + self.dropout3(x), self.norm3)
        return tgt if cache is None else (tgt, (own, of_memory))

    def gen_cache(self, memory: Value) -> tuple[Any, Any]:
        """An empty cache for self-attention, and the memory's keys and values."""
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(memory, memory, self.cross_attn.StaticCache)


class TransformerDecoder(Layer):
    """`decoder_layer`, then new layers with its arguments up to `num_layers`, and then `norm`."""

    def __init__(self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__()
        kind, config = type(decoder_layer), decoder_layer._config
        self.layers = LayerList([kind(**config) if depth else decoder_layer for depth in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, tgt: Value, memory: Value, tgt_mask: Any = None, memory_mask: Any = None, cache: Any = None
    ) -> Any:
        caches = []
        for depth, layer in enumerate(self.layers):
            own = None if cache is None else cache[depth]
            result = layer(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask, cache=own)
            tgt, extended = (result, None) if cache is None else result
            caches.append(extended)
        tgt = tgt if self.norm is None else self.norm(tgt)
        return tgt if cache is None else (tgt, caches)

    def gen_cache(self, memory: Value, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches, or with `do_zip` all the first ones and all the second ones."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, each ending in a LayerNorm. The layers' arguments are `TransformerEncoderLayer`'s.

    Args:
        custom_encoder: A Layer that takes the encoder's place.
        custom_decoder: The same for the decoder.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        shared = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before
        weights, biases = _three(weight_attr), _three(bias_attr)
        if custom_encoder is None:
            first = TransformerEncoderLayer(*shared, weights[::2], biases[::2])
            custom_encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            layer = TransformerDecoderLayer(*shared, weights, biases)
            custom_decoder = TransformerDecoder(layer, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder, self.d_model, self.nhead = custom_encoder, custom_decoder, d_model, nhead

    def forward(
        self, src: Value, tgt: Value, src_mask: Any = None, tgt_mask: Any = None, memory_mask: Any = None
    ) -> Value:
        return self.decoder(tgt, self.encoder(src, src_mask=src_mask), tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Any) -> Value:
        """The mask [length, length] that hides later steps: -inf above the diagonal, and elsewhere zeros."""
        return triu(full([length, length], -float("inf")), 1)
