"""The layer that reads a saved value."""

from __future__ import annotations

import os

from fluid_on_torch.framework import Value, emit

__all__ = ["load"]


def load(out: Value, file_path: str, load_as_fp16: bool | None = None) -> None:
    """Give `out` the value in a file that `save_vars` wrote, each time that the Program runs."""
    emit("load", into={"Out": out}, file_path=os.fspath(file_path), load_as_fp16=load_as_fp16)
