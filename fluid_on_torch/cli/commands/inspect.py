"""Show a saved model's inputs, outputs, ops and parameters, and anything unsupported.

Of a checkpoint, which has no ops, it lists the tensors.
Ops that touch files or reach other processes are listed too. Exits with 1 if the model uses something
that is not implemented here, touches a file outside its folder, or if its weights can't be read.

examples:
  fluid-on-torch inspect inference_model
  fluid-on-torch inspect --json model.pdmodel
  fluid-on-torch inspect epoch_3.pdparams
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from fluid_on_torch.cli import output
from fluid_on_torch.cli.commands import _models

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("model", type=Path, metavar="MODEL", help=f"{_models.MODEL_HELP}; or a checkpoint")
    _models.add_params_option(parser)
    parser.add_argument("--all", action="store_true", help=f"list every parameter, not only the first {_SHOWN}")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Read the model and print the report."""
    with _models.working("Reading"):
        from fluid_on_torch.port.inspection import inspect

        report = inspect(args.model, args.params)
    if args.json:
        output.print_json({"version": 1, **report})
    else:
        _print(report, None if args.all else _SHOWN)
    is_refused = any(found["refused"] for found in report["reaches"])
    return output.FINDING if report["unsupported"] or report["weights_fault"] or is_refused else output.OK


def _printable(text: str) -> str:
    """Names come from the file, and must not steer the terminal."""
    return text if text.isprintable() else ascii(text)


def _print_variables(title: str, variables: list[dict[str, Any]]) -> None:
    rows = [
        (_printable(item["name"]), item["dtype"], f"{item['shape']}" + f", LoD level {item['lod']}" * bool(item["lod"]))
        for item in variables
    ]
    output.print_table([title, "Type", "Shape"], rows)
    print()


def _print(report: dict[str, Any], shown: int | None) -> None:
    parameters, unsupported = report["parameters"], report["unsupported"]
    if report["program"] is None:
        _print_variables("Tensor", parameters[:shown])
        rest = f" (--all lists the other {len(parameters) - shown})" if shown and len(parameters) > shown else ""
        output.say(f"A checkpoint, with no ops: {len(parameters)} tensors{rest}, {report['values']:,} values.")
        for text in report["notes"]:
            output.say(_printable(f"Note: {text}."))
        return
    _print_variables("Input", report["inputs"])
    _print_variables("Output", report["outputs"])
    rows = [(_printable(name), count, _printable(unsupported.get(name, ""))) for name, count in report["ops"].items()]
    columns = ["Op", "Count", "Unsupported"][: 2 + bool(unsupported)]
    output.print_table(columns, [row[: len(columns)] for row in rows], right=["Count"])
    print()
    _print_variables("Parameter", parameters[:shown])
    rest = f" (--all lists the other {len(parameters) - shown})" if shown and len(parameters) > shown else ""
    output.say(f"{sum(report['ops'].values())} ops, {len(parameters)} parameters{rest}, {report['values']:,} values.")
    if report["weights_fault"]:
        output.say(_printable(report["weights_fault"]), "red")
    for found in report["reaches"]:
        output.say(_printable(f"The {found['op']} op {found['what']}."), "red" if found["refused"] else "yellow")
    if unsupported:
        output.say(f"Not supported here: {_printable(', '.join(unsupported))}.", "red")
    elif any(found["refused"] for found in report["reaches"]):
        output.say("It is refused when it is loaded, unless the caller allows files outside its folder.", "red")
    else:
        output.say("Every op is supported.", "green")
