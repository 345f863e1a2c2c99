"""Dygraph's engine: the eager tensor, running one op on such tensors, and their gradients."""

from fluid_on_torch.framework.eager.dispatch import Call, intercepting, interceptors, run, trace_op, update
from fluid_on_torch.framework.eager.tensor import ParamBase, VarBase, declare, wrap
from fluid_on_torch.framework.eager.tracer import state
