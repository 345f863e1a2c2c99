"""Saves that happen whole or not at all, for one file or for several in a folder.

Files are written to a hidden *stage* inside their folder. Renaming the stage from `.partial` to `.complete` is the
moment at which the save happens; the files then move to their places. If the process dies among those moves,
`Saved` finds the rest in the stage, and the next save to that folder finishes the job.
"""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fluid_on_torch.core.errors import InvalidArgumentError

PathLike = str | os.PathLike[str]
_STAGE = ".saving-v1-"


def inside(name: str) -> str:
    """`name` as a relative path, which must stay within its folder. Variable names come from untrusted models."""
    path = os.path.normpath(name)
    if os.path.isabs(path) or os.path.splitdrive(path)[0] or "\0" in path or path.split(os.sep)[0] in (".", ".."):
        raise InvalidArgumentError(f"{name!r} can't name a file inside the folder; use one combined file instead")
    return path


def _stages(folder: Path, suffix: str) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if name.startswith(_STAGE) and name.endswith(suffix)]
    except OSError:
        return []


def _is_pending(staged: Path, target: Path) -> bool:
    """Whether a staged file is still to be moved: nothing else has written its target since."""
    try:
        return staged.is_file() and not (target.exists() and target.stat().st_mtime_ns > staged.stat().st_mtime_ns)
    except FileNotFoundError:
        return False


def _move_into_place(stage: Path, own: bool) -> None:
    for staged in [Path(root, name) for root, _, names in os.walk(stage) for name in names]:
        target = stage.parent / staged.relative_to(stage)
        if own or _is_pending(staged, target):
            target.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # Another process that saves here may have moved it.
                os.replace(staged, target)
    shutil.rmtree(stage, ignore_errors=True)


def _is_abandoned(stage: Path) -> bool:
    host, _, process = stage.stem.removeprefix(_STAGE).rpartition("-")[0].rpartition("-")
    if os.name != "posix" or host != platform.node() or not process.isdigit():
        return False
    try:
        os.kill(int(process), 0)  # Signal 0 only asks whether the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class Stage:
    """The files of one save, before they replace those of `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / f"{_STAGE}{platform.node()}-{os.getpid()}-{os.urandom(4).hex()}.partial"

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Write the file that will be `name` in the folder."""
        staged, target = self.path / inside(name), self.folder / name
        if target.is_dir():
            raise IsADirectoryError(f"can't save to {target}: it is a folder")
        if blocker := next((parent for parent in target.parents if parent.is_file()), None):
            raise NotADirectoryError(f"can't save to {target}: {blocker} is a file")
        try:
            staged.parent.mkdir(parents=True, exist_ok=True)
            with staged.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, f"{error.strerror}; nothing was replaced", str(target)) from None
        with contextlib.suppress(OSError):
            shutil.copymode(target, staged)


@contextlib.contextmanager
def saving(folder: PathLike) -> Iterator[Stage]:
    """Replace some files of `folder`, which is created if need be, together. Its other files stay."""
    stage = Stage(Path(folder).absolute())
    stage.folder.mkdir(parents=True, exist_ok=True)
    for earlier in _stages(stage.folder, ".complete"):
        _move_into_place(earlier, own=False)
    for earlier in filter(_is_abandoned, _stages(stage.folder, ".partial")):
        shutil.rmtree(earlier, ignore_errors=True)
    complete = stage.path.with_suffix(".complete")
    try:
        yield stage
        if stage.path.exists():
            os.rename(stage.path, complete)
            _move_into_place(complete, own=True)
    except KeyboardInterrupt:
        _move_into_place(complete, own=True)
        raise
    finally:
        shutil.rmtree(stage.path, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write one file, which takes the place of `path` once it is whole."""
    target = Path(os.path.realpath(path))
    if target.exists() and not (target.is_file() or target.is_dir()):  # A pipe or a device can't be replaced.
        with open(path, "wb") as file:
            yield file
    else:
        with saving(target.parent) as stage, stage.open(target.name) as staged:
            yield staged


class Saved:
    """The files of `folder` as its last complete save left them."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._stages = _stages(self.folder, ".complete")

    def path(self, name: str) -> Path:
        """Where the contents of `name` are, if it exists."""
        target = self.folder / name
        return next((stage / name for stage in self._stages if _is_pending(stage / name, target)), target)

    def names(self) -> list[str]:
        """The relative paths of all the files, with forward slashes. Hidden ones are left out."""
        roots = (self.folder, *self._stages)
        paths = {path.relative_to(root) for root in roots for path in root.rglob("*") if path.is_file()}
        return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def locate(path: PathLike) -> Path:
    """Where the saved contents of `path` are: itself, unless a save was interrupted."""
    return Saved(Path(path).parent).path(Path(path).name)
