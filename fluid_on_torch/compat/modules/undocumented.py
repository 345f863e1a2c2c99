"""Undocumented helpers of Paddle's that scripts which edit Programs or write their own layers call."""

from __future__ import annotations

import os
import warnings as warnings  # This, `reduce` and `numpy` are for `paddle.common_ops_import` to pass on.
from collections.abc import Iterable
from functools import reduce as reduce
from typing import Any

import numpy as numpy

from fluid_on_torch.core.dtypes import DTypeLike, torch_dtype
from fluid_on_torch.framework import Block, Operator, Program


class BlockGuard:
    """Inside the `with`, layers go into a new block of the Program."""

    def __init__(self, main_program: Program) -> None:
        if not isinstance(main_program, Program):
            raise TypeError(f"BlockGuard takes a Program, got {type(main_program).__name__}")
        self.main_program = main_program

    def __enter__(self) -> None:
        self.main_program._create_block()

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> bool:
        self.main_program._rollback()
        return exc_type is None  # Subclasses test this to learn whether the block was finished.


def dtype_is_floating(dtype: DTypeLike) -> bool:
    return torch_dtype(dtype).is_floating_point


def size_of_dtype(dtype: DTypeLike) -> int:
    """Bytes per element."""
    return torch_dtype(dtype).itemsize


def delete_ops(block: Block, ops: Iterable[Operator]) -> None:
    """Take these ops out of the block. One that is not there is passed over."""
    unwanted = set(map(id, ops))
    for index in reversed([index for index, op in enumerate(block.ops) if id(op) in unwanted]):
        block._remove_op(index)


def find_op_by_input_arg(block: Block, arg_name: str) -> int:
    """The index of the first op that reads a variable, or -1."""
    return next((index for index, op in enumerate(block.ops) if arg_name in op.input_arg_names), -1)


def find_op_by_output_arg(block: Block, arg_name: str, reverse: bool = False) -> int:
    """The index of the first op that writes a variable, or with `reverse` of the last, or -1."""
    writers = [index for index, op in enumerate(block.ops) if arg_name in op.output_arg_names]
    return (max if reverse else min)(writers, default=-1)


def _is_data_parallel_mode() -> bool:
    """Whether this process is one of several trainers."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1")) > 1


def start_library(*settings: Any) -> None:
    """Nothing to do: these calls start the devices and the log of Paddle's C++ library."""
