"""Run an unchanged script with fixed seeds, and store what it fetched as a baseline.

A step is one Executor.run with a fetch_list, or one backward() in dygraph mode. With --python the
script runs on the real Paddle in that environment, which needs nothing of ours installed.
Everything after SCRIPT goes to the script.

examples:
  fluid-on-torch record -o baseline.json --python ~/paddle18/bin/python --steps 50 train.py --lr 0.1
  fluid-on-torch record -o baseline.json --deep train.py
  fluid-on-torch record -o long.json.gz --envelope --steps 2000 train.py
"""

from __future__ import annotations

import argparse
from pathlib import Path

from fluid_on_torch.cli import output
from fluid_on_torch.compare.distance import has_nan
from fluid_on_torch.compare.envelope import RUNS
from fluid_on_torch.compare.recorder import DEEP_STEPS, record
from fluid_on_torch.compare.recording import DEFAULT_SEED, RecordingError, is_baseline

_STDERR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.usage = "%(prog)s -o BASELINE [--python INTERPRETER] [--steps N] [--deep] [OPTION ...] SCRIPT [ARG ...]"
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="BASELINE", help="the JSON file to write; .gz compresses")
    add("--python", metavar="INTERPRETER", help="the python of an environment with the real Paddle (default: run here)")
    add("--steps", type=int, metavar="N", help="end the script after N steps (default: run it to its end)")
    add("--deep", action="store_true", help="also store each op, gradient and update, so that compare finds the cause")
    add("--deep-steps", type=int, metavar="N", help=f"--deep, for the first N steps (default: {DEEP_STEPS})")
    add(
        "--envelope",
        action="store_true",
        help=f"--deep, and run {RUNS} more times to see how far rounding alone drifts",
    )
    add("--envelope-runs", type=int, metavar="N", help="--envelope, with N more runs")
    add("--seed", type=int, default=DEFAULT_SEED, metavar="N", help="for all that has no seed (default: %(default)s)")
    add(
        "--weights", type=Path, metavar="FILE", help="also write the initial weights as safetensors, for a port to load"
    )
    add("--api", metavar="V", help="as for `run`")
    add("--gpu-as", metavar="DEVICE", help="as for `run`")
    output.add_json_option(parser)
    add("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]", help="what to run")


def run(args: argparse.Namespace) -> int:
    """Record the script and write the baseline."""
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise output.CannotRun("name a script")
    if args.output.exists() and args.output.stat().st_size and not is_baseline(args.output):
        raise output.CannotRun(f"{args.output} exists and is not a baseline, so it is not overwritten")
    options = {name: getattr(args, name) for name in ("python", "steps", "seed", "api", "gpu_as", "weights")}
    options |= {"deep": args.deep} if args.deep_steps is None else {"deep": True, "deep_steps": args.deep_steps}
    options["envelope"] = RUNS * args.envelope if args.envelope_runs is None else args.envelope_runs
    try:
        recording = record(command[0], command[1:], stdout=_STDERR if args.json else None, **options)
    except RecordingError as error:
        raise output.CannotRun(error) from None
    count = len(recording.steps)
    if recording.exit_status:
        raise output.CannotRun(
            f"{command[0]} failed with exit status {recording.exit_status} after step {count}, so nothing was written. "
            f"--steps {count} would end it before that"
        )
    recording.save(args.output)
    notes = list(recording.notes)
    if args.steps and count < args.steps:
        notes.append(f"the script ended after {count} of the {args.steps} steps asked for")
    nan = next((index for index, step in enumerate(recording.steps, 1) if any(map(has_nan, step["values"]))), None)
    if nan:
        notes.append(f"step {nan} holds NaN, so no run will match this baseline")
    size = args.output.stat().st_size
    if args.json:
        about = {"baseline": str(args.output), "bytes": size, "engine": recording.engine, "steps": count}
        output.print_json({"version": 1, **about, "notes": notes})
    else:
        for text in notes:
            output.note(f"warning: {text}")
        steps = f"{count} step{'s' * (count != 1)}"
        output.say(f"Recorded {steps} on {recording.engine} in {args.output} ({size / 1000:.1f} kB).", "green")
    return output.FINDING if nan else output.OK
