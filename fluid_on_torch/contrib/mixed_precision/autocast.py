"""Mixed precision in dygraph mode.

A region runs under `torch.autocast`, which casts for products, convolutions and all torch code inside. Torch's lists
can't be edited and differ between devices, so for the other ops it is suspended, and Paddle's lists decide.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from fluid_on_torch.contrib.mixed_precision.lists import AutoMixedPrecisionLists, low_type, stays_wide
from fluid_on_torch.core import dialect, torch_private
from fluid_on_torch.core.dtypes import TORCH, VarType
from fluid_on_torch.core.numerics import autocasting
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import emit, mode
from fluid_on_torch.framework.eager import Call, intercepting

_FULL = VarType.FP32
_LOWERED_BY_TORCH = frozenset(("conv2d", "matmul", "matmul_v2", "mul"))
"""The white ops whose kernels end in a call that torch.autocast lowers on every device."""
_NORM_LAYERS = ("BatchNorm", "SyncBatchNorm", "LayerNorm")


class _Policy(NamedTuple):
    level: str
    low: VarType
    lists: AutoMixedPrecisionLists
    promote: bool

    def agrees_with_torch(self, op_type: str) -> bool:
        """Whether torch.autocast does to an op what these lists ask."""
        if op_type == "torch_module":
            return self.level != "O2" and op_type not in self.lists.black_list
        is_traced = mode.tracer is not None  # A Program needs its casts as ops.
        return op_type in _LOWERED_BY_TORCH and op_type in self.lists.white_list and not is_traced

    def dtype_for(self, op_type: str, found: set[Any]) -> VarType:
        if op_type in self.lists.white_list:
            return self.low
        black = self.lists.unsupported_list if self.level == "O2" else self.lists.black_list
        if op_type in black or self.level == "OD":
            return _FULL
        return _FULL if _FULL in found and (self.level == "O1" or self.promote) else self.low


_policy: ContextVar[_Policy | None] = ContextVar("policy")
"""That of this thread's innermost guard."""


def _cast_inputs(call: Call, proceed: Callable[[Call], Any]) -> Any:
    policy = _policy.get()
    if policy is None or (
        policy.agrees_with_torch(call.definition.type) and torch.is_autocast_enabled(mode.device.type)
    ):
        return proceed(call)
    with torch_private.autocast_suspended():
        return proceed(_with_casts(call, policy))


def _with_casts(call: Call, policy: _Policy) -> Call:
    op_type = call.definition.type
    in_place = any(target is not None for slot, target in call.outputs.items() if not stays_wide(op_type, slot))
    if op_type == "cast" or (in_place and op_type not in policy.lists.white_list):
        return call
    inputs = {slot: tensors for slot, tensors in call.inputs.items() if not stays_wide(op_type, slot)}
    found = {getattr(x, "dtype", None) for tensors in inputs.values() for x in tensors} & {_FULL, policy.low}
    dtype, arguments = policy.dtype_for(op_type, found), dict(call.arguments)
    for other in found - {dtype}:
        for slot, tensors in inputs.items():
            arguments[slot] = [emit("cast", X=x, out_dtype=dtype) if x.dtype == other else x for x in tensors]
    return call._replace(arguments=arguments)


@contextlib.contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Inside, white ops run in `dtype` and black ones in float32.

    The others take the widest of their inputs' types at level "O1", and `dtype` at "O2" (in 2.6, only without
    `use_promote`). At "OD" they take float32, and "O0" changes nothing.
    """
    level = level.upper()
    if level not in ("O0", "OD", "O1", "O2"):
        raise ValueError(f"level must be 'O0', 'OD', 'O1' or 'O2', got {level!r}")
    if enable and not mode.eager:
        raise AssertionError("auto_cast works in dygraph mode only: for a Program, use paddle.static.amp.decorate")
    lists = AutoMixedPrecisionLists(custom_white_list, custom_black_list)
    policy = _Policy(level, low_type(dtype), lists, use_promote and dialect.current().amp_promotes)
    with contextlib.nullcontext() if _cast_inputs in mode.interceptors else intercepting(_cast_inputs):
        enable = enable and level != "O0"
        token = _policy.set(policy if enable else None)
        try:
            with autocasting(mode.device, TORCH[policy.low] if enable else None):
                yield
        finally:
            _policy.reset(token)


def _listed(given: Any, what: str, fits: Callable[[Any], bool]) -> list[Any]:
    items = given if isinstance(given, list) else [given]
    if not all(map(fits, items)):
        raise (RuntimeError if isinstance(given, list) else TypeError)(f"expected {what} or a list of them: {given!r}")
    return items


def _excluded(models: list[Any], excluded_layers: Any) -> set[int]:
    given = excluded_layers if isinstance(excluded_layers, (list, tuple)) else [excluded_layers]
    classes = tuple(item for item in given if isinstance(item, type))
    roots = [item for item in given if isinstance(item, Layer)]
    for layer in (layer for model in models for layer in (model, *model.sublayers())):
        if isinstance(layer, classes) or any(kind.__name__.startswith(_NORM_LAYERS) for kind in type(layer).__mro__):
            roots.append(layer)
    return {id(param) for root in roots for param in root.parameters()}


def _saving_as(dtype: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def hook(state: dict[str, Any]) -> dict[str, Any]:
        for key, tensor in state.items():
            if tensor._data.is_floating_point():
                state[key] = tensor.detach().astype(dtype)
                state[key].name = tensor.name
        return state

    return hook


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """For level "O2", round the models' parameters (but not their norms') and give the optimizers master weights."""
    if level not in ("O1", "O2"):
        raise ValueError(f"level must be 'O1' or 'O2', got {level!r}")
    if save_dtype not in (None, "float16", "bfloat16", "float32", "float64"):
        raise ValueError(f"save_dtype must be the name of a floating type, got {save_dtype!r}")
    if master_grad:
        raise NotImplementedError("mixed precision: master_grad=True is not implemented")
    if level == "O2":
        low = TORCH[low_type(dtype)]
        roots = _listed(models, "a Layer", lambda item: isinstance(item, Layer))
        for optimizer in _listed(optimizers or [], "an optimizer", lambda item: hasattr(item, "_multi_precision")):
            optimizer._multi_precision = master_weight is not False
        kept = _excluded(roots, excluded_layers)
        for model in roots:
            for param in model.parameters():
                if id(param) not in kept and param.dtype == _FULL:
                    param._rebind(param._data.detach().to(low))
            if save_dtype is not None:
                model.register_state_dict_hook(_saving_as(save_dtype))
    return models if optimizers is None else (models, optimizers)


def amp_decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
) -> Any:
    """`decorate` for float16, with the arguments that it had in 2.3."""
    return decorate(models, optimizers, level, "float16", master_weight, save_dtype)


def is_supported(device: Any = None) -> bool:
    """Whether a device computes in a 16-bit type. All do, though not all of them faster."""
    return True
