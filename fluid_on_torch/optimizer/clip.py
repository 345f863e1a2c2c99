"""Limits on gradients: those of parameters before the update, and those of any variable as they flow back."""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.names import GRAD
from fluid_on_torch.core.values import SparseRows, map_tensors
from fluid_on_torch.framework import OpRole, Parameter, default_main_program, emit, mode
from fluid_on_torch.framework.backward.grad_ops import READS
from fluid_on_torch.framework.eager.tensor import wrap
from fluid_on_torch.framework.ir.labels import name_scope

__all__ = [
    "ErrorClipByValue",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]

Pairs = list[Any]


class BaseErrorClipAttr:
    """What `Variable._set_error_clip` takes."""

    def _append_clip_op(self, block: Any, grad_name: str) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _append_clip_op")


class ErrorClipByValue(BaseErrorClipAttr):
    """Holds a variable's gradient within [min, max] before it flows further. `min` is `-max` by default."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), -float(max) if min is None else float(min)

    def __str__(self) -> str:
        return f"ByValue, min={self.min:f}, max={self.max:f}"

    def _append_clip_op(self, block: Any, grad_name: str) -> None:
        attrs = {"min": self.min, "max": self.max, "op_role": OpRole.Backward}
        block.append_op(type="clip", inputs={"X": grad_name}, outputs={"Out": grad_name}, attrs=attrs)


def _clip_errors_inside(op: Any) -> None:
    """An op with blocks is differentiated whole, so its variables carry their bounds instead of getting a `clip` op."""
    for block in op._sub_blocks():
        for name, variable in block.vars.items():
            if (clip := variable.error_clip) is not None:
                if type(clip) is not ErrorClipByValue:
                    raise TypeError(f"inside control flow, the error_clip of {name} must be an ErrorClipByValue")
                variable._gradient_bounds = clip.min, clip.max
        for inner in block.ops:
            _clip_errors_inside(inner)


def error_clip_callback(block: Any, context: dict[str, str]) -> None:
    """After each grad op, clip the gradients that it completes. `context` names each gradient's variable."""
    if READS + GRAD in block.ops[-1]._outputs:
        for op in (op for outer in block._lineage() for op in outer.ops):
            if op._identity == block.ops[-1]._forward_identity:
                _clip_errors_inside(op)
    for name in block.ops[-1].output_arg_names:
        clip = block._var_recursive(context[name]).error_clip if name in context else None
        if clip is not None:
            if not isinstance(clip, BaseErrorClipAttr):
                raise TypeError(f"the error_clip of {context[name]} must be an ErrorClipByValue, got {clip!r}")
            clip._append_clip_op(block, name)


def _merged(gradient: Any) -> Any:
    return gradient.merged() if isinstance(gradient, SparseRows) else gradient


def _norm(gradient: Any) -> Tensor:
    values = gradient.merged().value if isinstance(gradient, SparseRows) else gradient
    return torch.linalg.vector_norm(values, dtype=torch.promote_types(values.dtype, torch.float32))


def _scaled(gradient: Any, factor: Tensor) -> Any:
    return gradient * factor if isinstance(gradient, Tensor) else map_tensors(lambda value: value * factor, gradient)


def _guard(pair: Any) -> Any:
    return pair[0].block.program._optimized_guard(pair)


