"""A Program: blocks of deferred ops."""

from __future__ import annotations

import contextlib
import functools
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fluid_on_torch.core import seeding
from fluid_on_torch.core.names import NAME_TABLE
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.ir import prune
from fluid_on_torch.framework.ir.block import Block
from fluid_on_torch.framework.ir.descs import ProgramDesc
from fluid_on_torch.framework.ir.operator import OpRole
from fluid_on_torch.framework.ir.text import program_text
from fluid_on_torch.framework.ir.variable import Parameter, Variable


class Program:
    """What a script builds and an Executor runs."""

    # Set by distributed training, and read by code that asks whether a Program is distributed.
    _is_distributed = _is_chief = _enable_dgc = _use_lamb = False
    _parameters_on_pservers: Any = None
    _distributed_lookup_table: Any = None
    _ps_endpoint: Any = None
    _fleet_opt: Any = None
    _pipeline_opt: Any = None
    _endpoints: Sequence[str] = ()
    _trainers_endpoints: Sequence[str] = ()

    _scheduled: dict[str, Any] = {}
    """By variable name, the 2.x schedules whose rates an Executor puts in the Scope before each run."""

    def __init__(self) -> None:
        self.blocks = [Block(self, 0)]
        self.current_block_idx = 0
        self._seed = seeding.seed_of_new_program()
        self._op_role: int = OpRole.Forward
        self._op_role_var: list[str] = []
        self._edits = 0
        self._derived: dict[Any, Any] = {}
        """Whatever was worked out from the Program as it stands, such as its lowered modules. An edit empties it."""

    def _edited(self) -> None:
        self._edits += 1
        if self._derived:
            self._derived = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_derived": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self.clone()

    @functools.cached_property
    def desc(self) -> Any:
        """This Program as `core.ProgramDesc`."""
        return ProgramDesc.of(self)

    def _get_desc(self) -> Any:
        return self.desc

    def _version(self) -> int:
        return self.desc._version()

    @staticmethod
    def parse_from_string(binary_str: bytes) -> Program:
        """Read a serialized ProgramDesc."""
        return ProgramDesc(binary_str).program

    @staticmethod
    def _construct_from_desc(desc: Any) -> Program:
        return desc.program

    @property
    def random_seed(self) -> int:
        """The seed of random ops built from now on that have none of their own. 0 leaves them unseeded."""
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, numbers.Integral):
            raise ValueError(f"Program.random_seed must be an integer, got {type(seed).__name__}")
        self._seed = int(seed)

    def global_seed(self, seed: int = 0) -> None:
        """Seed this Program and every later one."""
        seeding.program_seed = self.random_seed = seed

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def global_block(self) -> Block:
        return self.blocks[0]

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def current_block(self) -> Block:
        return self.blocks[self.current_block_idx]

    def _create_block(self, parent_idx: int | None = None) -> Block:
        """Add a block and make it the current one."""
        block = self._append_block(self.current_block_idx if parent_idx is None else parent_idx)
        self.current_block_idx = block.idx
        return block

    def _append_block(self, parent_idx: int) -> Block:
        self.blocks.append(Block(self, len(self.blocks), parent_idx))
        self._edited()
        return self.blocks[-1]

    def _rollback(self) -> None:
        self.current_block_idx = self.current_block().parent_idx

    def list_vars(self) -> Iterator[Variable]:
        return (variable for block in self.blocks for variable in list(block.vars.values()))

    def all_parameters(self) -> list[Parameter]:
        return [parameter for block in self.blocks for parameter in block.iter_parameters()]

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, LoDTensor]:
        """The values by name: of the parameters ("param"), of the other persistable variables ("opt"), or of "all"."""
        check_choice("state_dict", "mode", mode, ("param", "opt", "all"))
        return {
            variable.name: variable.get_value(scope)
            for variable in self.list_vars()
            if (mode != "opt" if variable.is_parameter else mode != "param" and variable._is_other_state)
        }

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Set the variables of these names. An entry that fits none is skipped, with a warning."""
        variables, renamed = {variable.name: variable for variable in self.list_vars()}, state_dict.get(NAME_TABLE, {})
        for key, value in state_dict.items():
            try:
                if (name := renamed.get(key, key)) in variables:
                    variables[name].set_value(value, scope)
                elif key != NAME_TABLE:
                    raise ValueError(f"the Program has no variable {name}")
            except (TypeError, ValueError) as fault:
                warnings.warn(f"not loaded: {fault}", stacklevel=2)

    @contextlib.contextmanager
    def _role_guard(self, role: int, role_variables: list[str]) -> Iterator[None]:
        left = self._op_role, self._op_role_var
        self._op_role, self._op_role_var = role, role_variables
        try:
            yield
        finally:
            self._op_role, self._op_role_var = left

    def _backward_role_guard(self) -> contextlib.AbstractContextManager[None]:
        return self._role_guard(OpRole.Backward, self._op_role_var)

    def _optimized_guard(self, param_and_grads: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        """Mark the ops built inside as the update of a parameter."""
        return self._role_guard(OpRole.Optimize, [getattr(v, "name", v) for v in param_and_grads if v is not None])

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> contextlib.AbstractContextManager[None]:
        """Mark the ops built inside as computing the learning rate."""
        return self._role_guard(OpRole.LRSched | (OpRole.Optimize if is_with_opt else 0), [])

    def clone(self, for_test: bool = False) -> Program:
        """A copy. With `for_test` it has no backward pass or updates, and its ops are in inference mode."""
        if for_test:
            return prune.set_test_mode(prune.without_training(self))
        twin = prune.copy(self)
        twin.current_block_idx, twin._seed = self.current_block_idx, self._seed
        twin._op_role, twin._op_role_var = self._op_role, self._op_role_var
        twin._scheduled = self._scheduled
        return twin

    def _prune(self, targets: Any) -> Program:
        return self._prune_with_input([], targets)

    def _prune_with_input(self, feeded_var_names: Any, targets: Any) -> Program:
        """A copy with only the ops that compute `targets` (variables, names or ops) from the fed variables."""
        fed, targets = (items if isinstance(items, list) else [items] for items in (feeded_var_names, targets))
        return prune.towards(self, fed, targets)

    def _inference_optimize(self, prune_read_op: bool = True) -> Program:
        """A copy in inference mode, by default without its reader."""
        return prune.set_test_mode(prune.without_reader(self) if prune_read_op else prune.copy(self))

    def _copy_param_info_from(self, other: Program) -> None:
        """Make parameters of the variables that are parameters in `other`."""
        if not isinstance(other, Program):
            raise TypeError(f"_copy_param_info_from takes a Program, got {type(other).__name__}")
        for source in other.global_block().iter_parameters():
            if (variable := self.global_block().vars.get(source.name)) is not None:
                parameter = source._copy_to(self.global_block())
                parameter._shape, parameter._dtype, parameter._type = variable._shape, variable.dtype, variable.type

    def _copy_data_info_from(self, other: Program, pruned_origin_block_id_map: dict[int, int] | None = None) -> None:
        """Mark as inputs, or as cut off from the gradient, the variables that are so in `other`."""
        if not isinstance(other, Program):
            raise TypeError(f"_copy_data_info_from takes a Program, got {type(other).__name__}")
        for block in self.blocks:
            origin = other.blocks[(pruned_origin_block_id_map or {}).get(block.idx, block.idx)]
            for name, variable in block.vars.items():
                source = origin.var(name)
                variable.is_data |= source.is_data
                variable.need_check_feed |= source.need_check_feed
                variable.stop_gradient |= source.stop_gradient

    def _copy_dist_param_info_from(self, other: Program) -> None:
        if not isinstance(other, Program):
            raise TypeError(f"_copy_dist_param_info_from takes a Program, got {type(other).__name__}")
        for name in ("is_distributed", "is_chief", "parameters_on_pservers", "endpoints", "ps_endpoint"):
            setattr(self, f"_{name}", getattr(other, f"_{name}"))
        self._distributed_lookup_table = other._distributed_lookup_table

    def _sync_with_cpp(self) -> None:
        """Nothing to do: `desc` is a view of this Program, not a copy."""

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        return program_text(self, throw_on_error, with_details)

    def __repr__(self) -> str:
        return self.to_string(True)
