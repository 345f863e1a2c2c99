"""The op `assert`."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fluid_on_torch.ops.schema import op, unchanged


@op("assert", outputs=(), shape=unchanged, effect=True, grad=False)
def assert_holds(Cond: Tensor, Data: Sequence[Tensor] | None = None, *, summarize: int = -1) -> None:
    """Fail unless Cond, one bool, holds. The message shows the first `summarize` values of each of Data."""
    if Cond.numel() != 1:
        raise ValueError(f"Cond must hold one bool, got the shape {list(Cond.shape)}")
    if not Cond:
        shown = [f" {item.flatten()[: None if summarize < 0 else summarize].tolist()}" for item in Data or ()]
        raise ValueError(f"the condition is false{','.join(shown)}")
