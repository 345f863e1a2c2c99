"""The Layers of `fluid.dygraph`. They emit the ops that the functions in `layers` do."""

from fluid_on_torch.dygraph.nn.convolution import *
from fluid_on_torch.dygraph.nn.dense import *
from fluid_on_torch.dygraph.nn.losses import *
from fluid_on_torch.dygraph.nn.normalization import *
