"""Rewriting a Program's forward pass so that some ops run in 16 bits, with `cast` ops wherever the type changes.

The casts are ops because scripts inspect and save them. A torch module has none inside, and gets `torch.autocast`.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fluid_on_torch.contrib.mixed_precision.lists import AutoMixedPrecisionLists, low_type, stays_wide
from fluid_on_torch.core.dtypes import TORCH, VarType, dtype_name
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.framework import Operator, OpRole, Program, Variable, unique_name
from fluid_on_torch.framework.ir.labels import name_scope

FULL = VarType.FP32
_SHORT_NAMES = {FULL: "fp32", VarType.FP16: "fp16", VarType.BF16: "bf16"}
_GUARDS = ("__use_fp16__", "__use_bf16__")
_LOWERED = "lowered by mixed precision"


def fp16_guard() -> contextlib.AbstractContextManager[None]:
    """Mark the ops built inside as those that the pure mode runs in 16 bits."""
    return name_scope(_GUARDS[0])


def bf16_guard() -> contextlib.AbstractContextManager[None]:
    """`fp16_guard`, under its name for bfloat16."""
    return name_scope(_GUARDS[1])


class _Rewrite:
    """One pass over the global block. Loops and branches stay in float32, with all that they read and write."""

    def __init__(self, program: Program, lists: AutoMixedPrecisionLists | None, low: VarType) -> None:
        self.block, self.lists, self.low = program.global_block(), lists or AutoMixedPrecisionLists(), low
        self.ops = [op for op in self.block.ops if op._role & ~OpRole.Loss == OpRole.Forward]
        self.writes = Counter(name for op in self.ops for name in op._writes())
        self.fixed = {name for name, count in self.writes.items() if count > 1}
        for op in self.ops:
            self.fixed.update(op._reads() if op._sub_blocks() else set(op._reads()).intersection(op._writes()))
        self.casts: dict[str, dict[VarType, str]] = {}

    def floats(self, op: Operator, slots: Mapping[str, list[str]]) -> list[Variable]:
        """The variables in `slots` whose type follows the op's precision."""
        found = (op._variable(name) for slot, names in slots.items() if not stays_wide(op.type, slot) for name in names)
        return [variable for variable in found if variable is not None and variable.dtype in (FULL, self.low)]

    def can_lower(self, op: Operator) -> bool:
        definition, inputs, outputs = op._definition, self.floats(op, op._inputs), self.floats(op, op._outputs)
        if definition is None or definition.effect or definition.open_schema or not inputs:
            return False
        if FULL in (op._attrs.get("dtype"), op._attrs.get("out_dtype")):
            return False
        if not set(self.lists.black_varnames or ()).isdisjoint(op.input_arg_names + op.output_arg_names):
            return False
        plain = all(variable.type == VarType.LOD_TENSOR for variable in inputs + outputs)
        return plain and not any(variable.persistable or variable.name in self.fixed for variable in outputs)

    def declare_low(self, variable: Variable) -> None:
        variable.dtype = self.low
        variable._set_info(_LOWERED, True)

    def cast(self, source: Variable, dtype: VarType, before: Operator) -> str:
        known = self.casts.setdefault(source.name, {})
        if dtype not in known:
            name = f"{source.name}.cast_{_SHORT_NAMES[dtype]}"
            known[dtype] = unique_name.generate(name) if self.block.has_var(name) else name
            target = self.block.create_var(name=known[dtype], dtype=dtype, stop_gradient=source.stop_gradient)
            attrs = {"in_dtype": source.dtype, "out_dtype": dtype, "op_role": OpRole.Forward}
            self.block._insert_op(before.idx, type="cast", inputs={"X": source}, outputs={"Out": target}, attrs=attrs)
        return known[dtype]

    def redeclare_outputs(self, op: Operator) -> None:
        """Lower the outputs, except those that the op's shape rule gives a type of their own."""
        outputs = [variable for variable in map(op._variable, op.output_arg_names) if variable is not None]
        before = [(variable._shape, variable._lod_level, variable.dtype) for variable in outputs]
        following = [variable for variable in self.floats(op, op._outputs) if variable.dtype == FULL]
        for variable in following:
            variable.dtype = self.low
        op._infer()
        lowered = [variable for variable in following if variable.dtype == self.low]
        for variable, declared in zip(outputs, before):
            variable._shape, variable._lod_level, variable.dtype = declared
        for variable in lowered:
            self.declare_low(variable)

    def place(self, op: Operator, low: bool) -> None:
        """Give an op 16-bit inputs, or else the types that it was built with."""
        for slot, names in op._inputs.items():
            for position, variable in enumerate(map(op._variable, names)):
                if variable is None:
                    continue
                if op.type == "cast":
                    op._set_attr("in_dtype", variable.dtype)
                elif low and not stays_wide(op.type, slot):
                    if variable.dtype == FULL:
                        names[position] = self.cast(variable, self.low, op)
                elif variable._get_info(_LOWERED):
                    names[position] = self.cast(variable, FULL, op)
        if low:
            self.redeclare_outputs(op)
        for name in op._writes():
            self.casts.pop(name, None)

    def mixed(self) -> None:
        """White ops run low. So do gray ones that read a low op's result and none of a black or unlisted op."""
        came_low: dict[str, bool] = {}
        for op in self.ops:
            tones = {came_low[name] for name in op.input_arg_names if name in came_low}
            neutral = op.type in ("feed", "read", "cast") or (op.type in self.lists.gray_list and not tones)
            wanted = op.type in self.lists.white_list or (op.type in self.lists.gray_list and tones == {True})
            low = wanted and op.type != "cast" and self.can_lower(op)
            self.place(op, low)
            if op.type == "torch_module" and not low and op.type not in self.lists.black_list:
                op._set_attr("autocast", dtype_name(self.low))
            if not neutral:
                came_low.update(dict.fromkeys(op.output_arg_names, low))

    def model_ops(self) -> Iterator[Operator]:
        """The ops that depend on a parameter or on data. A step counter or a hand-made schedule does not."""
        reached = {name for name, variable in self.block.vars.items() if variable.is_parameter or variable.is_data}
        for op in self.ops:
            if op.type in ("feed", "read") or not reached.isdisjoint(op._reads()):
                reached.update(op._writes())
                yield op

    def pure(self, guarded: bool, promote: bool, sources: Collection[str] | None) -> set[str]:
        """Every op that can runs low, and so are its parameters and feeds: by default, else exactly `sources`."""

        def chosen(op: Operator) -> bool:
            inside = not guarded or any(guard in op._attrs.get("op_namescope", "") for guard in _GUARDS)
            return inside and op.type != "cast" and op.type not in self.lists.unsupported_list and self.can_lower(op)

        ops = set(filter(chosen, self.model_ops()))
        if sources is None:
            read = [variable for op in ops for variable in self.floats(op, op._inputs) if variable.dtype == FULL]
            sources = {x.name for x in read if (x.is_parameter or x.is_data) and x.name not in self.writes} - self.fixed
        for name in sources:
            if name in self.block.vars:
                self.declare_low(self.block.vars[name])
        for op in self.ops:
            mixes = any(variable.dtype == FULL for variable in self.floats(op, op._inputs))
            self.place(op, op in ops and not (promote and mixes and op.type not in self.lists.white_list))
        return set(sources)


