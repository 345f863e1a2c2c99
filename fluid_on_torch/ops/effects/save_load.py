"""The ops that save and load values, and the `feed` and `fetch` ops that mark a saved model's ends."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.serialization import atomic, tensor_format
from fluid_on_torch.core.values import Ragged, SparseRows, describe, map_tensors
from fluid_on_torch.ops.schema.attributes import Long, Longs
from fluid_on_torch.ops.schema.registry import op, open_op
from fluid_on_torch.ops.schema.shapes import unchanged

_OPTIONS: dict[str, Any] = {"shape": unchanged, "lod": None, "grad": False, "effect": True}


def marker() -> None:
    """Names an input or an output of a saved model, with its position in `col`. It computes nothing."""


open_op("feed", marker, grad=False)
open_op("fetch", marker, grad=False)


def _converted(value: Ragged, half: bool, device: torch.device) -> Ragged:
    data = value.data
    if isinstance(data, SparseRows):
        return Ragged(SparseRows(data.rows.to(device), data.value.to(device), data.height))
    return map_tensors(lambda tensor: tensor.to(device, torch.float16 if half else None), value)


def _write(file: Any, values: Sequence[Ragged], kinds: tuple[type, ...], half: bool) -> None:
    for value in values:
        if not isinstance(value.data, kinds):
            raise ValueError(f"{describe(value)} can't be saved in this format")
        tensor_format.write(file, _converted(value, half, torch.device("cpu")))


def _check_overwrite(file_path: str, overwrite: bool) -> None:
    if not overwrite and os.path.exists(file_path):
        raise ValueError(f"{file_path} exists, and overwrite is False")


@op("save", outputs=(), unused=("kLookupTablePath?",), reaches="write", **_OPTIONS)
def save(X: Ragged, *, file_path: str, overwrite: bool = True, save_as_fp16: bool = False) -> None:
    """Write a tensor or sparse rows to a file."""
    _check_overwrite(file_path, overwrite)
    with atomic.replacing(file_path) as file:
        _write(file, [X], (Tensor, SparseRows), save_as_fp16)


@op("save_combine", outputs="Y?", reaches="write", **_OPTIONS)
def save_combine(
    X: list[Ragged], *, file_path: str, overwrite: bool = True, save_as_fp16: bool = False, save_to_memory: bool = False
) -> bytes | None:
    """Write tensors, in order, to one file or else to the bytes Y."""
    if save_to_memory:
        _write(memory := io.BytesIO(), X, (Tensor,), save_as_fp16)
        return memory.getvalue()
    _check_overwrite(file_path, overwrite)
    with atomic.replacing(file_path) as file:
        _write(file, X, (Tensor,), save_as_fp16)
    return None


@op("load", reaches="read", **_OPTIONS)
def load(
    *,
    file_path: str,
    load_as_fp16: bool = False,
    seek: Long = -1,
    shape: Longs = (),
    operator: Any,
    device: torch.device,
) -> Ragged:
    """Read a value from a file. With `seek`, take only a piece of this `shape`, from that element on."""
    variable = operator._variable(operator.output("Out")[0])
    with tensor_format.reading(atomic.locate(file_path)) as reader:
        sparse = variable is not None and variable.type == VarType.SELECTED_ROWS
        value = reader.selected_rows() if sparse else reader.lod_tensor()
    if seek != -1 and not sparse:
        if not 0 <= seek <= value.data.numel() - math.prod(shape):
            raise reader.fault(f"it holds {describe(value)}, which has no piece {list(shape)} at element {seek}")
        value = Ragged(value.data.reshape(-1)[seek : seek + math.prod(shape)].reshape(shape))
    return _converted(value, load_as_fp16, device)


@op("load_combine", reaches="read", **_OPTIONS)
def load_combine(
    *,
    file_path: str,
    load_as_fp16: bool = False,
    model_from_memory: bool = False,
    operator: Any,
    device: torch.device,
) -> list[Ragged]:
    """Read all the tensors of one file. With `model_from_memory`, `file_path` is the file's contents."""
    source = file_path.encode(errors="surrogateescape") if model_from_memory else atomic.locate(file_path)
    with tensor_format.reading(source) as reader:
        return [_converted(reader.lod_tensor(), load_as_fp16, device) for _ in operator.output("Out")]