class GradientClipBase:
    """Called with (parameter, gradient) pairs, it returns them clipped. `need_clip(parameter)` can exempt some."""

    def __init__(self, need_clip: Callable[[Any], bool] | None = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError(f"need_clip must be a function from a parameter to a bool, got {need_clip!r}")
        self._need_clip_func = need_clip

    def __call__(self, params_grads: Pairs) -> Pairs:
        if mode.eager:
            with torch.no_grad():
                return self._dygraph_clip(params_grads)
        if any(getattr(param, "gradient_clip_attr", None) is not None for param, _ in params_grads):
            warnings.warn("the optimizer's grad_clip replaces what set_gradient_clip set", stacklevel=2)
        return self._static_clip(params_grads)

    def _applies_to(self, param: Any) -> bool:
        return getattr(param, "need_clip", True) and (self._need_clip_func is None or self._need_clip_func(param))

    def _clip_now(self, gradients: list[Any]) -> list[Any]:
        """The clipped tensors, or sparse rows."""
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")

    def _append_ops(self, pairs: Pairs) -> list[Any]:
        """The variables that hold the clipped gradients."""
        raise NotImplementedError(f"{type(self).__name__} must define _static_clip")

    def _replace(self, params_grads: Pairs, clip: Callable[[Pairs], Iterable[Any]]) -> Pairs:
        pairs = [(param, grad) for param, grad in params_grads if grad is not None]
        chosen = [position for position, (param, _) in enumerate(pairs) if self._applies_to(param)]
        for position, grad in zip(chosen, clip([pairs[position] for position in chosen]) if chosen else ()):
            pairs[position] = pairs[position][0], grad
        return pairs

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        return self._replace(params_grads, lambda pairs: map(wrap, self._clip_now([g._data for _, g in pairs])))

    def _static_clip(self, params_grads: Pairs) -> Pairs:
        block = default_main_program().current_block()
        start = len(block.ops)
        with name_scope("gradient_clip"):
            pairs = self._replace(params_grads, self._append_ops)
        # Transpilers find the ops of a parameter's update by the gradient that the update takes.
        clipped = {param.name: grad.name for param, grad in pairs}
        for op in block.ops[start:]:
            if (owner := next(iter(op.attr("op_role_var")), None)) in clipped:
                op._set_attr("op_role_var", [owner, clipped[owner]])
        return pairs

    def _append_to_each(self, pairs: Pairs, op_type: str, **attrs: Any) -> list[Any]:
        clipped = []
        for pair in pairs:
            with _guard(pair):
                clipped.append(emit(op_type, X=pair[1], **attrs))
            clipped[-1].type = pair[1].type
        return clipped


class GradientClipByValue(GradientClipBase):
    """Holds every element within [min, max]. `min` is `-max` by default.

    Args:
        need_clip: Gets a parameter, and says whether its gradient is clipped.
    """

    def __init__(self, max: float, min: float | None = None, need_clip: Callable[[Any], bool] | None = None) -> None:
        super().__init__(need_clip)
        if min is None and not max > 0:
            raise AssertionError(f"GradientClipByValue: without min, max must be positive, got {max}")
        self.max, self.min = float(max), -float(max) if min is None else float(min)

    def __str__(self) -> str:
        return f"Gradient Clip By Value, min = {self.min:f}, max={self.max:f}"

    def _clip_now(self, gradients: list[Any]) -> list[Any]:
        return [map_tensors(lambda x: x.clamp(self.min, self.max), _merged(gradient)) for gradient in gradients]

    def _append_ops(self, pairs: Pairs) -> list[Any]:
        return self._append_to_each(pairs, "clip", min=self.min, max=self.max)


class GradientClipByNorm(GradientClipBase):
    """Scales each gradient down to the L2 norm `clip_norm`, if it is longer.

    Args:
        need_clip: Gets a parameter, and says whether its gradient is clipped.
    """

    def __init__(self, clip_norm: float, need_clip: Callable[[Any], bool] | None = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(clip_norm)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clip_now(self, gradients: list[Any]) -> list[Any]:
        return [_scaled(grad, self.clip_norm / _norm(grad).clamp(min=self.clip_norm)) for grad in gradients]

    def _append_ops(self, pairs: Pairs) -> list[Any]:
        return self._append_to_each(pairs, "clip_by_norm", max_norm=self.clip_norm)


def _cast(value: Any, dtype: VarType) -> Any:
    return value if value.dtype == dtype else emit("cast", X=value, in_dtype=value.dtype, out_dtype=dtype)


class GradientClipByGlobalNorm(GradientClipBase):
    """Scales all gradients by one factor, so that together their L2 norm is at most `clip_norm`.

    Args:
        need_clip: Gets a parameter, and says whether its gradient is clipped.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Callable[[Any], bool] | None = None
    ) -> None:
        super().__init__(need_clip)
        self.clip_norm, self.group_name = float(clip_norm), group_name

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"

    def _clip_now(self, gradients: list[Any]) -> list[Any]:
        norm = torch.linalg.vector_norm(torch.stack([_norm(gradient) for gradient in gradients]))
        factor = self.clip_norm / norm.clamp(min=self.clip_norm)
        return [_scaled(gradient, factor) for gradient in gradients]

    def _append_ops(self, pairs: Pairs) -> list[Any]:
        dtype = VarType.FP64 if any(grad.dtype == VarType.FP64 for _, grad in pairs) else VarType.FP32
        squares, clipped = [], []
        for param, grad in pairs:
            with _guard((param, grad)):
                if grad.type == VarType.SELECTED_ROWS:
                    grad = emit("get_tensor_from_selected_rows", X=emit("merge_selected_rows", X=grad))
                squares.append(emit("reduce_sum", X=emit("square", X=_cast(grad, dtype)), reduce_all=True))
        with _guard(pairs[-1]):
            norm = emit("sqrt", X=emit("sum", X=squares))
            limit = emit("fill_constant", shape=[1], dtype=dtype, value=self.clip_norm, stop_gradient=True)
            factor = emit("elementwise_div", X=limit, Y=emit("elementwise_max", X=limit, Y=norm))
            factor_as = functools.cache(lambda wanted: _cast(factor, wanted))
        for pair in pairs:
            with _guard(pair):
                clipped += self._append_to_each([pair], "elementwise_mul", Y=factor_as(pair[1].dtype))
        return clipped


ClipByValue, ClipByNorm, ClipByGlobalNorm = GradientClipByValue, GradientClipByNorm, GradientClipByGlobalNorm


def set_gradient_clip(clip: GradientClipBase, param_list: Any = None, program: Any = None) -> None:
    """Attach a clip to parameters (by default all), for optimizers that have no `grad_clip` of their own."""
    if mode.eager:
        raise AssertionError("set_gradient_clip is for static Programs: in dygraph mode, pass the optimizer grad_clip")
    if not isinstance(clip, GradientClipBase):
        raise TypeError(f"set_gradient_clip: clip must be one of fluid.clip's GradientClip classes, got {clip!r}")
    block = (program or default_main_program()).global_block()
    if any("optimizer" in op._attrs.get("op_namescope", "") for op in block.ops):
        warnings.warn("set_gradient_clip comes after minimize, so that update is not clipped", stacklevel=2)
    params = block.all_parameters() if param_list is None else param_list
    params = [block.var(param) if isinstance(param, str) else param for param in params]
    if not all(isinstance(param, Parameter) for param in params):
        raise TypeError("set_gradient_clip: param_list must hold parameters or their names")
    attached = copy.copy(clip)
    for param in params:
        param.gradient_clip_attr = attached


def append_gradient_clip_ops(param_grads: Pairs) -> Pairs:
    """Apply the clips that `set_gradient_clip` attached. Global norms are taken over each `group_name`."""
    pairs = [(param, grad) for param, grad in param_grads if grad is not None]
    clips = {param.name: getattr(param, "gradient_clip_attr", None) for param, _ in pairs}
    if not any(clips.values()):
        return param_grads
    if bare := [name for name, clip in clips.items() if clip is None]:
        if departures.meet("partial_gradient_clip", f"It left out {bare[0]}"):
            return param_grads
        clipped = {
            param.name: grad
            for param, grad in append_gradient_clip_ops([pair for pair in pairs if pair[0].name not in bare])
        }
        return [(param, clipped.get(param.name, grad)) for param, grad in param_grads]
    groups: dict[Any, tuple[Any, Pairs]] = {}
    for pair in pairs:
        clip = clips[pair[0].name]
        if not isinstance(clip, GradientClipBase):
            raise TypeError(f"the gradient_clip_attr of {pair[0].name} must be a GradientClip class, got {clip!r}")
        first, members = groups.setdefault(getattr(clip, "group_name", id(clip)), (clip, []))
        if isinstance(clip, GradientClipByGlobalNorm) and clip.clip_norm != first.clip_norm:
            raise ValueError(f"the group {clip.group_name} has two clip_norms, {first.clip_norm} and {clip.clip_norm}")
        members.append(pair)
    clipped = {param.name: grad for clip, members in groups.values() for param, grad in clip._static_clip(members)}
    return [(param, clipped[param.name]) for param, _ in pairs]
