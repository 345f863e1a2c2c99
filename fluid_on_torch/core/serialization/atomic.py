"""Saves that happen whole or not at all, and loads that see one save, for one file or for several in a folder.

Files are written to a hidden stage inside their folder (see `stages`). Renaming it from `.partial` to `.complete` is
the moment at which the save happens; the files then move to their places. If the process dies among those moves,
`Saved` finds the rest in the stage, and the next save to that folder finishes the job.

A `consistent` load checks at its end that its files are still the same ones, and else starts again. That needs no lock,
so it holds across hosts. The lock on a folder only makes processes take turns, and nobody waits long for it.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec, TypeVar

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import stages
from fluid_on_torch.core.serialization.stages import inside as inside

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_LOCK_WAIT, _ATTEMPTS = 10.0, 20
_LISTING = ""

_seen: contextvars.ContextVar[dict[tuple[Path, str], Any] | None] = contextvars.ContextVar("seen", default=None)
"""What the running `consistent` load found under each folder and name, or under `_LISTING`."""


@contextlib.contextmanager
def _turn(folder: Path, shared: bool = False) -> Iterator[None]:
    """Hold the folder's lock, if its file system has locks and it comes free in time."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
                deadline = time.monotonic() + _LOCK_WAIT
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                        held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child has the descriptor too.
                        break
                    time.sleep(0.002)
        yield


def _is_stream(path: Path) -> bool:
    """A pipe or a device can be written to, but not replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _finish_earlier_saves(folder: Path, replaced: Collection[str] = ()) -> None:
    """One that can't be finished keeps the folder from loading, until a save has `replaced` its files."""
    for earlier in stages.find(folder, stages.COMPLETE):
        try:
            stages.move_into_place(earlier, stages.pending(earlier))
        except FileError:
            if (left := stages.staged_names(earlier)) and all(name in replaced for name in left):
                stages.discard(earlier)


class Stage:
    """The files of one save, before they replace those of `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, stages.new(folder)
        self._names: dict[str, None] = {}

    @contextlib.contextmanager
    def reserve(self, name: str) -> Iterator[Path]:
        """The path at which to write the file that will be `name` in the folder."""
        name = inside(name)
        target = self.folder / name
        if target.is_dir():
            raise IsADirectoryError(f"can't save to {target}: it is a folder")
        if blocker := next((parent for parent in target.parents if parent.is_file()), None):
            raise NotADirectoryError(f"can't save to {target}: {blocker} is a file")
        if _is_stream(target):
            yield target
            return
        staged = stages.staged(self.path, name)
        try:
            for path in dict.fromkeys((self.path / name, staged)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            mode = (target if target.exists() else staged).stat().st_mode
            yield staged
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, f"{error.strerror}; nothing was replaced", str(target)) from None
        with contextlib.suppress(OSError):
            staged.chmod(mode & 0o7777)
        self._names[name] = None

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Write the file that will be `name` in the folder."""
        with self.reserve(name) as path, path.open("wb") as file:
            yield file

    def _files(self, stage: Path) -> dict[str, Path]:
        return {name: stages.staged(stage, name) for name in self._names}

    def _commit(self) -> None:
        _finish_earlier_saves(self.folder)
        if len(self._names) <= 1:  # One rename is atomic by itself.
            for name, path in self._files(self.path).items():
                (target := stages.destination(self.path, name)).parent.mkdir(parents=True, exist_ok=True)
                os.replace(path, target)
            return
        stages.write_manifest(self.path, list(self._names))
        complete = self.path.with_suffix(stages.COMPLETE)
        try:
            os.rename(self.path, complete)
            stages.move_into_place(complete, self._files(complete))
        except KeyboardInterrupt:
            if complete.exists():
                stages.move_into_place(complete, self._files(complete))
            raise
        _finish_earlier_saves(self.folder, self._names)


