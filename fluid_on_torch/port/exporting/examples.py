"""Inputs to check an export with, and what the original gives for them."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.places import CPU
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.values import NOTHING, Ragged, concatenate, lod_from_lengths
from fluid_on_torch.framework import Variable
from fluid_on_torch.port.forward import Forward
from fluid_on_torch.runtime.lowering.lowering import Body

_FREE_SIZES = ((6, 8), (32, 64), (64, 128), (224, 256), (608, 640), (1, 1))
"""What to try for the unknown sizes other than the batch's, in the first example and in the second."""
_Inputs = dict[str, Ragged]


class Example(NamedTuple):
    """A batch by the feeds' names, and the original's outputs."""

    inputs: _Inputs
    outputs: list[Ragged]

    @property
    def batch_size(self) -> int:
        data, lod = next(iter(self.inputs.values()), Ragged(torch.zeros(1)))
        return len(lod[0]) - 1 if lod else len(data) if data.ndim else 1


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """Run a model with the same random numbers every time, and leave the caller's generator alone."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        yield


def _id_limits(forward: Forward, weights: Mapping[str, Tensor]) -> dict[str, int]:
    """The size of the smallest table that each feed is looked up in."""
    limits: dict[str, int] = {}
    for op in forward.test.global_block().ops:
        if op.type.startswith("lookup_table") and (table := weights.get(op.input("W")[0])) is not None:
            limits[op.input("Ids")[0]] = min(len(table), limits.get(op.input("Ids")[0], len(table)))
    return limits


def _draw(variable: Variable, batch: int, free: int, limit: int | None, positive: bool, generator: Any) -> Ragged:
    shape, levels, rows = list(variable.shape), [], batch
    for _ in range(variable.lod_level):
        levels.append([(4, 2, 5)[index % 3] for index in range(rows)])
        rows = sum(levels[-1])
    shape = [
        rows if not axis and (size < 0 or levels) else free if size < 0 else size for axis, size in enumerate(shape)
    ]
    dtype = TORCH[variable.dtype]
    if dtype.is_floating_point:
        data = (torch.rand if positive else torch.randn)(shape, generator=generator).to(dtype)
    else:  # Small numbers are the likeliest to be valid as labels, positions and lengths.
        low = int(positive and limit is None)
        data = torch.randint(low, limit or 2, shape, generator=generator).to(dtype)
    return Ragged(data, lod_from_lengths(levels))


def doubled(inputs: _Inputs) -> _Inputs:
    """The batch twice over."""
    return {name: concatenate([value, value]) if value.data.ndim else value for name, value in inputs.items()}


class Original:
    """The Program in test mode, on the CPU."""

    def __init__(self, forward: Forward, weights: Mapping[str, Tensor], needs_numbers: bool = True) -> None:
        self._forward, self._weights, self._needs_numbers = forward, weights, needs_numbers
        self._body = Body(forward.test.global_block(), forward.fetches, CPU)
        self._generator, self._limits = torch.Generator().manual_seed(0), _id_limits(forward, weights)
        self._failures: list[str] = []

    def run(self, inputs: _Inputs) -> Example:
        values = {name: Ragged(tensor) for name, tensor in self._weights.items()} | inputs
        with repeatable():
            found = self._body.compiled(Scope(), *[values.get(name, NOTHING) for name in self._body.inputs])
        outputs = [value.data for value in found]
        if self._needs_numbers and any(isinstance(x, Tensor) and x.numel() and not x.isfinite().any() for x in outputs):
            raise ValueError("an output of the model holds no finite number, so there is nothing to compare")
        return Example(inputs, list(found))

    def _attempt(self, inputs: _Inputs) -> Example | None:
        try:
            return self.run(inputs)
        except (EnforceNotMet, ValueError) as error:
            self._failures.append(str(error))
            return None

    def _random(self, batch: int, free: int, positive: bool) -> _Inputs:
        limits, feeds = self._limits, self._forward.inputs
        return {x.name: _draw(x, batch, free, limits.get(x.name), positive, self._generator) for x in feeds}

    def _guessed(self) -> list[Example]:
        shapes = [variable.shape for variable in self._forward.inputs]
        has_free = any(size < 0 for shape in shapes for size in shape[1:])
        # A model that declares -1 may still have its batch size built in, as the first size of a reshape or a constant.
        shaping = (op._attrs.get("shape") or () for block in self._forward.test.blocks for op in block.ops)
        built_in = [size for size in dict.fromkeys(size for shape in shaping for size in shape[:2]) if 2 < size <= 512]
        for batch in (2, 1, *built_in[:4]):
            for free, other in _FREE_SIZES if has_free else _FREE_SIZES[:1]:
                for positive in (False, True):
                    if first := self._attempt(self._random(batch, free, positive)):
                        return [
                            first,
                            self._second(first, [(batch + 1, other), (batch + 1, free), (batch, free)], positive),
                        ]
        raise ValueError(
            "the model runs on none of the random inputs that were tried, so an export can't be checked: "
            f"give a real batch, with --example or examples=. The first failure was: {self._failures[0]}"
        )

    def _second(self, first: Example, sizes: Sequence[tuple[int, int]], positive: bool) -> Example:
        """An example with another batch size if the model takes one, and with other free sizes too if it can."""
        drawn = [self._random(*pair, positive) for pair in sizes]
        found = None
        for inputs in (*drawn[:-1], doubled(drawn[-1]), drawn[-1]):
            if found is None or Example(inputs, []).batch_size != first.batch_size:
                found = self._attempt(inputs) or found
            if found and found.batch_size != first.batch_size:
                break
        return found or first

    def examples(self, given: Sequence[Sequence[Any]]) -> list[Example]:
        """The given batches, or else random ones. They have two batch sizes unless the model takes only one."""
        if not given:
            return self._guessed()
        batches = (self._forward.given(batch).items() for batch in given)
        found = [self.run({name: Ragged(x.detach().cpu(), lod) for name, (x, lod) in batch}) for batch in batches]
        if len({example.batch_size for example in found}) == 1 and (more := self._attempt(doubled(found[0].inputs))):
            found.append(more)
        return found
