"""From a legacy script to a PyTorch project.

`child.py` runs the script in a process of its own, where `watch_static.py` or `watch_eager.py` captures its first
training steps. `writing.py` turns that Capture into files, and trains them on the same batches before it reports.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fluid_on_torch.compat.process.runner import python_command, script_environment
from fluid_on_torch.compat.process.settings import as_environment

STEPS = 3
"""The second step shows the optimizer's state, and a warm-up may begin at a rate of 0."""
FILES = (
    *("model.py", "training.py", "helpers.py", "test_port.py", "README.md", "names.json", "recorded.json"),
    *("checkpoint.safetensors", "recorded.safetensors", "constants.safetensors"),
)
SECTIONS = {
    "faults": "Where it doesn't match the script",
    "ported": "Ported",
    "left": "Left to you",
    "differences": "Different on purpose",
}
"""The lists in a report, with their headings."""
_CHILD = str(Path(__file__).with_name("child.py"))


def port(
    script: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    directory: str | os.PathLike[str],
    steps: int = STEPS,
    api: str | None = None,
    gpu_as: str | None = None,
    overwrite: bool = False,
    stdout: Any = None,
) -> dict[str, Any]:
    """Run a script for some training steps, and write its model and recipe as a project. Returns the report.

    The report has `refused`, with the reason, if nothing could be written, and `faults` if the project trains otherwise
    than the script did.
    """
    if not Path(script).is_file():
        raise ValueError(f"can't open {os.fspath(script)!r}: no such file")
    if steps < 1:
        raise ValueError(f"steps must be at least 1, got {steps}")
    if Path(directory).is_file():
        raise ValueError(f"{os.fspath(directory)} is a file: name a folder")
    if not overwrite and (taken := next((x for name in FILES if (x := Path(directory, name)).exists()), None)):
        raise FileExistsError(f"{taken} exists and may hold your edits: pass --force to replace it")
    if Path(directory).resolve() == Path(script).resolve().parent:
        raise ValueError("the project's files could replace the script's own: name another folder")
    # No port should learn Paddle's faulty LSTM gradient, so the run that it is held against has the true one.
    variables = as_environment(api, None, gpu_as) | {"PYTHONHASHSEED": "1", "FLUID_ON_TORCH_TRUE_LSTM_GRADIENT": "1"}
    with tempfile.TemporaryDirectory(prefix="fluid-on-torch-") as folder:
        result = Path(folder, "report.json")
        settings = json.dumps({"directory": os.path.abspath(directory), "steps": steps, "result": str(result)})
        sys.stdout.flush()
        command = python_command([_CHILD, settings, os.fspath(script), *map(str, args)])
        status = subprocess.call(command, env=script_environment(variables), stdout=stdout)
        if result.exists():
            return json.loads(result.read_text("utf-8"))
    if status:
        raise ValueError(f"{os.fspath(script)} failed with exit status {status}, so nothing was written")
    raise ValueError(f"{os.fspath(script)} trained nothing in its own process. To port a saved model, use `export`")
