"""Paddle 2's switches between its engines.

The one dygraph engine here counts as the newer of 2.3's two. Programs are never in PIR, the form of Paddle 3.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any


def parse_arg_and_kwargs(function: Any) -> tuple[list[str], dict[str, Any]]:
    """The names of a function's arguments, less `self`, and the defaults of those that have one."""
    parameters = inspect.signature(function).parameters.values()
    named = [x for x in parameters if x.kind == x.POSITIONAL_OR_KEYWORD and x.name != "self"]
    return [x.name for x in named], {x.name: x.default for x in named if x.default is not x.empty}


def _in_legacy_dygraph() -> bool:
    return False


def in_pir_mode() -> bool:
    return False


def _in_eager_without_dygraph_check() -> bool:
    return True


def _enable_legacy_dygraph() -> None:
    pass


_disable_legacy_dygraph = _enable_legacy_dygraph


@contextlib.contextmanager
def _test_eager_guard(place: Any = None) -> Iterator[None]:
    yield
