"""`paddle.autograd`."""

from fluid_on_torch.v2.autograd.derivatives import *
from fluid_on_torch.v2.autograd.py_layer import *
