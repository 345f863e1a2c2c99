"""The examples that `help()` shows. They take `fluid`, `paddle` and `np` as imported, and start in static mode."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import fluid

import fluid_on_torch

SOURCE = Path(fluid_on_torch.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if b"    >>> " in path.read_bytes()
]
EXAMPLES = [
    test for name in MODULES for test in doctest.DocTestFinder().find(importlib.import_module(name)) if test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name.removeprefix("fluid_on_torch."))
def test_an_example_gives_what_it_shows(example):
    example.globs = {"fluid": fluid, "paddle": paddle, "np": np}
    try:
        assert doctest.DocTestRunner().run(example).failed == 0
    finally:
        fluid.disable_dygraph()


def test_the_most_used_names_have_one():
    assert len(EXAMPLES) >= 50
