"""Programs, variables, the eager tensor, and the backward pass."""

# Values build ops through the emitter and the emitter makes values, so the emitter must be the first to load.
from fluid_on_torch.framework.emitter import emit

# isort: split
from fluid_on_torch.framework import unique_name
from fluid_on_torch.framework.checks import check_dtype, check_type, check_variable_and_dtype, convert_dtype
from fluid_on_torch.framework.eager import ParamBase, VarBase
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.defaults import default_main_program, default_startup_program, program_guard
from fluid_on_torch.framework.ir.operator import Operator, OpRole
from fluid_on_torch.framework.ir.program import Program
from fluid_on_torch.framework.ir.variable import Parameter, Variable
from fluid_on_torch.framework.mode import in_dygraph_mode
from fluid_on_torch.framework.value import Value
