"""The tensor functions of Paddle 2. Importing them also makes them methods of every tensor."""

from fluid_on_torch.v2 import program_state
from fluid_on_torch.v2.tensor import methods
from fluid_on_torch.v2.tensor.arithmetic import *
from fluid_on_torch.v2.tensor.creation import *
from fluid_on_torch.v2.tensor.indexing import *
from fluid_on_torch.v2.tensor.linear_algebra import *
from fluid_on_torch.v2.tensor.reductions import *
from fluid_on_torch.v2.tensor.reshaping import *
from fluid_on_torch.v2.tensor.searching import *

globals().update(methods.IN_PLACE)
methods.install()
program_state.install()
