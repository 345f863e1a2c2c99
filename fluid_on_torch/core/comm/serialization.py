"""Values as bytes: JSON for the structure and raw memory for tensors and arrays. Nothing is pickled."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import SparseRows

_ALIGNMENT = 16
_DTYPES = {
    str(dtype): dtype
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()  # noqa: SIM905
    for dtype in [getattr(torch, name)]
}


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def _raw(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def pack(value: Any) -> Tensor:
    """A uint8 copy of nested lists, tuples and dicts of numbers, strings, bytes, arrays, tensors and sparse rows.

    Its first two int64 are its whole length and that of its JSON.
    """
    parts: list[Tensor] = []

    def describe(item: Any) -> Any:
        if isinstance(item, Tensor):
            parts.append(item.detach().cpu().flatten().contiguous().view(torch.uint8) if item.numel() else _raw(b""))
            return {"tensor": [str(item.dtype), list(item.shape)]}
        if isinstance(item, (bytes, np.ndarray)):
            is_array = isinstance(item, np.ndarray)
            return {"array" if is_array else "bytes": describe(torch.tensor(item.copy()) if is_array else _raw(item))}  # type: ignore[union-attr,arg-type]
        if isinstance(item, (list, tuple)):
            kind = "rows" if isinstance(item, SparseRows) else "tuple" if isinstance(item, tuple) else "list"
            return {kind: [describe(part) for part in item]}
        if isinstance(item, dict):
            return {"dict": [describe(pair) for pair in item.items()]}
        if item is None or isinstance(item, (int, float, str, np.generic)):
            return item.item() if isinstance(item, np.generic) else item
        raise TypeError(f"a {type(item).__name__} can't be sent: only numbers, text, arrays, and containers of them")

    text = json.dumps(describe(value)).encode()
    body = [piece for part in (_raw(text), *parts) for piece in (part, part.new_zeros(_padding(len(part))))]
    return torch.cat([torch.tensor([_ALIGNMENT + sum(map(len, body)), len(text)]).view(torch.uint8), *body])


def length_of(packed: Tensor) -> int:
    """The whole length of a message, from its start."""
    return int(packed[:8].view(torch.int64))


def unpack(packed: Tensor) -> Any:
    """What `pack` was given. Tensors are views of `packed`."""
    position = _ALIGNMENT

    def take(size: int) -> Tensor:
        nonlocal position
        start, position = position, position + size + _padding(size)
        return packed[start : start + size]

    def build(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        ((kind, content),) = item.items()
        if kind == "tensor":
            dtype, shape = _DTYPES[content[0]], torch.Size(content[1])
            return take(shape.numel() * dtype.itemsize).view(dtype).reshape(shape)
        if kind in ("array", "bytes"):
            return build(content).numpy() if kind == "array" else build(content).numpy().tobytes()
        items = [build(part) for part in content]
        return SparseRows(*items) if kind == "rows" else {"list": list, "tuple": tuple, "dict": dict}[kind](items)

    return build(json.loads(take(int(packed[8:16].view(torch.int64))).numpy().tobytes()))
