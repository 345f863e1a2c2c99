"""The tensor functions of Paddle 2. Importing them also makes them methods of every tensor."""

from fluid_on_torch.framework.tensor import methods
from fluid_on_torch.framework.tensor.gather_scatter import *
from fluid_on_torch.framework.tensor.linalg import *
from fluid_on_torch.framework.tensor.manipulation import *
from fluid_on_torch.framework.tensor.math import *
from fluid_on_torch.framework.tensor.reduce import *
from fluid_on_torch.framework.tensor.search_sort import *
from fluid_on_torch.v2 import program_state
from fluid_on_torch.v2.tensor.creation import *

globals().update(methods.IN_PLACE)
methods.install()
program_state.install()
