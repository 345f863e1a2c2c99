"""Reads a saved Program, and refuses it unless every op in it will compute here what it did in Paddle."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import FileError, UnsupportedError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.serialization.atomic import PathLike
from fluid_on_torch.framework import Operator, Program
from fluid_on_torch.framework.proto import VARIABLE_ATTRIBUTE, VARIABLES_ATTRIBUTE
from fluid_on_torch.io.files import reach
from fluid_on_torch.ops.schema import attributes, registry
from fluid_on_torch.ops.schema.attributes import AttrType

_WITHOUT_EFFECT = """
    is_test use_quantizer skip_quant out_threshold quantization_type weight_bits activation_bits
    out_min out_max quantize_weight_bits
    x_data_format y_data_format Scale_in Scale_in_eltwise Scale_weights Scale_out Scale_x Scale_y Scale_data Shift_data
    scale_x scale_y scale_out force_fp32_output inplace in_place
    place_type struct_name skip_eager_deletion_vars is_sparse slot iou_aware_factor print_tensor_layout
    @ENABLE_CACHE_RUNTIME_CONTEXT@ @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@
"""
HARMLESS = frozenset(_WITHOUT_EFFECT.split())
"""Attributes that a kernel here may lack whatever their value: they steer MKL-DNN, memory, gradients or later tools."""

NEUTRAL: dict[str, tuple[Any, ...]] = {
    "data_format": ("AnyLayout", "NCHW", "NCDHW"),
    "data_layout": ("AnyLayout", "NCHW"),
    "padding_algorithm": ("EXPLICIT",),
    "use_softmax": (True,),
    "pixel_offset": (True,),
    "clip_bbox": (True,),
    "scale_x_y": (1.0,),
    "round_type": (1,),
    "in_dtype": (-1,),
    "out_dtype": (-1,),
    "x_num_col_dims": (1,),
    "entry": ("", "none"),
    "table_class": ("", "none"),
}
"""The values at which an attribute that a kernel here lacks changes nothing. For any other, that is zero or empty."""

_TYPED_VALUES = {
    VarType.BOOL: "bool_values",
    VarType.INT32: "int32_values",
    VarType.INT64: "int64_values",
    VarType.FP32: "fp32_values",
    VarType.FP64: "fp64_values",
    VarType.FP16: "fp16_values",
}


def _constant(op: Operator, name: str) -> list[Any] | None:
    """The elements of a variable that one op fills from its attributes, or None."""
    writers = [other for block in op.block.program.blocks for other in block.ops if name in other.output_arg_names]
    if len(writers) != 1 or writers[0].input_arg_names:
        return None
    settings = writers[0]._attrs
    if writers[0].type == "fill_constant" and settings.get("shape") in ([], [1]):
        return [float(settings.get("str_value") or settings["value"])]
    lists = (value for key, value in settings.items() if key.endswith("values") and value)
    return next(lists, None) if writers[0].type == "assign_value" else None


def _modernize(op: Operator) -> None:
    """Restate what 2.x writes in new ways as the attributes that the kernels take."""
    from fluid_on_torch.framework.proto.reading import set_attribute

    declared = op._definition.attributes if op._definition else {}
    typed = _TYPED_VALUES.get(op._attrs.get("dtype", -1), "")
    if op._attrs.get("values") and "values" not in declared and typed in declared:
        set_attribute(op, typed, op._attrs.pop("values"), op._attr_types["values"])
    for slot in [slot for slot in op._inputs if slot.endswith((VARIABLE_ATTRIBUTE, VARIABLES_ATTRIBUTE))]:
        parts = [_constant(op, name) for name in op._inputs[slot]]
        if all(parts):
            items = [item for part in parts for item in part or ()]
            set_attribute(op, slot.rpartition("@")[0], items, AttrType.FLOAT64S)
            del op._inputs[slot]


def _faults(op: Operator) -> Iterator[str]:
    from fluid_on_torch.framework.proto.reading import misfits

    definition = op._definition
    if not registry.is_supported(op.type):
        yield "there is no such op"
    if definition is None or definition.open_schema:
        return
    for slot, names in op._inputs.items():
        if names and slot not in definition.inputs:
            name, at, _ = slot.partition("@")
            yield f"the attribute {name} as a variable" if at else f"the input {slot}"
    known = {*definition.attributes, *definition.ignore, *definition.only, *attributes.HINTS, *HARMLESS}
    for name, value in op._attrs.items():
        # Quantization tools note each tensor's range on the op, as `X0_threshold` or `Input0_threshold`.
        noted = (
            name.endswith("_threshold")
            and name.removesuffix("_threshold").rstrip("0123456789") in op._inputs | op._outputs
        )
        noted |= name.endswith((".min", ".max", "_quant_scale"))  # And these, after a variable's name.
        if name not in known and not noted and (value not in NEUTRAL[name] if name in NEUTRAL else value):
            yield f"{name}={value!r:.40}"
    yield from (f"{name}={op._attrs[name]!r:.40}" for name in misfits(op))
    for name, supported in definition.only.items():
        if (value := op._attrs.get(name)) is not None and value != supported and (value or supported):
            yield f"{name}={value!r:.40}"


def _unfilled_outputs(op: Operator, read: set[str]) -> Iterator[str]:
    definition = op._definition
    if definition is not None and not definition.open_schema:
        for slot, names in op._outputs.items():
            if slot not in definition.all_outputs and not read.isdisjoint(set(names) - set(op.input_arg_names)):
                yield f"the output {slot}"


def admit(program: Program, name: str) -> None:
    """Raise, listing them all, if any ops of a parsed Program need something that the kernels here don't do."""
    ops = [op for block in program.blocks for op in block.ops]
    read = {item for op in ops for item in op.input_arg_names}
    faults: dict[str, dict[str, None]] = {}
    for op in ops:
        _modernize(op)
        for fault in (*_faults(op), *_unfilled_outputs(op, read)):
            faults.setdefault(op.type, {})[fault] = None
    program._edited()
    if faults:
        lines = [f"  {op_type}: {', '.join(found)}" for op_type, found in faults.items()]
        raise UnsupportedError("\n".join([f"can't load {name}: it uses what is not implemented here", *lines]))


