"""`paddle.distribution`. A sample has the shape [*sample, *batch, *event], and a density [*sample, *batch]."""

from fluid_on_torch.v2.distribution.base import *
from fluid_on_torch.v2.distribution.continuous import *
from fluid_on_torch.v2.distribution.discrete import *
from fluid_on_torch.v2.distribution.kl import *
from fluid_on_torch.v2.distribution.simplex import *
from fluid_on_torch.v2.distribution.transformed import *
from fluid_on_torch.v2.distribution.transforms import *
