"""`fluid.incubate.fleet.utils.utils`: converting, listing and trying out saved Programs."""

from __future__ import annotations

import logging
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.framework import Block, Program, Variable
from fluid_on_torch.framework.ir.listing import draw_block_graphviz
from fluid_on_torch.framework.proto import schema
from fluid_on_torch.io import files
from fluid_on_torch.io.feeder import create_lod_tensor
from fluid_on_torch.runtime.executor import Executor

_logger = logging.getLogger(__name__)


def load_program(model_filename: str, is_text: bool = False) -> Program:
    """Read a ProgramDesc, in protobuf's binary or text form."""
    data = Path(model_filename).read_bytes()
    if is_text:
        data = text_format.Merge(data, schema.message("ProgramDesc")).SerializeToString()
    return Program.parse_from_string(data)


def save_program(program: Program, model_filename: str = "__model__", is_text: bool = False) -> None:
    """Write what `load_program` reads."""
    data = program.desc.serialize_to_string()
    if is_text:
        data = text_format.MessageToBytes(schema.message("ProgramDesc").FromString(data))
    Path(model_filename).write_bytes(data)


def program_type_trans(prog_dir: str, prog_fn: str, is_text: bool) -> str:
    """Save a Program file in the other form, beside itself. Returns the new file's name."""
    name = prog_fn + (".bin" if is_text else ".pbtxt")
    save_program(load_program(os.path.join(prog_dir, prog_fn), is_text), os.path.join(prog_dir, name), not is_text)
    return name


def graphviz(block: Block, output_dir: str = "", filename: str = "debug") -> None:
    """Draw a block as `filename.dot`, and with Graphviz's `dot` as `filename.pdf`."""
    stem = os.path.abspath(os.path.join(output_dir, filename))
    draw_block_graphviz(block, path=f"{stem}.dot")
    subprocess.run(["dot", "-Tpdf", f"{stem}.dot", "-o", f"{stem}.pdf"], check=True)


def check_pruned_program_vars(train_prog: Program, pruned_prog: Program) -> bool:
    """Whether the persistable variables that both have agree in shape and dtype. Each fault is logged."""
    trained, matches = train_prog.global_block().vars, True
    for variable in filter(files.is_persistable, pruned_prog.list_vars()):
        if (other := trained.get(variable.name)) is None:
            _logger.error("the training Program has no %s", variable.name)
        elif (variable.shape, variable.dtype) != (other.shape, other.dtype):
            _logger.error("pruned: %s, but trained: %s", _described(variable), _described(other))
            matches = False
    return matches


def _described(variable: Variable) -> dict[str, Any]:
    if variable.type in (VarType.FEED_MINIBATCH, VarType.FETCH_LIST):
        return {"name": variable.name, "type": str(variable.type)}
    shape, dtype = str(variable.shape), str(variable.dtype)
    return {"name": variable.name, "shape": shape, "lod_level": variable.lod_level, "dtype": dtype}


def parse_program(program: Program, output_dir: str) -> None:
    """List a Program in `vars_persistable.log`, `vars_all.log` and `ops.log`."""
    kept = [_described(x) | {"type": str(x.type)} for x in program.list_vars() if files.is_persistable(x)]
    ops = [
        {"type": op.type, "input_arg_names": str(op.input_arg_names), "output_arg_names": str(op.output_arg_names)}
        for op in program.global_block().ops
    ]
    for name, title, rows in (
        ("vars_persistable.log", "persistable vars:", kept),
        ("vars_all.log", "all vars:", map(_described, program.list_vars())),
        ("ops.log", "ops:", ops),
    ):
        Path(output_dir, name).write_text("".join(f"{row}\n" for row in (title, *rows)), encoding="utf-8")


def _trial_feed(block: Block, config: Any, batch_size: int) -> dict[str, Any]:
    """A batch of the numbers in the configured files, or else of random ones."""
    feed = {}
    for index, name in enumerate(config.feeded_vars_names):
        variable, shape = block.var(name), (batch_size, *np.ravel(config.feeded_vars_dims[index]).tolist())
        if shape[1:] != variable.shape[1:]:
            raise RuntimeError(f"the feed {name} is declared as {list(variable.shape)}, but configured as {shape[1:]}")
        if config.feeded_vars_filelist:
            numbers = np.array(Path(config.feeded_vars_filelist[index]).read_text(encoding="utf-8").split(), float)
            values = numbers[: np.prod(shape)].reshape(shape)
        else:
            values = np.random.random(shape)
        values = values.astype(config.feeded_vars_types[index])
        feed[name] = create_lod_tensor(values, [[1] * batch_size], CPUPlace()) if variable.lod_level else values
    return feed


def check_saved_vars_try_dump(
    dump_dir: str,
    dump_prog_fn: str,
    is_text_dump_program: bool,
    feed_config: Any,
    fetch_config: Any,
    batch_size: int = 1,
    save_filename: str | None = None,
) -> list[Any]:
    """Load an inference model, run it on one batch, and return what it fetches."""
    if is_text_dump_program:
        dump_prog_fn = program_type_trans(dump_dir, dump_prog_fn, True)
    executor = Executor(CPUPlace())
    with scope_guard(Scope()):
        program, _, fetched = files.load_inference_model(dump_dir, executor, dump_prog_fn, save_filename)
        block = program.global_block()
        for op in [op for op in block.ops if op.type in ("feed", "fetch")]:
            block._remove_op(op.idx)
        fetched = [block.var(name) for name in fetch_config.fetch_vars_names or ()] or fetched
        is_dense = not any(variable.lod_level for variable in fetched)
        return executor.run(program, _trial_feed(block, feed_config, batch_size), fetched, return_numpy=is_dense)
