"""List what in a project would fail here, without running it.

Reads scripts, notebooks and the local modules that they import. Reports every Paddle name, argument
and op that is not supported, every old Python or NumPy habit that `run` can't mend with the libraries
installed now, and what it could not analyse. Exits with 1 if it finds something.

examples:
  fluid-on-torch check train.py
  fluid-on-torch check --json . > report.json
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from fluid_on_torch.cli import output

if TYPE_CHECKING:
    from fluid_on_torch.compat.analysis.check import Remark, Report

_MOST_COMMON = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a script, a notebook or a folder")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Check the paths and print the report."""
    from fluid_on_torch.compat.analysis.check import check

    report = check(args.paths, lambda files: output.progress(files, "Reading"))
    if not report.files:
        raise output.CannotRun(f"no .py or .ipynb file in {', '.join(map(str, args.paths))}")
    if args.json:
        output.print_json({"version": 1, **dataclasses.asdict(report)})
    else:
        _print(report)
    return output.FINDING if report.findings else output.OK


def _print(report: Report) -> None:
    for finding in report.findings:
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
        output.say(f"{_count(len(report.findings), 'finding')} in {affected} of {_count(report.files, 'file')}.", "red")
    else:
        output.say(f"Nothing found in {_count(report.files, 'file')}.", "green")


def _place(remark: Remark) -> str:
    return f"{remark.path}:{remark.line}" if remark.cell is None else f"{remark.path}:cell {remark.cell}:{remark.line}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
