"""Ops that draw random numbers. Where a seed applies they replay Paddle's stream, and otherwise they use torch's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import seeding
from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.mt19937 import shuffled
from fluid_on_torch.ops.schema import Ints, Longs, Meta, Ragged, Shape, like, op
from fluid_on_torch.ops.tensor.creation import SOURCE, batch_like_shape, batch_like_sizes, requested_shape
from fluid_on_torch.ops.utils import minstd
from fluid_on_torch.ops.utils.int_args import given_integers

_DRAW: dict[str, Any] = {**SOURCE, "random": True}
_ONE_INT64 = Meta((1,), torch.int64)
_TAIL = math.erfc(math.sqrt(2)) / 2  # The share of a normal distribution that lies beyond two deviations, on each side.


def _draws(kind: str, shape: Ints, seed: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Standard uniform or normal draws, in float32 at least. They may be a stream's own memory."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape must be fully known, got {list(shape)}")
    dtype = torch.promote_types(dtype, torch.float32)
    if stream := seeding.stream(seed, device):
        values = getattr(stream, kind)(math.prod(shape), np.float64 if dtype is torch.float64 else np.float32)
        return torch.from_numpy(values).reshape(shape).to(device)
    if seed == 0:
        return (torch.rand if kind == "uniform" else torch.randn)(tuple(shape), dtype=dtype, device=device)
    return getattr(minstd, kind)(seed, math.prod(shape), dtype).reshape(shape).to(device)


@op("uniform_random", shape=requested_shape, **_DRAW)
def uniform_random(
    ShapeTensor: Tensor | None = None,
    ShapeTensorList: list[Tensor] | None = None,
    *,
    shape: Longs = (),
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    dtype: int = 5,
    device: torch.device,
) -> Tensor:
    """Draws from [min, max). The first `diag_num` of every `diag_step + 1`-th element are `diag_val` instead."""
    if min > max:
        raise ValueError(f"min must not exceed max, got {min} and {max}")
    draws = _draws("uniform", given_integers(shape, ShapeTensor, ShapeTensorList), seed, TORCH[dtype], device)
    values = (draws * (max - min)).add_(min)
    if diag_num > 0:
        diagonal = values.view(-1)[:: diag_step + 1]
        if len(diagonal) < diag_num:
            raise ValueError(f"a diagonal of step {diag_step} has {len(diagonal)} elements, but diag_num is {diag_num}")
        diagonal[:diag_num] = diag_val
    return values.to(TORCH[dtype])


@op("uniform_random_batch_size_like", shape=batch_like_shape, **_DRAW)
def uniform_random_batch_size_like(
    Input: Tensor,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    dtype: int = 5,
    device: torch.device,
) -> Tensor:
    """`uniform_random`, with one size taken from Input."""
    shape = batch_like_sizes(Ragged(Input), shape, input_dim_idx, output_dim_idx)
    diagonal: dict[str, Any] = {"diag_num": diag_num, "diag_step": diag_step, "diag_val": diag_val}
    return uniform_random(shape=shape, min=min, max=max, seed=seed, dtype=dtype, device=device, **diagonal)


@op("gaussian_random", shape=requested_shape, **_DRAW)
def gaussian_random(
    ShapeTensor: Tensor | None = None,
    ShapeTensorList: list[Tensor] | None = None,
    *,
    shape: Longs = (),
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: int = 5,
    device: torch.device,
) -> Tensor:
    """Draws from a normal distribution."""
    draws = _draws("normal", given_integers(shape, ShapeTensor, ShapeTensorList), seed, TORCH[dtype], device)
    return (draws * std).add_(mean).to(TORCH[dtype])


@op("gaussian_random_batch_size_like", shape=batch_like_shape, **_DRAW)
def gaussian_random_batch_size_like(
    Input: Tensor,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: int = 5,
    device: torch.device,
) -> Tensor:
    """`gaussian_random`, with one size taken from Input."""
    shape = batch_like_sizes(Ragged(Input), shape, input_dim_idx, output_dim_idx)
    return gaussian_random(shape=shape, mean=mean, std=std, seed=seed, dtype=dtype, device=device)


@op("truncated_gaussian_random", shape=lambda shape: shape, **_DRAW)
def truncated_gaussian_random(
    *, shape: Ints, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: int = 5, device: torch.device
) -> Tensor:
    """Normal draws within two deviations of the mean, by inverting the distribution function."""
    share = (_draws("uniform", shape, seed, TORCH[dtype], device) * (1 - 2 * _TAIL)).add_(_TAIL)
    return share.mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2) * std).add_(mean).to(TORCH[dtype])


def _randint_shape(shape: Longs, ShapeTensor: Meta | None, ShapeTensorList: list[Meta] | None, dtype: int) -> Meta:
    return Meta(requested_shape(shape, ShapeTensor, ShapeTensorList), TORCH[dtype])


@op("randint", shape=_randint_shape, **_DRAW)
def randint(
    ShapeTensor: Tensor | None = None,
    ShapeTensorList: list[Tensor] | None = None,
    *,
    shape: Longs = (),
    low: int,
    high: int,
    dtype: int = 3,
    seed: int = 0,
    device: torch.device,
) -> Tensor:
    """Integers from [low, high)."""
    if low >= high:
        raise ValueError(f"low must be less than high, got {low} and {high}")
    shape = tuple(given_integers(shape, ShapeTensor, ShapeTensorList))
    if stream := seeding.stream(seed, device):
        return (
            torch.from_numpy(stream.integers(math.prod(shape), high - low) + low).view(shape).to(device, TORCH[dtype])
        )
    if seed == 0:
        return torch.randint(low, high, shape, dtype=TORCH[dtype], device=device)
    return (minstd.integers(seed, math.prod(shape), high - low) + low).reshape(shape).to(device, TORCH[dtype])


@op("randperm", shape=lambda n, dtype: Meta((n,), TORCH[dtype]), **_DRAW)
def randperm(*, n: int, dtype: int = 3, seed: int = 0, device: torch.device) -> Tensor:
    """The numbers below n, in random order."""
    if stream := seeding.stream(seed, device):
        return torch.from_numpy(np.array(stream.permutation(n), np.int64)).to(device, TORCH[dtype])
    if seed == 0:
        return torch.randperm(n, dtype=TORCH[dtype], device=device)
    partners = [0] + [draw % bound for bound, draw in zip(range(2, n + 1), minstd.c_rand(seed))]
    return torch.tensor(shuffled(partners[:n]), dtype=TORCH[dtype], device=device)


@op("seed", shape=lambda: Meta((1,), torch.int32), **_DRAW)
def new_seed(*, seed: int = 0) -> Tensor:
    """The given seed, or else a fresh one, for ops that must repeat their draws within a step."""
    return torch.tensor([seed], dtype=torch.int32) if seed else torch.randint(1, 2**31, (1,), dtype=torch.int32)


@op("sampling_id", shape=lambda X: Meta(X.shape[:1], torch.int64), grad=False, random=True)
def sampling_id(X: Tensor, *, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Tensor:
    """For each row of probabilities X [batch, classes], the class in which a draw from [min, max) falls."""
    if X.ndim != 2 or min >= max:
        raise ValueError(f"X must be a matrix and min less than max, got {list(X.shape)}, {min} and {max}")
    passed = X.cumsum(1) > _draws("uniform", (X.shape[0], 1), seed, X.dtype, X.device) * (max - min) + min
    passed[:, -1] = True
    return passed.byte().argmax(1)


@op("bernoulli", shape=like("X"), **_DRAW)
def bernoulli(X: Tensor) -> Tensor:
    """One with probability X, and otherwise zero."""
    if not seeding.stream(0, X.device):
        return torch.bernoulli(X)
    if not ((X >= 0) & (X <= 1)).all():
        raise ValueError(f"probabilities must lie in [0, 1], got some from {float(X.min())} to {float(X.max())}")
    return (_draws("uniform", X.shape, 0, X.dtype, X.device) < X).to(X.dtype)


def _classes_in_turn(weights: Tensor, draws: Tensor, replacement: bool) -> Tensor:
    """Where each row's draws fall in its distribution function. Without replacement, a class then leaves it."""
    if not ((weights >= 0).all() and (weights.sum(-1) > 0).all()):
        raise ValueError("the weights must not be negative, and each row needs a positive one")
    edges = torch.from_numpy(weights.numpy().cumsum(-1))  # torch would add them up in float64.
    edges = edges / edges[..., -1:]
    if replacement:
        return torch.searchsorted(edges, draws)
    classes, chosen = torch.arange(edges.shape[-1]), []
    for draw in draws.split(1, -1):
        edges[..., -1] = 1
        chosen.append(torch.searchsorted(edges, draw.contiguous()))
        share = edges.diff(dim=-1, prepend=torch.zeros_like(draw)).gather(-1, chosen[-1])
        edges = (edges - share * (classes >= chosen[-1])) / (1 - share)
    return torch.cat(chosen, -1)


