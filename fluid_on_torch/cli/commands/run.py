"""Run a legacy script, with `import paddle` giving fluid_on_torch.

This behaves like `python`. Everything after SCRIPT or MODULE goes to the script, and every
Python process that the script starts gets the same `paddle` and the same options.

examples:
  fluid-on-torch run train.py --epochs 3
  fluid-on-torch run --seed 1 --gpu-as cpu -m tools.train
"""

from __future__ import annotations

import argparse
import os

from fluid_on_torch.cli.output import CannotRun
from fluid_on_torch.compat.process.runner import run_python
from fluid_on_torch.compat.process.settings import as_environment
from fluid_on_torch.core import dialect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.usage = "%(prog)s [--api V] [--seed N] [--gpu-as DEVICE] [--compile] (SCRIPT | -m MODULE) [ARG ...]"
    parser.add_argument(
        "--api",
        metavar="V",
        help=f"the Paddle release to behave as: {', '.join(dialect.DIALECTS)} "
        f"(default: ${dialect.ENVIRONMENT_VARIABLE}, or else what the script's code needs)",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="seed random, NumPy, torch and every Program that sets no seed"
    )
    parser.add_argument(
        "--gpu-as",
        metavar="DEVICE",
        help="the torch device that stands in for CUDAPlace; with cpu, scripts that insist on a GPU run without one",
    )
    parser.add_argument("--compile", action="store_true", help="run static programs through torch.compile")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]", help="what to run")


def run(args: argparse.Namespace) -> int:
    """Hand over to the script."""
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CannotRun("name a script, or a module after -m")
    if not args.is_module and command[0] != "-" and not os.path.exists(command[0]):
        raise CannotRun(f"can't open {command[0]!r}: no such file")
    try:
        api = args.api or os.environ.get(dialect.ENVIRONMENT_VARIABLE) or None
        settings = as_environment(api, args.seed, args.gpu_as, args.compile)
    except ValueError as error:
        raise CannotRun(error) from None
    return run_python(["-m" if args.is_module else "--", *command], settings, replace_process=args.owns_process)
