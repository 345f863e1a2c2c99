"""Dygraph's engine: the eager tensor, running one op on such tensors, and their gradients."""

from fluid_on_torch.framework.dispatch import intercepting
from fluid_on_torch.framework.eager.backend import Call, recording, run, trace_op
from fluid_on_torch.framework.eager.tensor import ParamBase, VarBase, declare, wrap
