"""The hidden folders in which a save's files wait, and what to make of those that a killed save left behind.

A *stage* is `.saving-v2-HOST-PID-RANDOM.partial` while it is written, and `.complete` from the moment at which the save
happens. A complete stage has a manifest, `{"version": 2, "files": {NAME: [OLD, NEW]}}`, with the fingerprints of the
file that each name had and of the one that it gets. They tell, in a copy of the folder too, whether another program has
written there since. Version 1 had no manifest, and is judged by modification times.

Where a name is a symbolic link, its contents wait in a `.linked` folder beside the file that it leads to, which may be
on another disk. The stage then holds an empty file of that name.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import shutil
import zlib
from pathlib import Path

from fluid_on_torch.core.errors import FileError, InvalidArgumentError

VERSION = 2
PARTIAL, COMPLETE = ".partial", ".complete"
STALE_AFTER = 3600
"""The seconds without a write after which a partial stage is litter, whichever host made it."""
_PREFIX, _MANIFEST = ".saving-v", ".manifest.json"
_SAMPLES, _SAMPLE_SIZE = 4, 1 << 16


def inside(name: str) -> str:
    """`name` as a relative path, which must stay within its folder. Variable names come from untrusted models."""
    path = os.path.normpath(name)
    if os.path.isabs(path) or os.path.splitdrive(path)[0] or "\0" in path or path.split(os.sep)[0] in (".", ".."):
        raise InvalidArgumentError(f"{name!r} can't name a file inside the folder; use one combined file instead")
    return path


def new(folder: Path) -> Path:
    """The path for another partial stage."""
    return folder / f"{_PREFIX}{VERSION}-{platform.node()}-{os.getpid()}-{os.urandom(4).hex()}{PARTIAL}"


def find(folder: Path, suffix: str) -> list[Path]:
    """The partial or the complete stages in `folder`."""
    try:
        names = [name for name in os.listdir(folder) if name.startswith(_PREFIX) and name.endswith(suffix)]
    except OSError:
        return []
    return [folder / name for name in sorted(names) if not (folder / name).is_symlink()]


def destination(stage: Path, name: str) -> Path:
    """The file that `name` replaces, at the end of any links."""
    return Path(os.path.realpath(stage.parent / name))


def staged(stage: Path, name: str) -> Path:
    """Where the new contents of `name` wait."""
    target = destination(stage, name)
    if target == Path(os.path.realpath(stage.parent), name):
        return stage / name
    return target.parent / f"{stage.stem}.linked" / target.name


def staged_names(stage: Path) -> list[str]:
    """The names that still have a file in the stage."""
    paths = (os.path.join(root, name) for root, _, names in os.walk(stage) for name in names)
    return [name for path in paths if (name := os.path.relpath(path, stage)) != _MANIFEST]


def _fingerprint(path: Path) -> str | None:
    """The size, and a checksum of a small file or of blocks spread over a large one. None if there is no file."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            size, checksum = file.seek(0, os.SEEK_END), 0
            for index in range(_SAMPLES):
                file.seek(max(size - _SAMPLE_SIZE, 0) * index // (_SAMPLES - 1))
                checksum = zlib.crc32(file.read(_SAMPLE_SIZE), checksum)
    except OSError:
        return None
    return f"{size}-{checksum:08x}"


def write_manifest(stage: Path, names: list[str]) -> None:
    """Note what each name holds now, and what it is to hold."""
    files = {name: [_fingerprint(stage.parent / name), _fingerprint(staged(stage, name))] for name in names}
    if lost := [name for name in names if files[name][1] is None]:
        raise FileNotFoundError(f"can't save to {stage.parent}: {lost[0]} was removed on the way; nothing was replaced")
    with (stage / _MANIFEST).open("w", encoding="utf-8") as file:
        json.dump({"version": VERSION, "files": files}, file)
        file.flush()
        os.fsync(file.fileno())


def _read_manifest(stage: Path) -> dict[str, tuple[str | None, str]]:
    try:
        stored = json.loads((stage / _MANIFEST).read_bytes())
        if stored["version"] != VERSION:
            raise ValueError("a newer fluid_on_torch wrote it")
        return {inside(name): (before, after) for name, (before, after) in stored["files"].items()}
    except FileNotFoundError:
        if staged_names(stage):  # Otherwise the save has just ended.
            raise FileError(f"can't load {stage.parent}: the interrupted save {stage.name} lacks {_MANIFEST}") from None
        return {}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"can't load {stage / _MANIFEST}: {error}") from None


