"""An exported model as ONNX, through `torch.onnx`."""

from __future__ import annotations

import importlib.util
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.port.exporting.examples import Example


def require_onnx() -> None:
    """Refuse before any work is done."""
    if missing := [name for name in ("onnx", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise ValueError(f"writing ONNX needs {' and '.join(missing)}: pip install 'fluid_on_torch[onnx]'")


def onnx_files(model: nn.Module, examples: Sequence[Example], names: Sequence[str], file_name: str) -> dict[str, bytes]:
    """The files, by name. An axis is free if the examples differ in it. Large weights get a second file."""
    if any(lod for _, lod in examples[0].inputs.values()):
        raise UnsupportedError("ONNX has no sequences that lie end to end: pad the inputs, or export without ONNX")
    batches = [[data for data, _ in example.inputs.values()] for example in examples]
    free = [
        {axis: torch.export.Dim.AUTO for axis, sizes in enumerate(zip(*(x.shape for x in same))) if len(set(sizes)) > 1}
        for same in zip(*batches)
    ]
    largest = max(batches, key=lambda batch: sum(x.numel() for x in batch))  # A size of 1 would be taken as fixed.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program: Any = torch.onnx.export(
                model, tuple(largest), input_names=list(names), dynamic_shapes=free, dynamo=True, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise UnsupportedError(f"nothing was written, since torch.onnx can't export this model: {cause}") from error
        program.save(Path(folder, file_name))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
