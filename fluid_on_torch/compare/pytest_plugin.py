"""The `fluid_baseline` fixture. pytest loads this in every project that has the package, so it imports little."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pytest

from fluid_on_torch.compare.api import assert_matches, from_values
from fluid_on_torch.compare.comparison import Comparison
from fluid_on_torch.compare.recorder import record, record_like
from fluid_on_torch.compare.recording import PathLike, Recording

_UPDATE = "--update-fluid-baselines"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the update flag."""
    parser.getgroup("fluid_on_torch").addoption(
        _UPDATE, action="store_true", help="rewrite the baselines of the fluid_baseline fixture from this run"
    )


@pytest.fixture
def fluid_baseline(request: pytest.FixtureRequest) -> Callable[..., Comparison]:
    """`fluid_baseline(path, steps)` or `fluid_baseline(path, script=..., args=...)` holds a run against a baseline.

    Paths are relative to the test's file. Further keywords are `rtol`, `atol` and `ignore`.
    """

    def check(
        path: PathLike,
        steps: Iterable[Any] | None = None,
        *,
        script: PathLike | None = None,
        args: Sequence[str] = (),
        **tolerances: Any,
    ) -> Comparison:
        __tracebackhide__ = True
        if (steps is None) == (script is None):
            raise TypeError("fluid_baseline takes either the values of each step, or script=")
        file, update = request.path.parent / path, request.config.getoption(_UPDATE)
        old = Recording.load(file) if file.exists() else None
        script = script and request.path.parent / script
        if not update:
            if old is None:
                pytest.fail(f"there is no baseline {file}: make it with `fluid-on-torch record` or `pytest {_UPDATE}`")
            return assert_matches(old, record_like(old, script, args) if script else steps, **tolerances)  # type: ignore[arg-type]
        limit = len(old.steps) if old and old.stopped else None
        if script:
            like = {"seed": old.seed, "api": old.api} if old else {}
            deep = {"deep": True, "deep_steps": old.deep_steps} if old and old.deep_steps else {}
            new = record(script, args, steps=limit, **like, **deep)  # type: ignore[arg-type]
        else:
            new = from_values(itertools.islice(steps, limit))  # type: ignore[arg-type]
            new.stopped = len(new.steps) == limit
        result = assert_matches(new, new)  # A run that has NaN or crashed must not replace a good baseline.
        new.save(file)
        return result

    return check
