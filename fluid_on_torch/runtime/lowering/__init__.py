"""From a Program to a torch module."""

from fluid_on_torch.runtime.lowering.lowering import Body, cached, lower
