"""A product and its bias with no op emitted between them. The result has the same bits as that of the two ops."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from fluid_on_torch.core import dialect, torch_private
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.framework.dispatch import mode
from fluid_on_torch.framework.eager.tensor import VarBase, output
from fluid_on_torch.ops.utils.gemm import product_then_bias


def fused_linear(x: Any, weight: Any, bias: Any) -> VarBase | None:
    """x @ weight + bias. None where the two ops must be emitted: a tool watches them, or the operands are unusual."""
    if not mode.eager or mode.interceptors or FLAGS["FLAGS_check_nan_inf"]:
        return None
    if not (isinstance(x, VarBase) and isinstance(weight, VarBase) and isinstance(bias, VarBase)) or x._lod:
        return None
    rows, matrix, vector = x._data, weight._data, bias._data
    if not (type(rows) is type(matrix) is type(vector) is Tensor and rows.dtype is matrix.dtype is vector.dtype):
        return None
    if not (rows.device == matrix.device == vector.device == mode.device and vector.dim() == 1 and rows.dim() > 1):
        return None
    if matrix.shape != (rows.shape[-1], *vector.shape) or not rows.is_floating_point():
        return None
    if not mode.training and dialect.current().eval_stops_recording:
        rows, matrix, vector = rows.detach(), matrix.detach(), vector.detach()
    if rows.dim() == 2:
        return output(product_then_bias(rows, matrix, vector))
    product = product_then_bias(rows.flatten(0, -2), matrix, vector)
    return output(torch_private.reshaped_temporary(product, (*rows.shape[:-1], *vector.shape)))
