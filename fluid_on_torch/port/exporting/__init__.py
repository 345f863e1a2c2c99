"""Writing a Program, or a dygraph Layer, as plain PyTorch source.

Common ops have writers, in `layers.py`, `functions.py` and `losses.py`. Any other op calls a copy of its kernel, which
`bundling.py` puts in the file. That gives one long function, which `hierarchy.py` and `classes.py` fold into modules.
The file is then run against the Program, and written only if they agree.
"""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import default_startup_program
from fluid_on_torch.port.exporting import checking, naming, onnx_file, source, tracing
from fluid_on_torch.port.exporting.bundling import Bundle
from fluid_on_torch.port.exporting.checking import TOLERANCE, MismatchError
from fluid_on_torch.port.exporting.examples import Example, Original, repeatable
from fluid_on_torch.port.exporting.outline import Outline, initializers_in
from fluid_on_torch.port.forward import Forward

SOURCE_FILE, WEIGHTS_FILE, ONNX_FILE = "model.py", "model.safetensors", "model.onnx"
_RANKING = ("nms", "proposals")
"""Parts of the types of the ops that put their rows in the order of a score."""
_LOAD = '''\
def load(path: str | Path | None = None) -> Model:
    """The model with its saved weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(path or Path(__file__).with_name("{weights}")))
    return model.eval()
'''


@dataclass(frozen=True)
class Report:
    """What `export` wrote, and how it was checked."""

    source: str
    weights: str
    batch_sizes: list[int]
    difference: float
    """The largest difference in an output, as a share of that output's largest value."""
    helpers: list[str]
    """The op types whose kernels were copied into the file."""
    differences: list[str] = field(default_factory=list)
    """Where training with the source differs from Paddle on purpose."""
    onnx: str | None = None


def _whole_file(written: source.Source, bundle: Bundle) -> str:
    imports, definitions = bundle.source(ast.parse(written.text))
    notes = [
        textwrap.fill(note, 116, initial_indent="- ", subsequent_indent="  ")
        for note in source.differences(written.text)
    ]
    about = "An exported model. `load()` gives it with its weights."
    about += "\n".join(["\n\nIn training it differs from Paddle on purpose:", *notes, ""]) if notes else ""
    alias = f"Model = {written.name}" * (written.name != "Model")
    return source.module_text(about, [written.text, alias, _LOAD.format(weights=WEIGHTS_FILE), *definitions], imports)


def export(
    program: Any,
    feeds: Any = None,
    fetches: Any = None,
    directory: atomic.PathLike | None = None,
    scope: Scope | None = None,
    *,
    examples: Sequence[Sequence[Any]] = (),
    overwrite: bool = False,
    onnx: bool = False,
) -> Report:
    """Write the part of a Program from `feeds` to `fetches` as `model.py` and `model.safetensors` in `directory`.

    The source is first checked against the Program in test mode, at two batch sizes. `examples` are batches for that,
    each a list with a value per feed as `to_torch` takes them; by default they are random. A dygraph Layer takes no
    feeds and fetches, and is traced on its `examples`. With `onnx`, `model.onnx` is written too.
    """
    if directory is None:
        raise TypeError("export needs a directory to write to")
    paths = [Path(directory, name) for name in (SOURCE_FILE, WEIGHTS_FILE, ONNX_FILE)[: 2 + onnx]]
    if not overwrite and (taken := next(filter(Path.exists, paths), None)):
        raise FileExistsError(f"{taken} exists and may hold your edits: pass --force or overwrite=True to replace it")
    if not all(isinstance(batch, (list, tuple)) for batch in examples):
        raise TypeError("examples must be a list of batches, each a list with a value for each feed")
    if onnx:
        onnx_file.require_onnx()
    checked: list[Example] = []
    if isinstance(program, Layer):
        if feeds is not None or fetches is not None or scope is not None or not examples:
            raise TypeError("export a Layer as export(layer, directory=..., examples=[[its, arguments]])")
        forward, weights, outline, checked = tracing.trace_layer(program, examples)
    else:
        forward, outline = Forward(program, feeds, fetches), Outline()
        outline.initializers = initializers_in(default_startup_program())
        source.refuse(forward.effects())
        weights = {name: x.data.detach().cpu() for name, x in forward.holders(scope or global_scope()).items()}
    checked, bundle = checked or Original(forward, weights).examples(examples), Bundle(naming.file_names())
    written = source.write_classes(forward, checked[0].inputs, weights, outline, bundle)
    state = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in written.state.items()}
    text, contents = _whole_file(written, bundle), safetensors.torch.save(state, {"format": "pt"})
    files = {SOURCE_FILE: text.encode(), WEIGHTS_FILE: contents}
    is_ranked = any(part in op.type for op in forward.test.global_block().ops for part in _RANKING)
    with checking.imported("_exported_model", text, SOURCE_FILE) as module:  # The very text and bytes to be written.
        try:
            with repeatable():
                model = module.Model().eval()
            model.load_state_dict(safetensors.torch.load(contents))
            difference = checking.check(model, checked, forward.fetches, is_ranked)
        except Exception as error:
            raise MismatchError(f"nothing was written, since the exported source fails its check: {error}") from error
        files |= onnx_file.onnx_files(model, checked, written.inputs, ONNX_FILE) if onnx else {}
    with atomic.saving(directory) as stage:
        for name, data in files.items():
            with stage.open(name) as file:
                file.write(data)
    sizes, notes = [example.batch_size for example in checked], source.differences(written.text)
    return Report(
        str(paths[0]), str(paths[1]), sizes, difference, written.bundled, notes, str(paths[2]) if onnx else None
    )
