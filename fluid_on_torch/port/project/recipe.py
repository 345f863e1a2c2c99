"""What the script's optimizer does to each parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework import Operator, Value, mode
from fluid_on_torch.layers.regularizers import L1Decay, L2Decay
from fluid_on_torch.optimizer import clip as clips
from fluid_on_torch.optimizer.base import Optimizer, Pairs, _rate_factor

Polynomial = dict[tuple[str, ...], float]
"""A coefficient for each product of symbols."""


@dataclass
class Rule:
    """One parameter's update."""

    type: str
    settings: dict[str, Any]
    factor: float
    """It multiplies the learning rate."""
    l1: float
    l2: float
    clip: tuple[Any, ...] | None
    """The kind, the group's name for a global norm, and the limits."""
    is_sparse: bool
    state: dict[str, str]
    """The names of its accumulators, by the op's slots."""
    takes_rate: bool = True
    """Adadelta has no use for its learning rate before Paddle 2.6."""
    decoupled: float = 0.0
    """It shrinks by this times the learning rate, besides the update."""


def _clip(clip: Any, param: Any) -> tuple[Any, ...] | None:
    if clip is None or not clip._applies_to(param):
        return None
    if isinstance(clip, clips.GradientClipByGlobalNorm):
        return "global norm", clip.group_name, clip.clip_norm
    if isinstance(clip, clips.GradientClipByNorm):
        return "norm", "", clip.clip_norm
    if isinstance(clip, clips.GradientClipByValue):
        return "value", "", clip.min, clip.max
    raise UnsupportedError(f"the script clips with a class of its own, {type(clip).__name__}, which can't be ported")


def rules_of(optimizer: Optimizer, pairs: Pairs) -> dict[str, Rule]:
    """The rule of each parameter that has a gradient. Their accumulators must exist."""
    if not hasattr(optimizer, "type"):
        raise UnsupportedError(f"the script has an optimizer of its own, {type(optimizer).__name__}: port that by hand")
    pairs = [(param, grad) for param, grad in pairs if grad is not None and param.trainable]
    attached = [getattr(param, "gradient_clip_attr", None) for param, _ in pairs]
    rules = {}
    for (param, grad), own_clip in zip(pairs, attached):
        settings, factor = optimizer._settings() | optimizer._settings_for(param), _rate_factor(param)
        if any(isinstance(value, Value) for value in (factor, *settings.values())):
            raise UnsupportedError(f"a setting of the optimizer for {param.name} is a tensor, which can't be ported")
        decay = getattr(param, "regularizer", None) or optimizer.regularization
        if decay is not None and not isinstance(decay, (L1Decay, L2Decay)):
            raise UnsupportedError(
                f"the script has a regularizer of its own, {type(decay).__name__}: port that by hand"
            )
        l1, l2 = (float(decay._regularization_coeff) if isinstance(decay, kind) else 0.0 for kind in (L1Decay, L2Decay))
        rules[param.name] = Rule(
            optimizer.type,
            settings,
            float(factor) if optimizer._uses_learning_rate() else 1.0,
            l1,
            settings["regularization_coeff"] if settings.get("regularization_method") else l2,
            _clip(optimizer._grad_clip or (own_clip if all(attached) and not mode.eager else None), param),
            isinstance(grad._data, SparseRows) if mode.eager else grad.type == VarType.SELECTED_ROWS,
            {slot: optimizer._get_accumulator(state.name, param).name for slot, state in optimizer._state().items()},
            optimizer._uses_learning_rate(),
        )
    return rules


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    return _sum({tuple(sorted(x + y)): a * b} for x, a in first.items() for y, b in second.items())


def _sum(terms: Iterable[Polynomial]) -> Polynomial:
    total: Polynomial = defaultdict(float)
    for term in terms:
        for symbols, coefficient in term.items():
            total[symbols] += coefficient
    return {symbols: coefficient for symbols, coefficient in total.items() if coefficient}


def _result(op: Operator, x: Polynomial, y: Polynomial) -> Polynomial | None:
    if op.type == "scale" and not op.attr("bias"):
        return _product(x, {(): op.attr("scale")})
    if op.type == "fill_constant":
        return {(): op.attr("value")}
    if op.type in ("elementwise_add", "elementwise_sub"):
        return _sum([x, _product(y, {(): 1 if op.type == "elementwise_add" else -1})])
    return _product(x, y) if op.type == "elementwise_mul" else x if op.type == "assign" else None


def find_decoupled_decay(
    ops: Sequence[Operator], rules: dict[str, Rule], rate: str, constant: float | None
) -> list[str]:
    """Recognize ops that shrink parameters around the update, as BERT's do. Returns those changed in another way.

    `constant` is the learning rate, if it never changes.
    """
    values: dict[str, Polynomial] = {name: {("old", name): 1.0} for name in rules}
    for op in ops:
        operands = [op.input(slot)[0] if op._inputs.get(slot) else "" for slot in "XY"]
        known: list[Polynomial] = [
            {("rate",): 1.0} if name == rate else values.get(name, {("?",): 1.0}) for name in operands
        ]
        if "ParamOut" in op._outputs and (name := op.output("ParamOut")[0]) in rules:
            values[name] = _sum([values[name], {("step",): 1.0}])
        else:
            result = _result(op, *known)
            values |= dict.fromkeys(op._writes(), {("?",): 1.0} if result is None else result)
    others = []
    for name, rule in rules.items():
        terms = {tuple(sorted(symbols)): coefficient for symbols, coefficient in values[name].items()}
        kept, rule.decoupled = (
            terms.pop(tuple(sorted(("old", name))), 0),
            -terms.pop(tuple(sorted(("old", name, "rate"))), 0),
        )
        if kept != 1 and constant:
            kept, rule.decoupled = 1, rule.decoupled + (1 - kept) / constant
        if kept != 1 or terms != {("step",): 1.0}:
            others.append(name)
    return others
