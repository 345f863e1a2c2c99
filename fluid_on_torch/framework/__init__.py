"""Programs, variables, the eager tensor, and the backward pass."""

from fluid_on_torch.framework import defaults, dispatch, eager, unique_name
from fluid_on_torch.framework.checks import check_dtype, check_type, check_variable_and_dtype, convert_dtype
from fluid_on_torch.framework.defaults import default_main_program, default_startup_program, program_guard
from fluid_on_torch.framework.dispatch import emit, in_dygraph_mode, mode
from fluid_on_torch.framework.eager import ParamBase, VarBase
from fluid_on_torch.framework.ir import static_backend
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.operator import Operator, OpRole
from fluid_on_torch.framework.ir.program import Program
from fluid_on_torch.framework.ir.variable import Parameter, Variable
from fluid_on_torch.framework.value import Value

dispatch.backends.update({False: static_backend.append, True: eager.run})
defaults.start_with(Program)
