"""Running a script under the probe, in a process of its own."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluid_on_torch.compare.envelope import NUDGE, with_envelope
from fluid_on_torch.compare.events import Events
from fluid_on_torch.compare.plain.aligning import plain_settings, training_steps
from fluid_on_torch.compare.recording import DEFAULT_SEED, PathLike, Recording, RecordingError

DEEP_STEPS = 2
"""The second step is the first in which an optimizer's state counts."""
_START = str(Path(__file__).parent / "probe" / "start.py")


def record(
    script: PathLike,
    args: Sequence[str] = (),
    *,
    python: PathLike | None = None,
    steps: int | None = None,
    seed: int = DEFAULT_SEED,
    deep: bool = False,
    deep_steps: int = DEEP_STEPS,
    api: str | None = None,
    gpu_as: str | None = None,
    weights: PathLike | None = None,
    stdout: Any = None,
    torch_draws: bool = False,
    envelope: int = 0,
    probe: Mapping[str, Any] = {},
) -> Recording:
    """Run an unchanged script with fixed seeds, and return what it fetched. The arguments are `record`'s options.

    A script that fails after its first step gives a Recording with that `exit_status`. With `torch_draws`, a run here
    under a 2.x dialect draws as the early baselines did, and not from Paddle 2's stream. `envelope` is a number of
    further runs, which differ only by rounding; it makes the recording deep. `probe` has settings for the Session.
    """
    if not Path(script).is_file():
        raise RecordingError(f"can't open {os.fspath(script)!r}: no such file")
    if isinstance(args, str):
        raise TypeError(f"args must be a list of strings, got the string {args!r}")
    for name, number in (("steps", steps), ("deep_steps", deep_steps), ("seed", seed)):
        if number is not None and not 0 < number < 2**31:  # To Paddle, a seed of 0 means none.
            raise RecordingError(f"{name} must be at least 1 and below 2**31, got {number}")
    if envelope:
        if envelope < 2:
            raise RecordingError(f"an envelope needs at least 2 further runs, got {envelope}")
        same: dict[str, Any] = {
            "python": python,
            "steps": steps,
            "seed": seed,
            "api": api,
            "gpu_as": gpu_as,
            "stdout": stdout,
        }
        first = record(script, args, deep=True, deep_steps=deep_steps, weights=weights, **same)
        if first.exit_status:
            return first
        if not first.weights or first.is_plain:
            raise RecordingError("an envelope needs a fluid script that trains, with Executor.run or in dygraph mode")
        same |= {"deep": True, "deep_steps": 1}
        probes = ({"nudge": NUDGE, "nudge_seed": run + 1} for run in range(envelope))
        return with_envelope(first, [record(script, args, probe=nudged, **same) for nudged in probes])
    command, deep_steps = [os.fspath(script), *map(str, args)], deep_steps if deep else 0
    interpreter, environment = _interpreter(python, seed, api, gpu_as)
    if torch_draws:
        environment["FLUID_ON_TORCH_TORCH_DRAWS"] = "1"
    with tempfile.TemporaryDirectory(prefix="fluid-on-torch-") as folder:
        log = Path(folder, "events")
        settings = {"log": str(log), "seed": seed, "limit": steps, "deep_steps": deep_steps}
        settings |= {"weights": folder if weights else None, **probe}
        (settings_file := Path(folder, "settings")).write_text(json.dumps(settings), "utf-8")
        sys.stdout.flush()
        status = subprocess.call([*interpreter, _START, str(settings_file), *command], env=environment, stdout=stdout)
        if not log.exists():
            raise RecordingError(f"{interpreter[0]} could not start the recorder, which needs Python 3.7 or later")
        events = Events()
        for line in log.read_text("utf-8").split("\n")[:-1]:  # A killed script may leave half a line.
            event, fields = json.loads(line)
            events.add(event, **fields)
        found = events["step"] or events["read"][:steps]
        if not found:
            raise RecordingError(
                f"{command[0]} failed with exit status {status} before its first step"
                if status
                else f"{command[0]} fetched nothing: a step is an Executor.run with a fetch_list, or a backward(), "
                "in the script's own process"
            )
        if weights and not status:
            _save_weights(events["weight"], Path(weights))
    about = {"command": [Path(script).name, *command[1:]], "seed": seed, "exit_status": status}
    return events.recording(found, stopped=len(found) == steps, deep_steps=deep_steps, **about)


def record_like(baseline: Recording, script: PathLike, args: Sequence[str] = (), **options: Any) -> Recording:
    """Run a script here as the baseline was run."""
    options["api"] = options.get("api") or baseline.api
    options.setdefault("torch_draws", baseline.api is not None and not baseline.global_stream)
    steps, deep = len(baseline.steps) + (not baseline.stopped), baseline.deep_steps
    count = len(training_steps(baseline))
    options["probe"] = {"plain": plain_settings(baseline) | {"limit": count + (not baseline.stopped)}}
    return record(script, args, steps=steps, seed=baseline.seed, deep=bool(deep), deep_steps=deep or 1, **options)


def _interpreter(python: PathLike | None, seed: int, api: str | None, gpu_as: str | None) -> tuple[list[str], Any]:
    from fluid_on_torch.compat.process.children import STARTUP_FOLDER
    from fluid_on_torch.compat.process.runner import python_command, script_environment
    from fluid_on_torch.compat.process.settings import as_environment

    # TF32 rounds to 11 bits, which would hide real differences. NVIDIA's switch turns it off in Paddle too.
    pinned = {"PYTHONHASHSEED": str(seed), "NVIDIA_TF32_OVERRIDE": "0"}
    if python is None:
        try:
            return python_command([]), script_environment(as_environment(api, seed, gpu_as) | pinned)
        except ValueError as error:
            raise RecordingError(error) from None
    if api or gpu_as:
        raise RecordingError("--api and --gpu-as are for runs on fluid_on_torch, and don't go with --python")
    interpreter = shutil.which(os.path.expanduser(python))
    if interpreter is None:
        raise RecordingError(f"can't run {os.fspath(python)!r}: name the python of an environment that has Paddle")
    environment = {**os.environ, **pinned}
    search_path = environment.get("PYTHONPATH", "").split(os.pathsep)
    environment["PYTHONPATH"] = os.pathsep.join(entry for entry in search_path if entry != STARTUP_FOLDER)
    # Scripts start a bare `python`, which must be that one too.
    environment["PATH"] = (
        os.path.dirname(os.path.abspath(interpreter)) + os.pathsep + os.environ.get("PATH", os.defpath)
    )
    return [interpreter], environment


def _save_weights(stored: list[dict[str, str]], path: Path) -> None:
    import numpy as np
    from safetensors.numpy import save

    if not stored:
        raise RecordingError("there are no weights to write: the script's steps read none")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(save({item["name"]: np.load(item["file"]).copy(order="C") for item in stored}))
