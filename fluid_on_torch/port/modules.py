"""Programs, saved models and dygraph Layers as `torch.nn.Module`s that share their weights."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fluid_on_torch.core.places import CPU, place_of
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import NOTHING, Ragged
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import VarBase, eager, mode
from fluid_on_torch.io.files import variables
from fluid_on_torch.layers.utils import map_structure
from fluid_on_torch.port import saved
from fluid_on_torch.port.forward import Forward
from fluid_on_torch.runtime.lowering import lowering


class _SharingModule(nn.Module):
    """Holds fluid's tensors under their dotted names, so that the keys of `state_dict()` are fluid's names."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[str, tuple[nn.Module, str]] = {}
        self._shared: dict[str, Any] = {}
        """Fluid's holder of each tensor that is still shared."""

    def _hold(self, name: str, holder: Any, data: Tensor, trainable: bool, persistent: bool = True) -> None:
        owner: nn.Module = self
        *path, leaf = name.split(".")
        while path and path[0] and (path[0] in owner._modules or not hasattr(owner, path[0])):
            if path[0] not in owner._modules:
                owner.add_module(path[0], nn.Module())
            owner = owner.get_submodule(path.pop(0))
        leaf = "_".join([*path, leaf]) or "_"
        while hasattr(owner, leaf):
            leaf += "_"
        if trainable:
            owner.register_parameter(leaf, nn.Parameter(data.detach()))
        else:
            owner.register_buffer(leaf, data.detach(), persistent)
        self._places[name], self._shared[name] = (owner, leaf), holder

    def _tensors(self) -> dict[str, Tensor]:
        return {name: getattr(owner, leaf) for name, (owner, leaf) in self._places.items()}

    def _share(self, holder: Any, data: Tensor) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Fluid's tensors follow a move to another device. They can't follow a cast, since their ops declare a type."""
        dtypes = {name: tensor.dtype for name, tensor in self._tensors().items()}
        super()._apply(fn, recurse)
        tensors = self._tensors()
        if cast := [name for name in self._shared if tensors[name].dtype != dtypes[name]]:
            warnings.warn("the module has another dtype now, so it no longer shares weights with fluid", stacklevel=3)
        self._shared = {name: holder for name, holder in self._shared.items() if name not in cast}
        for name, holder in self._shared.items():
            self._share(holder, tensors[name].detach())
        return self


def _device(*groups: Any) -> torch.device:
    return next((x.device for group in groups for x in group if isinstance(x, Tensor)), CPU)


class ProgramModule(_SharingModule):
    """Part of a Program. `feeds` and `fetches` name its arguments and its results."""

    def __init__(self, forward: Forward, scope: Scope) -> None:
        super().__init__()
        self._forward, self.feeds, self.fetches = forward, forward.feeds, forward.fetches
        for name, holder in forward.holders(scope).items():
            holder.shared = True
            self._hold(name, holder, holder.data, forward.is_trainable(name))
        self._memory = {holder: holder.data for holder in self._shared.values()}
        self._updated = [name for name in self._places if name in forward.written]
        self.train(not forward.was_for_test)

    def _share(self, holder: LoDTensor, data: Tensor) -> None:
        holder.data = self._memory[holder] = data

    def _rejoin(self) -> None:
        """Take back a value that left the shared memory, as when an executor moved it to its own device."""
        for holder in self._shared.values():
            memory, theirs = self._memory[holder], holder.data
            if theirs is not memory and theirs is not None and theirs.shape == memory.shape:
                memory.data.copy_(theirs)
                holder.data = memory

    def forward(self, *inputs: Any) -> Any:
        """The fetches for one tensor per feed. A feed with a LoD is `(rows, lengths)` or a LoDTensor."""
        given, tensors = self._forward.given(inputs), self._tensors()
        self._rejoin()
        program = self._forward.training if self.training else self._forward.test
        device = _device(tensors.values(), (value.data for value in given.values()))
        body = lowering.cached(
            program,
            ("module", device),
            lambda observed: lowering.Body(program.global_block(), [*self.fetches, *self._updated], device, observed),
        )
        values = {name: Ragged(tensor) for name, tensor in tensors.items()} | given
        found = body.compiled(Scope(), *[values.get(name, NOTHING) for name in body.inputs])
        # Kernels may return an input or a constant of the lowered module, which the caller could then write to.
        results = [x.clone() if isinstance(x, Tensor) else x for x, _ in found[: len(self.fetches)]]
        for name, (value, _) in zip(self._updated, found[len(self.fetches) :]):
            if value.data_ptr() != tensors[name].data_ptr():
                tensors[name].data.copy_(value.detach().reshape(tensors[name].shape))
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        return f"({', '.join(self.feeds)}) -> ({', '.join(self.fetches)})"


def _in_test_mode(call: eager.Call, proceed: Callable[[eager.Call], Any]) -> Any:
    """Evaluation op by op, because Paddle 1.8's own switch also stops gradients, which torch's doesn't."""
    has_mode = "is_test" in call.definition.attributes
    return proceed(call._replace(arguments=call.arguments | {"is_test": True}) if has_mode else call)


