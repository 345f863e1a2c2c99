"""Pruning a model's weights, and keeping them pruned while it trains."""

from __future__ import annotations

import re
import warnings
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fluid_on_torch import layers
from fluid_on_torch.contrib.sparsity.masks import MaskAlgo, create_mask
from fluid_on_torch.core.scope import global_scope
from fluid_on_torch.framework import Program, default_main_program, emit, mode, program_guard
from fluid_on_torch.framework.eager import wrap
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.optimizer.eager import stored_value

__all__ = [
    "ASPHelper",
    "add_supported_layer",
    "decorate",
    "prune_model",
    "reset_excluded_layers",
    "set_excluded_layers",
]

Prune = Callable[[np.ndarray, int, int, MaskAlgo, str], tuple[np.ndarray, np.ndarray]]
"""From (weight, m, n, algorithm, the parameter's name) to the pruned weight and its mask."""


def _default_pruning(weight: np.ndarray, m: int, n: int, algorithm: MaskAlgo, name: str) -> tuple[Any, Any]:
    """The groups run along the inputs of the layer, which a product sums over."""
    inputs = weight.shape[0] if weight.ndim == 2 else weight.shape[1] if weight.ndim == 4 else m
    if inputs < m:
        warnings.warn(f"{name} stays dense: it has {inputs} inputs, and a group needs {m}", stacklevel=4)
        return weight, np.ones_like(weight)
    mask = create_mask(weight.T, algorithm, n, m).T
    return weight * mask, mask


supported_layers_and_prune_func_map: dict[str, Prune] = dict.fromkeys(("fc", "linear", "conv2d"), _default_pruning)


def add_supported_layer(layer: Any, pruning_func: Prune | None = None) -> None:
    """Prune also the weights of this layer: a name, a Layer or its class."""
    if not isinstance(layer, str):
        kind = layer if isinstance(layer, type) else type(layer)
        layer = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind.__name__).lower()
    supported_layers_and_prune_func_map[layer] = pruning_func or _default_pruning


@dataclass(eq=False)
class ProgramASPInfo:
    """What is known about one Program, by parameter name. Dygraph mode uses the default Program's."""

    mask_vars: dict[str, Any] = field(default_factory=dict)
    masks: dict[str, np.ndarray] = field(default_factory=dict)
    excluded_layers: list[str] = field(default_factory=list)


_every_info: weakref.WeakSet[ProgramASPInfo] = weakref.WeakSet()


class ASPHelper:
    """Finds the weights to prune, by their names, and builds their masks."""

    MASK_APPENDDED_NAME = "asp_mask"

    @staticmethod
    def _get_program_asp_info(main_program: Program) -> ProgramASPInfo:
        info = vars(main_program).setdefault("_asp_info", ProgramASPInfo())
        _every_info.add(info)
        return info

    @classmethod
    def _get_mask_name(cls, param_name: str) -> str:
        return f"{param_name}.{cls.MASK_APPENDDED_NAME}"

    @classmethod
    def _get_not_ASP_relevant_vars(cls, main_program: Program) -> list[Any]:
        params = main_program.global_block().all_parameters()
        return [param for param in params if cls.MASK_APPENDDED_NAME not in param.name.split(".")]

    @classmethod
    def _get_prune_func_by_name(cls, param_name: str) -> Prune | None:
        """The function for the parameter itself or, if it is a weight such as `fc_0.w_0`, for `fc_0` or `fc`."""
        layer, _, rest = param_name.partition(".")
        keys = [param_name, *([layer, layer.rpartition("_")[0]] if "w_" in rest.partition(".")[0] else [])]
        return next(filter(None, map(supported_layers_and_prune_func_map.get, keys)), None)

    @classmethod
    def _is_supported_layer(cls, main_program: Program, param_name: str) -> bool:
        excluded = any(part in param_name for part in cls._get_program_asp_info(main_program).excluded_layers)
        is_mask = cls.MASK_APPENDDED_NAME in param_name.split(".")
        return not (excluded or is_mask) and cls._get_prune_func_by_name(param_name) is not None

    @classmethod
    def _create_mask_variables(cls, main_program: Program, startup_program: Any, params: Iterable[Any]) -> None:
        masks = cls._get_program_asp_info(main_program).mask_vars
        for param in params:
            if param.name in masks or not cls._is_supported_layer(main_program, param.name):
                continue
            name = cls._get_mask_name(param.name)
            if mode.eager:
                mask: Any = wrap(torch.ones_like(param._data.detach()))
                mask.name = name
            else:
                with program_guard(main_program, startup_program):
                    mask = layers.create_parameter(param.shape, param.dtype, name, default_initializer=Constant(1.0))
                mask.stop_gradient, mask.trainable, mask.do_model_average = True, False, False
            masks[param.name] = mask

    @classmethod
    def _insert_sparse_mask_ops(cls, main_program: Program, params: Iterable[Any]) -> None:
        masks = cls._get_program_asp_info(main_program).mask_vars
        for param in params:
            if param.name in masks and mode.eager:
                param._data.data.mul_(masks[param.name]._data)
            elif param.name in masks:
                with program_guard(main_program), main_program._optimized_guard([]):
                    emit("elementwise_mul", X=param, Y=masks[param.name], into={"Out": param})

    @classmethod
    def _minimize(
        cls,
        optimizer: Any,
        loss: Any,
        main_program: Program | None = None,
        startup_program: Program | None = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
    ) -> Any:
        program = main_program or loss.block.program
        ops, pairs = optimizer.minimize(loss, startup_program, parameter_list, no_grad_set=no_grad_set)
        params = [param for param, _ in pairs]
        cls._create_mask_variables(program, startup_program, params)
        cls._insert_sparse_mask_ops(program, params)
        return ops, pairs


