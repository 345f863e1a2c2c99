"""Write a saved model as plain PyTorch: model.py and model.safetensors.

model.py holds `class Model(nn.Module)` and `load()`, and imports neither Paddle nor this library. It is
run against the original at two batch sizes first, and nothing is written unless they agree to 1e-4.
Exits with 1 if the model has ops that can't be exported, or if the check fails.

examples:
  fluid-on-torch export inference_model -o ported
  fluid-on-torch export model.pdmodel -o ported --example batch.npz
"""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from fluid_on_torch.cli import output
from fluid_on_torch.cli.commands import _models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("model", type=Path, metavar="MODEL", help=_models.MODEL_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    _models.add_params_option(parser)
    parser.add_argument(
        "--example",
        type=Path,
        action="append",
        metavar="NPZ",
        help="a batch to check with, in place of random inputs: an array under each input's name, and for sequences "
        "their lengths under NAME.lengths (then NAME.lengths.1 for an inner level). May repeat",
    )
    parser.add_argument("--onnx", action="store_true", help="also write model.onnx, through torch.onnx")
    parser.add_argument("--force", action="store_true", help="replace the files if they exist")
    output.add_json_option(parser)


def _read_example(path: Path, feeds: list[str]) -> list[Any]:
    import zipfile

    import numpy as np

    if not zipfile.is_zipfile(path):
        raise output.CannotRun(f"{path} is not a file that numpy.savez wrote")
    with np.load(path) as arrays:
        if missing := [name for name in feeds if name not in arrays]:
            raise output.CannotRun(f"{path} has no array for {', '.join(missing)}")
        keys = [[name, *sorted(key for key in arrays if key.startswith(f"{name}.lengths"))] for name in feeds]
        return [tuple(arrays[key] for key in group) for group in keys]


def run(args: argparse.Namespace) -> int:
    """Export the model, and say how it was checked."""
    refusal = None
    with _models.working("Exporting"):
        from fluid_on_torch.core.errors import UnsupportedError
        from fluid_on_torch.core.places import CPU
        from fluid_on_torch.core.scope import Scope
        from fluid_on_torch.io.files import variables
        from fluid_on_torch.port import exporting, saved

        try:
            model, scope = saved.read_model(args.model, args.params), Scope()
            variables.store(model.values, CPU, scope)
            examples = [_read_example(path, model.feeds) for path in args.example or ()]
            report = exporting.export(
                model.program,
                model.feeds,
                model.fetches,
                args.output,
                scope,
                examples=examples,
                overwrite=args.force,
                onnx=args.onnx,
            )
        except (UnsupportedError, exporting.MismatchError) as error:
            refusal = str(error)
    if args.json:
        result = {"refused": refusal} if refusal else {"refused": None, **dataclasses.asdict(report)}
        output.print_json({"version": 1, **result})
    elif refusal:
        output.say(refusal, "red")
    else:
        output.say(f"Wrote {', '.join(filter(None, [report.source, report.onnx]))} and {report.weights}.", "green")
        sizes = " and ".join(map(str, dict.fromkeys(report.batch_sizes)))
        output.say(f"At batch size {sizes}, outputs differ by at most {report.difference:.1e} of their largest value.")
        if report.helpers:
            output.say(f"Written out as helper functions: {', '.join(report.helpers)}.")
        for text in report.differences:
            output.say(f"On purpose: {text}")
        if not any(variable.stop_gradient for variable in model.program.list_vars() if not variable.is_data):
            output.say(
                "This saved model doesn't say what was frozen or how it was initialized, so every weight trains, from "
                "Paddle's default initializers. `port` reads both from the script."
            )
    return output.FINDING if refusal else output.OK
