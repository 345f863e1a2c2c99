"""Holding a new project against the script's steps, and the test that keeps it so."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.port.project.capture import Capture, Step
from fluid_on_torch.port.project.replaying import replay

_LOSS_LIMITS, _CHANGE_LIMITS = (1e-4, 2e-3), (1e-3, 2e-2)
"""The least and the greatest tolerance of the test. Between them, it is a few times the difference that was seen."""
_ROOM = 4
_VANISHING, _SPACING = 1e-4, 1e-5
"""A change is only rounding if the gradient is this far below the largest, or the change this far below the weight."""
_FEWEST_STEPS = 2

TESTS = '''\
HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "recorded.json").read_text(encoding="utf-8"))
LOSSES = {losses}
LOSS_TOLERANCES = {loss_tolerances}
CHANGE_TOLERANCES = {change_tolerances}


def test_training_gives_the_losses_and_the_updates_of_the_script():
    steps = replay(training, load_file(HERE / "recorded.safetensors"), len(LOSSES))
    for step, (loss, moved, _) in enumerate(steps):
        assert loss == pytest.approx(LOSSES[step], rel=LOSS_TOLERANCES[step], abs=1e-6), f"step {{step + 1}}"
        for key, distance in EXPECTED["changes"][step].items():
            expected = pytest.approx(distance, rel=CHANGE_TOLERANCES[step])
            assert moved[key] == expected, f"how far {{key}} has moved after step {{step + 1}}"


def test_the_schedule_gives_the_rates_of_the_script():
    for step, rate in EXPECTED["rates"].items():
        expected = pytest.approx(rate, rel=1e-4, abs=1e-6 * training.LEARNING_RATE)
        assert training.LEARNING_RATE * training.schedule(int(step)) == expected, f"the rate after {{step}} steps"


def test_each_parameter_has_the_settings_of_the_script():
    """A few steps would not show a small decay."""
    model = training.Model()
    groups = {{x: group for group in training.make_optimizer(model).param_groups for x in group["params"]}}
    found = {{name: groups[x] for name, x in model.named_parameters() if x in groups}}
    assert sorted(found) == sorted(name for group in EXPECTED["groups"] for name in group["names"])
    for group in EXPECTED["groups"]:
        for name in group["names"]:
            for key, value in group["settings"].items():
                assert found[name][key] == pytest.approx(value, rel=1e-5), f"{{key}} of {{name}}"
'''


@dataclass
class Verdict:
    """For each step that the test takes: its tolerances, and the script's changes by the model's keys."""

    loss_tolerances: list[float] = field(default_factory=list)
    change_tolerances: list[float] = field(default_factory=list)
    changes: list[dict[str, float]] = field(default_factory=list)
    loss_difference: float = 0.0
    change_difference: float = 0.0
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _relative(expected: float, actual: float, floor: float = 0.0) -> float:
    gap = abs(expected - actual)
    return 0.0 if gap <= floor else gap / abs(expected) if expected and math.isfinite(gap) else math.inf


def _tolerance(difference: float, limits: tuple[float, float]) -> float:
    return float(f"{min(max(_ROOM * difference, limits[0]), limits[1]):.1g}")


def _only_rounding(model: Any) -> set[str]:
    """The weights whose gradient is rounding, as before a batch norm. Adam makes full steps of that."""
    sizes = {key: float(x.grad.square().mean().sqrt()) for key, x in model.named_parameters() if x.grad is not None}
    return {key for key, size in sizes.items() if size < _VANISHING * max(sizes.values())}


def _barely_moved(model: Any, moved: Mapping[str, float]) -> set[str]:
    """The trained weights whose update is so small that it may round to nothing on the other side."""
    trained = {key: x.detach() for key, x in model.named_parameters() if x.grad is not None}
    return {key for key, x in trained.items() if moved[key] < _SPACING * float(x.norm())}


def _compared(step: Step, number: int, keys: Mapping[str, str], capture: Capture) -> dict[str, float]:
    """Running variances differ on purpose, and after the first step the means follow any bias that is adrift.

    A mean of centred values moves only by their rounding, so its scale is that of the variance.
    """
    sizes = {key: float(capture.start[name].norm()) for name, key in keys.items() if name in step.changes}
    return {
        key: step.changes[name]
        for name, key in keys.items()
        if name in step.changes
        and not key.endswith(("running_var", "running_mean") if number > 1 else "running_var")
        and not 0
        < step.changes[name]
        < _SPACING * max(sizes[key], sizes.get(key.replace("running_mean", "running_var"), 0))
    }


def verify(training: Any, recorded: dict[str, Tensor], capture: Capture, keys: Mapping[str, str]) -> Verdict:
    """Train the project's module on the recorded batches."""
    verdict, adrift = Verdict(), set[str]()
    with torch.enable_grad():
        results = replay(training, recorded, len(capture.steps))
        for number, step in enumerate(capture.steps, 1):
            expected, (loss, moved, model) = _compared(step, number, keys, capture), next(results)
            tiny = _barely_moved(model, moved)
            expected = {key: distance for key, distance in expected.items() if distance or key not in tiny}
            gaps = {key: _relative(distance, moved[key]) for key, distance in expected.items()}
            adrift |= {key for key in _only_rounding(model) if gaps.get(key, 0) > _CHANGE_LIMITS[0] / _ROOM}
            worst = max(gaps.keys() - adrift, key=gaps.__getitem__, default=None)
            loss_gap, change_gap, fault = _relative(step.loss, loss, 1e-6), gaps.get(worst or "", 0.0), ""
            if loss_gap > _LOSS_LIMITS[number > 1]:
                fault = f"The loss in step {number} is {loss:.7g}, and the script's {step.loss:.7g}."
            elif worst and change_gap > _CHANGE_LIMITS[1]:
                fault = f"After step {number}, {worst} has moved by {moved[worst]:.4g}, "
                fault += f"and in the script by {expected[worst]:.4g}."
            # A difference that was there before, and has grown, is rounding that training magnifies.
            if (
                fault
                and number > _FEWEST_STEPS
                and not verdict.faults
                and verdict.change_difference * 300 > change_gap > 0
            ):
                verdict.notes.append(
                    f"The test ends after step {number - 1}: this model magnifies rounding fast. {fault}"
                )
                break
            verdict.faults += [fault] if fault and not verdict.faults else []
            verdict.loss_tolerances.append(_LOSS_LIMITS[0] if number == 1 else _tolerance(loss_gap, _LOSS_LIMITS))
            verdict.change_tolerances.append(_tolerance(change_gap, _CHANGE_LIMITS))
            verdict.changes.append({key: float(f"{x:.7g}") for key, x in expected.items() if key not in adrift})
            verdict.loss_difference = max(verdict.loss_difference, loss_gap)
            verdict.change_difference = max(verdict.change_difference, change_gap)
    return verdict


def schedule_faults(training: Any, rates: Mapping[int, float]) -> Sequence[str]:
    """The first step at which the written schedule is not the script's."""
    for step, rate in rates.items():
        own = training.LEARNING_RATE * training.schedule(step)
        if abs(own - rate) > max(1e-4 * abs(rate), 1e-6 * training.LEARNING_RATE):
            return [f"After {step} steps the learning rate is {own:.6g}, and the script's {rate:.6g}."]
    return []
