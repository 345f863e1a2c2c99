"""`fluid.transpiler`: turns a Program for one process into Programs for several."""

from fluid_on_torch.incubate.transpiler.distribute import DistributeTranspiler
from fluid_on_torch.incubate.transpiler.settings import (
    DistributeTranspilerConfig,
    HashName,
    PSDispatcher,
    RoundRobin,
    ServerRuntimeConfig,
    slice_variable,
)
from fluid_on_torch.runtime.ps.server import DistributedMode

__all__ = [
    "DistributeTranspiler",
    "DistributeTranspilerConfig",
    "DistributedMode",
    "HashName",
    "PSDispatcher",
    "RoundRobin",
    "ServerRuntimeConfig",
    "slice_variable",
]
