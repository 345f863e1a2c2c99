"""What the probe keeps of training as such: a row for each update, and the weights at the start and at the end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .session import Session
from .summaries import number, summarize


class Training:
    """One for each mode. The weights are kept in a deep recording only."""

    def __init__(self, session: Session) -> None:
        self.session, self.count = session, 0
        self._initial: dict[str, dict[str, Any]] = {}
        self._final: tuple[int, Mapping[str, Any]] = (0, {})
        self._dropout: list[Any] = []
        self._noise = np.random.RandomState(session.nudge_seed or 0)
        session.at_end.append(self._write_weights)

    def update(self, step: int | None, loss: int | None, dropout: list[Any]) -> None:
        """One more training step, with its number among the recorded steps and the place of its loss there."""
        self.count += 1
        changed = {"dropout": dropout} if dropout != self._dropout else {}
        self._dropout = dropout
        self.session.write("update", number=self.count, step=step, loss=loss, **changed)

    def rate(self, value: float) -> None:
        self.session.write("update", number=self.count, rate=number(value, 7))

    def is_new(self, name: str) -> bool:
        return name not in self._initial

    def begins_as(self, name: str, array: Any, learns: bool) -> Any:
        """Note a weight's first value. In a run for an envelope, returns the one to start from instead."""
        if array is None or array.dtype.kind != "f" or not array.size:
            return None
        self._initial[name] = summarize(array)
        if not (self.session.nudge_seed and learns):
            return None
        return (array * (1 + self.session.nudge * self._noise.uniform(-1, 1, array.shape))).astype(array.dtype)

    @property
    def names(self) -> list[str]:
        return list(self._initial)

    def is_now(self, arrays: Mapping[str, Any]) -> None:
        """The weights after an update. The script may go on to change them in other ways, as for evaluating."""
        self._final = self.count, arrays

    def _write_weights(self) -> None:
        count, arrays = self._final
        for name, initial in self._initial.items():
            final = {} if arrays.get(name) is None else {"final": summarize(arrays[name]), "update": count}
            self.session.write("stored", name=name, initial=initial, **final)


def seed_of(op_type: str, attrs: Mapping[str, Any]) -> list[Any]:
    """`[[seed, rate]]` for a dropout whose mask its seed gives, and otherwise nothing."""
    draws = op_type == "dropout" and not attrs.get("is_test") and 0 < attrs.get("dropout_prob", 0.5) < 1
    return (
        [[attrs.get("seed", 0), number(attrs.get("dropout_prob", 0.5), 7)]] if draws and attrs.get("fix_seed") else []
    )
