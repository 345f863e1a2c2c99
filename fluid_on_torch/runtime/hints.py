"""Calls that only ever tuned Paddle's memory use, and the one that loaded C++ ops."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core.errors import UnsupportedError


def memory_optimize(
    input_program: Any, skip_opt_set: Any = None, print_log: bool = False, level: int = 0, skip_grads: bool = True
) -> None:
    """Nothing to do, as in Paddle 1.8: every value is freed at its last use."""


def release_memory(input_program: Any, skip_opt_set: Any = None) -> None:
    """Nothing to do, as in Paddle 1.8: every value is freed at its last use."""


def load_op_library(lib_filename: str) -> None:
    raise UnsupportedError(
        f"{lib_filename} is built against Paddle's C++ library, and can't be loaded: "
        "write the op as a torch function, and use it through fluid_on_torch.from_torch"
    )
