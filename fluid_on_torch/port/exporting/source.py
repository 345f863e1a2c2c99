"""From a Forward to the text of its classes, or of one function, and the state dict that goes with them."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.port.exporting import tidying
from fluid_on_torch.port.exporting.bundling import Bundle
from fluid_on_torch.port.exporting.classes import Classes
from fluid_on_torch.port.exporting.draft import Draft
from fluid_on_torch.port.exporting.examples import repeatable
from fluid_on_torch.port.exporting.hierarchy import arrange
from fluid_on_torch.port.exporting.initializing import reset_lines
from fluid_on_torch.port.exporting.outline import Outline
from fluid_on_torch.port.exporting.translation import translate
from fluid_on_torch.port.forward import Forward

_DIFFERENCES = {
    "Dropout(|dropout_p=": "Dropout draws PyTorch's masks, so training follows Paddle's only with those replayed.",
    "BatchNorm": "Batch norm keeps the unbiased running variance, as PyTorch does: n / (n - 1) times Paddle's, for n "
    "values in a channel. Training is the same, and evaluation after it differs a little.",
    "lstm_sequences": "The LSTM has the true gradient. Paddle's is faulty on a CPU when the cells are a multiple of 8.",
    "F.cross_entropy": "Cross entropy is not capped, where Paddle's stops at about 64 for a hopeless prediction.",
}


@dataclass
class Source:
    """The classes of a model, the last of which is the model's own."""

    text: str
    name: str
    inputs: list[str]
    """The arguments of `forward`, one for each feed."""
    state: dict[str, Tensor]
    keys: dict[str, str]
    """The key in `state` of each of fluid's weights."""
    from_data: list[str]
    """The keys whose first values no initializer gives."""
    bundled: list[str]
    """The op types whose kernels were copied."""


def refuse(reasons: Mapping[str, str]) -> None:
    """Raise with the reason for each op type, if there are any."""
    if reasons:
        lines = [f"  {op_type}: {reason}" for op_type, reason in reasons.items()]
        raise UnsupportedError(
            "\n".join(["these ops can't be exported; to_torch and load_module do run them:", *lines])
        )


def differences(text: str) -> list[str]:
    """Where training with this source differs from Paddle on purpose."""
    return [note for signs, note in _DIFFERENCES.items() if any(sign in text for sign in signs.split("|"))]


def _translated(draft: Draft, inputs: Mapping[str, Ragged], weights: Mapping[str, Tensor]) -> Any:
    with repeatable():
        tree = ast.parse(translate(draft, inputs, weights))
    refuse(draft.refused)
    tidying.drop_unused(tree)
    return tree.body[0]


def _heading(function: ast.FunctionDef) -> str:
    return ast.unparse(function).partition("\n")[0]


def write_classes(
    forward: Forward,
    inputs: Mapping[str, Ragged],
    weights: Mapping[str, Tensor],
    outline: Outline,
    bundle: Bundle,
    constants_file: str | None = None,
) -> Source:
    """The classes. With `constants_file`, a new model reads from there the values that no initializer gives."""
    draft = Draft(forward, bundle, outline.locals.get(0, {}))
    function = _translated(draft, inputs, weights)
    parameters = [argument.arg for argument in function.args.args[1:]]
    classes = Classes(arrange(function.body, draft, outline), draft, parameters)
    attributes = {classes.path(x): x for x in draft.attributes.values() if x.parent is not None}
    state, keys = {}, {}
    for path, attribute in attributes.items():
        prefix = re.sub(r"\[(\d+)\]", r".\1", path).removeprefix("self.")
        for part, (name, tensor) in attribute.parts.items():
            keys[name] = f"{prefix}.{part}" if part else prefix
            state[keys[name]] = tensor
        if "running_mean" in attribute.parts:
            state[f"{prefix}.num_batches_tracked"] = torch.tensor(0)
    frozen = {name for name in keys if not forward.is_trainable(name)}
    resets, from_data = reset_lines(attributes, outline.initializers, frozen)
    if from_data and constants_file:
        resets.append(f'self.load_state_dict(load_file(Path(__file__).with_name("{constants_file}")), strict=False)')
    lines = ["Inputs, with -1 for any size:", ""]
    for parameter, variable in zip(parameters, forward.inputs):
        data, lod = inputs[variable.name]
        form = ", as (rows, lengths) with the sequences end to end" * bool(lod)
        lines.append(f"{parameter}: {str(data.dtype).removeprefix('torch.')} {list(variable.shape)}{form}")
    if from_data and not constants_file:
        lines += ["", "Only `load()` gives these their values:", *(keys[name] for name in from_data)]
    docstring = "\n".join([*lines, ""])
    text = "\n\n\n".join(classes.source(made, _heading(function), docstring, resets) for made in classes.all)
    from_data = [keys[name] for name in from_data]
    bundle.names.taken -= draft.inputs
    return Source(text, classes.all[-1].name, parameters, state, keys, from_data, list(draft.bundled))


def write_function(
    name: str, forward: Forward, inputs: Mapping[str, Ragged], bundle: Bundle, wished: Mapping[str, str]
) -> Source:
    """A plain function, for ops that have no weights and no mode. `wished` has names for its variables."""
    draft = Draft(forward, bundle, wished)
    function = _translated(draft, inputs, {})
    function.name, function.args.args = name, function.args.args[1:]
    hints = {code: wished.get(draft.sources[code], hint) for code, hint in draft.hints.items()}
    tree = tidying.tidy(ast.unparse(function), hints, draft.ordered, copy.deepcopy(draft.names))
    bundle.names.taken -= draft.inputs
    parameters = [argument.arg for argument in function.args.args]
    return Source(tidying.laid_out(ast.unparse(tree)), name, parameters, {}, {}, [], list(draft.bundled))


def module_text(docstring: str, parts: Sequence[str], imports: Sequence[str] = (), local: Sequence[str] = ()) -> str:
    """A whole file, with those of the usual imports that its parts need."""
    body = "\n\n\n".join(part.strip("\n") for part in parts if part)
    used = set(tidying.names_in(ast.parse(body), ast.Load))
    usual = {
        "math": "import math",
        "json": "import json",
        "Path": "from pathlib import Path",
        "np": "import numpy as np",
    }
    usual |= {"bisect": "import bisect", "torch": "import torch", "F": "import torch.nn.functional as F"}
    lines = {*imports, *(line for name, line in usual.items() if name in used)}
    for module, names in (("safetensors.torch", ["load_file", "save_file"]), ("torch", ["Tensor", "nn"])):
        lines |= {f"from {module} import {', '.join(found)}"} if (found := [x for x in names if x in used]) else set()
    ordered = sorted(lines, key=lambda line: (line[0] == "f", line))
    outside = [line for line in ordered if re.match(r"\w+ (torch|numpy|safetensors|pytest)", line)]
    groups = [["from __future__ import annotations"], [line for line in ordered if line not in outside], outside, local]
    gap = "\n\n\n" if re.match("def |class |@", body) else "\n\n"
    return "\n\n".join([f'"""{docstring}"""', *("\n".join(group) for group in groups if group)]) + f"{gap}{body}\n"
