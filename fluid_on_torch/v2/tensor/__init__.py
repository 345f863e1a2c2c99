"""The tensor functions of Paddle 2. Those that are also methods are in `framework.tensor`."""

from fluid_on_torch.framework.tensor.arranging import *
from fluid_on_torch.framework.tensor.complex_numbers import *
from fluid_on_torch.framework.tensor.decompositions import *
from fluid_on_torch.framework.tensor.gather_scatter import *
from fluid_on_torch.framework.tensor.in_place import *
from fluid_on_torch.framework.tensor.linalg import *
from fluid_on_torch.framework.tensor.manipulation import *
from fluid_on_torch.framework.tensor.math import *
from fluid_on_torch.framework.tensor.products import *
from fluid_on_torch.framework.tensor.reduce import *
from fluid_on_torch.framework.tensor.search_sort import *
from fluid_on_torch.framework.tensor.special import *
from fluid_on_torch.framework.tensor.statistics import *
from fluid_on_torch.v2.tensor.creation import *
from fluid_on_torch.v2.tensor.grids import *
from fluid_on_torch.v2.tensor.sampling import *
