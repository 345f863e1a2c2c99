"""Port a training script to plain PyTorch: its model, recipe and checkpoint, with a test.

The unchanged script, static or dygraph, runs for a few training steps. DIR then gets model.py,
training.py, checkpoint.safetensors, test_port.py and a report, and needs only PyTorch, safetensors
and NumPy. Exits with 1 if the script can't be ported, or if the port trains otherwise than it did.
Everything after SCRIPT goes to the script.

examples:
  fluid-on-torch port -o ported train.py --batch_size 8
  pytest ported
"""

from __future__ import annotations

import argparse
from pathlib import Path

from fluid_on_torch.cli import output
from fluid_on_torch.port import project

_STDERR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.usage = "%(prog)s -o DIR [--steps N] [OPTION ...] SCRIPT [ARG ...]"
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write to")
    add("--steps", type=int, default=project.STEPS, metavar="N", help="how many steps to record (default: %(default)s)")
    add("--api", metavar="V", help="as for `run`")
    add("--gpu-as", metavar="DEVICE", help="as for `run`")
    add("--force", action="store_true", help="replace the files if they exist")
    output.add_json_option(parser)
    add("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]", help="what to port")


def run(args: argparse.Namespace) -> int:
    """Port the script, and print the report."""
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise output.CannotRun("name a script")
    options = {"steps": args.steps, "api": args.api, "gpu_as": args.gpu_as, "stdout": _STDERR if args.json else None}
    try:
        report = project.port(command[0], command[1:], directory=args.output, overwrite=args.force, **options)
    except ValueError as error:
        raise output.CannotRun(error) from None
    if args.json:
        output.print_json({"version": 1, **report})
    elif report["refused"]:
        output.say(f"Not ported: {report['refused']}", "red")
    else:
        for key, title in project.SECTIONS.items():
            if report[key]:
                output.say(f"\n{title}:", "bold red" if key == "faults" else "bold")
                output.say("\n".join(f"  - {item}" for item in report[key]))
        verdict = "Its test fails until the mismatch above is mended." if report["faults"] else report["check"]
        output.say(f"\nWrote {args.output}. {verdict}", "red" if report["faults"] else "green")
    return output.FINDING if report["refused"] or report["faults"] else output.OK
