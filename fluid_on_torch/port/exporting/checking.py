"""Running generated source against the Program that it was written from."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fluid_on_torch.core.values import Ragged, describe, lengths_of
from fluid_on_torch.port.exporting.examples import Example, repeatable

TOLERANCE = 1e-4
"""How far an output may be off, as a share of its largest value."""
_NOISE = 1e-3
"""An output is held to the tolerance of one at least this large, since it may be what is left of a cancellation."""
_MOST_ROWS = 20000


class MismatchError(RuntimeError):
    """The exported source doesn't give the original's outputs."""


@contextlib.contextmanager
def imported(name: str, source: str, file: str) -> Iterator[types.ModuleType]:
    """The source as the module `name`, for the length of a block."""
    module, before = types.ModuleType(name), sys.modules.get(name)
    module.__file__, sys.modules[name] = file, module
    try:
        with repeatable():
            exec(compile(source, file, "exec"), vars(module))
        yield module
    finally:
        sys.modules.pop(name) if before is None else sys.modules.update({name: before})


def as_argument(value: Ragged) -> Any:
    """A tensor, or `(rows, lengths, ...)`."""
    return (value.data, *(torch.tensor(lengths_of(level)) for level in value.lod)) if value.lod else value.data


def _gap(expected: Tensor, actual: Tensor) -> Tensor:
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual - expected).abs().double().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)
    return gaps / expected[expected.isfinite()].abs().max().clamp(min=_NOISE) if not same.all() else gaps


def _without_ties(expected: Tensor, actual: Tensor, lengths: Sequence[int]) -> Tensor:
    """`actual`, with the rows that a near-tie has swapped put back: they agree in a score, within one sequence."""
    sequence = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    moved = (_gap(expected, actual).amax(1) > TOLERANCE).nonzero().flatten().tolist()
    scores = [
        column
        for column in range(expected.shape[1])
        if not torch.equal(expected[:, column].round(), expected[:, column])
    ]
    result, free = actual.clone(), set(moved)
    for row in moved:
        for other in sorted(free, key=lambda other: abs(other - row)):
            tied = torch.isclose(expected[row, scores], expected[other, scores], rtol=TOLERANCE, atol=0).any()
            same = torch.allclose(expected[row], actual[other], rtol=TOLERANCE, atol=TOLERANCE * _NOISE)
            if same and tied and sequence[row] == sequence[other]:
                result[row] = actual[other]
                free.remove(other)
                break
    return result


def difference(name: str, original: Ragged, result: Any, is_ranked: bool = False) -> float:
    """As a share of the largest value. With `is_ranked`, the rows are in the order of a score."""
    expected = original.data
    actual, *lengths = result if isinstance(result, tuple) else (result,)
    if not isinstance(actual, Tensor) or actual.shape != expected.shape or actual.dtype != expected.dtype:
        raise MismatchError(f"the output {name} is {describe(actual)}, and should be {describe(expected)}")
    wanted = [list(lengths_of(level)) for level in original.lod]
    if [level.tolist() for level in lengths] != wanted:
        raise MismatchError(f"the output {name} has other lengths than {wanted}")
    if not (expected.is_floating_point() or expected.is_complex()):
        return 0.0 if torch.equal(actual, expected) else float("inf")
    if not expected.numel():
        return 0.0
    if is_ranked and expected.ndim == 2 and len(expected) <= _MOST_ROWS:
        fits = wanted and sum(wanted[-1]) == len(expected)
        actual = _without_ties(expected, actual, wanted[-1] if fits else [len(expected)])
    return float(_gap(expected, actual).max())


def check(model: nn.Module, examples: Sequence[Example], fetches: Sequence[str], is_ranked: bool) -> float:
    """The largest difference from the original's outputs. Raises if it is out of tolerance."""
    worst = 0.0
    for example in examples:
        with repeatable():
            results = model(*map(as_argument, example.inputs.values()))
        for name, expected, actual in zip(fetches, example.outputs, results if len(fetches) > 1 else [results]):
            worst = max(worst, difference(name, expected, actual, is_ranked))
            if worst > TOLERANCE:
                raise MismatchError(f"at batch size {example.batch_size}, {name} is off by {worst:.1e} of its size")
    return worst
