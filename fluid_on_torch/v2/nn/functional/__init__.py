"""`paddle.nn.functional`."""

from fluid_on_torch.v2.nn.functional.activations import *
from fluid_on_torch.v2.nn.functional.common import *
from fluid_on_torch.v2.nn.functional.convolution import *
from fluid_on_torch.v2.nn.functional.likelihoods import *
from fluid_on_torch.v2.nn.functional.losses import *
from fluid_on_torch.v2.nn.functional.many_classes import *
from fluid_on_torch.v2.nn.functional.margin_losses import *
from fluid_on_torch.v2.nn.functional.noise import *
from fluid_on_torch.v2.nn.functional.normalization import *
from fluid_on_torch.v2.nn.functional.pooling import *
from fluid_on_torch.v2.nn.functional.products import *
from fluid_on_torch.v2.nn.functional.rearranging import *
from fluid_on_torch.v2.nn.functional.unpooling import *