class LayerModule(_SharingModule):
    """A dygraph Layer, called on torch tensors."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._layer, self.training = layer, layer.training
        stored = {id(tensor) for tensor in layer.state_dict().values()}
        for name, tensor in (*layer.named_parameters(), *layer.named_buffers()):
            if not isinstance(tensor, VarBase):
                raise TypeError(f"{name} belongs to a Program: build the Layer in dygraph mode, or pass that Program")
            if isinstance(tensor._data, Tensor):
                tensor.persistable = True  # So that ops and `set_value` write into its memory.
                trainable = tensor.is_parameter and not tensor.stop_gradient
                self._hold(name, tensor, tensor._data, trainable, id(tensor) in stored)
        self._members, self._count = dict(self._shared), len(layer.parameters())

    def _share(self, holder: VarBase, data: Tensor) -> None:
        holder._swap(data)

    def train(self, training: bool = True) -> Any:
        with mode.guard(False):  # In dygraph mode this would switch the whole process.
            self._layer.train() if training else self._layer.eval()
        return super().train(training)

    @contextlib.contextmanager
    def _standing_in(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """Let the Layer compute with this module's tensors, so that gradients arrive at them."""
        before = {name: member._data for name, member in self._members.items()}
        try:
            for name, member in self._members.items():
                member._data = tensors[name]
            with (
                mode.own(training=True),
                contextlib.nullcontext() if self.training else eager.intercepting(_in_test_mode),
            ):
                yield
        finally:
            for name, member in self._members.items():
                member._data = before[name]

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """The Layer's result, with torch tensors in place of fluid's."""
        tensors = self._tensors()
        with mode.guard(True, place_of(_device(tensors.values(), inputs))), self._standing_in(tensors):
            inputs, keywords = map_structure(
                lambda x: VarBase(x) if isinstance(x, (Tensor, np.ndarray)) else x, (inputs, keywords)
            )
            result = self._layer(*inputs, **keywords)
            result = map_structure(lambda x: x._data if isinstance(x, VarBase) else x, result)
        if len(self._layer.parameters()) != self._count:
            raise RuntimeError("the Layer made parameters when it was called: call it once before to_torch")
        return tuple(result) if isinstance(result, list) else result

    def extra_repr(self) -> str:
        return type(self._layer).__name__


def to_torch(program: Any, feeds: Any = None, fetches: Any = None, scope: Scope | None = None) -> nn.Module:
    """The part of a Program from `feeds` to `fetches` (Variables or names), or a dygraph Layer, as a module.

    It takes a tensor for each feed, and gives a tensor, or a tuple for several fetches. Its parameters and buffers
    are the very memory of the Scope's (by default the global one) or the Layer's, so either side may train them.
    """
    if isinstance(program, Layer):
        if feeds is not None or fetches is not None or scope is not None:
            raise TypeError("to_torch takes a Layer alone: its forward method decides the inputs and the outputs")
        return LayerModule(program)
    if feeds is None or fetches is None:
        raise TypeError("to_torch takes a Program with its feeds and its fetches, or a dygraph Layer")
    return ProgramModule(Forward(program, feeds, fetches), scope or global_scope())


def load_module(path: PathLike, params_filename: PathLike | None = None) -> nn.Module:
    """A saved inference model as a module in evaluation mode, with weights of its own on the CPU.

    `path` is its folder, its Program's file or a 2.x prefix. `params_filename` names an unusual combined file.
    """
    model, scope = saved.read_model(path, params_filename), Scope()
    variables.store(model.values, CPU, scope)
    return to_torch(model.program, model.feeds, model.fetches, scope).eval()
