"""The running sums behind ModelAverage."""

from __future__ import annotations

import numpy as np

from fluid_on_torch.ops.optim.multi_tensor import Tensors
from fluid_on_torch.ops.schema import Long, update_op

_STATE = ("sum_1", "sum_2", "sum_3", "num_accumulates", "old_num_accumulates", "num_updates")
_TERMS_PER_SUM = 16384


@update_op("average_accumulates", state={f"in_{name}": f"out_{name}" for name in _STATE})
def average_accumulates(
    param: Tensors,
    in_sum_1: Tensors,
    in_sum_2: Tensors,
    in_sum_3: Tensors,
    in_num_accumulates: Tensors,
    in_old_num_accumulates: Tensors,
    in_num_updates: Tensors,
    *,
    average_window: float = 0.0,
    max_average_window: Long,
    min_average_window: Long = 10000,
) -> None:
    """Add the parameter to the open window (sum_1, spilling into sum_2 for precision). sum_3 is the last full one."""
    if min_average_window > max_average_window:
        raise ValueError(f"min_average_window is {min_average_window}, above max_average_window, {max_average_window}")
    members = zip(param, in_sum_1, in_sum_2, in_sum_3, in_num_accumulates, in_old_num_accumulates, in_num_updates)
    for value, recent, earlier, closed, count, closed_count, updates in members:
        recent.add_(value)
        terms, steps = int(count.add_(1)), int(updates.add_(1))
        if steps % _TERMS_PER_SUM == 0:
            earlier.add_(recent)
            recent.zero_()
        wanted = int(np.float32(steps) * np.float32(average_window))
        if terms >= max(min_average_window, min(max_average_window, wanted)):
            closed.copy_(recent + earlier)
            closed_count.copy_(count)
            for tensor in (recent, earlier, count):
                tensor.zero_()
