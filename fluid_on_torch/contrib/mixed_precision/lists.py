"""Which ops gain from 16 bits (white), lose too much there (black), or follow their inputs (gray)."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType, var_type


def _names(text: str) -> set[str]:
    return set(text.split())


@functools.cache
def _defaults(edition: int) -> dict[str, set[str]]:
    white_list = _names("conv2d matmul mul")
    black_list = _names(
        """cos_sim cross_entropy cross_entropy2 exp log mean sigmoid_cross_entropy_with_logits softmax
        softmax_with_cross_entropy square sum"""
    )
    gray_list = {f"elementwise_{name}" for name in _names("add div floordiv max min mod mul pow sub")} | _names(
        """batch_norm cast dropout fill_constant flatten2 gather gaussian_random gaussian_random_batch_size_like
        get_tensor_from_selected_rows leaky_relu lookup_table pool2d pool3d rank relu relu6 reshape2 scale sigmoid sign
        slice soft_relu stack tanh top_k transpose2 uniform_random_batch_size_like unstack"""
    )
    unsupported_fp16_list = _names("lookup_table lookup_table_v2 scatter")  # float32 in the pure mode too.

    if edition >= 2:
        white_list |= _names("matmul_v2")
        black_list |= _names("lookup_table lookup_table_v2 reduce_sum")
        gray_list = (gray_list | _names("concat layer_norm split uniform_random")) - black_list
    if edition >= 3:
        white_list |= _names("einsum max_pool2d_with_index")
        black_list |= _names(
            """acos asin atanh cosh cumprod cumsum dist erfinv expm1 frobenius_norm group_norm huber_loss layer_norm
            log10 log2 log_loss log_softmax nll_loss pow reciprocal reduce_mean reduce_prod rsqrt scatter sinh
            softplus tan tanh_shrink"""
        )
        unsupported_fp16_list |= {f"{kind}_interp_v2" for kind in _names("bicubic bilinear linear nearest trilinear")}
        black_list |= unsupported_fp16_list
        gray_list -= black_list
    return {
        "white_list": white_list,
        "black_list": black_list,
        "gray_list": gray_list,
        "unsupported_fp16_list": unsupported_fp16_list,
    }


def __getattr__(name: str) -> set[str]:
    """The default lists of the dialect in force, which scripts read and edit as attributes of this module."""
    if not name.endswith("_list") or name not in (lists := _defaults(dialect.current().amp_lists)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return lists[name]


_NORMS = _names("batch_norm layer_norm sync_batch_norm")


def stays_wide(op_type: str, slot: str) -> bool:
    """Whether a slot is float32 even when its op runs in 16 bits, as a norm's weights and statistics are."""
    return op_type in _NORMS and slot not in ("X", "Y")


def low_type(dtype: Any) -> VarType:
    """The 16-bit type that `dtype` names."""
    if isinstance(dtype, str) and dtype.lower() in ("float16", "bfloat16"):
        return var_type(dtype.lower())
    if isinstance(dtype, VarType) and dtype in (VarType.FP16, VarType.BF16):
        return dtype
    raise ValueError(f"mixed precision works in 'float16' or 'bfloat16', got {dtype!r}")


class AutoMixedPrecisionLists:
    """The default lists, with some op types moved. Ops that touch one of `custom_black_varnames` are black too."""

    def __init__(
        self,
        custom_white_list: Collection[str] | None = None,
        custom_black_list: Collection[str] | None = None,
        custom_black_varnames: Collection[str] | None = None,
        dtype: str = "float16",
    ) -> None:
        low_type(dtype)  # The lists are the same for both types.
        white, black = set(custom_white_list or ()), set(custom_black_list or ())
        if white & black:
            raise ValueError(f"these ops are in both the white and the black list: {', '.join(sorted(white & black))}")
        lists = _defaults(dialect.current().amp_lists)
        self.white_list = (lists["white_list"] | white) - black
        self.black_list = (lists["black_list"] | black) - white
        self.gray_list = lists["gray_list"] - white - black
        self.unsupported_list = (lists["unsupported_fp16_list"] | black) - white
        self.black_varnames = None if custom_black_varnames is None else set(custom_black_varnames)


CustomOpLists = AutoMixedPrecisionLists
