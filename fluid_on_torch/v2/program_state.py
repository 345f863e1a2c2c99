"""The methods with which Paddle 2's Programs and variables reach their values in a Scope."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.core.values import describe
from fluid_on_torch.dygraph.checkpoints import NAME_TABLE
from fluid_on_torch.framework import Program, Variable
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.io.files.variables import is_belong_to_optimizer, is_parameter


def get_value(self: Variable, scope: Scope | None = None) -> LoDTensor:
    """The Scope's own tensor for this variable."""
    found = (scope or global_scope()).find_var(self.name)
    if found is None:
        raise ValueError(f"{self.name} is not in this Scope: run the startup program first")
    return found.get_tensor()


def set_value(self: Variable, value: Any, scope: Scope | None = None) -> None:
    """Replace the value with a copy of an array or a tensor of the same shape and dtype."""
    if not hasattr(value, "__array__"):
        raise TypeError(f"the value for {self.name} must be an array or a tensor, got {type(value).__name__}")
    holder, new = get_value(self, scope), from_numpy(np.array(value))
    old = holder.data
    if old is not None and (old.dtype != new.dtype or (old.shape or (1,)) != (new.shape or (1,))):
        raise ValueError(f"{self.name} is {describe(old)}, but the new value is {describe(new)}")
    holder.assign(new if old is None else new.reshape(old.shape).to(old.device))


def state_dict(self: Program, mode: str = "all", scope: Scope | None = None) -> dict[str, LoDTensor]:
    """The values by name: of the parameters ("param"), of the other persistable variables ("opt"), or of "all"."""
    check_choice("state_dict", "mode", mode, ("param", "opt", "all"))
    return {
        variable.name: get_value(variable, scope)
        for variable in self.list_vars()
        if (mode != "opt" if is_parameter(variable) else mode != "param" and is_belong_to_optimizer(variable))
    }


def set_state_dict(self: Program, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
    """Set the variables of these names. An entry that fits none is skipped, with a warning."""
    variables, renamed = {variable.name: variable for variable in self.list_vars()}, state_dict.get(NAME_TABLE, {})
    for key, value in state_dict.items():
        try:
            if (name := renamed.get(key, key)) in variables:
                set_value(variables[name], value, scope)
            elif key != NAME_TABLE:
                raise ValueError(f"the Program has no variable {name}")
        except (TypeError, ValueError) as fault:
            warnings.warn(f"not loaded: {fault}", stacklevel=2)


def install() -> None:
    for kind, methods in {Variable: (get_value, set_value), Program: (state_dict, set_state_dict)}.items():
        for method in methods:
            setattr(kind, method.__name__, method)
