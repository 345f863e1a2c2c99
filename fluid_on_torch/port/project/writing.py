"""From a Capture to the files of a project, which are run before they are reported on."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fluid_on_torch.core.errors import EnforceNotMet, UnsupportedError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import mode
from fluid_on_torch.port.exporting import checking, naming, source
from fluid_on_torch.port.exporting.bundling import Bundle
from fluid_on_torch.port.exporting.examples import Example, Original, doubled
from fluid_on_torch.port.exporting.source import Source
from fluid_on_torch.port.exporting.tidying import names_in
from fluid_on_torch.port.project import FILES, checkpoint, optimizing, report, training_file, verifying
from fluid_on_torch.port.project.capture import Capture
from fluid_on_torch.port.project.checkpoint import CONSTANTS_FILE
from fluid_on_torch.port.project.optimizing import Plan
from fluid_on_torch.port.project.replaying import replay
from fluid_on_torch.port.project.splitting import Split, split
from fluid_on_torch.port.project.training_file import Wiring


def _saved(tensors: Mapping[str, Tensor]) -> bytes:
    copies = {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
    return safetensors.torch.save(copies, {"format": "pt"})


def _examples(capture: Capture, parts: Split, weights: Mapping[str, Tensor]) -> list[Example]:
    """The first batch in evaluation mode, and if the model takes that, one twice as large."""
    original = Original(parts.model, weights, needs_numbers=False)
    examples = [original.run({name: capture.steps[0].inputs[name] for name in parts.model.feeds})]
    with contextlib.suppress(EnforceNotMet, ValueError):
        examples.append(original.run(doubled(examples[0].inputs)))
    return examples


def _wiring(capture: Capture, parts: Split, model: Source, wished: Mapping[str, str]) -> tuple[Wiring, dict[str, str]]:
    """The variables of `train_step`, and the name of each of the Program's there."""
    names = naming.Names([*naming.file_names().taken, *training_file.RESERVED, *model.inputs])
    local = dict(zip(parts.model.feeds, model.inputs)) | {capture.loss: names.exactly("loss")}
    feeds = list(capture.steps[0].inputs)
    softmaxed = [
        op.input(slot)[0]
        for op in (parts.loss.test.global_block().ops if parts.loss else ())
        for slot in ("X", "Logits")
        if "softmax" in op.type and op._inputs.get(slot)
    ]
    for name in (name for name in (*feeds, *parts.model.fetches) if name not in local):
        is_named = name in feeds and name not in capture.outline.locals.get(0, {})
        hint = "logits" if name in softmaxed else None if is_named else wished.get(name)
        local[name] = names.after(hint or naming.result_hint(name))
    used = [name for name in feeds if name in parts.model.feeds or (parts.loss and name in parts.loss.feeds)]
    typed = [f"{local[name]}: {'tuple' if capture.steps[0].inputs[name].lod else 'Tensor'}" for name in used]
    outputs, extras = ([local[name] for name in group] for group in (parts.model.fetches, parts.extras))
    arguments = [local[name] for name in parts.loss.feeds] if parts.loss else None
    return Wiring(typed, model.inputs, outputs, arguments, local[capture.loss], extras), {
        x: local[x] for x in (*used, *parts.model.fetches)
    }


def _recorded(capture: Capture, parts: Split, local: Mapping[str, str]) -> dict[str, Tensor]:
    live, stored = {op._identity for block in parts.model.training.blocks for op in block.ops}, {}
    for number, step in enumerate(capture.steps, 1):
        for name, value in ((name, value) for name, value in step.inputs.items() if name in local):
            argument = checking.as_argument(value)
            for part, tensor in enumerate(argument if value.lod else [argument]):
                stored[f"{number}/input/{local[name]}/{part}"] = tensor
        masks = [mask for identity, mask in step.masks if identity in live]
        stored |= {f"{number}/mask/{index:05}": mask for index, mask in enumerate(masks)}
    return stored


def _with_helpers(texts: Mapping[str, tuple[str, Sequence[str]]], bundle: Bundle) -> dict[str, str]:
    """Each file from its docstring and its parts, and `helpers.py` with what they need of the bundle."""
    files, bodies = {}, {name: ast.parse("\n".join(parts)) for name, (_, parts) in texts.items()}
    imports, definitions = bundle.source(ast.Module([x for tree in bodies.values() for x in tree.body], []))
    if definitions:
        files["helpers.py"] = source.module_text(
            "What the model and its training need besides PyTorch.", definitions, imports
        )
    for name, (about, parts) in texts.items():
        used = set(names_in(bodies[name], ast.Load))
        helpers = sorted(used & bundle.defined())
        local = [f"from helpers import {', '.join(helpers)}"] * bool(helpers) + ["from model import Model"] * (
            name != "model.py"
        )
        files[name] = source.module_text(
            about, parts, [x for key, x in training_file.IMPORTS.items() if key in used], local
        )
    return files


def _test_file(capture: Capture, verdict: verifying.Verdict) -> str:
    bundle, count = Bundle(naming.file_names()), len(verdict.changes)
    bundle.add(replay)
    tests = verifying.TESTS.format(
        losses=f"[{', '.join(naming.literal(step.loss) for step in capture.steps[:count])}]",
        loss_tolerances=verdict.loss_tolerances,
        change_tolerances=verdict.change_tolerances,
    )
    imports, definitions = bundle.source(ast.parse(tests))
    about = "The port against the script's first steps, on the same batches and with the same dropout masks."
    return source.module_text(about, [tests, *definitions], [*imports, "import pytest"], ["import training"])


