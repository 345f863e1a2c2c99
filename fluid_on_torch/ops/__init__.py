"""One pure torch kernel per Paddle op type. Nothing here knows a Program.

Importing this package registers every op, so a new file of kernels is listed in its family's `__init__.py`.
"""

from fluid_on_torch.ops import (
    control_flow,
    ctr,
    detection,
    effects,
    loss,
    math,
    metrics,
    nn,
    optim,
    quantization,
    sequence,
    tensor,
)
from fluid_on_torch.ops.schema import *
