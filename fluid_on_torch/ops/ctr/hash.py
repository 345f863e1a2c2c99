"""Ops that hash ids. xxHash is written over NumPy arrays, since its libraries take one key per call."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Long, Meta, Ragged, op
from fluid_on_torch.ops.utils.segments import host_integers, offsets_from, ranges, segments_of

_PRIMES_32 = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1], np.uint32)
_PRIMES_64 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)


def _rotated(x: np.ndarray, bits: int) -> np.ndarray:
    return x << x.dtype.type(bits) | x >> x.dtype.type(8 * x.itemsize - bits)


def _stirred(state: Any, word: np.ndarray, primes: np.ndarray) -> np.ndarray:
    return _rotated(state + word * primes[1], 31 if word.itemsize == 8 else 13) * primes[0]


def _striped(words: np.ndarray, seeds: np.ndarray, primes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The state after each key's whole groups of four words, and the four lanes that it was made of."""
    if len(words) < 4:
        return seeds + primes[4], []
    lanes = [seeds + primes[0] + primes[1], seeds + primes[1], seeds, seeds - primes[0]]
    for index in range(len(words) // 4 * 4):
        lanes[index % 4] = _stirred(lanes[index % 4], words[index], primes)
    return np.add.reduce(list(map(_rotated, lanes, (1, 7, 12, 18))), dtype=seeds.dtype), lanes


def _avalanched(state: np.ndarray, shifts: tuple[int, int, int], primes: np.ndarray) -> np.ndarray:
    first, second, third = map(state.dtype.type, shifts)
    state = (state ^ state >> first) * primes[1]
    state = (state ^ state >> second) * primes[2]
    return state ^ state >> third


def _words(keys: np.ndarray, dtype: Any) -> np.ndarray:
    """The whole words of each row's bytes, as [words, keys, 1]."""
    raw, size = np.ascontiguousarray(keys).view(np.uint8), np.dtype(dtype).itemsize
    return raw[:, : raw.shape[1] // size * size].copy().view(dtype).T[..., None]


def xxhash32(keys: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """XXH32 of each row of 4-byte or 8-byte numbers under each seed: [keys, seeds]."""
    words, primes = _words(keys, np.uint32), _PRIMES_32
    state = _striped(words, seeds.astype(np.uint32), primes)[0] + np.uint32(4 * len(words))
    for word in words[len(words) // 4 * 4 :]:
        state = _rotated(state + word * primes[2], 17) * primes[3]
    return _avalanched(state, (15, 13, 16), primes)


def xxhash64(keys: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """XXH64 of each row of 4-byte or 8-byte numbers under each seed: [keys, seeds]."""
    words, primes, size = _words(keys, np.uint64), _PRIMES_64, keys.shape[1] * keys.itemsize
    state, lanes = _striped(words, seeds.astype(np.uint64), primes)
    for lane in lanes:
        state = (state ^ _stirred(np.uint64(0), lane, primes)) * primes[0] + primes[3]
    state = state + np.uint64(size)
    for word in words[len(words) // 4 * 4 :]:
        state = _rotated(state ^ _stirred(np.uint64(0), word, primes), 27) * primes[0] + primes[3]
    if size % 8:
        state = _rotated(state ^ _words(keys, np.uint32)[-1].astype(np.uint64) * primes[0], 23) * primes[1] + primes[2]
    return _avalanched(state, (33, 29, 32), primes)


@op(
    "hash",
    shape=lambda X, num_hash: (*X.shape[:-1], num_hash, 1),
    grad=False,
    ignore=("@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",),
)
def hash_rows(X: Tensor, *, num_hash: int = 1, mod_by: Long = 100000) -> Tensor:
    """XXH64 of each row of X [..., width] under the seeds below `num_hash`, modulo `mod_by`: [..., num_hash, 1]."""
    if X.dtype not in (torch.int32, torch.int64) or mod_by <= 0:
        raise ValueError(f"X must be int32 or int64 and mod_by positive, got {X.dtype} and {mod_by}")
    hashes = xxhash64(X.reshape(-1, X.shape[-1]).cpu().numpy(), np.arange(num_hash)) % np.uint64(mod_by)
    return torch.from_numpy(hashes.astype(np.int64)).to(X).reshape(*X.shape[:-1], num_hash, 1)


def _c_rand_r(seed: int) -> Iterator[int]:
    """What glibc's `rand_r` yields: 31 bits from three steps of a linear congruential generator."""
    while True:
        value = 0
        for bits in (11, 10, 10):
            seed = (seed * 1103515245 + 12345) % 2**32
            value = value << bits | (seed >> 16) % 2**bits
        yield value


def _pyramid_shape(X: Meta, W: Meta, num_emb: int, space_len: int, rand_len: int) -> dict[str, Meta]:
    if rand_len <= 0 or num_emb % rand_len:
        raise ValueError(f"num_emb must be a multiple of rand_len, got {num_emb} and {rand_len}")
    if tuple(W.shape) != (space_len + rand_len, 1):
        raise ValueError(f"W must be [space_len + rand_len, 1] = [{space_len + rand_len}, 1], got {list(W.shape)}")
    return {
        "Out": Meta((-1, num_emb), W.dtype, 1),
        "DropPos": Meta((-1, 1), torch.int32),
        "X_Temp_Out": Meta(X.shape, torch.float32),
    }


@op(
    "pyramid_hash",
    view_of=("X",),
    outputs=("Out", "DropPos", "X_Temp_Out"),
    shape=_pyramid_shape,
    grad=False,
    ignore=("lr", "distribute_update_vars"),
)
def pyramid_hash(
    X: Ragged,
    W: Tensor,
    WhiteList: Tensor | None = None,
    BlackList: Tensor | None = None,
    *,
    num_emb: int = 0,
    space_len: int = 0,
    pyramid_layer: int = 2,
    rand_len: int = 0,
    drop_out_percent: float = 0.0,
    is_training: int = 0,
    use_filter: bool = True,
    white_list_len: int = 0,
    black_list_len: int = 0,
    seed: int = 0,
) -> tuple[Ragged, Tensor, Tensor]:
    """An embedding for each n-gram of 2 to `pyramid_layer` ids, pieced together from the runs of W that it hashes to.

    Training drops n-grams, and inference multiplies by `drop_out_percent`. A sequence left with none gets a zero row.
    """
    if use_filter and (white_list_len or black_list_len):
        raise NotImplementedError("use_filter with a white or a black list is not supported")
    _pyramid_shape(Meta(X.data.shape), Meta(W.shape), num_emb, space_len, rand_len)
    batch, sizes = segments_of(X, "X"), np.arange(2, pyramid_layer + 1)
    counts = np.maximum(batch.host_lengths[:, None] - sizes + 1, 0).ravel()
    starts = ranges(batch.host_starts.repeat(len(sizes)), counts)
    widths, kept = np.tile(sizes, batch.count).repeat(counts), np.ones(len(starts), bool)
    if is_training:
        draws = np.fromiter(islice(_c_rand_r(seed), len(starts)), np.float32)
        kept = draws / np.float32(2**31) >= np.float32(drop_out_percent)
    starts, widths = starts[kept], widths[kept]
    ids = host_integers(X.data).astype(np.float32)  # Paddle hashes the bytes of the ids as floats.
    pieces = np.empty((len(starts), num_emb // rand_len), np.int64)
    for size in sizes:
        keys = ids[starts[widths == size, None] + np.arange(size)]
        pieces[widths == size] = xxhash32(keys, np.arange(0, num_emb, rand_len)) % space_len
    found = W.reshape(-1).unfold(0, rand_len, 1)[batch.tensor(pieces)].flatten(1)
    lengths = np.bincount(batch.host_ids[starts], minlength=batch.count)
    offsets = offsets_from(np.maximum(lengths, 1))
    places = batch.tensor(ranges(np.array(offsets[:-1], np.int64), lengths))
    out = W.new_zeros(offsets[-1], num_emb).index_copy(0, places, found if is_training else found * drop_out_percent)
    return Ragged(out, (offsets,)), batch.tensor(kept.astype(np.int32)[:, None]), X.data.float()
