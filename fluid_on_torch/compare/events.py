"""What the probe reports while a run goes on, and the Recording that it makes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from fluid_on_torch.compare.recording import Recording


class Events:
    """The fields of each event, by its kind."""

    def __init__(self) -> None:
        self._found: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add(self, event: str, **fields: Any) -> None:
        self._found[event].append(fields)

    def __getitem__(self, event: str) -> list[dict[str, Any]]:
        return self._found[event]

    def recording(self, steps: list[dict[str, Any]], **about: Any) -> Recording:
        """A Recording of these steps, with all else that was reported up to their end."""
        updates: dict[int, dict[str, Any]] = defaultdict(dict)
        for fields in self["update"]:
            updates[fields["number"]] |= {key: value for key, value in fields.items() if key != "number"}
        return Recording(
            steps,
            **{key: value for fields in self["about"] for key, value in fields.items()} | about,
            notes=[note["text"] for note in self["note"]],
            details=[detail for detail in self["detail"] if detail["step"] <= len(steps)],
            updates=[update for update in updates.values() if "step" in update],
            weights=self["stored"],
        )
