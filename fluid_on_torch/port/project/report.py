"""What a port has, lacks and changes, as data and as the project's README."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.core import departures
from fluid_on_torch.port.exporting.source import Source, differences
from fluid_on_torch.port.project import SECTIONS, optimizing
from fluid_on_torch.port.project.capture import Capture
from fluid_on_torch.port.project.formulas import Formula
from fluid_on_torch.port.project.optimizing import Plan
from fluid_on_torch.port.project.splitting import Split

_USAGE = """\
```python
import training

model, optimizer, scheduler = training.resume()  # As the script began. Model() has its initializers.
for batch in batches:
    result = training.train_step(model, optimizer, scheduler, **batch)
```

`pytest` holds the model and the recipe against the script's first steps. To go on from a later checkpoint of the
script, run `fluid-on-torch convert --like . CHECKPOINT later.safetensors`, and pass that file to `resume`.
"""


def ported(capture: Capture, model: Source, plan: Plan, copied: list[str]) -> list[str]:
    """The model and the recipe."""
    rules = [capture.rules[name] for name in plan.settings]
    values = sum(tensor.numel() for tensor in model.state.values())
    optimizer = f"torch.optim.{plan.optimizer}" if isinstance(plan.optimizer, str) else plan.optimizer.__name__
    recipe = {
        "a schedule": isinstance(capture.schedule.rate, Formula),
        "rates by parameter": any(rule.factor != 1 for rule in rules),
        "weight decay": any(value for each in plan.settings.values() for key, value in each.items() if "_decay" in key),
        "clipping": any(rule.clip for rule in rules),
    }
    extras = ", ".join(name for name, is_used in recipe.items() if is_used)
    found = [f"The model, with {len(model.keys)} tensors and {values:,} values, of which {len(rules)} tensors train."]
    found.append(f"The loss and {optimizer}{', with ' + extras if extras else ''}.")
    return found + [f"Ops that torch lacks, as functions in helpers.py: {', '.join(copied)}."] * bool(copied)


def left(capture: Capture, split: Split, parameters: list[str], takes_any_batch: bool) -> list[str]:
    """What the user has to bring."""
    found = [f"The data reader: {capture.reader}. `train_step` takes {', '.join(parameters)}.", *capture.left]
    if capture.schedule.fault:
        found.append(f"The schedule: {capture.schedule.fault}. `schedule` keeps the first rate.")
    elif not capture.schedule.follows_steps:
        found.append("Calling `scheduler.step()` where the script moves its schedule on, as after each epoch.")
    elif not isinstance(capture.schedule.rate, Formula):
        found.append("Any change that the script's own Python makes to the learning rate later on. None was seen.")
    if split.left:
        found.append(f"Other values that the script takes, such as metrics: {', '.join(split.left[:8])}.")
    if not takes_any_batch:
        found.append("Other batch sizes: the original doesn't run on a doubled batch, so only its own were checked.")
    if capture.outline.titles:
        found.append("Python that depends on the data or the mode: the model is a trace of the training steps seen.")
    return [*found, "Evaluation, logging, and when to save."]


def on_purpose(capture: Capture, split: Split, text: str) -> list[str]:
    """Where the port is not Paddle's, and where the script's run met a fault of Paddle's."""
    found = differences(text)
    if split.loss and any(op.type == "softmax" for op in split.loss.training.global_block().ops):
        found.append("The model gives logits. The softmax before the cross entropy is in the loss.")
    if any(rule.is_sparse for rule in capture.rules.values()):
        found.append("Embeddings have dense gradients, which give the same updates and cost more for a large table.")
    if any(map(optimizing.is_ahead, capture.rules.values())):
        found.append(
            "Paddle's Adam counts a step ahead for sparse gradients. Checkpoints keep that; a new optimizer doesn't."
        )
    return found + [f"The script's run met this: {departures.describe(name)}" for name in departures.met]


def _as_text(sentence: str) -> str:
    """Names and lines from the script must not become markup."""
    pieces = re.split(r"(`[^`]*`)", " ".join(sentence.split()))
    return "".join(x if position % 2 else re.sub(r"([\\<>\[\]*`&])", r"\\\1", x) for position, x in enumerate(pieces))


def readme(report: Mapping[str, Any]) -> str:
    """Markdown."""
    command = " ".join(shlex.join(report["command"]).split())
    parts = ["# PyTorch port", "Ported from:", f"    {command}", _USAGE.rstrip(), _as_text(report["check"])]
    for key, title in SECTIONS.items():
        parts += [f"## {title}", "\n".join(f"- {_as_text(item)}" for item in report[key])] if report[key] else []
    return "\n\n".join(parts) + "\n"
