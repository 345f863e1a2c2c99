"""Loss scaling in dygraph mode.

torch.amp's GradScaler unscales the gradients, checks them and skips the step. The schedule is ours, since Paddle's can
wait for several bad steps before it lowers the scale.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import VarBase, mode
from fluid_on_torch.framework.eager import wrap
from fluid_on_torch.ops.optim.loss_scaling import ScaledStep

_SETTINGS = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf", "use_dynamic_loss_scaling")
_SAVED = (*_SETTINGS, "incr_count", "decr_count")


class OptimizerState(enum.Enum):
    """How far an optimizer has come since the scale was last updated."""

    INIT = 0
    UNSCALED = 1
    STEPPED = 2


def _getter(name: str) -> Any:
    return lambda self: getattr(self, f"_{name}")


def _setter(name: str) -> Any:
    def change(self: AmpScaler, value: Any) -> None:
        if (name == "incr_ratio" and value <= 1) or (name == "decr_ratio" and value >= 1):
            raise AssertionError(f"incr_ratio must be above 1 and decr_ratio below it, got {name}={value}")
        setattr(self, f"_{name}", value)

    return change


class AmpScaler:
    """Multiplies the loss by a scale, divides the gradients again, and skips the steps whose gradients overflow.

    The scale grows after `incr_every_n_steps` good steps in a row, and shrinks after `decr_every_n_nan_or_inf` bad.
    """

    _incr_ratio: float
    _decr_ratio: float

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**15,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 1000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable and not mode.eager:
            raise AssertionError("a scaler works in dygraph mode only: for a Program, use paddle.static.amp.decorate")
        self._enable, self._use_dynamic_loss_scaling = enable, use_dynamic_loss_scaling
        self.set_init_loss_scaling(init_loss_scaling)
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self._incr_every_n_steps, self._decr_every_n_nan_or_inf = incr_every_n_steps, decr_every_n_nan_or_inf
        self._incr_count = self._decr_count = 0
        self._last: ScaledStep | None = None
        self._states: dict[int, OptimizerState] = {}
        self._steps: dict[int, ScaledStep] = {}
        self._overflowed = False

    @property
    def _found_inf(self) -> bool:
        """Whether the gradients that were last unscaled overflowed."""
        return self._overflowed if self._last is None else self._last.overflowed

    is_enable, is_use_dynamic_loss_scaling = _getter("enable"), _getter("use_dynamic_loss_scaling")
    get_init_loss_scaling = _getter("init_loss_scaling")
    get_incr_ratio, set_incr_ratio = _getter("incr_ratio"), _setter("incr_ratio")
    get_decr_ratio, set_decr_ratio = _getter("decr_ratio"), _setter("decr_ratio")
    get_incr_every_n_steps, set_incr_every_n_steps = _getter("incr_every_n_steps"), _setter("incr_every_n_steps")
    get_decr_every_n_nan_or_inf = _getter("decr_every_n_nan_or_inf")
    set_decr_every_n_nan_or_inf = _setter("decr_every_n_nan_or_inf")

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._init_loss_scaling = new_init_loss_scaling
        self._scale = wrap(torch.full([1], new_init_loss_scaling, dtype=torch.float32))

    def scale(self, var: Any) -> Any:
        """`var` times the scale, in float32 at least, where it has room."""
        if not isinstance(var, VarBase):
            raise TypeError(f"scale takes an eager tensor, got {type(var).__name__}")
        if not self._enable:
            return var
        wide = var.astype("float32") if var._data.element_size() < 4 else var
        return wrap(wide._data * self._scale._data.reshape(()), var._lod)

    def _unscale(self, optimizer: Any) -> None:
        """Give the gradients their true size, such as before clipping them by hand."""
        if not self._enable:
            return
        if id(optimizer) in self._states:
            raise RuntimeError("this optimizer's gradients have been unscaled already: call update() first")
        groups = [item["params"] if isinstance(item, dict) else [item] for item in optimizer._parameter_list]
        found = (param._grad_ivar() for group in groups for param in group)
        gradients = list({id(gradient): gradient for gradient in found if gradient is not None}.values())
        step = ScaledStep([gradient._data for gradient in gradients], float(self._scale._data))
        for gradient in reversed(gradients):
            gradient._data = step.gradients.pop()
        self._last = self._steps[id(optimizer)] = step
        self._states[id(optimizer)] = OptimizerState.UNSCALED

    def _step(self, optimizer: Any, update: Callable[[], Any]) -> Any:
        if not self._enable:
            return update()
        if self._states.get(id(optimizer)) is OptimizerState.STEPPED:
            raise RuntimeError("this optimizer has stepped already: call update() first")
        if id(optimizer) not in self._states:
            self._unscale(optimizer)
        self._states[id(optimizer)] = OptimizerState.STEPPED
        return self._steps[id(optimizer)].unless_overflowed(update)

    def _update(self) -> None:
        """End the step, and move the scale."""
        overflowed = any(step.overflowed for step in self._steps.values())
        self._overflowed, self._last, self._states, self._steps = self._found_inf, None, {}, {}
        if not (self._enable and self._use_dynamic_loss_scaling):
            return
        self._incr_count, self._decr_count = (0, self._decr_count + 1) if overflowed else (self._incr_count + 1, 0)
        if overflowed and self._decr_count >= self._decr_every_n_nan_or_inf:
            self._scale, self._decr_count = wrap(self._scale._data * self._decr_ratio), 0
        elif not overflowed and self._incr_count >= self._incr_every_n_steps:
            raised, self._incr_count = self._scale._data * self._incr_ratio, 0
            self._scale = wrap(raised) if raised.isfinite() else self._scale

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.minimize`, unless a gradient overflowed, and then the scale's update."""
        result = self._step(optimizer, lambda: optimizer.minimize(*args, **kwargs))
        self._update()
        return (None, None) if self._found_inf else result

    def state_dict(self) -> dict[str, Any]:
        """The scale, its counters and the settings."""
        state = {"scale": self._scale.numpy()} | {name: getattr(self, f"_{name}") for name in _SAVED}
        return state if self._enable else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up a `state_dict`."""
        if not self._enable:
            return
        if missing := [name for name in ("scale", *_SAVED) if name not in state_dict]:
            raise RuntimeError(f"the scaler's state has no {missing[0]}: was it saved by a scaler that was disabled?")
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        for name in _SAVED:
            setattr(self, f"_{name}", state_dict[name])


class GradScaler(AmpScaler):
    """An AmpScaler with the step in parts: `unscale_` if need be, `step` for each optimizer, and `update`."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float | None = None,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int | None = None,
        decr_every_n_nan_or_inf: int | None = None,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        given = init_loss_scaling, incr_every_n_steps, decr_every_n_nan_or_inf
        chosen: list[Any] = [
            usual if x is None else x for x, usual in zip(given, dialect.current().grad_scaler_defaults)
        ]
        init_loss_scaling, runs = chosen[0], (chosen[1], chosen[2])
        super().__init__(enable, init_loss_scaling, incr_ratio, decr_ratio, *runs, use_dynamic_loss_scaling)

    unscale_, update = AmpScaler._unscale, AmpScaler._update

    def step(self, optimizer: Any) -> None:
        """`optimizer.step()`, unless a gradient overflowed."""
        self._step(optimizer, optimizer.step)
        if not self._use_dynamic_loss_scaling:
            self._states.pop(id(optimizer), None)