def _pending_by_time(stage: Path) -> list[str]:
    def is_pending(name: str) -> bool:
        try:
            return (stage.parent / name).stat().st_mtime_ns <= (stage / name).stat().st_mtime_ns
        except FileNotFoundError:
            return (stage / name).exists()

    return list(filter(is_pending, staged_names(stage)))


def pending(stage: Path) -> dict[str, Path]:
    """The files of a complete stage that are still to take their places, by name.

    One that another program has replaced since is not among them, and none is if nothing else is left of the save.
    """
    if stage.name.startswith(f"{_PREFIX}1-"):
        return {name: stage / name for name in _pending_by_time(stage)}
    waiting: dict[str, Path] = {}
    lost, has_begun, is_overwritten = [], False, False
    for name, (before, after) in _read_manifest(stage).items():
        is_staged = _fingerprint(path := staged(stage, name)) == after
        present = _fingerprint(stage.parent / name)
        if is_staged and present in (before, None):
            waiting[name] = path
        elif present == after:
            has_begun |= before != after
        else:
            is_overwritten = True
            lost += [name] * (present == before)
    if has_begun and lost and (stage / _MANIFEST).exists():  # Or else it has ended, and later saves came between.
        raise FileError(
            f"can't load {stage.parent}: it holds parts of two saves. The later one, {stage.name}, was interrupted, "
            f"and its {lost[0]} is missing or damaged"
        )
    return {} if is_overwritten and not has_begun else waiting


def move_into_place(stage: Path, files: dict[str, Path]) -> None:
    """Let `files` take their names, and remove the stage."""
    for name, path in files.items():
        if not path.is_relative_to(stage):
            target = destination(stage, name)
        elif destination(stage, os.path.dirname(name)).is_relative_to(destination(stage, "")):
            target = stage.parent / name
        else:
            continue  # A stage that came with a download may not write through a link that came with it.
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Another process that saves here may have moved it.
            os.replace(path, target)
    discard(stage)


def _linked_folders(stage: Path) -> set[Path]:
    return {path.parent for name in staged_names(stage) if not (path := staged(stage, name)).is_relative_to(stage)}


def discard(stage: Path) -> None:
    """Remove a stage, with what it has beside the files that links lead to."""
    for folder in _linked_folders(stage):
        shutil.rmtree(folder, ignore_errors=True)
    for name in staged_names(stage):  # The manifest goes last.
        with contextlib.suppress(OSError):
            os.unlink(stage / name)
    shutil.rmtree(stage, ignore_errors=True)


def _has_lost_its_process(stage: Path) -> bool:
    host, _, process = stage.stem.partition("-v")[2].partition("-")[2].rpartition("-")[0].rpartition("-")
    if os.name != "posix" or host != platform.node() or not process.isdigit():
        return False
    try:
        os.kill(int(process), 0)  # Signal 0 only asks whether the process exists.
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def is_abandoned(stage: Path, now: float) -> bool:
    """Whether nothing writes to a partial stage any more. `now` is by the clock of its file system."""
    if _has_lost_its_process(stage):
        return True
    try:
        paths = [stage, *(staged(stage, name) for name in staged_names(stage))]
        return now - max(path.stat().st_mtime for path in paths if path.exists()) > STALE_AFTER
    except (OSError, ValueError):  # It has just been completed.
        return False
