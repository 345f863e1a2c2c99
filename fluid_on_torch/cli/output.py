"""What the commands share: exit codes, tables, progress and JSON. Results go to stdout, everything else to stderr."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

Item = TypeVar("Item")

PROGRAM = "fluid-on-torch"
OK, FINDING, COULD_NOT_RUN = 0, 1, 2


class CannotRun(Exception):
    """Ends a command with this message, no traceback, and the exit code `COULD_NOT_RUN`."""


def console(stderr: bool = False) -> Console:
    """A rich console that prints text as given: shapes such as `[2, 3]` are not markup, and logs are not wrapped."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=None if is_terminal else 200)


def say(text: str = "", style: str | None = None) -> None:
    """Print a line of the result, in a rich style such as `"bold green"`."""
    console().print(text, style=style, soft_wrap=True)


def note(text: str) -> None:
    """Print a remark or an error to stderr, after the program's name."""
    print(f"{PROGRAM}: {text}", file=sys.stderr)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, right: Collection[str] = ()
) -> None:
    """Print a table. The columns named in `right` are aligned to the right."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(column, justify="right" if column in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        say(title, "bold")
    console().print(table)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(value: Any) -> None:
    """Print the result for another program."""
    print(json.dumps(value, indent=2))


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items` with a progress bar, if stderr is a terminal."""
    from rich.progress import track

    return track(
        items, description, total, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )


def working(description: str) -> AbstractContextManager[object]:
    """Show a spinner during a `with` block, if stderr is a terminal."""
    return console(stderr=True).status(description)
