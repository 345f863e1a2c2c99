"""A recorded run, and the JSON file that holds it."""

from __future__ import annotations

import dataclasses
import gzip
import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fluid_on_torch.compare import validation

FORMAT = "fluid-on-torch baseline"
VERSION = 1
DEFAULT_SEED = 1
MAX_BYTES = 1 << 30
"""The largest baseline, uncompressed."""
_GZIP = b"\x1f\x8b"

PathLike = str | os.PathLike[str]
Summary = dict[str, Any]
"""A tensor's `name` and `shape`, and its `values` or else its `mean`, `rms`, `peak` and `sketch`."""


class RecordingError(ValueError):
    """A baseline can't be read or has no steps, or a script gave nothing to record."""


@dataclass
class Recording:
    """What one run fetched, and how it was run."""

    steps: list[dict[str, Any]] = field(repr=False)
    """Each has its `values`, the line that it is `at`, and in a deep recording its `feeds`."""
    engine: str = "Python values"
    python: str | None = None
    api: str | None = None
    command: list[str] = field(default_factory=list)
    seed: int = DEFAULT_SEED
    stopped: bool = False
    """Whether the run was cut off after these steps."""
    exit_status: int = 0
    deep_steps: int = 0
    notes: list[str] = field(default_factory=list)
    details: list[Summary] = field(default_factory=list, repr=False)
    """Each op's output, gradient and update, with its `step`, `kind`, `site` and what it `reads`."""
    global_stream: bool = False
    """Whether random ops drew from Paddle 2's stream. Early baselines lack it, and are replayed with torch's draws."""

    is_plain: bool = False
    """Whether the steps are calls of torch's own `backward`."""
    envelope: int = 0
    """How many more runs gave each value's `drift` and `trend`."""
    updates: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """Each training step's `step`, the place of its `loss` there, any new `dropout` seeds, and if deep its `rate`."""
    weights: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """In a deep recording, each weight's `initial` and `final` summary, and the `update` that the latter followed."""

    def save(self, path: PathLike) -> None:
        """Write a line per step, so that diffs are readable. A name that ends in `.gz` is compressed."""
        _require_steps(self, "the run")
        about = {item.name: getattr(self, item.name) for item in dataclasses.fields(self) if item.repr}
        sites: dict[str, int] = {}
        details = [
            {key: value for key, value in detail.items() if key != "reads" or value}
            | {"site": sites.setdefault(_compact(detail["site"]), len(sites))}
            for detail in self.details
        ]
        tables: dict[str, Any] = {"steps": map(_compact, self.steps), "sites": sites, "details": map(_compact, details)}
        tables |= {name: map(_compact, rows) for name in ("updates", "weights") if (rows := getattr(self, name))}
        parts = [json.dumps({"format": FORMAT, "version": VERSION, **about})[:-1]]
        parts += [f'"{name}": [\n' + ",\n".join(rows) + "\n]" for name, rows in tables.items()]
        data, path = (",\n".join(parts) + "}\n").encode(), Path(path)
        if len(data) > MAX_BYTES:
            raise RecordingError(f"{path} would be over the limit of {MAX_BYTES:,} bytes: record fewer steps")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            partial.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: PathLike) -> Recording:
        """Read a baseline."""
        is_compressed = _start(path).startswith(_GZIP)
        try:
            with gzip.open(path) if is_compressed else open(path, "rb") as file:
                if file.seek(MAX_BYTES) and file.read(1):
                    raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
                file.seek(0)
                stored = json.load(file)
        except (ValueError, EOFError, OSError, RecursionError, zlib.error) as error:
            raise RecordingError(f"{path} is not a baseline, or is damaged: {error}") from None
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise RecordingError(f"{path} is not a baseline: make one with `fluid-on-torch record`")
        if stored.get("version") != VERSION:
            raise RecordingError(
                f"{path} has format version {stored.get('version')!r}, and this release reads {VERSION}: "
                "upgrade fluid_on_torch"
            )
        try:
            validation.check_baseline(stored)
        except ValueError as error:
            raise RecordingError(f"{path} is damaged: {error}") from None
        recording = cls(**{item.name: stored[item.name] for item in dataclasses.fields(cls) if item.name in stored})
        for detail in recording.details:
            detail["site"] = stored["sites"][detail["site"]]
        _require_steps(recording, str(path))
        return recording


def _start(path: PathLike) -> bytes:
    with open(path, "rb") as file:
        return file.read(64)


def is_baseline(path: PathLike) -> bool:
    """Tell a baseline, even a damaged one, from a script."""
    start = _start(path)
    text = start.decode(json.detect_encoding(start), "ignore")  # As `json.load` reads it.
    return Path(path).suffix.lower() == ".json" or start.startswith(_GZIP) or text.lstrip().startswith("{")


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _require_steps(recording: Recording, name: str) -> None:
    if not any(step["values"] for step in recording.steps):
        raise RecordingError(f"{name} is empty: it has no steps")
