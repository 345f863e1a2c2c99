"""What 2.x adds to an optimizer: `step`, groups of parameters, and schedules that are read but never advanced."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.framework import Value, VarBase, default_main_program, mode
from fluid_on_torch.layers.regularizers import L2Decay
from fluid_on_torch.optimizer import base
from fluid_on_torch.optimizer.base import Pairs
from fluid_on_torch.optimizer.clip import GradientClipByGlobalNorm
from fluid_on_torch.v2.optimizer.lr import LRScheduler


def _regularizer(weight_decay: Any) -> Any:
    return (
        (L2Decay(float(weight_decay)) if weight_decay else None)
        if isinstance(weight_decay, (int, float))
        else weight_decay
    )


def _adopt(tensor: Any) -> Any:
    """Let a plain eager tensor be trained, by giving it what an optimizer reads of a parameter."""
    if isinstance(tensor, VarBase) and not hasattr(tensor, "trainable"):
        vars(tensor).update(trainable=True, regularizer=None, optimize_attr={"learning_rate": 1.0})
    return tensor


class ClipGradByGlobalNorm(GradientClipByGlobalNorm):
    """Scales all gradients by one factor, so that their L2 norm is at most `clip_norm`. The last argument is a hint."""

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        super().__init__(clip_norm, group_name)


class Optimizer(base.Optimizer):
    """The base class. A number for `weight_decay` means L2Decay.

    `parameters` may be dicts, each with its "params" and the settings that differ for them. A group's
    "learning_rate" multiplies the optimizer's.
    """

    _group_settings: tuple[str, ...] = ()
    """The arguments that a group may replace. Each is kept in the attribute `_<name>`."""

    def __init__(
        self,
        learning_rate: Any,
        parameters: Iterable[Any] | None = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        if isinstance(parameters, (Value, dict)):
            raise TypeError(f"parameters must be a list of tensors or of dicts, got a {type(parameters).__name__}")
        given = None if parameters is None else list(parameters)
        if mode.eager and given is None:
            raise AttributeError("in dygraph mode an optimizer needs parameters, such as model.parameters()")
        grouped = bool(given and isinstance(given[0], dict))
        super().__init__(learning_rate, [] if grouped else given, _regularizer(weight_decay), grad_clip, name)
        self._param_groups: Any = [] if grouped else self._parameter_list
        self._grouped = grouped
        for param in () if grouped else given or ():
            _adopt(param)
        self._last_rate: tuple[float, Any] | None = None
        for group in given if given and grouped else ():
            self._add_param_group(group)

    def _add_param_group(self, param_group: dict[str, Any]) -> None:
        known = ("params", "learning_rate", "weight_decay", "grad_clip", "name", *self._group_settings)
        if unknown := [key for key in param_group if key not in known]:
            raise ValueError(f"{type(self).__name__}: a group may set {', '.join(known)}; got {', '.join(unknown)}")
        params = param_group["params"]
        params = [params] if isinstance(params, Value) else list(params)
        if not set(self._parameter_list).isdisjoint(params):
            raise ValueError("some parameters are in more than one group")
        for param in map(_adopt, params):
            param.optimize_attr = {"learning_rate": param_group.get("learning_rate", 1.0)}
            has_own = getattr(param, "regularizer", None) is not None
            if has_own and not self._groups_keep_regularizers() and departures.meet("group_drops_regularizer"):
                param.regularizer = None
        self._param_groups.append(param_group | {"params": params})
        self._parameter_list += params

    def _groups_keep_regularizers(self) -> bool:
        return False

    def _attributes_for(self, group: dict[str, Any]) -> dict[str, Any]:
        """The optimizer's attributes that differ while it updates a group."""
        own = {f"_{key}": group[key] for key in ("grad_clip", *self._group_settings) if key in group}
        if "weight_decay" in group and "weight_decay" not in self._group_settings:
            own["regularization"] = _regularizer(group["weight_decay"])
        return own

    @contextlib.contextmanager
    def _as_for(self, group: dict[str, Any]) -> Iterator[None]:
        own = self._attributes_for(group)
        usual = {key: getattr(self, key) for key in own}
        vars(self).update(own)
        try:
            yield
        finally:
            vars(self).update(usual)

    def _check_learning_rate(self, learning_rate: Any) -> None:
        if not isinstance(learning_rate, (float, LRScheduler)):
            raise TypeError(f"learning_rate must be a float or an LRScheduler, got {type(learning_rate).__name__}")

    def _create_global_learning_rate(self) -> None:
        program, schedule, rate = default_main_program(), self._learning_rate, self.get_lr()
        if mode.eager:
            if self._last_rate is None or self._last_rate[0] != rate:
                self._last_rate = rate, self._new_learning_rate(rate)
            self._learning_rate_map[program] = self._last_rate[1]
        elif program not in self._learning_rate_map:
            variable = self._learning_rate_map[program] = self._new_learning_rate(rate)
            if isinstance(schedule, LRScheduler):
                program._scheduled = {**program._scheduled, variable.name: schedule}

    def get_lr(self) -> float:
        """The rate of the next step."""
        rate = self._learning_rate
        return rate if isinstance(rate, float) else float(rate())

    def set_lr(self, value: float) -> None:
        """Use this rate from now on."""
        if not isinstance(value, (int, float)):
            raise TypeError(f"set_lr takes a float, got {type(value).__name__}")
        super().set_lr(float(value))

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Follow this schedule from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"set_lr_scheduler takes an LRScheduler, got {type(scheduler).__name__}")
        base._dygraph_only("set_lr_scheduler")
        self._learning_rate = scheduler

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """`apply_gradients` for each group."""
        if not self._grouped:
            return super().apply_optimize(loss, startup_program, params_grads)
        ops = []
        for group in self._param_groups:
            members = set(group["params"])
            with self._as_for(group):
                ops += super().apply_optimize(loss, startup_program, [x for x in params_grads if x[0] in members])
        return ops

    _apply_optimize = apply_optimize

    def step(self) -> None:
        """Update the parameters from the gradients that `backward` left."""
        base._dygraph_only("step")
        params = [param for param in self._parameter_list if not param.stop_gradient]
        if params:
            self._dtype = params[0].dtype
        self.apply_optimize(None, None, [(x, grad) for x in params if (grad := x._grad_ivar()) is not None])

    def minimize(  # type: ignore[override]
        self,
        loss: Any,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
        *,
        parameter_list: Any = None,
    ) -> tuple[list[Any], Pairs]:
        """Append the backward pass and the update. In dygraph mode, it is `step`."""
        return super().minimize(
            loss, startup_program, parameter_list if parameters is None else parameters, no_grad_set
        )

    _plain_minimize = minimize

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make the gradients zeros, or else drop them."""
        base._dygraph_only("clear_grad")
        for param in self._parameter_list:
            if not param.stop_gradient:
                param.clear_gradient(set_to_zero)
