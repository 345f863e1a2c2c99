"""A torch module as a fluid layer. Its weights are fluid's parameters, and one op runs it on them."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fluid_on_torch.core.dtypes import FROM_TORCH, TORCH
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import (
    ParamBase,
    Value,
    VarBase,
    Variable,
    default_main_program,
    default_startup_program,
    emit,
    mode,
    unique_name,
)
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.ops.effects.torch_module import in_mode, wrapped
from fluid_on_torch.ops.schema import agree

_PROBES = ((8, 12), (64, 96), (224, 256), (512, 512))
"""Pairs of sizes to try for unknown axes, in order to learn which sizes of the results depend on them."""


class _Weight(NamedTuple):
    """A tensor of the module. Fluid holds it in `shape`, and `transposed` if it took it over from an `fc`."""

    key: str
    tensor: Tensor
    shape: tuple[int, ...]
    transposed: bool = False

    def for_torch(self, value: Tensor) -> Tensor:
        return value.t() if self.transposed else value.reshape(self.tensor.shape)

    def for_fluid(self) -> Tensor:
        value = self.tensor.detach()
        return (value.t() if self.transposed else value.reshape(self.shape)).clone(
            memory_format=torch.contiguous_format
        )

    @property
    def is_state(self) -> bool:
        return not isinstance(self.tensor, nn.Parameter)


def _listed_results(result: Any) -> list[Tensor]:
    results = flatten(result)
    if not results or not all(isinstance(item, Tensor) for item in results):
        raise TypeError(f"from_torch: the module must return tensors, got {[type(x).__name__ for x in results]}")
    return results


def _fit(module: nn.Module, key: str, tensor: Tensor, old: Any) -> _Weight:
    """How a fluid weight, or the name of one that doesn't exist yet, stands for a tensor of the module."""
    path, _, leaf = key.rpartition(".")
    transposed = leaf == "weight" and isinstance(module.get_submodule(path), nn.Linear)
    shape = tuple(tensor.shape[::-1] if transposed else tensor.shape)
    if isinstance(old, str):
        return _Weight(key, tensor, shape, transposed)
    given = tuple(old.shape)
    same = [size for size in given if size != 1] == [size for size in shape if size != 1]
    if not (given == shape or (not transposed and (same or given == (tensor.numel(),)))):
        raise ValueError(
            f"from_torch: {key} needs a weight of the shape {list(shape)}, and {old.name} is {list(given)}"
        )
    if TORCH[old.dtype] != tensor.dtype:
        raise ValueError(f"from_torch: {key} is {tensor.dtype}, and {old.name} is {TORCH[old.dtype]}")
    return _Weight(key, tensor, given, transposed)


