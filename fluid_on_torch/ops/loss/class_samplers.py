"""Drawing classes for sampled losses.

With a seed, the draws are Paddle 1.8's: C++'s Mersenne twisters, restarted on every run. Without one they are torch's.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.mt19937 import Stream
from fluid_on_torch.ops.utils.segments import index_tensor

_U64 = np.uint64


@functools.lru_cache(8)
def _words(seed: int, count: int) -> np.ndarray:
    """The first values of `mt19937_64`, whose seed passes through 32 bits."""
    return Stream(seed % 2**32).words(count)


def uniform(classes: int, count: int, seed: int, device: torch.device) -> Tensor:
    """`count` draws from [0, classes)."""
    if not seed:
        return torch.randint(classes, (count,), device=device)
    return _seeded_uniform(classes, count, seed, device)


@functools.lru_cache(8)
def _seeded_uniform(classes: int, count: int, seed: int, device: torch.device) -> Tensor:
    # C++ would draw again after a word too large for any class, which is less likely than one in 2³².
    draws = np.minimum(_words(seed, count) // _U64((2**64 - 1) // classes), _U64(classes - 1))
    return index_tensor(draws.astype(np.int64), device)


def log_uniform(classes: int, count: int, seed: int, device: torch.device) -> Tensor:
    """`count` draws from [0, classes), by Zipf's law."""
    if seed:
        unit = torch.from_numpy(_words(seed, count) / 2.0**64).to(device)
    else:
        unit = torch.rand(count, dtype=torch.float64, device=device)
    return ((unit * float(np.float32(math.log(classes + 1)))).exp().long() - 1) % classes


def log_uniform_probability(ids: Tensor, classes: int) -> Tensor:
    """How likely `log_uniform` is to draw each id, in float32 as Paddle has it."""
    return (torch.log1p(1 / (ids.double() + 1)) / float(np.float32(math.log(classes + 1)))).float()


def distinct_log_uniform(classes: int, count: int, seed: int, device: torch.device) -> tuple[Tensor, int]:
    """The first `count` different draws of `log_uniform`, and how many draws that took."""
    if not 0 < count <= classes:
        raise ValueError(f"num_samples must lie in [1, {classes}], the number of classes, got {count}")
    draws = firsts = np.empty(0, np.int64)
    while len(firsts) < count:
        total = 2 * max(len(draws), count)
        more = log_uniform(classes, total, seed, torch.device("cpu")).numpy()[len(draws) :]
        draws = np.concatenate([draws, more])
        firsts = np.sort(np.unique(draws, return_index=True)[1])[:count]
    return torch.from_numpy(draws[firsts]).to(device), int(firsts[-1]) + 1


def _seeded_alias_draws(classes: int, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each draw takes a word of `mt19937` for the class, or more if it is too large, and two for the coin."""
    generator, step = np.random.RandomState(seed % 2**32), (2**32 - 1) // classes
    words = generator.randint(0, 2**32, 3 * count, np.uint32).astype(np.int64)
    while len(refused := np.flatnonzero(words[::3] >= step * classes)):
        words = np.append(np.delete(words, 3 * refused[0]), generator.randint(0, 2**32, 1, np.uint32))
    return words[::3] // step, (words[1::3] + words[2::3] * 2.0**32) / 2.0**64


def by_alias(aliases: Tensor, stay_probabilities: Tensor, count: int, seed: int) -> Tensor:
    """`count` draws by Walker's method: a uniform class, and then a coin between it and its alias."""
    classes, device = len(aliases), aliases.device
    if seed:
        ids, coins = (torch.from_numpy(array).to(device) for array in _seeded_alias_draws(classes, count, seed))
    else:
        ids, coins = uniform(classes, count, 0, device), torch.rand(count, device=device)
    others = aliases[ids].long()
    return torch.where((coins > stay_probabilities[ids]) & (others >= 0), others, ids)