def _expected(capture: Capture, plan: Plan, keys: Mapping[str, str], verdict: verifying.Verdict) -> dict[str, Any]:
    base, schedule = training_file.base_rate(capture.schedule), capture.schedule
    members: dict[Any, list[str]] = defaultdict(list)
    for name, settings in plan.settings.items():
        members[tuple((settings | {"lr": settings["lr"] * base}).items())].append(keys[name])
    seen = {schedule.position + index * schedule.follows_steps: x.rate for index, x in enumerate(capture.steps)}
    groups = [{"settings": dict(settings), "names": names} for settings, names in members.items()]
    return {
        "version": 1,
        "rates": {step: float(f"{rate:.7g}") for step, rate in (schedule.samples | seen).items()},
        "groups": groups,
        "changes": verdict.changes,
    }


def _run(
    files: Mapping[str, Any], capture: Capture, model: Source, plan: Plan, parts: Split, examples: list[Example]
) -> tuple[verifying.Verdict, dict[str, Any]]:
    """Import the very text that is to be written, and train it."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for name in (name for name in files if name.endswith(".safetensors")):
            Path(folder, name).write_bytes(files[name])
        try:
            for name in filter(files.__contains__, ("helpers.py", "model.py", "training.py")):
                training = stack.enter_context(checking.imported(name[:-3], files[name], str(Path(folder, name))))
            recorded = safetensors.torch.load(files["recorded.safetensors"])
            verdict = verifying.verify(training, recorded, capture, model.keys)
        except Exception as error:
            raise UnsupportedError(f"nothing was written, since the port doesn't run: {error!r}") from error
        expected = _expected(capture, plan, model.keys, verdict)
        verdict.faults += verifying.schedule_faults(training, expected["rates"])
        try:
            checking.check(training.resume()[0].eval(), examples, parts.model.fetches, False)
        except (RuntimeError, ValueError, IndexError) as error:
            verdict.faults.append(f"In evaluation mode: {error}.")
    return verdict, expected


def write_project(capture: Capture, directory: Path, command: Sequence[str]) -> dict[str, Any]:
    """Write the files, and return the report."""
    with mode.guard(False):
        parts = split(capture)
        source.refuse(parts.model.effects() | (parts.loss.effects() if parts.loss else {}))
        aliases = capture.describe({op._identity for op in parts.model.training.global_block().ops})
        weights = {name: capture.start[name] for name in parts.model.state}
        examples = _examples(capture, parts, weights)
        bundle = Bundle(naming.Names([*naming.file_names().taken, *training_file.RESERVED]))
        model = source.write_classes(parts.model, examples[0].inputs, weights, capture.outline, bundle, CONSTANTS_FILE)
        wished = {
            name: local for names in reversed(list(capture.outline.locals.values())) for name, local in names.items()
        }
        wiring, local = _wiring(capture, parts, model, wished)
        loss_text, copied = "", model.bundled
        if parts.loss:
            values = capture.steps[0].inputs | dict(zip(parts.model.fetches, examples[0].outputs))
            inputs = {name: values[name] for name in parts.loss.feeds}
            loss = source.write_function("loss_function", parts.loss, inputs, bundle, wished | local)
            loss_text, copied = loss.text, list(dict.fromkeys([*copied, *loss.bundled]))
    rules = {name: rule for name, rule in capture.rules.items() if name in model.keys}
    if not rules:
        raise UnsupportedError("the loss depends on no parameter that the optimizer updates")
    first_sum = capture.outline.initializers.get(next(iter(rules.values())).state.get("Moment", ""))
    plan = optimizing.plan(rules, float(first_sum[1].get("value", 0)) if first_sum else 0.0)
    training = training_file.training_parts(plan, rules, capture.schedule, model.keys, wiring, loss_text, bundle)
    classes = [model.text, f"Model = {model.name}" * (model.name != "Model")]
    texts = {
        "model.py": ("The model.", classes),
        "training.py": ("The loss, the optimizer, the schedule and one step.", training),
    }
    files: dict[str, Any] = _with_helpers(texts, bundle)
    names = checkpoint.name_map(capture, model, plan, aliases)
    stored = checkpoint.arranged(names, capture.start)[0] | {"step": torch.tensor(capture.schedule.position)}
    files |= {checkpoint.NAMES_FILE: checkpoint.as_json(names), checkpoint.CHECKPOINT_FILE: _saved(stored)}
    files["recorded.safetensors"] = _saved(_recorded(capture, parts, local))
    if model.from_data:
        files[CONSTANTS_FILE] = _saved({key: model.state[key] for key in model.from_data})
    verdict, expected = _run(files, capture, model, plan, parts, examples)
    count = len(verdict.changes)
    check = (
        f"Over {count} step{'s' * (count > 1)}, the losses differ from the script's by at most "
        f"{verdict.loss_difference:.0e} of their size, and the weights' changes by {verdict.change_difference:.0e}."
    )
    parameters = [re.sub(":.*", "", parameter) for parameter in wiring.parameters]
    result = {
        "refused": None,
        "command": list(command),
        "steps": count,
        "check": " ".join([check, *verdict.notes]),
        "faults": verdict.faults,
        "ported": report.ported(capture, model, plan, copied),
        "left": report.left(capture, parts, parameters, len(examples) > 1),
        "differences": report.on_purpose(capture, parts, model.text + loss_text),
    }
    files |= {"test_port.py": _test_file(capture, verdict), "recorded.json": json.dumps(expected, indent=1) + "\n"}
    files["README.md"] = report.readme(result)
    with atomic.saving(directory) as stage:
        for name, data in files.items():
            with stage.open(name) as file:
                file.write(data.encode() if isinstance(data, str) else data)
    return result | {"files": [name for name in FILES if name in files]}