def rewrite_program(main_prog: Program, amp_lists: Any = None, dtype: Any = "float16") -> None:
    """Run the white ops, and the gray ones after them, in 16 bits. The parameters stay in float32."""
    _Rewrite(main_prog, amp_lists, low_type(dtype)).mixed()


def cast_model(
    program: Program, lists: Any, dtype: Any, guarded: bool, promote: bool, sources: Collection[str] | None = None
) -> set[str]:
    """The pure mode. `sources` are the parameters and feeds that are 16-bit, if another Program has decided that."""
    return _Rewrite(program, lists, low_type(dtype)).pure(guarded, promote, sources)


def cast_model_to_fp16(
    program: Program,
    amp_lists: Any = None,
    use_fp16_guard: bool = True,
    dest_type: Any = VarType.FP16,
    level: str = "O2",
    use_promote: bool = False,
) -> set[str]:
    """Run the model, or its part under `fp16_guard`, in 16 bits. Returns the parameters and feeds that are now so."""
    if level == "O2":
        return cast_model(program, amp_lists, dest_type, use_fp16_guard, use_promote)
    rewrite_program(program, amp_lists, dest_type)
    return set()


def cast_parameters_to_fp16(
    place: Any,
    program: Program,
    scope: Scope | None = None,
    to_fp16_var_names: Collection[str] | None = None,
    dest_type: Any = VarType.FP16,
    rewrite_master_weight: bool = False,
    master_weights: Mapping[str, Any] | None = None,
) -> None:
    """Round the named parameters in the Scope. With `rewrite_master_weight`, their masters take the values first."""
    scope, dtype = scope or global_scope(), TORCH[low_type(dest_type)]
    names = [param.name for param in program.all_parameters() if param.name in (to_fp16_var_names or ())]
    if missing := [name for name in names if scope.value(name) is None]:
        raise InvalidArgumentError(f"the parameter {missing[0]} has no value to cast: run the startup program first")
    for name in names:
        if (value := scope.value(name)).dtype != dtype:
            if rewrite_master_weight and name in (master_weights or {}):
                scope.store(master_weights[name].name, value.float().clone())  # type: ignore[index]
            scope.store(name, value.to(dtype))


def find_true_post_op(ops: Sequence[Operator], cur_op: Operator, var_name: str, search_all: bool = False) -> Any:
    """The ops after `cur_op`, or all of them, that read a variable."""
    return [op for op in (ops if search_all else ops[ops.index(cur_op) + 1 :]) if var_name in op.input_arg_names]


def find_op_index(block_desc: Any, cur_op_desc: Any) -> int:
    """Where an op is in a block, or -1."""
    return next((index for index in range(block_desc.op_size()) if block_desc.op(index) == cur_op_desc), -1)
