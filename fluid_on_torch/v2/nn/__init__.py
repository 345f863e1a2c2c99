"""`paddle.nn`: Layers that keep parameters and settings for the functions in `functional`."""

from typing import TYPE_CHECKING, Any

from fluid_on_torch.v2.nn.activation_pool_loss import *
from fluid_on_torch.v2.nn.convolution import *
from fluid_on_torch.v2.nn.dense import *
from fluid_on_torch.v2.nn.normalization import *
from fluid_on_torch.v2.nn.pairs import *
from fluid_on_torch.v2.nn.recurrent import *
from fluid_on_torch.v2.nn.transformer import *
from fluid_on_torch.v2.nn.transformer_decoder import *

if TYPE_CHECKING:  # `activation_pool_loss` makes its classes at import.

    def __getattr__(name: str) -> Any: ...
