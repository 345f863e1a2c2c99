"""The layers of `fluid.contrib`, a file per family."""

from fluid_on_torch.contrib.layers.cells import *
from fluid_on_torch.contrib.layers.clicks import *
from fluid_on_torch.contrib.layers.detection import *
from fluid_on_torch.contrib.layers.fused import *
from fluid_on_torch.contrib.layers.matching import *
from fluid_on_torch.contrib.layers.trees import *
