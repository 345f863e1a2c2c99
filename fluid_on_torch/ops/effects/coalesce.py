"""`coalesce_tensor`: several variables as parts of one buffer, so that one op can work on them all."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.schema import Meta, op


@op(
    "coalesce_tensor",
    view_of=("Input",),
    outputs=("Output", "FusedOutput"),
    shape=lambda Input: {"Output": Input, "FusedOutput": Meta((-1,))},
    lod=None,
    grad=False,
    effect=True,
    ignore=("concated_shapes", "concated_ranks"),
    only={"persist_output": False},
)
def coalesce_tensor(
    Input: list[Tensor],
    *,
    dtype: int,
    copy_data: bool = False,
    set_constant: bool = False,
    constant: float = 0.0,
    check_name: bool = False,
    use_align: bool = True,
    align_size: int = -1,
    user_defined_size_of_dtype: int = -1,
    scope: Any = None,
    operator: Any = None,
) -> tuple[list[Tensor], Tensor]:
    """Views shaped like the inputs, and their flat buffer. It holds the inputs' values, `constant`, or zeros.

    Lowering writes later values of these variables into the buffer. Persistable ones share it in the Scope too.
    """
    if check_name and operator is not None and operator.input("Input") != operator.output("Output"):
        raise ValueError("with check_name, Input and Output must be the same variables")
    item_size = TORCH[dtype].itemsize if user_defined_size_of_dtype < 0 else user_defined_size_of_dtype
    alignment = align_size if align_size > 0 else 4096 if Input[0].is_cpu else 256
    sizes = [-(-x.numel() * item_size // alignment) * alignment // item_size if use_align else x.numel() for x in Input]
    fill = constant if set_constant and not copy_data else 0
    fused = torch.full([sum(sizes)], fill, dtype=TORCH[dtype], device=Input[0].device)
    views = [part[: x.numel()].view(x.shape) for part, x in zip(fused.split(sizes), Input)]
    if copy_data:
        torch._foreach_copy_(views, Input)
    if scope is not None:
        for name, tensor in zip(operator.output("Output") + operator.output("FusedOutput"), [*views, fused]):
            if operator._variable(name).persistable:
                holder = (scope.find_var(name) or scope.var(name)).get_tensor()
                holder.data, holder.shared = tensor, True
    return views, fused
