"""A learning-rate schedule as a formula of the step, from a Program's ops or from a schedule object's code."""

from __future__ import annotations

import builtins
import contextlib
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Operator, Program, mode
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.port.exporting.naming import literal
from fluid_on_torch.port.exporting.outline import Initializer
from fluid_on_torch.port.project.formulas import Formula, applied, combined, either, explored, numbers_in
from fluid_on_torch.runtime import executor
from fluid_on_torch.v2.optimizer.lr import PiecewiseDecay

_STEP: Any = Formula("step")
_BINARY = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "truediv",
    "pow": "pow",
    "mod": "mod",
    "floordiv": "floordiv",
}
_OPERATORS = {f"elementwise_{name}": operator for name, operator in _BINARY.items()}
_OPERATORS |= {"less_than": "lt", "less_equal": "le", "greater_than": "gt", "greater_equal": "ge", "equal": "eq"}
_MATH: dict[str, Any] = {
    name: applied(f"math.{name}", getattr(math, name)) for name in ("exp", "cos", "sin", "sqrt", "log", "pow")
}
_ROUNDING = {"floor": math.floor, "ceil": math.ceil}
_EXTREMES: dict[str, Any] = {name: applied(name, getattr(builtins, name)) for name in ("min", "max")}
_COUNTERS = ("step_num", "last_epoch", "epoch_num")
_SHORTEST_RAMP = 4


@dataclass
class Schedule:
    """The rate as a number or a Formula, and where the script's checkpoints keep its step."""

    rate: Any
    position: int = 0
    """The step that the script began at."""
    counters: list[str] = field(default_factory=list)
    """The names that the stored count may have. It is the step plus `begin`."""
    begin: int = 0
    follows_steps: bool = True
    """False if the script moves it on itself, as with each epoch."""
    samples: dict[int, float] = field(default_factory=dict)
    """The script's own rate at some steps, far ones too."""
    fault: str = ""


def _sampled(rate: Any, truth: Callable[[int], float]) -> dict[int, float]:
    """Rates on both sides of every whole number in the formula, since it may be a boundary."""
    marks = {round(x) for x in numbers_in(rate) if 1 < x < 1e7} | {
        round(1 / x) for x in numbers_in(rate) if 1e-7 < x < 0.5
    }
    samples = {}
    for step in sorted({0, 1, 10, 1000, *(mark + side for mark in sorted(marks)[:20] for side in (-1, 0, 1))}):
        with contextlib.suppress(ValueError, ArithmeticError):  # A schedule may have an end.
            if math.isfinite(value := truth(step)):
                samples[step] = value
    return samples


def _number(value: float) -> float:
    return float(literal(float(value)))


def _evaluate(op: Operator, values: Mapping[str, Any]) -> Any:
    def given(slot: str) -> Any:
        return values[op.input(slot)[0]]

    kind, name = op.type, op.type.removeprefix("elementwise_")
    if kind == "fill_constant":
        return _number(float(op._attrs.get("str_value") or op.attr("value")))
    if kind == "assign_value":
        items = [_number(x) for key, stored in op._attrs.items() if key.endswith("values") for x in stored]
        return items if len(items) > 1 else items[0]
    if kind == "where":
        return either(given("Condition"), given("X"), given("Y"))
    x = given("X")
    if kind == "less_equal" and isinstance(x, list):  # With the sum that follows, it counts the boundaries passed.
        return Formula("bisect.bisect", x[:-1] if x[-1] > 1e38 else x, given("Y"))
    if kind == "gather":
        return Formula("[]", x, given("Index")) if isinstance(x, list) else x
    if kind == "scale":
        scale, bias = _number(op.attr("scale")), _number(op.attr("bias"))
        return scale * x + bias if op.attr("bias_after_scale") else scale * (x + bias)
    if kind in ("increment", "pow"):
        return x + _number(op.attr("step")) if kind == "increment" else x ** _number(op.attr("factor"))
    if kind in ("logical_not", "logical_and", "logical_or"):
        return Formula(kind.removeprefix("logical_"), x, *([] if kind == "logical_not" else [given("Y")]))
    if kind in _OPERATORS or name in _EXTREMES:
        return _EXTREMES[name](x, given("Y")) if name in _EXTREMES else combined(_OPERATORS[kind], x, given("Y"))
    if kind in ("assign", "cast", "reduce_sum"):
        return x
    return {**_MATH, **_ROUNDING}[kind](x)


def _run(ops: Sequence[Operator], values: dict[str, Any]) -> dict[str, Any]:
    for op in ops:
        if op.type == "conditional_block":
            inner, condition = _run(op.attr("sub_block").ops, dict(values)), values[op.input("Cond")[0]]
            values |= {
                x: either(condition, new, values[x]) for x, new in inner.items() if x in values and new is not values[x]
            }
        else:
            values[op.output("Out")[0]] = _evaluate(op, values)
    return values


