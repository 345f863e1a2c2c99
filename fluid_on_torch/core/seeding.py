"""Where random ops get their numbers: Paddle 2's one generator, and the seed that new Programs start with.

`run --seed` sets whichever of the two the dialect goes by, and seeds torch too.
"""

from __future__ import annotations

import os
import secrets
from typing import Any, NamedTuple

import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.mt19937 import Stream

ENVIRONMENT_VARIABLE = "FLUID_ON_TORCH_SEED"
TORCH_DRAWS_VARIABLE = "FLUID_ON_TORCH_TORCH_DRAWS"
"""If set, every dialect draws as 1.8 does: `paddle.seed` seeds only torch. Early baselines were recorded so."""

program_seed = 0


def has_global_stream() -> bool:
    """Whether seeded runs replay Paddle 2's stream."""
    return dialect.current().has_global_stream and not os.environ.get(TORCH_DRAWS_VARIABLE)


class GeneratorState(NamedTuple):
    """All that the next draws on the CPU depend on."""

    seed: int
    stream: dict[str, Any] | None
    of_torch: torch.Tensor

    def current_seed(self) -> int:
        """The seed that the generator was last given."""
        return self.seed


class Generator:
    """What `paddle.seed` seeds and returns. Until then ops draw from torch's generator, which is faster."""

    def __init__(self) -> None:
        self._seed = 0
        self._is_seeded = False
        self._stream: Stream | None = None

    @property
    def stream(self) -> Stream | None:
        """Paddle 2's stream, if it is seeded. It is made on first use: the dialect may be chosen after the seed."""
        if self._stream is None and self._is_seeded and has_global_stream():
            self._stream = Stream(self._seed, by_sequence=True)
        return self._stream

    def manual_seed(self, seed: int) -> Generator:
        """Start again from `seed`."""
        self._seed, self._is_seeded, self._stream = int(seed), True, None
        if self is default_generator:
            torch.manual_seed(self._seed)
        return self

    def seed(self) -> int:
        """Start again from a fresh seed, and return it."""
        return self.manual_seed(secrets.randbits(53))._seed

    def initial_seed(self) -> int:
        """The seed that it was last given."""
        return self._seed if self._is_seeded else torch.initial_seed()

    def random(self) -> int:
        """The next 64 bits."""
        return int(self.stream.words(1)[0]) if self.stream else int(torch.randint(2**63 - 1, ()))

    def get_state(self) -> GeneratorState:
        """What `set_state` needs to repeat the draws that follow."""
        return GeneratorState(self.initial_seed(), self.stream.state if self.stream else None, torch.get_rng_state())

    def set_state(self, state: GeneratorState) -> None:
        """Go back to a state from `get_state`."""
        self._seed, self._is_seeded = state.seed, state.stream is not None
        if state.stream is None:
            self._stream = None
        else:
            self._stream = self._stream or Stream(0)
            self._stream.state = state.stream
        if self is default_generator:
            torch.set_rng_state(state.of_torch)


default_generator = Generator()


def default_cpu_generator() -> Generator:
    """The generator that `paddle.seed` seeds."""
    return default_generator


def stream(seed: int, device: torch.device) -> Stream | None:
    """The stream of Paddle 2 for an op with this `seed` attribute. With None it draws as in 1.8, or from torch."""
    if seed:
        return Stream(seed) if has_global_stream() else None
    return default_generator.stream if device.type == "cpu" else None


def seed_of_new_program() -> int:
    """In Paddle 2 a Program's seed would restart every op from it, so there `run --seed` leaves Programs alone."""
    seed = os.environ.get(ENVIRONMENT_VARIABLE)
    return program_seed or (int(seed) if seed and not has_global_stream() else 0)


def seed_from_environment() -> None:
    """Apply `run --seed`."""
    if seed := os.environ.get(ENVIRONMENT_VARIABLE):
        default_generator.manual_seed(int(seed))


seed_from_environment()
