"""Linear, Embedding and PReLU, and a dict of Layers."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.v2.nn.functional import activations, common

__all__ = ["Embedding", "LayerDict", "Linear", "PReLU"]


class Linear(Layer):
    """input @ weight + bias, with a weight [in_features, out_features].

    Args:
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.

    Example:
        >>> fluid.enable_dygraph()
        >>> paddle.nn.Linear(4, 2)(paddle.zeros([5, 4])).shape
        [5, 2]
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.name, self._weight_attr, self._bias_attr = name, weight_attr, bias_attr

    def forward(self, input: Value) -> Value:
        return common.linear(input, self.weight, self.bias, self.name)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}".format(*self.weight.shape)


class Embedding(Layer):
    """Looks up rows of a weight [num_embeddings, embedding_dim]. The row `padding_idx` is zeros and stays so.

    Args:
        sparse: Makes the gradient a SelectedRows, so that a step touches only the rows that were used.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if min(num_embeddings, embedding_dim) <= 0:
            raise ValueError(f"Embedding: the sizes must be positive, got {num_embeddings} and {embedding_dim}")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx must be one of the {num_embeddings} rows, got {padding_idx}")
        self._size = self._num_embeddings, self._embedding_dim = [num_embeddings, embedding_dim]
        self._padding_idx, self._sparse, self._name = padding_idx, sparse, name
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if mode.eager and padding_idx is not None:
            self.weight._data.data[padding_idx] = 0

    def forward(self, x: Value) -> Value:
        return common.embedding(x, self.weight, self._padding_idx, self._sparse, self._name)

    def extra_repr(self) -> str:
        return f"{self._num_embeddings}, {self._embedding_dim}"


class PReLU(Layer):
    """A leaky ReLU that learns its slopes: one, or one for each channel.

    Args:
        num_parameters: 1, or the number of channels.
        init: The first slope.
        weight_attr: The weight's ParamAttr, or just its name or its initializer.
        data_format: The order of the axes: channels first, as in "NCHW", or last, as in "NHWC".
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Value) -> Value:
        return activations.prelu(x, self._weight, self._data_format)


class LayerDict(Layer, MutableMapping[str, Layer]):
    """A dict whose Layers count as sublayers."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(sublayers or ())

    def __getitem__(self, key: str) -> Layer:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __len__(self) -> int:
        return len(self._sub_layers)