class TorchLayer(Layer):
    """What `from_torch` gives. `module` is the torch module, whose tensors follow fluid's."""

    _listed_results = staticmethod(_listed_results)

    def __init__(self, module: nn.Module, replaces: Any, name: str | None) -> None:
        super().__init__("torch_module")
        self.module, self._prefix, self._key = module, name or self.full_name(), uuid.uuid4().hex
        self._weights: list[_Weight] = []
        self._names: list[str] = []
        self._initial: dict[str, Tensor] = {}
        self._is_eager, self._is_settled = mode.eager, False
        vars(self)["_replaces"] = replaces  # Not as a sublayer, whose weights would be listed twice.
        wrapped[self._key] = self
        if mode.eager:
            if callable(replaces) and not isinstance(replaces, Layer):
                raise TypeError("from_torch: in dygraph mode, replaces must be a Layer or its parameters")
            self._make_eager_weights(self._settle(replaces.parameters() if isinstance(replaces, Layer) else replaces))

    def _module_tensors(self) -> dict[str, Tensor]:
        """The tensors that fluid holds, each once. Fluid's batch norm has no counter for torch's to take over."""
        tensors: dict[int, tuple[str, Tensor]] = {}
        for key, tensor in self.module.state_dict(keep_vars=True).items():
            if isinstance(tensor, (nn.UninitializedParameter, nn.UninitializedBuffer)):
                raise ValueError(f"from_torch: {key} has no shape yet: call the lazy module once first")
            if isinstance(tensor, Tensor) and (self._replaces is None or not key.endswith("num_batches_tracked")):
                tensors.setdefault(id(tensor), (key, tensor))
        return dict(tensors.values())

    def _settle(self, replaced: Any) -> dict[str, Any]:
        """Decide each weight's name and layout. Returns the existing fluid weights, by the module's keys."""
        tensors = self._module_tensors()
        if replaced is not None and not isinstance(replaced, Mapping):
            replaced = list(replaced) if isinstance(replaced, (list, tuple)) else [replaced]
            if len(replaced) != len(tensors):
                given = ", ".join(str(getattr(old, "name", old)) for old in replaced)
                raise ValueError(
                    f"from_torch: the module has {len(tensors)} weights ({', '.join(tensors)}), and replaces has "
                    f"{len(replaced)} ({given}). Pair them with a dict from the module's names to fluid's"
                )
            replaced = dict(zip(tensors, replaced))
        replaced, block = dict(replaced or {}), default_main_program().global_block()
        if strays := [key for key in replaced if key not in tensors]:
            raise ValueError(f"from_torch: the module has no {', '.join(strays)}; it has {', '.join(tensors)}")
        weights: list[_Weight] = []
        names: list[Any] = []
        for key, tensor in tensors.items():
            old = replaced.get(key)
            if isinstance(old, str) and not mode.eager:
                old = replaced[key] = block.vars.get(old, old)
            if old is not None and not isinstance(old, VarBase if mode.eager else (Variable, str)):
                raise TypeError(f"from_torch: {key} must replace a parameter, got {type(old).__name__}")
            own = _Weight(key, tensor, tuple(tensor.shape) or (1,))
            weights.append(own if old is None else _fit(self.module, key, tensor, old))
            names.append(f"{self._prefix}.{key}" if old is None else getattr(old, "name", old))
        existing = {key: old for key, old in replaced.items() if not isinstance(old, str)}
        self._weights, self._names, self._is_settled = weights, names, True
        self._initial = {weight.key: weight.for_fluid() for weight in weights if weight.key not in existing}
        for weight, name in zip(weights, names):
            if isinstance(replaced.get(weight.key), str) and isinstance(live := global_scope().value(name), Tensor):
                _fit(self.module, weight.key, weight.tensor, VarBase(live, name=name))
                self._initial[weight.key] = live.detach().reshape(weight.shape).clone()
        return existing

    def _make_eager_weights(self, existing: Mapping[str, Any]) -> None:
        replaced = self._replaces.named_parameters() if isinstance(self._replaces, Layer) else ()
        keys = {id(parameter): key for key, parameter in replaced}
        for weight, name in zip(self._weights, self._names):
            parameter = existing.get(weight.key)
            if parameter is None:
                trainable = weight.tensor.requires_grad
                parameter = ParamBase(weight.shape, weight.tensor.dtype, name=name, trainable=trainable)
                parameter._assign(self._initial.pop(weight.key).to(mode.device))
            weight.tensor.data = weight.for_torch(parameter._data.detach())
            self.add_parameter(keys.get(id(parameter), weight.key), parameter)

    def _declare_weights(self) -> list[Any]:
        """The weights as parameters of the current Program, which get their values in its startup program."""
        main, startup = default_main_program().global_block(), default_startup_program().global_block()
        for weight, name in zip(self._weights, self._names):
            for block in (main, startup) if weight.key in self._initial else (main,):
                if not block.has_var(name):
                    dtype, trainable = FROM_TORCH[weight.tensor.dtype], weight.tensor.requires_grad
                    parameter = block.create_parameter(name=name, shape=weight.shape, dtype=dtype, trainable=trainable)
                    parameter.stop_gradient = not trainable
            if not agree(main.var(name).shape, weight.shape):
                raise ValueError(f"from_torch: the Program has another {name} already; give this layer its own name")
        if self._weights and not any(op._attrs.get("module") == self._key for op in startup.ops):
            created = [name for weight, name in zip(self._weights, self._names) if weight.key in self._initial]
            attrs = {"module": self._key, "names": self._names}
            startup.append_op(type="torch_module_init", outputs={"Out": created}, attrs=attrs)
        return [main.var(name) for name in self._names]

    def _build_replaced(self, inputs: Sequence[Variable]) -> tuple[list[Any], list[Any]]:
        """Build the old layers for their weights and their results' names, and take their ops out again."""
        block = default_main_program().current_block()
        start = len(block.ops)
        results = flatten(self._replaces(*inputs))
        read = (
            block._var_recursive(name) for op in block.ops[start:] for names in op._inputs.values() for name in names
        )
        weights = {variable.name: variable for variable in read if variable.is_parameter}
        while len(block.ops) > start:
            block._remove_op(start)
        return list(weights.values()), results

    def _probe(self, inputs: Sequence[Variable]) -> list[tuple[list[int], torch.dtype]]:
        """The results' shapes, with -1 where they depend on an unknown size, and their types."""
        device = next((weight.tensor.device for weight in self._weights), torch.device("cpu"))

        def run(batch: int, other: int) -> list[Tensor]:
            shapes = [[n if n >= 0 else other if axis else batch for axis, n in enumerate(x.shape)] for x in inputs]
            zeros = [torch.zeros(shape, dtype=TORCH[x.dtype], device=device) for shape, x in zip(shapes, inputs)]
            with torch.no_grad(), torch.random.fork_rng(devices=[]), in_mode(self.module, False):
                return _listed_results(self.module(*zeros))

        for first, second in _PROBES:
            try:
                pairs = list(zip(run(2, first), run(3, second)))
            except (RuntimeError, ValueError, AssertionError) as error:
                failure = error
                continue
            return [([a if a == b else -1 for a, b in zip(x.shape, y.shape)], x.dtype) for x, y in pairs]
        shapes = ", ".join(f"{x.name} {list(x.shape)}" for x in inputs)
        raise ValueError(f"from_torch: the module fails on inputs like {shapes}: {failure}") from failure

    def _declare_results(self, inputs: Sequence[Variable], old: Sequence[Variable]) -> list[Variable]:
        block, results = default_main_program().current_block(), []
        found = self._probe(inputs)
        if old and (len(old) != len(found) or not all(agree(x.shape, y[0]) for x, y in zip(old, found))):
            shapes = [shape for shape, _ in found], [list(x.shape) for x in old]
            raise ValueError(f"from_torch: the module gives {shapes[0]}, and what it replaces gave {shapes[1]}")
        for index, (shape, dtype) in enumerate(found):
            if old and not any(old[index] is x for x in inputs):
                results.append(old[index])
                continue
            lod_level = inputs[0].lod_level if shape[:1] == [-1] else 0
            name = unique_name.generate(f"{self._prefix}.tmp")
            results.append(block.create_var(name=name, shape=shape, dtype=FROM_TORCH[dtype], lod_level=lod_level))
        return results

    def forward(self, *inputs: Any) -> Any:
        """The module's result for fluid variables: one variable, or a flat tuple of them."""
        if not inputs or not all(isinstance(x, Value) for x in inputs):
            raise TypeError(f"a layer of from_torch takes fluid variables, got {[type(x).__name__ for x in inputs]}")
        if mode.eager and not self._is_eager:
            raise RuntimeError("this layer was made in static mode: call from_torch inside fluid.dygraph.guard()")
        old_results: list[Any] = []
        if self._is_eager:
            weights = list(self._parameters.values())
        else:
            replaced = self._replaces
            if callable(replaced):
                replaced, old_results = self._build_replaced(inputs)
            if not self._is_settled:
                self._settle(replaced)
            elif callable(self._replaces) and [weight.name for weight in replaced] != self._names:
                raise ValueError(
                    "from_torch: this call replaces other weights than the first did; wrap a second module"
                )
            weights = self._declare_weights()
        parameters = [value for value, weight in zip(weights, self._weights) if not weight.is_state]
        state = [value for value, weight in zip(weights, self._weights) if weight.is_state]
        results = emit(
            "torch_module",
            X=list(inputs),
            Params=parameters or None,
            State=state or None,
            module=self._key,
            is_test=not self.training,
            into={"Out": None if mode.eager else self._declare_results(inputs, old_results), "StateOut": state or None},
        )
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        return repr(self.module)


def from_torch(
    module: nn.Module,
    replaces: Callable[..., Any] | Sequence[Any] | Mapping[str, Any] | None = None,
    name: str | None = None,
) -> TorchLayer:
    """A torch module as a layer to call on fluid variables, static or dygraph. Fluid trains and saves its weights.

    By default they are new parameters, `<name>.<key>`, that start from the module's values. With `replaces` they are
    existing ones, which keep their names, layouts, initializers and regularizers, so old checkpoints still load. It is
    the function that built the old static layers, or the old dygraph Layer, or their parameters (or names) in the order
    of the module's `state_dict()`, or a dict from some of its keys to parameters or names.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, got {type(module).__name__}")
    return TorchLayer(module, replaces, name)
