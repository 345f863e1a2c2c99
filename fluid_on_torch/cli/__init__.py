"""The command line: arguments and printing."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
import traceback
from collections.abc import Sequence

import fluid_on_torch
from fluid_on_torch.cli import commands, output

_EXIT_CODES = "Exit codes: 0 fine, 1 a finding, 2 could not run. `run` exits as its script does."


def _build_parser(wanted: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=output.PROGRAM, description="Run, check and port Paddle fluid code on PyTorch.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {fluid_on_torch.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__) if not module.name.startswith("_")]
    for name in [wanted] if wanted in names else names:
        command = importlib.import_module(f"{commands.__name__}.{name}")
        description = (command.__doc__ or "").strip()
        subparser = subparsers.add_parser(
            str(name),
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
        subparser.set_defaults(_command=command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    args = _build_parser(arguments[0] if arguments else None).parse_args(arguments)
    args.owns_process = argv is None
    try:
        return args._command.run(args)
    except (output.CannotRun, OSError) as error:
        output.note(f"error: {error}")
    except Exception:  # Python would exit with 1, which a CI job would take for a finding.
        traceback.print_exc()
    return output.COULD_NOT_RUN
