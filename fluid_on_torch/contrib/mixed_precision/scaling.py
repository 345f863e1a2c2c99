"""The layers of loss scaling. Both overwrite their operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value, check_type, check_variable_and_dtype, emit
from fluid_on_torch.framework.checks import FLOATS

__all__ = ["check_finite_and_unscale", "update_loss_scaling"]


def _check_gradients(x: Any, layer: str) -> None:
    check_type(x, "x", (tuple, list), layer)
    for gradient in x:
        check_variable_and_dtype(gradient, "x", FLOATS, layer)


def check_finite_and_unscale(x: Sequence[Value], scale: Value, name: str | None = None) -> tuple[Any, Any]:
    """Divide each of `x` by `scale`. Returns `x`, and whether any of them holds inf or nan."""
    _check_gradients(x, "check_finite_and_unscale")
    into = {"Out": list(x)}
    return x, emit("check_finite_and_unscale", X=list(x), Scale=scale, into=into, outputs="FoundInfinite", layer=name)


def update_loss_scaling(
    x: Sequence[Value],
    found_inf: Value,
    prev_loss_scaling: Value,
    num_good_steps: Value,
    num_bad_steps: Value,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: Any = False,
    name: str | None = None,
) -> Sequence[Value]:
    """Zero each of `x` if `found_inf`, and unless `stop_update` move the scale and its two counters on by a step."""
    _check_gradients(x, "update_loss_scaling")
    check_variable_and_dtype(prev_loss_scaling, "prev_loss_scaling", ("float32", "float64"), "update_loss_scaling")
    stop: dict[str, Any] = {"StopUpdate" if isinstance(stop_update, Value) else "stop_update": stop_update}
    emit(
        "update_loss_scaling",
        X=list(x),
        FoundInfinite=found_inf,
        PrevLossScaling=prev_loss_scaling,
        InGoodSteps=num_good_steps,
        InBadSteps=num_bad_steps,
        incr_every_n_steps=incr_every_n_steps,
        decr_every_n_nan_or_inf=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
        into={
            "Out": list(x),
            "LossScaling": prev_loss_scaling,
            "OutGoodSteps": num_good_steps,
            "OutBadSteps": num_bad_steps,
        },
        layer=name,
        **stop,
    )
    return x
