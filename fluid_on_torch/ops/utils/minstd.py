"""The random streams of Paddle 1.8's CPU kernels: C++'s `minstd_rand` and the distributions built on it.

A seeded op restarts its stream on every run, so recent streams are kept. The tensors returned are flat, on the CPU,
and may share that memory: never write to them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

MODULUS = 2**31 - 1
MULTIPLIER = 48271
_SPAN = MODULUS - 1  # How many different values the generator yields.
_CACHE_BYTES = 128 * 2**20
_CACHE_STREAMS = 256

_cache: dict[tuple[Any, ...], np.ndarray] = {}
_cache_lock = threading.Lock()


def _kept(make: Callable[[int, int, Any], np.ndarray], seed: int, count: int, dtype: torch.dtype) -> Tensor:
    """The first `count` draws of a stream. Only the longest run of each is kept, since it holds the shorter ones."""
    precision = np.float64 if dtype is torch.float64 else np.float32
    key = (make, seed, precision)
    with _cache_lock:
        values = _cache.pop(key, None)
        grown = values is None or len(values) < count
        if values is None or grown:
            values = make(seed, count, precision)
        if values.nbytes <= _CACHE_BYTES:
            _cache[key] = values
        while grown and (len(_cache) > _CACHE_STREAMS or sum(kept.nbytes for kept in _cache.values()) > _CACHE_BYTES):
            del _cache[next(iter(_cache))]
    return torch.from_numpy(values[:count]).to(dtype)


def raw(seed: int, count: int, multiplier: int = MULTIPLIER) -> np.ndarray:
    """The generator's first `count` values, as int64 in [1, 2³¹ - 2]: x ← multiplier · x mod 2³¹ - 1."""
    values = np.empty(count, np.int64)
    values[:1] = (seed % 2**32 % MODULUS or 1) * multiplier % MODULUS
    known = 1
    while known < count:
        following = values[known : 2 * known]
        np.multiply(values[: len(following)], pow(multiplier, known, MODULUS), out=following)
        following -= following // MODULUS * MODULUS  # NumPy vectorises division by a constant, but not `%`.
        known *= 2
    return values


def _uniform(seed: int, count: int, precision: Any) -> np.ndarray:
    if precision is np.float32:
        values = (raw(seed, count) - 1).astype(np.float32) / np.float32(_SPAN)
    else:  # One draw has too few bits for a double.
        low, high = (raw(seed, 2 * count) - 1).astype(np.float64).reshape(count, 2).T
        values = (low + high * _SPAN) / float(_SPAN**2)
    return np.minimum(values, np.nextafter(precision(1), precision(0)), out=values)


def _normal(seed: int, count: int, precision: Any) -> np.ndarray:
    pairs = int(count * 0.65) + 16  # A share π/4 of the pairs falls inside the circle.
    while True:
        points = (_uniform(seed, 2 * pairs, precision) * 2 - 1).reshape(pairs, 2)
        radius = points[:, 0] * points[:, 0] + points[:, 1] * points[:, 1]
        inside = (radius <= 1) & (radius > 0)
        if 2 * np.count_nonzero(inside) >= count:
            radius = radius[inside]
            return (points[inside][:, ::-1] * np.sqrt(-2 * np.log(radius) / radius)[:, None]).ravel()
        pairs *= 2


def uniform(seed: int, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`count` draws from [0, 1). Types narrower than float32 get its draws, rounded."""
    return _kept(_uniform, seed, count, dtype)


def normal(seed: int, count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`count` draws from the standard normal distribution, by the polar method."""
    return _kept(_normal, seed, count, dtype)


def integers(seed: int, count: int, bound: int) -> Tensor:
    """`count` int64 draws from [0, bound), as `uniform_int_distribution` makes them."""
    if not 0 < bound < _SPAN:
        raise NotImplementedError(f"seeded integers can span from 1 to {_SPAN - 1} values, got {bound}")
    tries = count + 16
    while True:
        values = (raw(seed, tries) - 1) // ((_SPAN - 1) // bound)
        values = values[values < bound]
        if len(values) >= count:
            return torch.from_numpy(values[:count])
        tries *= 2


class Engine:
    """The same generator, a draw at a time, for algorithms in which each draw depends on the ones before."""

    def __init__(self, seed: int, multiplier: int = MULTIPLIER) -> None:
        self.state, self.multiplier = seed % 2**64 % MODULUS or 1, multiplier

    def draw(self) -> int:
        """The next value, in [1, 2³¹ - 2]."""
        self.state = self.state * self.multiplier % MODULUS
        return self.state

    def below(self, bound: int) -> int:
        """An integer in [0, bound)."""
        while (value := (self.draw() - 1) // ((_SPAN - 1) // bound)) >= bound:
            pass
        return value


def c_rand(seed: int) -> Iterator[int]:
    """What glibc's `rand()` yields after `srand(seed)`: a lagged Fibonacci sequence, less its first 310 terms."""
    signed = (seed + 2**31) % 2**32 - 2**31 or 1
    words = [signed] + [signed * pow(16807, index, MODULUS) % MODULUS for index in range(1, 31)]
    position = 34
    while True:
        words[position % 31] = word = (words[position % 31] + words[(position - 3) % 31]) % 2**32
        if position >= 344:
            yield word >> 1
        position += 1
