"""Scopes, lowering and its passes, and the executors."""

from fluid_on_torch.ops.registry import import_all

import_all(f"{__name__}.effects")
