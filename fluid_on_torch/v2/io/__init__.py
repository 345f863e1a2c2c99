"""`paddle.io`: data sets, samplers and the loader."""

from fluid_on_torch.v2.io.datasets import *
from fluid_on_torch.v2.io.loader import *
from fluid_on_torch.v2.io.samplers import *