def of_program(
    program: Program, name: str, start: Mapping[str, Tensor], initializers: Mapping[str, Initializer], rate: float
) -> Schedule:
    """The schedule behind a Program's variable, whose value in the first step was `rate`."""
    part = prune.towards(program, [], [name])
    ops = part.global_block().ops
    stored = {x: start[x] for block in part.blocks for x in block.vars if x in start}
    counter = next((op.input("X")[0] for op in ops if op.type == "increment" and op.input("X")[0] in stored), None)
    if counter is None:
        return Schedule(_number(rate))
    begin = int(float(initializers.get(counter, ("", {}))[1].get("value", 0)))
    schedule = Schedule(_number(rate), int(stored[counter]) - begin, [counter], begin)

    def truth(step: int) -> float:
        scope = Scope()
        for key, value in (stored | {counter: torch.full_like(stored[counter], step + begin)}).items():
            scope.store(key, value.clone())
        return float(executor.execute(part, {}, (name,), scope, CPU)[0].data)

    try:
        values = {key: _number(value.item()) for key, value in stored.items()}
        schedule.rate = _run(ops, values | {counter: _STEP + begin})[name]
    except (KeyError, TypeError, RuntimeError) as error:
        schedule.fault = f"its ops have no formula here ({error})"
    schedule.samples = _sampled(schedule.rate, truth)
    return schedule


def position_of(schedule: Any) -> int:
    """How far a schedule object has come."""
    return next((int(getattr(schedule, key)) for key in _COUNTERS if hasattr(schedule, key)), 0)


def _rate_at(schedule: Any, count: Any, shift: int) -> Any:
    """Run a copy of the schedule's own code. Schedules inside it move on with it."""
    moved = copy.deepcopy(schedule)
    for each in (moved, *vars(moved).values()):
        if hasattr(each, "create_lr_var"):
            each.create_lr_var = lambda rate: rate
        if hasattr(each, "step_num"):
            each.step_num = (count - shift) * each.step_size + each.step_num
    if hasattr(moved, "step_num"):
        return moved.step()
    setattr(moved, "last_epoch" if hasattr(moved, "last_epoch") else "epoch_num", count)
    vars(moved).pop("last_lr", None)  # It is the rate of another step, so code that reads it must fail.
    author = next(base for base in type(moved).__mro__ if "get_lr" in vars(base))
    return vars(author).get("_get_closed_form_lr", vars(author)["get_lr"])(moved)


def _formula_of(schedule: Any, shift: int) -> tuple[Any, list[Formula]]:
    """What `explored` gives for a schedule. A warm-up that is a table with a rate for each step becomes its line."""
    count = 0
    if getattr(type(schedule), "get_lr", None) is PiecewiseDecay.get_lr and len(schedule.values) > 1:
        first, slope = schedule.values[0], schedule.values[1] - schedule.values[0]
        for boundary, value in zip(schedule.boundaries, schedule.values):
            if boundary != count + 1 or not math.isclose(value, first + slope * count, rel_tol=1e-7):
                break
            count += 1
    if count < _SHORTEST_RAMP:
        return explored(lambda: _rate_at(schedule, _STEP, shift))
    rest = copy.copy(schedule)
    rest.boundaries, rest.values = schedule.boundaries[count:], schedule.values[count:]
    later, ends = explored(lambda: _rate_at(rest, _STEP, shift))
    return either(count > _STEP, slope * _STEP + first, later), ends


def of_object(schedule: Any, rate: float, follows_steps: bool) -> Schedule:
    """The formula of a dygraph or 2.x schedule, as it was before the first step, in which it gave `rate`."""
    if isinstance(schedule, float):
        return Schedule(schedule)
    count = position_of(schedule)
    begin = count if hasattr(schedule, "step_num") and count <= 1 else 0
    counters = ["global_step", *(f"LR_Scheduler.{key}" for key in _COUNTERS)]
    result = Schedule(_number(rate), count - begin, counters, begin, follows_steps)
    with mode.guard(True):
        try:
            with mock.patch.multiple(math, **_MATH), mock.patch.multiple(builtins, **_EXTREMES):
                formula, ends = _formula_of(schedule, result.position)
            formula = formula if isinstance(formula, Formula) else float(formula)
            result.samples = _sampled([formula, *ends], lambda step: float(_rate_at(schedule, step, result.position)))
            result.rate = formula
        except Exception as error:  # It is the script's own code, run on a symbol.
            result.fault = f"{type(schedule).__name__} is no formula of the step ({error})"
    return result
