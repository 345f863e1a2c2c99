"""What the commands on saved models share."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from fluid_on_torch.cli import output

MODEL_HELP = "a folder that save_inference_model wrote, its Program's file, or the prefix of a .pdmodel"


def add_params_option(parser: argparse.ArgumentParser) -> None:
    """Add `--params`."""
    parser.add_argument(
        "--params", type=Path, metavar="FILE", help="the model's combined parameter file, if it has an unusual name"
    )


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """Show a spinner, and end the command with a plain message if a file or a model is refused."""
    try:
        with output.working(description):
            yield
    except (ValueError, NotImplementedError) as error:
        raise output.CannotRun(str(error)) from None
