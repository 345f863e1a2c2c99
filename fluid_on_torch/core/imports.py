"""Importing other libraries in the middle of a script's run."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator


@contextlib.contextmanager
def random_untouched() -> Iterator[None]:
    """Undo what the block draws from `random`, on which a seeded script's shuffles rest. Importing rich draws."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
