"""Keeps our `sitecustomize` and our settings in the environment of every child process."""

from __future__ import annotations

import os
import sys

from fluid_on_torch.compat.process.watcher import when_imported

TYPE_CHECKING = False  # Every Python child of a script imports this file, and `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup")
_PYTHONPATH = "PYTHONPATH"
_POPEN_ENV_POSITION = 11  # Counting `self`.


def _with_startup_first(search_path: str) -> str:
    others = [entry for entry in search_path.split(os.pathsep) if entry != STARTUP_FOLDER] if search_path else []
    return os.pathsep.join([STARTUP_FOLDER, *others])


def child_environment(environment: Mapping[Any, Any]) -> dict[str, str]:
    """A copy of `environment` under which Python gives our `paddle`. Settings that it lacks are this process's."""
    result = {name: value for name, value in os.environ.items() if name.startswith("FLUID_ON_TORCH_")}
    result.update((os.fsdecode(name), os.fsdecode(value)) for name, value in environment.items())
    result[_PYTHONPATH] = _with_startup_first(result.get(_PYTHONPATH, ""))
    result["FLUID_ON_TORCH_PREFIX"] = sys.prefix
    return result


def reach_children() -> None:
    """Give every later child such an environment, even if the script replaces `PYTHONPATH` or passes its own."""
    os.environ.update(child_environment({_PYTHONPATH: os.environ.get(_PYTHONPATH, "")}))
    put, unset = os.putenv, os.unsetenv

    def putenv(name: Any, value: Any, /) -> None:
        put(name, _with_startup_first(os.fsdecode(value)) if os.fsdecode(name) == _PYTHONPATH else value)

    def unsetenv(name: Any, /) -> None:
        if os.fsdecode(name) == _PYTHONPATH:
            put(name, STARTUP_FOLDER)
        else:
            unset(name)

    os.putenv, os.unsetenv = putenv, unsetenv  # `os.environ` changes the real environment through these two.
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            setattr(os, name, _completing_env(getattr(os, name), 2))
    when_imported("subprocess", _patch_popen)


def _patch_popen(subprocess: Any) -> None:
    subprocess.Popen.__init__ = _completing_env(subprocess.Popen.__init__, _POPEN_ENV_POSITION)


def _completing_env(start: Callable[..., Any], position: int) -> Callable[..., Any]:
    def start_child(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("env") is not None:
            kwargs["env"] = child_environment(kwargs["env"])
        elif len(args) > position and args[position] is not None:
            args = (*args[:position], child_environment(args[position]), *args[position + 1 :])
        return start(*args, **kwargs)

    start_child.__wrapped__ = start  # type: ignore[attr-defined]
    return start_child
