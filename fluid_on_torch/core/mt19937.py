"""The random stream of Paddle 2's CPU kernels: C++'s `mt19937_64`, and libstdc++'s distributions over it.

Each method takes exactly as many words as C++ does, since whatever is drawn next depends on that.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

_WORDS = 312
_CHUNK = 1 << 15  # Words at a time, so that they are still in the cache when they are converted.
_LOW_32, _LOW_64 = 2**32 - 1, 2**64 - 1


def _key_by_sequence(seed: int) -> np.ndarray:
    """The state that `std::seed_seq{seed}` generates. It keeps the low 32 bits of the seed."""
    size, near, far = 2 * _WORDS, 306, 317
    words = [0x8B8B8B8B] * size
    for k in range(size):
        mixed = words[k] ^ words[(k + near) % size] ^ words[k - 1]
        first = 1664525 * (mixed ^ mixed >> 27)
        second = first + (1 if k == 0 else k + seed if k == 1 else k)
        words[(k + near) % size] = (words[(k + near) % size] + first) & _LOW_32
        words[(k + far) % size] = (words[(k + far) % size] + second) & _LOW_32
        words[k] = second & _LOW_32
    for k in range(size):
        mixed = (words[k] + words[(k + near) % size] + words[k - 1]) & _LOW_32
        first = 1566083941 * (mixed ^ mixed >> 27) & _LOW_32
        words[(k + near) % size] ^= first
        words[k] = second = (first - k) & _LOW_32
        words[(k + far) % size] ^= second
    return np.array(words, "<u4").view("<u8")


@functools.lru_cache(256)
def _key_by_value(seed: int) -> np.ndarray:
    """The state after `mt19937_64::seed(seed)`."""
    words = [seed & _LOW_64]
    for index in range(1, _WORDS):
        words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + index) & _LOW_64)
    return np.array(words, np.uint64)


def shuffled(partners: list[int]) -> list[int]:
    """0, 1, 2, ... after each in turn has changed places with its partner."""
    order = list(range(len(partners)))
    for position, partner in enumerate(partners):
        order[position], order[partner] = order[partner], order[position]
    return order


class Stream:
    """One engine. `paddle.seed` starts it through a seed sequence, and an op with a seed of its own directly."""

    def __init__(self, seed: int, by_sequence: bool = False) -> None:
        from randomgen import MT64  # Slow to import, and most runs of Paddle 1.8's code never need it.

        self._engine = MT64(0)
        key = _key_by_sequence(seed) if by_sequence else _key_by_value(seed)
        self.state = {**self._engine.state, "state": {"key": key, "pos": _WORDS}}

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the next draws depend on."""
        return dict(self._engine.state)

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._engine.state = state

    def words(self, count: int) -> np.ndarray:
        """The next `count` values, as uint64."""
        return np.asarray(self._engine.random_raw(count))

    def uniform(self, count: int, precision: Any = np.float32) -> np.ndarray:
        """Draws from [0, 1), a word each."""
        values = np.empty(count, precision)
        for start in range(0, count, _CHUNK):
            part = values[start : start + _CHUNK]
            words = self.words(len(part))
            # Signed integers convert much faster. The lowest bit is folded in, so that the rounding is the same.
            part[:] = (words >> np.uint64(1) | words & np.uint64(1)).view(np.int64)
            part *= precision(2.0**-63)
        return np.minimum(values, np.nextafter(precision(1), precision(0)), out=values)

    def at_least(self, count: int, share: float) -> np.ndarray:
        """`uniform(count) >= share` for a share in (0, 1), without making the floats."""
        edge = np.float32(share)
        threshold = np.uint64(int((float(edge) + float(np.nextafter(edge, np.float32(0)))) * 2.0**63))
        passed = np.empty(count, np.bool_)
        for start in range(0, count, _CHUNK):
            part = passed[start : start + _CHUNK]
            np.greater_equal(self.words(len(part)), threshold, out=part)
        return passed

    def normal(self, count: int, precision: Any = np.float32) -> np.ndarray:
        """Standard normal draws, by the polar method. Of an odd count, the last pair's second value is lost."""
        pairs, done = np.empty(((count + 1) // 2, 2), precision), 0
        while done < len(pairs):
            points = self.uniform(2 * min(len(pairs) - done, _CHUNK // 2), precision) * 2 - 1
            x, y = points[0::2], points[1::2]
            radius = x * x + y * y
            inside = np.flatnonzero((radius <= 1) & (radius > 0))
            radius, part = radius[inside], pairs[done : done + len(inside)]
            factor = np.sqrt(-2 * np.log(radius) / radius)
            part[:, 0], part[:, 1] = y[inside] * factor, x[inside] * factor
            done += len(inside)
        return pairs.reshape(-1)[:count]

    def integers(self, count: int, bound: int) -> np.ndarray:
        """int64 draws from [0, bound). A word beyond the last whole multiple is drawn again."""
        values = np.empty(0, np.uint64)
        while len(values) < count:
            more = self.words(count - len(values)) // np.uint64(_LOW_64 // bound)
            values = np.concatenate([values, more[more < np.uint64(bound)]])
        return values.view(np.int64)

    def permutation(self, count: int) -> list[int]:
        """`std::shuffle` of the numbers below `count`, which gets the partners of two positions from one word."""
        head = [0] if count % 2 else [0, *self.integers(min(count, 1), 2).tolist()]
        sizes = np.arange(len(head) + 1, count, 2, dtype=np.uint64)
        following = sizes + np.uint64(1)
        bounds = sizes * following
        # C++ would draw again after a word beyond the bound, which happens once in 2⁶⁴ / count² words.
        both = np.minimum(self.words(len(sizes)) // (np.uint64(_LOW_64) // bounds), bounds - np.uint64(1))
        return shuffled((head + np.stack(np.divmod(both, following), 1).ravel().tolist())[:count])

    def _unit(self) -> float:
        return min(int(self._engine.random_raw()) / 2.0**64, 1 - 2.0**-53)

    def poisson(self, mean: float) -> int:
        """One draw: by multiplying uniform draws below a mean of 12, and from there by Devroye's rejection method."""
        if mean >= 12:
            return self._poisson_by_rejection(mean)
        count, product, floor = 0, self._unit(), math.exp(-mean)
        while product > floor:
            count, product = count + 1, product * self._unit()
        return count

    def _poisson_by_rejection(self, mean: float) -> int:
        """Devroye (1986), X.3.3. The envelope is two half normals, three cells and an exponential tail."""
        mode = math.floor(mean)
        reach = math.floor(max(6.0, min(mode, math.sqrt(2 * mode * math.log(32 * mode / (math.pi / 4))))) + 0.5)
        span, root = 2 * mode + reach, math.sqrt(math.pi / 2)
        left = math.sqrt(mode) * root
        right = left + math.sqrt(span / 2) * math.exp(1 / span) * root
        cells = right + 2 + math.exp(1 / 78)
        total = cells + 2 * span * math.exp(-reach / span * (1 + reach / 2)) / reach
        normals: list[float] = []
        while True:
            place, slack = total * self._unit(), -math.log(1 - self._unit())
            if place <= right:
                normals = normals or self.normal(2, np.float64).tolist()
                normal = abs(normals.pop(0))
                is_left = place <= left
                step = (
                    math.floor(-normal * math.sqrt(mode) - 1)
                    if is_left
                    else math.ceil(1 + normal * math.sqrt(span / 2))
                )
                if not -mode <= step <= reach:
                    continue
                height = 1 + normal * math.sqrt(span / 2)
                envelope = -normal * normal / 2 if is_left else height * (2 - height) / span
            elif place <= cells:
                step = -1 if place <= right + 1 else 0 if place <= right + 2 else 1
                envelope = 1 / 78 if step == 1 else 0.0
            else:
                height = reach - math.log(1 - self._unit()) * 2 * span / reach
                step, envelope = math.ceil(height), -reach / span * (1 + height / 2)
            if envelope - slack - step * math.log(mean) <= math.lgamma(mode + 1) - math.lgamma(step + mode + 1):
                return mode + step
