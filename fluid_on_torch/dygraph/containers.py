"""Layers that hold a sequence of Layers or of parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from fluid_on_torch.dygraph.layer import Layer

__all__ = ["LayerList", "ParameterList", "Sequential"]


def _key(members: dict[str, Any], index: Any) -> str:
    """The name of a member, from that name or from its position."""
    if isinstance(index, str) or str(index) in members:
        return str(index)
    if not -len(members) <= index < len(members):
        raise IndexError(f"index {index} is outside a container of {len(members)}")
    return list(members)[index]


class _Layers(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def append(self, sublayer: Layer) -> Any:
        self.add_sublayer(str(len(self)), sublayer)
        return self


class Sequential(_Layers):
    """Calls its Layers in turn. Give them bare, or as (name, layer) pairs."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for name, layer in layers if layers and isinstance(layers[0], (tuple, list)) else enumerate(layers):
            self.add_sublayer(str(name), layer)

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, slice):
            return Sequential(*list(self)[name])
        return self._sub_layers[_key(self._sub_layers, name)]

    def __setitem__(self, name: Any, layer: Layer) -> None:
        self.add_sublayer(_key(self._sub_layers, name) if isinstance(name, int) and name < 0 else str(name), layer)

    def __delitem__(self, name: Any) -> None:
        del self._sub_layers[_key(self._sub_layers, name)]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_Layers):
    """A list whose Layers count as sublayers, named by their positions."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def _become(self, layers: list[Layer]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self)[idx])
        return self._sub_layers[_key(self._sub_layers, idx)]

    def __setitem__(self, idx: int, sublayer: Layer) -> None:
        self.add_sublayer(_key(self._sub_layers, idx), sublayer)

    def __delitem__(self, idx: int | slice) -> None:
        layers = list(self)
        del layers[idx]
        self._become(layers)

    def insert(self, index: int, sublayer: Layer) -> None:
        layers = list(self.append(sublayer))
        layers.insert(index, layers.pop())
        self._become(layers)

    def extend(self, sublayers: Iterable[Layer]) -> LayerList:
        for sublayer in list(sublayers):
            self.append(sublayer)
        return self


class ParameterList(Layer):
    """A list whose parameters count as this Layer's, named by their positions."""

    def __init__(self, parameters: Iterable[Any] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, idx: int) -> Any:
        return self._parameters[_key(self._parameters, idx)]

    def __setitem__(self, idx: int, param: Any) -> None:
        self.add_parameter(_key(self._parameters, idx), param)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Any) -> ParameterList:
        self.add_parameter(str(len(self)), parameter)
        return self
