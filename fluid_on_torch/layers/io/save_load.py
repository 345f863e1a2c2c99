"""The layers that save and load values while a Program runs."""

from __future__ import annotations

import os
from collections.abc import Sequence

from fluid_on_torch.framework import Value, emit

__all__ = ["load"]


def load(out: Value, file_path: str, load_as_fp16: bool | None = None) -> None:
    """Give `out` the value in a file that `save_vars` wrote, each time that the Program runs.

    Args:
        load_as_fp16: Converts the value to float16.
    """
    emit("load", into={"Out": out}, file_path=os.fspath(file_path), load_as_fp16=load_as_fp16)


def save(x: Value, file_path: str, overwrite: bool = True) -> None:
    """Write `x` to a file that `load` reads."""
    emit("save", X=x, file_path=os.fspath(file_path), overwrite=overwrite)


def save_combine(x: Sequence[Value], file_path: str, overwrite: bool = True) -> None:
    """Write the values, in order, to one file."""
    emit("save_combine", X=list(x), file_path=os.fspath(file_path), overwrite=overwrite)


def load_combine(out: Sequence[Value], file_path: str) -> None:
    """Give the variables of `out`, in order, the values in a file that `save_combine` wrote."""
    emit("load_combine", into={"Out": list(out)}, file_path=os.fspath(file_path))
