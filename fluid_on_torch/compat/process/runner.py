"""Runs a legacy script in a new Python that our `sitecustomize` has prepared.

Python itself runs the script, so `sys.argv`, `sys.path`, `__main__`, tracebacks, signals and the exit are its own.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

from fluid_on_torch.compat.process.children import child_environment

_FLAGS_THAT_HIDE_SITECUSTOMIZE = {"-E", "-I", "-S"}


def python_command(arguments: Sequence[str]) -> list[str]:
    """This interpreter with the flags that it was started with, and then `arguments`."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    unbuffered = ["-u"] if getattr(sys.__stdout__, "write_through", False) else []
    kept = [flag for flag in flags if flag not in _FLAGS_THAT_HIDE_SITECUSTOMIZE]
    return [sys.executable, *kept, *unbuffered, *arguments]


def script_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with what a legacy script needs and the variables in `settings`."""
    environment = child_environment({**os.environ, **settings})
    if seed := environment.get("FLUID_ON_TORCH_SEED"):
        environment.setdefault("PYTHONHASHSEED", seed)  # Vocabularies are often built in the order of a set.
    if sys.prefix != sys.base_prefix:
        # Scripts start a bare `python`, which must be this one even if its environment was never activated.
        folder, search_path = os.path.dirname(sys.executable), environment.get("PATH", os.defpath)
        if folder not in search_path.split(os.pathsep):
            environment["PATH"] = folder + os.pathsep + search_path
    return environment


def run_python(arguments: Sequence[str], settings: Mapping[str, str], replace_process: bool) -> int:
    """Run `python ARGUMENTS...` and return its exit status, or with `replace_process` become it where that can be."""
    command, environment = python_command(arguments), script_environment(settings)
    sys.stdout.flush()
    if replace_process and os.name == "posix":
        os.execve(sys.executable, command, environment)
    with subprocess.Popen(command, env=environment) as child:
        while True:
            try:
                return child.wait()
            except KeyboardInterrupt:  # The script has received it too, and may go on to save a checkpoint.
                continue
