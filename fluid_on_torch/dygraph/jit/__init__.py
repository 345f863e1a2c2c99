"""From dygraph code to Programs and saved models, and back."""

from fluid_on_torch.dygraph.jit.api import *
from fluid_on_torch.dygraph.jit.api import StaticFunction, enable_to_static, load, not_to_static, save, to_static
from fluid_on_torch.dygraph.jit.converters.calls import ignore_module, set_code_level, set_verbosity
