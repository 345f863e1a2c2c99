"""Embedding tables whose rows come into being when their int64 keys are first used, as pslib's do."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

_SQUARES, _SHOWS = -2, -1


@dataclass(eq=False)
class KeyedTable:
    """One server's share of a table. A row holds `width` values, its sum of squared gradients, and its use count.

    The first `counters` values are the shows and clicks that the `cvm` op reads: their "gradients" are added to them.
    The others follow AdaGrad: value -= rate * g * sqrt(initial_g2sum / (initial_g2sum + squares)); squares += mean(g²).
    """

    width: int
    counters: int = 0
    learning_rate: float = 0.05
    initial_g2sum: float = 3.0
    initial_range: float = 1e-4
    weight_bounds: tuple[float, float] = (-10.0, 10.0)
    show_click_decay_rate: float = 0.98
    nonclk_coeff: float = 0.1
    click_coeff: float = 1.0
    delete_threshold: float = 0.8
    _positions: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.clear()
        self.confirm()

    def _find(self, keys: Tensor) -> Tensor:
        positions = self._positions
        found = [positions.setdefault(key, len(positions)) for key in keys.tolist()]
        if len(positions) > len(self._rows):
            fresh = torch.zeros(2 * len(positions) - len(self._rows), self.width + 2)
            fresh[:, self.counters : self.width].uniform_(-self.initial_range, self.initial_range)
            self._rows: Tensor = torch.cat([self._rows, fresh])
        return torch.tensor(found, dtype=torch.int64)

    def pull(self, keys: Tensor) -> Tensor:
        """The values [keys, width]."""
        positions = self._find(keys)
        return self._rows[positions, : self.width]

    def push(self, keys: Tensor, gradients: Tensor, uses: Tensor, scale: float) -> None:
        """Update distinct keys, from the sum of their gradients over the `uses` of each."""
        positions = self._find(keys)
        rows = self._rows[positions]
        rows[:, : self.counters] += gradients[:, : self.counters]
        step = gradients[:, self.counters :] * (scale / uses[:, None])
        rate = self.learning_rate * (self.initial_g2sum / (self.initial_g2sum + rows[:, _SQUARES, None])).sqrt()
        rows[:, self.counters : self.width].sub_(rate * step).clamp_(*self.weight_bounds)
        rows[:, _SQUARES] += step.square().mean(1)
        rows[:, _SHOWS] += uses
        self._rows[positions] = rows

    def size(self) -> int:
        return len(self._positions)

    def dump(self) -> tuple[Tensor, Tensor]:
        """The keys, and their whole rows."""
        return torch.tensor(list(self._positions), dtype=torch.int64), self._rows[: self.size()].clone()

    def restore(self, keys: Tensor, rows: Tensor) -> None:
        """Hold exactly what `dump` gave."""
        if rows.shape != (len(keys), self.width + 2):
            raise ValueError(f"the table needs rows of the shape {[len(keys), self.width + 2]}, got {list(rows.shape)}")
        self._positions, self._rows = {key: position for position, key in enumerate(keys.tolist())}, rows.clone()

    def clear(self) -> None:
        self.restore(torch.zeros(0, dtype=torch.int64), torch.zeros(0, self.width + 2))

    def shrink(self) -> None:
        """Decay the counts, and drop the keys whose score has fallen below `delete_threshold`."""
        keys, rows = self.dump()
        rows[:, [*range(self.counters), _SHOWS]] *= self.show_click_decay_rate
        clicks = rows[:, 1] if self.counters else 0
        kept = (rows[:, _SHOWS] - clicks) * self.nonclk_coeff + clicks * self.click_coeff >= self.delete_threshold
        self.restore(keys[kept], rows[kept])

    def confirm(self) -> None:
        """Make the present state the one that `revert` goes back to."""
        self._confirmed = self.dump()

    def revert(self) -> None:
        self.restore(*self._confirmed)
