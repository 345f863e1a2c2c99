"""Generated names: a key and how often it has been used, such as `fc_0`."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from fluid_on_torch.core.names import as_text
from fluid_on_torch.framework.dispatch import mode

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """Counts each key from zero, under a common prefix."""

    def __init__(self, prefix: str | None = None) -> None:
        self.ids: dict[str, int] = defaultdict(int)
        self.prefix = prefix or ""

    def __call__(self, key: str) -> str:
        number = self.ids[key]
        self.ids[key] = number + 1
        return f"{self.prefix}{key}_{number}"


class DygraphParameterNameChecker:
    """Tells whether a name has been shown to it before."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, name: str) -> bool:
        known = name in self._seen
        self._seen.add(name)
        return known


generator = UniqueNameGenerator()
dygraph_parameter_name_checker = DygraphParameterNameChecker()


def generate(key: str) -> str:
    """The next name for `key`."""
    return generator(key)


def generate_with_ignorable_key(key: str) -> str:
    """Like `generate`, but in dygraph mode all temporaries share one key, so that the counters don't pile up."""
    return generator("tmp" if mode.eager else key)


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: DygraphParameterNameChecker | None = None
) -> tuple[UniqueNameGenerator, DygraphParameterNameChecker]:
    """Start a new name space, or go back to an earlier one. Returns the one that is left."""
    global generator, dygraph_parameter_name_checker
    left = generator, dygraph_parameter_name_checker
    generator = new_generator or UniqueNameGenerator()
    dygraph_parameter_name_checker = new_para_name_checker or DygraphParameterNameChecker()
    return left


@contextlib.contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Count names from zero inside the block. A string becomes the prefix of every name."""
    if isinstance(new_generator, (str, bytes)):
        new_generator = UniqueNameGenerator(as_text(new_generator))
    left = switch(new_generator)
    try:
        yield
    finally:
        switch(*left)
