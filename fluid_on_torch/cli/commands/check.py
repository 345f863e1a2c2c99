"""List what in a project would fail here, without running it.

Reads scripts, notebooks and the local modules that they import. Reports every Paddle name, argument
and op that is not supported, every old Python or NumPy habit that `run` can't mend with the libraries
installed now, and what it could not analyse.

Given a script, it follows the run, and tells what will stop it from what may and from what it never
reaches. It exits with 1 if something will. Given a folder, it exits with 1 if it finds anything.

examples:
  fluid-on-torch check train.py
  fluid-on-torch check train.py --args="--use_gpu False --mode eval"
  fluid-on-torch check --json . > report.json
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fluid_on_torch.cli import output
from fluid_on_torch.core import dialect

if TYPE_CHECKING:
    from fluid_on_torch.compat.analysis.check import Remark, Report

_MOST_COMMON = 10
_HEADINGS = {
    "sure": "Will stop the run, in this order:",
    "maybe": "May stop it, depending on its data or settings:",
    "never": "Not reached with these arguments:",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook or a folder")
    parser.add_argument(
        "--args", type=shlex.split, default=[], metavar="TEXT", help="the arguments of the script's run"
    )
    parser.add_argument("--api", choices=list(dialect.DIALECTS), help="the Paddle release, as for `run`")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Check the paths and print the report."""
    from fluid_on_torch.compat.analysis.check import check

    if args.args and any(map(Path.is_dir, args.paths)):
        raise output.CannotRun("--args belongs to the run of a script: give the script, and no folder")
    with _dialect_of_the_run(args):
        report = check(args.paths, lambda files: output.progress(files, "Reading"), args.args)
    if not report.files:
        raise output.CannotRun(f"no .py or .ipynb file in {', '.join(map(str, args.paths))}")
    if args.json:
        output.print_json({"version": 1, **dataclasses.asdict(report)})
    else:
        _print(report)
    return output.FINDING if any(finding.reach in (None, "sure") for finding in report.findings) else output.OK


@contextlib.contextmanager
def _dialect_of_the_run(args: argparse.Namespace) -> Iterator[None]:
    """The dialect decides which of the names that we lack can at least be imported."""
    from fluid_on_torch.compat.analysis.check import python_files
    from fluid_on_torch.compat.analysis.scan import scan_dialect

    given = os.environ.get(dialect.ENVIRONMENT_VARIABLE)
    os.environ[dialect.ENVIRONMENT_VARIABLE] = (
        args.api or given or scan_dialect(python_files(args.paths), [Path.cwd()]).api
    )
    try:
        yield
    finally:
        del os.environ[dialect.ENVIRONMENT_VARIABLE]
        os.environ.update({} if given is None else {dialect.ENVIRONMENT_VARIABLE: given})


def _print(report: Report) -> None:
    for reach, findings in itertools.groupby(report.findings, lambda finding: finding.reach):
        if reach:
            output.say(("" if reach == report.findings[0].reach else "\n") + _HEADINGS[reach], "bold")
        for finding in findings:
            print(f"{_place(finding)}: {finding.message}")
    counts = Counter(finding.name for finding in report.findings)
    if len(report.findings) > _MOST_COMMON:
        print()
        output.print_table(["Most often", "Lines"], counts.most_common(_MOST_COMMON), right=["Lines"])
    places = defaultdict(list)
    for remark in report.not_analysed:
        places[remark.message].append(_place(remark))
    if places:
        output.say("\nNot analysed:" if report.findings else "Not analysed:", "bold")
    for message, (first, *others) in places.items():
        print(f"  {first}: {message}" + (f" (and {_count(len(others), 'more place')})" if others else ""))
    if report.findings or places:
        print()
    if report.findings:
        affected = len({finding.path for finding in report.findings})
        summary = f"{_count(len(report.findings), 'finding')} in {affected} of {_count(report.files, 'file')}."
        if report.findings[0].reach in (None, "sure"):
            output.say(summary, "red")
        else:
            output.say(f"{summary} None is sure to stop the run.", "yellow")
    else:
        output.say(f"Nothing found in {_count(report.files, 'file')}.", "green")


def _place(remark: Remark) -> str:
    return f"{remark.path}:{remark.line}" if remark.cell is None else f"{remark.path}:cell {remark.cell}:{remark.line}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
