"""The same in bfloat16, which has float32's range and so needs no loss scaling."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from fluid_on_torch.contrib.mixed_precision import casting
from fluid_on_torch.contrib.mixed_precision.casting import bf16_guard
from fluid_on_torch.contrib.mixed_precision.decorator import OptimizerWithMixedPrecision, Scaling
from fluid_on_torch.contrib.mixed_precision.lists import AutoMixedPrecisionLists

__all__ = [
    "AutoMixedPrecisionListsBF16",
    "bf16_guard",
    "cast_model_to_bf16",
    "cast_parameters_to_bf16",
    "convert_float_to_uint16",
    "decorate_bf16",
    "rewrite_program_bf16",
]


class AutoMixedPrecisionListsBF16(AutoMixedPrecisionLists):
    """The lists, under their names for bfloat16."""

    def __init__(
        self,
        custom_bf16_list: Collection[str] | None = None,
        custom_fp32_list: Collection[str] | None = None,
        custom_fp32_varnames: Collection[str] | None = None,
    ) -> None:
        super().__init__(custom_bf16_list, custom_fp32_list, custom_fp32_varnames)
        self.bf16_list, self.fp32_list, self.fp32_varnames = self.white_list, self.black_list, self.black_varnames


def convert_float_to_uint16(in_list: Any) -> np.ndarray:
    """The bits of bfloat16 values, rounded towards zero, which is how NumPy arrays carry that type."""
    return (np.asarray(in_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def rewrite_program_bf16(main_prog: Any, amp_lists: Any = None) -> None:
    """Run the listed ops in bfloat16. The parameters stay in float32."""
    casting.rewrite_program(main_prog, amp_lists, "bfloat16")


def cast_model_to_bf16(
    program: Any, startup_prog: Any = None, amp_lists: Any = None, use_bf16_guard: bool = True
) -> set[str]:
    """Run the model, or its part under `bf16_guard`, in bfloat16. `startup_prog` then ends by rounding the weights."""
    names = casting.cast_model(program, amp_lists, "bfloat16", use_bf16_guard, promote=False)
    if startup_prog is not None:
        block, attrs = startup_prog.global_block(), {"out_dtype": casting.low_type("bfloat16")}
        for name in sorted(names.intersection(block.vars)):
            block.append_op(type="cast", inputs={"X": name}, outputs={"Out": name}, attrs=attrs)
    return names


def cast_parameters_to_bf16(
    place: Any, program: Any, scope: Any = None, to_bf16_var_names: Collection[str] | None = None
) -> None:
    """Round the named parameters in the Scope."""
    casting.cast_parameters_to_fp16(place, program, scope, to_bf16_var_names, "bfloat16")


def decorate_bf16(
    optimizer: Any, amp_lists: Any = None, use_pure_bf16: bool = False, use_bf16_guard: bool | None = None
) -> OptimizerWithMixedPrecision:
    """Make `optimizer` train in bfloat16. `use_pure_bf16` makes the parameters so too, once `amp_init` has run."""
    level, guarded = "O2" if use_pure_bf16 else "O1", use_pure_bf16 if use_bf16_guard is None else use_bf16_guard
    return OptimizerWithMixedPrecision(optimizer, amp_lists, Scaling(), level, "bfloat16", guarded)
