"""Controllers that search lists of integers for the one with the best reward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

__all__ = ["EvolutionaryController", "SAController"]


class EvolutionaryController:
    """The interface: `reset`, then `next_tokens` and `update` in turn."""

    def reset(self, range_table: Sequence[int], init_tokens: Sequence[int], constrain_func: Any = None) -> None:
        """Start from `init_tokens`. Token i stays below `range_table[i]`, and `constrain_func` vetoes lists."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def update(self, tokens: Sequence[int], reward: float) -> None:
        """Learn how good a list was."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def next_tokens(self) -> list[int]:
        """The list to try next."""
        raise NotImplementedError(f"{type(self).__name__} must define next_tokens")


class SAController(EvolutionaryController):
    """Simulated annealing, changing one token at a time."""

    def __init__(
        self,
        range_table: Sequence[int] | None = None,
        reduce_rate: float = 0.85,
        init_temperature: float = 1024,
        max_iter_number: int = 300,
    ) -> None:
        self._reduce_rate, self._init_temperature, self._attempts = reduce_rate, init_temperature, max_iter_number
        self._reward = self._max_reward = -math.inf
        self._best_tokens: list[int] | None = None
        self.reset(range_table or [], [0] * len(range_table or []))

    def reset(self, range_table: Sequence[int], init_tokens: Sequence[int], constrain_func: Any = None) -> None:
        self._range_table, self._tokens, self._temperature = range_table, list(init_tokens), self._init_temperature
        self._allows: Callable[[list[int]], bool] = constrain_func or (lambda tokens: True)

    def update(self, tokens: Sequence[int], reward: float) -> None:
        self._temperature *= self._reduce_rate
        if reward > self._reward or np.random.random() <= math.exp((reward - self._reward) / self._temperature):
            self._reward, self._tokens = reward, list(tokens)
        if reward > self._max_reward:
            self._max_reward, self._best_tokens = reward, list(tokens)

    def next_tokens(self, control_token: Sequence[int] | None = None) -> list[int]:
        """An allowed neighbour of the current list, or of `control_token`. If none is found, that list itself."""
        start = list(control_token or self._tokens)
        for _ in range(self._attempts):
            tokens, index = list(start), np.random.randint(len(start))
            if (size := int(self._range_table[index])) > 1:
                tokens[index] = (tokens[index] + np.random.randint(1, size)) % size
                if self._allows(tokens):
                    return tokens
        return start
