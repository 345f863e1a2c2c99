"""Tells from a program's code which release of Paddle it was written for."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fluid_on_torch.compat.analysis.project import Project
from fluid_on_torch.compat.analysis.sources import find_module
from fluid_on_torch.compat.analysis.uses import Guard, Use
from fluid_on_torch.core import dialect

# What 1.x has under `paddle`, and under those of its packages that grew in 2.x. Any other name there needs 2.x.
_IN_1_X = {
    "paddle": "batch check_import_scipy common_ops_import compat complex dataset distributed fluid hapi incubate libs "
    "proto reader sysconfig trainer trainer_config_helpers utils v2 version",
    "paddle.distributed": "cloud_utils fs_wrapper launch launch_ps utils",
    "paddle.incubate": "hapi",
    "paddle.utils": "Ploter dump_config image_util plot plotcurve preprocess_img preprocess_util profiler show_pb",
}
_IMPORTS_BY_NAME = ("import_module", "__import__")
_IMPORTS_FLUID = re.compile(rb"^\s*(import paddle\.fluid|from paddle\.fluid|from paddle import fluid)\b", re.MULTILINE)
_MOST_NEIGHBOURS = 500


class Verdict(NamedTuple):
    """A dialect, and the use that called for it."""

    api: str
    reason: str | None = None


def scan_dialect(scripts: Iterable[Path], search_path: Iterable[Path] = ()) -> Verdict:
    """The dialect for these files and the local modules that they import.

    It is 1.8 unless they need a name from 2.x. Code that uses fluid often has such a name in a branch or a function
    that 1.8 never ran, so for such code only a use that is sure to be run counts.
    """
    project = Project(search_path)
    files = list(project.walk(scripts))
    mentioned = {name for file, _ in files for name in file.usage.mentioned}
    packages = set()
    evidence = []
    for file, file_guard in files:
        for use in project.library_uses(file):
            parts = use.name.split(".")
            if use.is_free or parts[0] != "paddle":
                continue
            packages.update(parts[1:2])
            if name := _needing_2_x(use):
                is_called = use.function is None or use.function in mentioned or use.function.startswith("test")
                is_sure = is_called and max(file_guard, use.guard) is Guard.NONE
                evidence.append((is_sure, f"{name} at {_shown(file.source.path)}:{use.line}"))
    reasons = [reason for is_sure, reason in evidence if is_sure or "fluid" not in packages]
    if not reasons:
        return Verdict("1.8")
    if "base" in packages:
        return Verdict("2.6", next(reason for _, reason in evidence if reason.startswith("paddle.base ")))
    # 2.6 has no `paddle.fluid`, and its losses can't be indexed.
    is_older = "fluid" in packages or any(file.usage.takes_first_of_numpy for file, _ in files)
    if not is_older and not mentioned.isdisjoint(_IMPORTS_BY_NAME):
        is_older = _has_fluid_beside(files[0][0].source.path)
    return Verdict("2.3" if is_older else "2.6", reasons[0])


def _has_fluid_beside(script: Path) -> bool:
    """For a script that loads its model by a computed name, the files in and below its folder stand in for that."""
    for path in itertools.islice(script.parent.rglob("*.py"), _MOST_NEIGHBOURS):
        with contextlib.suppress(OSError):
            if _IMPORTS_FLUID.search(path.read_bytes()):
                return True
    return False


def _needing_2_x(use: Use) -> str | None:
    """The part of this use that 1.x lacks, unless it came through an alias: that was judged where it was made."""
    parts = use.name.split(".")
    for index in range(max(use.inherited, 1), len(parts)):
        known = _IN_1_X.get(".".join(parts[:index]))
        if known and parts[index] not in known.split() and not parts[index].startswith(("__", "?")):
            return ".".join(parts[: index + 1])
    if parts[-1] == "require_version" and use.call:
        match [*use.call.args, *(keyword.value for keyword in use.call.keywords if keyword.arg == "min_version")]:
            case [ast.Constant(value=str(version)), *_] if version.startswith("2"):
                return f"require_version({version!r})"
    return None


def _shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def choose_for_running_program() -> None:
    """Choose the dialect from the main script and the files now importing `paddle`, unless it was given."""
    if os.environ.get(dialect.ENVIRONMENT_VARIABLE):
        return
    libraries = [Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")] + [Path(__file__).parents[2]]

    def is_own(path: Path) -> bool:
        installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        return not installed and not any(map(path.is_relative_to, libraries))

    search_path = [Path(os.path.abspath(entry)) for entry in sys.path]
    scripts = _main_files(search_path)
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
        if is_own(path := Path(os.path.abspath(frame.f_code.co_filename))):
            scripts.append(path)
    verdict = scan_dialect(filter(Path.is_file, scripts), filter(is_own, search_path))
    if verdict.reason:
        try:
            dialect.choose(verdict.api)
        except RuntimeError as error:  # The script has used fluid_on_torch under its own name already.
            print(f"fluid-on-torch: found {verdict.reason}, but {error}", file=sys.stderr)
            return
        os.environ[dialect.ENVIRONMENT_VARIABLE] = verdict.api
        print(f"fluid-on-torch: using --api {verdict.api}, because of {verdict.reason}", file=sys.stderr)


def _main_files(search_path: list[Path]) -> list[Path]:
    if sys.argv[:1] == ["-m"]:  # Python is still importing the packages around the module that it will run.
        name = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
        return [] if name.startswith("paddle.") else find_module([*name.split("."), "__main__"], search_path)
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return [Path(file)] if file else []
