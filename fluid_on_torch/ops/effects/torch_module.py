"""The ops by which a Program runs a torch module that `from_torch` has wrapped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fluid_on_torch.core.dtypes import torch_dtype
from fluid_on_torch.core.numerics import autocasting
from fluid_on_torch.ops.schema import Strings, op, rows, unchanged

wrapped: dict[str, Any] = {}
"""This process's TorchLayers, by the key that their ops hold."""


def _layer(key: str) -> Any:
    if key not in wrapped:
        raise ValueError(
            "this op runs a torch module of another process: build the Program again, and load its weights"
        )
    return wrapped[key]


@contextlib.contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """A module that is in that mode already keeps the parts that its owner set apart, such as frozen batch norms."""
    before = {part: part.training for part in module.modules()}
    try:
        if not (training and module.training):
            module.train(training)
        yield
    finally:
        for part, was in before.items():
            part.training = was


@op(
    "torch_module",
    view_of=("Params",),
    outputs=("Out", "StateOut?"),
    shape=unchanged,
    lod=rows("X"),
    grad=("X", "Params"),
    random=True,
    untouched=lambda attrs: {"StateOut": "State"} if attrs.get("is_test") else {},
)
def torch_module(
    X: list[Tensor],
    Params: list[Tensor] | None = None,
    State: list[Tensor] | None = None,
    *,
    module: str,
    is_test: bool = False,
    autocast: str | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """Call a module of `from_torch` with these parameters and buffers, and give the buffers' new values too.

    With `autocast`, the name of a 16-bit type, it runs under torch.autocast. Results of that type become float32 again.
    """
    layer = _layer(module)
    state = [value.detach().clone() for value in State or ()]
    weights = sorted(layer._weights, key=lambda weight: weight.is_state)
    tensors = {weight.key: weight.for_torch(value) for weight, value in zip(weights, [*(Params or ()), *state])}
    # Modules often work in place, as nn.ReLU(inplace=True) does, and a kernel may not write to its inputs.
    inputs = tuple(x.clone() for x in X)
    low = torch_dtype(autocast) if autocast else None
    with in_mode(layer.module, not is_test), autocasting(X[0].device, low) if low else contextlib.nullcontext():
        results = layer._listed_results(torch.func.functional_call(layer.module, tensors, inputs))
    # functional_call reports a buffer that the module assigned anew by changing the dict.
    for weight, value in zip(weights[len(Params or ()) :], state):
        if tensors[weight.key].data_ptr() != value.data_ptr():
            weight.for_torch(value).copy_(tensors[weight.key].detach())
    return [result.float() if result.dtype is low else result for result in results], state


@op("torch_module_init", outputs="Out?", shape=unchanged, lod=None, grad=False, effect=True)
def torch_module_init(*, module: str, names: Strings, device: torch.device, scope: Any) -> list[Tensor]:
    """Give a module's own weights their first values, and point the module at the Scope's memory."""
    layer, created = _layer(module), []
    for weight, name in zip(layer._weights, names):
        holder = scope.persistent(name).get_tensor()
        if weight.key in layer._initial:
            holder.assign(layer._initial[weight.key].to(device, copy=True))
            created.append(holder.data)
        if holder.data is not None:
            holder.shared, weight.tensor.data = True, weight.for_torch(holder.data.detach())
    return created
