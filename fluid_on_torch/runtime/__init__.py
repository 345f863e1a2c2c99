"""Lowering and its passes, and the executors."""

from fluid_on_torch.runtime import control_flow
from fluid_on_torch.runtime.ps import listen_and_serv
