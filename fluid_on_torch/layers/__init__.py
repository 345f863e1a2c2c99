"""The layers of fluid, a file per family. Each lists its public names in `__all__`."""

import fluid_on_torch.runtime  # Registers the ops that own blocks or have effects.
from fluid_on_torch.layers.readers import *
from fluid_on_torch.layers.sequence import *
from fluid_on_torch.layers.activations import *
from fluid_on_torch.layers.arithmetic import *
from fluid_on_torch.layers.linear_algebra import *
from fluid_on_torch.layers.logic import *
from fluid_on_torch.layers.reductions import *
from fluid_on_torch.layers.variables import *
from fluid_on_torch.layers.creation import *
from fluid_on_torch.layers.reshaping import *
from fluid_on_torch.layers.files import *
from fluid_on_torch.layers.dense import *
from fluid_on_torch.layers.convolution import *
from fluid_on_torch.layers.pooling import *
from fluid_on_torch.layers.normalization import *
from fluid_on_torch.layers.cross_entropy import *
from fluid_on_torch.layers.images import *
from fluid_on_torch.layers.schedules import *
from fluid_on_torch.layers.resizing import *
from fluid_on_torch.layers.indexing import *
from fluid_on_torch.layers.searching import *
from fluid_on_torch.layers.random import *
from fluid_on_torch.layers.gated import *
from fluid_on_torch.layers.tagging import *
from fluid_on_torch.layers.sampled import *
from fluid_on_torch.layers.arrays import *
from fluid_on_torch.layers.branches import *
from fluid_on_torch.layers.callbacks import *
from fluid_on_torch.layers.loops import *
from fluid_on_torch.layers.step_blocks import *
