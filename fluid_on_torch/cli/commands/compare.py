"""Hold a script, or another baseline, against a baseline that `record` wrote.

The script runs here, with the baseline's seed and for as many steps; Paddle is not needed. It may be
fluid code or plain PyTorch, where a step is a backward(). Exits with 1 if a value is out of tolerance
or NaN, if the run is shorter, or if a port's weights end up different. With a baseline from
`record --deep`, it names the first op, gradient or update that differs. Everything after SCRIPT
goes to the script.

examples:
  fluid-on-torch compare baseline.json train.py --lr 0.1
  fluid-on-torch compare --rtol 1e-3 --html report.html --junit report.xml baseline.json train.py
  fluid-on-torch compare baseline.json train_torch.py
  fluid-on-torch compare paddle.json port.json
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from fluid_on_torch.cli import output
from fluid_on_torch.compare.comparison import ATOL, RTOL, Comparison, Series, check_tolerances, compare_recordings
from fluid_on_torch.compare.recorder import record_like
from fluid_on_torch.compare.recording import Recording, RecordingError, is_baseline

_STDERR = 2
_MOST_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.usage = "%(prog)s [OPTION ...] BASELINE (SCRIPT [ARG ...] | OTHER_BASELINE)"
    parser.add_argument("baseline", type=Path, metavar="BASELINE", help="what is expected")
    _add_rest(parser)


def _add_rest(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rtol", type=float, default=RTOL, metavar="X", help="the relative tolerance (default: %(default)s)")
    add("--atol", type=float, default=ATOL, metavar="X", help="the absolute tolerance (default: %(default)s)")
    add("--ignore", action="append", default=[], metavar="NAME", help="leave out this value; may be repeated")
    add("--html", type=Path, metavar="FILE", help="write a page with both curves and their difference")
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add("--api", metavar="V", help="as for `run` (default: the baseline's)")
    add("--gpu-as", metavar="DEVICE", help="as for `run`")
    output.add_json_option(parser)
    add("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...] | OTHER_BASELINE", help="what to check")


def _take_options(args: argparse.Namespace, words: list[str]) -> list[str]:
    """Read the options at the start of `words`, which argparse took for the script's, and return the rest."""
    parser = argparse.ArgumentParser(prog=f"{output.PROGRAM} compare BASELINE", allow_abbrev=False)
    _add_rest(parser)
    rest = parser.parse_args(words, args).command
    return rest[1:] if rest[:1] == ["--"] else rest


def run(args: argparse.Namespace) -> int:
    """Compare, and write the reports."""
    command = _take_options(args, args.command)
    if not command:
        raise output.CannotRun("name a script or another baseline to compare with")
    try:
        check_tolerances(args.rtol, args.atol)
        baseline = Recording.load(args.baseline)
        if is_baseline(command[0]):
            if extra := _take_options(args, command[1:]):
                raise output.CannotRun(f"{command[0]} is a baseline, and takes no arguments: got {' '.join(extra)}")
            other = Recording.load(command[0])
        else:
            stdout = _STDERR if args.json else None
            other = record_like(baseline, command[0], command[1:], api=args.api, gpu_as=args.gpu_as, stdout=stdout)
        result = compare_recordings(baseline, other, args.rtol, args.atol, args.ignore)
    except RecordingError as error:
        raise output.CannotRun(error) from None
    if args.json:
        output.print_json(result.as_dict())
    else:
        _print(result)
    if args.html:
        result.write_html(args.html)
    if args.junit:
        result.write_junit(args.junit)
    return output.OK if result.passed else output.FINDING


def _row(series: Series) -> list[object]:
    first, worst = series.first_parted, series.worst
    errors = ["", ""]
    if worst and math.isfinite(worst[1].error):
        errors = [f"{worst[1].error:.1e}", f"{worst[1].relative:.1e}"]
    verdict = f"parts at step {first[0]}" if first else "matches" if worst else "not reached"
    return [series.name, series.at, len(series.compared), *errors, verdict]


def _print(result: Comparison) -> None:
    output.say(f"\nBaseline on {result.baseline.engine}, run on {result.run.engine}.\n")
    ordered = sorted(result.series, key=lambda series: series.first_parted is None)
    numbers = ["Steps", "Worst difference", "Relative"]
    output.print_table(["Value", "Fetched at", *numbers, "Result"], map(_row, ordered[:_MOST_ROWS]), right=numbers)
    if len(ordered) > _MOST_ROWS:
        output.say(f"and {len(ordered) - _MOST_ROWS} more")
    headline, *rest = str(result).split("\n")
    output.say(f"\n{headline}", "bold green" if result.passed else "bold red")
    for line in rest:
        output.say(line)
