"""`paddle.signal`: the short-time Fourier transform and its inverse."""

from __future__ import annotations

from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.complex_numbers import is_complex, real
from fluid_on_torch.framework.tensor.manipulation import concat, flip, tile, unsqueeze
from fluid_on_torch.framework.tensor.v2_operands import sizes_of
from fluid_on_torch.v2.fft import transform
from fluid_on_torch.v2.tensor.creation import ones, zeros

__all__ = ["frame", "istft", "overlap_add", "stft"]


def frame(x: Value, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None) -> Value:
    """Overlapping windows: [..., frame_length, frames] along the last axis, or [frames, frame_length, ...]."""
    return emit("frame", name=name, X=x, frame_length=frame_length, hop_length=hop_length, axis=axis)


def overlap_add(x: Value, hop_length: int, axis: int = -1, name: str | None = None) -> Value:
    """The signal that has each of `frame`'s windows added back at its place."""
    check_choice("overlap_add", "axis", axis, (0, -1))
    return emit("overlap_add", name=name, X=x, hop_length=hop_length, axis=axis)


def _window_column(window: Value | None, win_length: int | None, n_fft: int, like: Value) -> Value:
    """The window in the middle of a column [n_fft, 1]."""
    width = n_fft if win_length is None else win_length
    if window is None:
        window = ones([width], (real(like) if is_complex(like) else like).dtype)
    if list(window.shape) != [width] or not 0 < width <= n_fft:
        raise ValueError(f"the window must hold win_length={width} values, at most {n_fft}, got {list(window.shape)}")
    before = (n_fft - width) // 2
    return unsqueeze(emit("pad", X=window, paddings=[before, n_fft - width - before]), 1)


def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool = True,
    name: str | None = None,
) -> Value:
    """The spectra [batch, frequencies, frames] of the windows of signals [batch, length]. The batch is optional.

    Args:
        hop_length: The step between frames, by default a quarter of `n_fft`.
        win_length: The width of the window, by default `n_fft`.
        window: Its weights, by default ones.
        center: Pads both ends, so that frame t is centred on t · hop_length.
        normalized: Divides by √n_fft.
        onesided: Leaves out the mirrored frequencies of a real signal.
    """
    check_choice("stft", "pad_mode", pad_mode, ("reflect", "constant"))
    if center and (side := n_fft // 2):
        if pad_mode == "constant":
            ends = [zeros([*sizes_of(x)[:-1], side], x.dtype)] * 2
        elif 0 <= x.shape[-1] <= side:
            raise ValueError(f"stft: reflecting needs a signal longer than {side}, got the shape {list(x.shape)}")
        else:
            ends = [flip(x[..., 1 : side + 1], -1), flip(x[..., -side - 1 : -1], -1)]
        x = concat([ends[0], x, ends[1]], -1)
    frames = frame(x, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames * _window_column(window, win_length, n_fft, x)
    if onesided and is_complex(frames):
        raise AssertionError("stft: a complex signal or window needs onesided=False")
    return transform("rfft" if onesided else "fft", frames, None, [-2], "ortho" if normalized else "backward", name)


def istft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Value:
    """The signals whose `stft` with these settings is nearest to `x`, cut to `length`."""
    if x.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft) or (onesided and return_complex):
        raise AssertionError(
            f"istft: {x.shape[-2]} frequencies don't fit n_fft={n_fft}, {onesided=} and {return_complex=}"
        )
    hop, weights = n_fft // 4 if hop_length is None else hop_length, _window_column(window, win_length, n_fft, x)
    frames = transform("ifft" if return_complex else "irfft", x, [n_fft], [-2], "ortho" if normalized else "backward")
    start = n_fft // 2 * center
    kept = slice(start, -start or None) if length is None else slice(start, start + length)
    coverage = overlap_add(tile(weights * weights, [1, sizes_of(x)[-1]]), hop)[kept]
    if mode.eager and float(abs(coverage).min()) < 1e-11:
        raise ValueError("istft: the windows leave some samples uncovered, so the signal can't be recovered")
    return overlap_add(frames * weights, hop, name=name)[..., kept] / coverage