class OptimizerWithSparsityGuarantee:
    """Multiplies each supported weight by its mask after every update. The masks start as ones."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        if mode.eager:
            ASPHelper._create_mask_variables(default_main_program(), None, self._parameters())

    def __getattr__(self, name: str) -> Any:
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def _parameters(self) -> list[Any]:
        items = self._optimizer._parameter_list
        return [param for item in items for param in (item["params"] if isinstance(item, dict) else [item])]

    def _masks(self) -> list[Any]:
        masks = ASPHelper._get_program_asp_info(default_main_program()).mask_vars
        return [masks[param.name] for param in self._parameters() if param.name in masks]

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """The inner optimizer's, and then the masks."""
        return ASPHelper._minimize(self._optimizer, loss, None, startup_program, parameter_list, no_grad_set)

    def step(self) -> None:
        """The inner optimizer's, and then the masks."""
        self._optimizer.step()
        ASPHelper._insert_sparse_mask_ops(default_main_program(), self._parameters())

    def state_dict(self) -> dict[str, Any]:
        """The inner optimizer's state, and the masks."""
        return self._optimizer.state_dict() | {mask.name: mask for mask in self._masks()}

    def set_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up a `state_dict`."""
        loaded = [(mask, stored_value(state_dict, mask.name, mask._data)) for mask in self._masks()]
        names = {mask.name for mask, _ in loaded}
        self._optimizer.set_state_dict({key: value for key, value in state_dict.items() if key not in names})
        for mask, value in loaded:
            mask._data = value

    set_dict = set_state_dict


def decorate(optimizer: Any) -> OptimizerWithSparsityGuarantee:
    """Make `optimizer` keep pruned weights at zero. With mixed precision, this goes outermost."""
    return OptimizerWithSparsityGuarantee(optimizer)


def set_excluded_layers(param_names: Any = None, main_program: Any = None) -> None:
    """Leave dense the parameters whose names contain one of these. Older releases take the Program first."""
    if isinstance(param_names, Program):
        param_names, main_program = main_program, param_names
    if not isinstance(param_names, (list, tuple, set)):
        raise TypeError(f"set_excluded_layers takes a list of names, got {param_names!r}")
    ASPHelper._get_program_asp_info(main_program or default_main_program()).excluded_layers.extend(param_names)


def reset_excluded_layers(main_program: Program | None = None) -> None:
    """Undo `set_excluded_layers`, for one Program or for all."""
    for info in _every_info if main_program is None else [ASPHelper._get_program_asp_info(main_program)]:
        info.excluded_layers.clear()


def _tensor_of(variable: Any, advice: str) -> torch.Tensor:
    tensor = variable._data if mode.eager else global_scope().value(variable.name)
    if tensor is None:
        raise AssertionError(f"prune_model: {variable.name} has no value: {advice}")
    return tensor.data


def prune_model(
    model: Any = None,
    n: int = 2,
    m: int = 4,
    mask_algo: str = "mask_1d",
    with_mask: bool = True,
    main_program: Any = None,
) -> dict[str, np.ndarray]:
    """Prune the supported weights of a Program (in the global Scope) or a Layer, and return the masks by name.

    `with_mask` also sets the masks of a decorated optimizer. Turn it off for a model that won't train further.
    """
    algorithms = {algorithm.name.lower(): algorithm for algorithm in MaskAlgo}
    if mask_algo not in algorithms:
        raise AssertionError(f"mask_algo must be one of {', '.join(algorithms)}, got {mask_algo!r}")
    model = next(given for given in (model, main_program, default_main_program()) if given is not None)
    if not isinstance(model, Program) and not hasattr(model, "parameters"):
        raise TypeError(f"prune_model takes a Program or a Layer, got {type(model).__name__}")
    params = model.global_block().all_parameters() if isinstance(model, Program) else list(model.parameters())
    program = params[0].block.program if params else default_main_program()
    info, changes, masks = ASPHelper._get_program_asp_info(program), [], {}
    for param in params:
        prune = ASPHelper._get_prune_func_by_name(param.name)
        if prune is None or not ASPHelper._is_supported_layer(program, param.name):
            continue
        weight = _tensor_of(param, "run the startup program first")
        wide = weight.to("cpu", torch.promote_types(weight.dtype, torch.float32), copy=True)
        pruned, masks[param.name] = prune(wide.numpy(), m, n, algorithms[mask_algo], param.name)
        changes.append((weight, pruned))
        if with_mask:
            declared = program.global_block().vars.get(ASPHelper._get_mask_name(param.name))
            if (mask := info.mask_vars.get(param.name, declared)) is None:
                advice = "decorate the optimizer first, or pass with_mask=False"
                raise AssertionError(f"prune_model: {param.name} has no mask: {advice}")
            changes.append((_tensor_of(mask, "run the startup program after minimize"), masks[param.name]))
    for tensor, values in changes:  # Only now, so that an error leaves the model as it was.
        tensor.copy_(torch.tensor(np.ascontiguousarray(values)))
    info.masks.update(masks)
    return dict(info.masks)
