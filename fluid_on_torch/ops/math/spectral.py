"""Discrete Fourier transforms, and cutting signals into frames. `normalization` is NumPy's `norm`."""

from __future__ import annotations

import torch
from torch import Tensor, fft

from fluid_on_torch.ops.math.complex_numbers import complex_like, real_like
from fluid_on_torch.ops.schema import Long, Longs, Meta, Shape, like, op


def _resized(X: Meta, axis: int, size: int) -> Meta:
    shape = list(X.shape)
    shape[axis] = size
    return X._replace(shape=tuple(shape))


@op("fft_c2c", shape=like("X"), lod=None)
def fft_c2c(X: Tensor, *, axes: Longs, normalization: str, forward: bool) -> Tensor:
    """The transform of complex values, or its inverse."""
    return (fft.fftn if forward else fft.ifftn)(X, dim=axes, norm=normalization)


def _r2c_shape(X: Meta, axes: Longs, onesided: bool) -> Meta:
    size = X.shape[axes[-1]]
    return complex_like(_resized(X, axes[-1], size // 2 + 1 if onesided and size >= 0 else size))


@op("fft_r2c", shape=_r2c_shape, lod=None)
def fft_r2c(X: Tensor, *, axes: Longs, normalization: str, forward: bool, onesided: bool) -> Tensor:
    """The same of real values. With `onesided`, the last axis leaves out the half that mirrors the other."""
    ahead, back = (fft.rfftn, fft.ihfftn) if onesided else (fft.fftn, fft.ifftn)
    return (ahead if forward else back)(X, dim=axes, norm=normalization).resolve_conj()


def _c2r_shape(X: Meta, axes: Longs, last_dim_size: int) -> Meta:
    return real_like(_resized(X, axes[-1], last_dim_size or 2 * (X.shape[axes[-1]] - 1)))


@op("fft_c2r", shape=_c2r_shape, lod=None)
def fft_c2r(X: Tensor, *, axes: Longs, normalization: str, forward: bool, last_dim_size: Long = 0) -> Tensor:
    """The real transform of half a Hermitian signal."""
    sizes = [*(X.shape[axis] for axis in axes[:-1]), last_dim_size or 2 * (X.shape[axes[-1]] - 1)]
    return (fft.hfftn if forward else fft.irfftn)(X, sizes, axes, normalization)


def _frames_shape(X: Meta | Tensor, frame_length: int, hop_length: int, axis: int) -> Shape:
    length = X.shape[axis]
    if axis not in (0, -1) or hop_length <= 0 or frame_length <= 0 or 0 <= length < frame_length:
        raise ValueError(
            f"frames of {frame_length} at steps of {hop_length} can't be cut from axis {axis} of {list(X.shape)}"
        )
    count = -1 if length < 0 else 1 + (length - frame_length) // hop_length
    return (count, frame_length, *X.shape[1:]) if axis == 0 else (*X.shape[:-1], frame_length, count)


@op("frame", view_of=("X",), shape=_frames_shape, lod=None)
def frame(X: Tensor, *, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Overlapping windows: [..., frame_length, frames] along the last axis, or [frames, frame_length, ...]."""
    _frames_shape(X, frame_length, hop_length, axis)
    windows = X.unfold(axis, frame_length, hop_length)
    return windows.movedim(-1, 1) if axis == 0 else windows.transpose(-1, -2)


def _signal_shape(X: Meta, hop_length: int, axis: int) -> Shape:
    count, width = X.shape[:2] if axis == 0 else (X.shape[-1], X.shape[-2])
    length = -1 if min(count, width) < 0 else (count - 1) * hop_length + width
    return (length, *X.shape[2:]) if axis == 0 else (*X.shape[:-2], length)


@op("overlap_add", shape=_signal_shape, lod=None)
def overlap_add(X: Tensor, *, hop_length: int, axis: int = -1) -> Tensor:
    """The signal that has each of `frame`'s windows added back at its place."""
    windows = X.movedim((0, 1), (-2, -1)) if axis == 0 else X.transpose(-1, -2)
    *batch, count, width = windows.shape
    length = (count - 1) * hop_length + width
    places = torch.arange(length, device=X.device).unfold(0, width, hop_length).flatten()
    return X.new_zeros(*batch, length).index_add(-1, places, windows.flatten(-2)).movedim(-1, axis)
