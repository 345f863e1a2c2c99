"""Finding an id or a label that is out of range, before a kernel does.

On the CPU torch raises for one, and kernels explain that error. On CUDA it is an assertion on the device, which can't
be caught and ends all further work, so there they look first.
"""

from __future__ import annotations

import torch
from torch import Tensor

from fluid_on_torch.core.transfers import as_uploaded


def needs_check(values: Tensor) -> bool:
    """Whether these are real values on a device, and not on the CPU or the stand-ins of a trace."""
    return not (values.is_cpu or values.is_meta or type(values) is not Tensor or torch.compiler.is_compiling())


def _outside(ids: Tensor, size: int, ignored: int | None) -> Tensor:
    outside = (ids < 0) | (ids >= size)
    return outside if ignored is None else outside & (ids != ignored)


def first_outside(ids: Tensor, size: int, ignored: int | None = None) -> int | None:
    """The first id that is neither in [0, size) nor `ignored`. Good ids that came from the host cost no wait."""
    uploaded = None if ids.is_cpu else as_uploaded(ids)
    if uploaded is not None and not _outside(uploaded, size, ignored).any():
        return None
    outside = _outside(ids, size, ignored)
    return int(ids[outside][0]) if outside.any() else None