@contextlib.contextmanager
def saving(folder: PathLike) -> Iterator[Stage]:
    """Replace some files of `folder`, which is created if need be, together. Its other files stay."""
    stage = Stage(Path(folder).absolute())
    stage.folder.mkdir(parents=True, exist_ok=True)
    try:
        if stages.find(stage.folder, stages.COMPLETE):  # Finishing them first makes room.
            with _turn(stage.folder):
                _finish_earlier_saves(stage.folder)
        if others := stages.find(stage.folder, stages.PARTIAL):
            stage.path.mkdir()
            now = stage.path.stat().st_mtime
            for other in others:
                if stages.is_abandoned(other, now):
                    stages.discard(other)
        yield stage
        with _turn(stage.folder):
            stage._commit()
    finally:
        stages.discard(stage.path)


@contextlib.contextmanager
def reserving(path: PathLike) -> Iterator[Path]:
    """The path at which to write one file, which takes the place of `path` once it is whole."""
    if _is_stream(Path(path)):
        yield Path(path)
    else:
        target = Path(os.path.realpath(path))
        with saving(target.parent) as stage, stage.reserve(target.name) as staged:
            yield staged


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write one file, which takes the place of `path` once it is whole."""
    with reserving(path) as staged, staged.open("wb") as file:
        yield file


class Saved:
    """The files of `folder` as its last complete save left them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._pending: dict[str, Path] = {}
        for stage in stages.find(self.folder, stages.COMPLETE):
            self._pending |= stages.pending(stage)

    def _path(self, name: str) -> Path:
        return self._pending.get(os.path.normpath(name)) or self.folder / name

    def _names(self) -> list[str]:
        paths = set(map(Path, self._pending))
        for root, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            paths |= {path.relative_to(self.folder) for name in names if (path := Path(root, name)).is_file()}
        return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))

    def _state(self, name: str) -> Any:
        """What changes when a save replaces or moves the file."""
        if name == _LISTING:
            return self._names()
        path = self._path(name)
        try:
            status = path.stat()
        except (OSError, ValueError):
            return path, None
        return path, (status.st_ino, status.st_size, status.st_mtime_ns) if path.is_file() else None

    def _note(self, name: str) -> Any:
        state = self._state(name)
        if (seen := _seen.get()) is not None:
            seen.setdefault((self.folder, name), state)
        return state

    def path(self, name: str) -> Path:
        """Where the contents of `name` are, if it exists."""
        return self._note(name or os.curdir)[0]

    def names(self) -> list[str]:
        """The relative paths of all the files, with forward slashes. Hidden ones are left out."""
        return self._note(_LISTING)

    def disregard(self, name: str) -> None:
        """Say that a file is no part of the running load, so that it may change meanwhile, as a log does."""
        if os.path.normpath(name) not in self._pending:  # A staged file that seemed foreign may just have moved.
            (_seen.get() or {}).pop((self.folder, name), None)


def locate(path: PathLike) -> Path:
    """Where the saved contents of `path` are: itself, unless a save was interrupted."""
    return Saved(Path(path).parent).path(Path(path).name)


def _changed(seen: dict[tuple[Path, str], Any]) -> Path | None:
    """A file that is no longer the one that was read."""
    saved = functools.cache(Saved)
    return next((folder / name for (folder, name), was in seen.items() if saved(folder)._state(name) != was), None)


def _noting(seen: dict[tuple[Path, str], Any], read: Callable[[], _Result]) -> _Result:
    token = _seen.set(seen)
    try:
        return read()
    finally:
        _seen.reset(token)


def consistent(read: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Repeat a function that finds its files through `Saved` or `locate`, until no save has come between its reads."""

    @functools.wraps(read)
    def repeated(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if _seen.get() is not None:
            return read(*args, **kwargs)
        folders: set[Path] = set()
        for _ in range(_ATTEMPTS):
            seen: dict[tuple[Path, str], Any] = {}
            with contextlib.ExitStack() as turns:
                for folder in sorted(folders):  # From the second attempt on, savers are asked to wait.
                    turns.enter_context(_turn(folder, shared=True))
                try:
                    result = _noting(seen, lambda: read(*args, **kwargs))
                except Exception:
                    if (changed := _changed(seen)) is None:
                        raise
                else:
                    if (changed := _changed(seen)) is None:
                        return result
                    del result
            folders = {folder for folder, _ in seen}
        raise FileError(f"can't load {changed}: another process replaced it during each of {_ATTEMPTS} attempts")

    return repeated
