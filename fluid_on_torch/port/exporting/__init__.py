"""Writing a Program as plain PyTorch source.

Common ops have writers, in `layers.py` and `functions.py`. Any other op calls a copy of its kernel, which
`bundling.py` puts in the file. The file is then run against the Program, and written only if they agree.
"""

from __future__ import annotations

import ast
import sys
import textwrap
import types
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.core.values import describe, lengths_of
from fluid_on_torch.port.exporting import tidying
from fluid_on_torch.port.exporting.draft import Draft
from fluid_on_torch.port.exporting.examples import Example, Original, repeatable
from fluid_on_torch.port.exporting.translation import translate
from fluid_on_torch.port.forward import Forward

SOURCE_FILE, WEIGHTS_FILE = "model.py", "model.safetensors"
TOLERANCE = 1e-4
"""How far an output may be off, as a share of its largest value."""
_NOISE = 1e-3
"""An output is held to the tolerance of one at least this large, since it may be what is left of a cancellation."""

_TEMPLATE = '''\
"""An exported model. `load()` gives it with its weights."""

from __future__ import annotations

{imports}

import torch
{functional}from safetensors.torch import load_file
from torch import Tensor, nn


class Model(nn.Module):
    """Inputs, with -1 for any size:

{inputs}
    """

    def __init__(self) -> None:
{members}

{forward}


def load(path: str | Path | None = None) -> Model:
    """The model with its saved weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(path or Path(__file__).with_name("{weights}")))
    return model.eval()
'''


class MismatchError(RuntimeError):
    """The exported source doesn't give the original's outputs."""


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


def _refuse(reasons: dict[str, str]) -> None:
    if reasons:
        lines = [f"  {op_type}: {reason}" for op_type, reason in reasons.items()]
        raise UnsupportedError(
            "\n".join(["these ops can't be exported; to_torch and load_module do run them:", *lines])
        )


def _write_source(draft: Draft, example: Example, weights: dict[str, Tensor]) -> str:
    with repeatable():
        function = translate(draft, example.inputs, weights)
    _refuse(draft.refused)
    tree: Any = tidying.tidy(function, draft.hints, draft.ordered, draft.names)
    imports, definitions = draft.bundle.source(tree)
    forward, inputs = tidying.laid_out(ast.unparse(tree)), []
    for argument, variable in zip(tree.body[0].args.args[1:], draft.forward.inputs):
        data, lod = example.inputs[variable.name]
        form = ", as (rows, lengths) with the sequences end to end" * bool(lod)
        inputs.append(f"    {argument.arg}: {str(data.dtype).removeprefix('torch.')} {list(variable.shape)}{form}")
    head = _TEMPLATE.format(
        imports="\n".join(sorted({*imports, "from pathlib import Path"}, key=lambda line: (line[0] == "f", line))),
        functional="import torch.nn.functional as F\n" * any("F." in text for text in (forward, *definitions)),
        inputs="\n".join(inputs),
        members=textwrap.indent(tidying.laid_out("\n".join(["super().__init__()", *draft.members])), " " * 8),
        forward=textwrap.indent(forward, " " * 4),
        weights=WEIGHTS_FILE,
    )
    return "\n\n".join([head, *(text + "\n" for text in definitions)])


def _difference(name: str, expected: Tensor, actual: Any) -> float:
    if not isinstance(actual, Tensor) or actual.shape != expected.shape or actual.dtype != expected.dtype:
        raise MismatchError(f"the output {name} is {describe(actual)}, and should be {describe(expected)}")
    if not (expected.is_floating_point() or expected.is_complex()):
        return 0.0 if torch.equal(actual, expected) else float("inf")
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    if same.all():
        return 0.0
    gap = (actual - expected)[~same].abs().double().nan_to_num(torch.inf, torch.inf).max()
    return float(gap / expected[expected.isfinite()].abs().max().clamp(min=_NOISE))


def _check(source: str, contents: bytes, examples: Sequence[Example], fetches: Sequence[str]) -> float:
    """Run the very text and bytes that are to be written, and return the largest difference."""
    module, worst = types.ModuleType("_exported_model"), 0.0
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    try:
        with repeatable():
            exec(compile(source, SOURCE_FILE, "exec"), vars(module))
            model = module.Model().eval()
        model.load_state_dict(safetensors.torch.load(contents))
        for example in examples:
            arguments = [
                (data, *(torch.tensor(lengths_of(level)) for level in lod)) if lod else data
                for data, lod in example.inputs.values()
            ]
            with repeatable():
                results = model(*arguments)
            for name, expected, actual in zip(fetches, example.outputs, results if len(fetches) > 1 else [results]):
                worst = max(worst, _difference(name, expected, actual))
                if worst > TOLERANCE:
                    raise MismatchError(f"at batch size {example.batch_size}, {name} is off by {worst:.1e} of its size")
    except Exception as error:
        raise MismatchError(f"nothing was written, since the exported source fails its check: {error}") from error
    finally:
        del sys.modules[module.__name__]
    return worst


def export(
    program: Any,
    feeds: Any,
    fetches: Any,
    directory: atomic.PathLike,
    scope: Scope | None = None,
    *,
    examples: Sequence[Sequence[Any]] = (),
    overwrite: bool = False,
) -> Report:
    """Write the part of a Program from `feeds` to `fetches` as `model.py` and `model.safetensors` in `directory`.

    The source is first checked against the Program in test mode, at two batch sizes. `examples` are batches for that,
    each a list with a value per feed as `to_torch` takes them; by default they are random.
    """
    paths = [Path(directory, name) for name in (SOURCE_FILE, WEIGHTS_FILE)]
    if not overwrite and (taken := next(filter(Path.exists, paths), None)):
        raise FileExistsError(f"{taken} exists and may hold your edits: pass --force or overwrite=True to replace it")
    if not all(isinstance(batch, (list, tuple)) for batch in examples):
        raise TypeError("examples must be a list of batches, each a list with a value for each feed")
    forward = Forward(program, feeds, fetches)
    ops = [op for block in forward.test.blocks for op in block.ops if op._definition and not op._sub_blocks()]
    _refuse({op.type: "it needs fluid or the script at run time" for op in ops if op._definition.effect})  # type: ignore[union-attr]
    weights = {name: holder.data.detach().cpu() for name, holder in forward.holders(scope or global_scope()).items()}
    checked, draft = Original(forward, weights).examples(examples), Draft(forward)
    source = _write_source(draft, checked[0], weights)
    state = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in draft.state.items()}
    contents = safetensors.torch.save(state, {"format": "pt"})
    difference = _check(source, contents, checked, forward.fetches)
    with atomic.saving(directory) as stage:
        for name, data in ((SOURCE_FILE, source.encode()), (WEIGHTS_FILE, contents)):
            with stage.open(name) as file:
                file.write(data)
    sizes = [example.batch_size for example in checked]
    return Report(str(paths[0]), str(paths[1]), sizes, difference, list(draft.bundled))