@op("multinomial", shape=lambda X, num_samples: Meta((*X.shape[:-1], num_samples), torch.int64), **_DRAW)
def multinomial(X: Tensor, *, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """Classes drawn in proportion to the weights X [..., classes]."""
    if not replacement and (fewest := int(X.count_nonzero(-1).min())) < num_samples:
        raise ValueError(f"{num_samples} samples without replacement need as many positive weights, got {fewest}")
    if seeding.stream(0, X.device):
        draws = _draws("uniform", (*X.shape[:-1], num_samples), 0, X.dtype, X.device)
        return _classes_in_turn(X.detach().to(draws.dtype), draws, replacement)
    return torch.multinomial(X, num_samples, replacement)


def _random_crop_shapes(X: Meta, shape: Ints) -> dict[str, Shape | Meta]:
    kept = len(X.shape) - len(shape)
    if kept < 0 or any(0 <= size < cropped for size, cropped in zip(X.shape[kept:], shape)):
        raise ValueError(f"the shape {list(shape)} must fit in the last axes of X {list(X.shape)}")
    return {"Out": (*X.shape[:kept], *shape), "SeedOut": _ONE_INT64}


@op("random_crop", outputs=("Out", "SeedOut"), shape=_random_crop_shapes, may_be_unset=("Seed",), **SOURCE)
def random_crop(X: Tensor, Seed: Tensor | None = None, *, shape: Ints, startup_seed: int = 0) -> tuple[Tensor, Tensor]:
    """A window of `shape` from the last axes, placed anew for each item; and the seed for the next run."""
    _random_crop_shapes(Meta(X.shape), shape)
    engine = minstd.Engine(startup_seed if Seed is None else int(Seed))
    kept = X.ndim - len(shape)
    windows = []
    for item in X.reshape(-1, *X.shape[kept:]):
        starts = [engine.below(size - cropped + 1) for size, cropped in zip(item.shape, shape)]
        windows.append(item[tuple(slice(start, start + cropped) for start, cropped in zip(starts, shape))])
    return torch.stack(windows).reshape(*X.shape[:kept], *shape), torch.tensor([engine.draw()])


@op(
    "shuffle_batch",
    view_of=("X",),
    outputs=("Out", "ShuffleIdx", "SeedOut"),
    shape=lambda X: {"Out": X, "ShuffleIdx": Meta((-1,), torch.int64), "SeedOut": _ONE_INT64},
    grad=("X",),
    grad_reads=("ShuffleIdx",),
    may_be_unset=("Seed",),
)
def shuffle_batch(X: Tensor, Seed: Tensor | None = None, *, startup_seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of X [..., width] in random order, where each went, and the seed for the next run."""
    engine = minstd.Engine(startup_seed if Seed is None else int(Seed), multiplier=16807)
    rows = X.reshape(-1, X.shape[-1])
    partners = [position and engine.below(position + 1) for position in range(len(rows))]
    places = torch.tensor(shuffled(partners), dtype=torch.int64, device=X.device)
    return rows[places.argsort()].reshape(X.shape), places, torch.tensor([engine.draw()])
