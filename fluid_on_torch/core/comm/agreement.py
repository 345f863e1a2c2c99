"""Whether the processes of a job have built the same model."""

from __future__ import annotations

from collections.abc import Mapping

from fluid_on_torch.core.errors import InvalidArgumentError

Parameters = Mapping[str, str]
"""Each parameter's dtype and shape in words, by name."""


def require_same(first: Parameters, second: Parameters, first_owner: str, second_owner: str) -> None:
    """Raise, naming the first parameter that two processes don't have alike."""
    for name in {**first, **second}:
        if first.get(name) != second.get(name):
            raise InvalidArgumentError(
                f"the parameter {name} is {first.get(name, 'missing')} on {first_owner}, and "
                f"{second.get(name, 'missing')} on {second_owner}: every process must build the same model"
            )