def _check_ends(program: Program, name: str) -> None:
    block = program.global_block()
    for op_type, slots in (("feed", "_outputs"), ("fetch", "_inputs")):
        ends = [op for op in block.ops if op.type == op_type]
        names = [list(getattr(op, slots).get("Out" if op_type == "feed" else "X", ())) for op in ends]
        columns = {op._attrs.get("col") for op in ends if isinstance(op._attrs.get("col"), int)}
        if len(columns) != len(ends) or not all(len(found) == 1 and block.has_var(found[0]) for found in names):
            raise FileError(f"can't load {name}: its {op_type} ops are damaged")


def program_bytes(path: PathLike) -> bytes:
    """The contents of a model file, unless it is too large to be one."""
    from fluid_on_torch.framework.proto.reading import MAX_BYTES

    if (saved := atomic.locate(path)).stat().st_size > MAX_BYTES:
        raise FileError(f"can't load {path}: it is over the limit of {MAX_BYTES:,} bytes for a Program")
    return saved.read_bytes()


@atomic.consistent
def read_program(source: PathLike | bytes, allow_outside_files: bool = False) -> Program:
    """The Program in a model file, or in its contents. Its ops may touch only the files in its own folder."""
    from fluid_on_torch.framework.proto.reading import PADDLE_3, parse_into  # Importing protobuf takes a while.

    if isinstance(source, bytes):
        name, data = "the model in memory", source
    else:
        name, path = os.fspath(source), atomic.locate(source)
        if not path.exists() and (newer := path.with_suffix(".json")).exists():
            raise FileError(f"can't load {newer}: {PADDLE_3}")
        data = program_bytes(source)
    program = Program()
    program.desc._set_version(parse_into(program, data, name))
    _check_ends(program, name)
    admit(program, name)
    if not allow_outside_files:
        reach.confine(program, None if isinstance(source, bytes) else Path(source).parent, name)
    return program
