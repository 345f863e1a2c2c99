"""Training a project on the script's recorded batches. Its `test_port.py` gets a copy of this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.compare.plain.dropout import dropout_masks


def recorded_batch(recorded: dict[str, Tensor], step: int) -> dict[str, Any]:
    """The arguments of `train_step`. A sequence is its rows and its lengths."""
    parts: dict[str, list[Tensor]] = {}
    for key in sorted(key for key in recorded if key.startswith(f"{step}/input/")):
        parts.setdefault(key.split("/")[2], []).append(recorded[key])
    return {name: tuple(found) if len(found) > 1 else found[0] for name, found in parts.items()}


def replay(training: Any, recorded: dict[str, Tensor], steps: int) -> Iterator[tuple[float, dict[str, float], Any]]:
    """For each step: the loss, how far each weight has moved since the start, and the model."""
    model, optimizer, scheduler = training.resume()
    start = {key: value.clone() for key, value in model.state_dict().items() if value.is_floating_point()}
    for step in range(1, steps + 1):
        masks = sorted(key for key in recorded if key.startswith(f"{step}/mask/"))

        def next_mask(x: Tensor, left: list[str] = masks, count: int = len(masks)) -> Tensor:
            assert left, "the model has more dropout than the script"
            torch.manual_seed(count - len(left) + 1)  # As when it was recorded, so that other random ops agree too.
            return recorded[left.pop(0)]

        torch.manual_seed(0)
        with dropout_masks(next_mask):
            result = training.train_step(model, optimizer, scheduler, **recorded_batch(recorded, step))
        assert not masks, "the model has less dropout than the script"
        now = model.state_dict()
        moved = {key: float(torch.dist(value.double(), now[key].double())) for key, value in start.items()}
        yield float(result[0] if isinstance(result, tuple) else result), moved, model
