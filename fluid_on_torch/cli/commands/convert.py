"""Convert a Paddle checkpoint or model to safetensors, or back.

Needs neither Paddle nor the model's source, and runs no code from a pickle. Names, shapes and values
stay as they are: an fc weight is still [in, out]. With --like, they get the names and the layout
of a project that `port` wrote, together with the optimizer's state, so that a job resumes there.

IN is a folder of variables, an inference model, a combined file, a .pdparams or .pdopt file, or a
.safetensors or .pt file. The suffix of OUT chooses its format:

  .safetensors        safetensors. A model's Program goes along, in the metadata
  .pt, .pth           a dict of tensors, for torch.load
  .pdparams, .pdopt   a pickle, for fluid.load, load_dygraph and paddle.load
  .pdmodel            that file and a .pdiparams beside it
  anything else       a folder, for load_params, load_persistables or load_inference_model

examples:
  fluid-on-torch convert ResNet50_pretrained resnet50.safetensors
  fluid-on-torch convert tuned.safetensors tuned.pdparams
  fluid-on-torch convert --like ported checkpoints/step_9000 later.safetensors
"""

from __future__ import annotations

import argparse
from pathlib import Path

from fluid_on_torch.cli import output
from fluid_on_torch.cli.commands import _models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    parser.add_argument("source", type=Path, metavar="IN", help="what to read")
    parser.add_argument("target", type=Path, metavar="OUT", help="what to write")
    _models.add_params_option(parser)
    parser.add_argument("--like", type=Path, metavar="DIR", help="write a checkpoint for this project of `port`")
    parser.add_argument("--combined", action="store_true", help="write OUT as one combined file, not as a folder")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Convert, and say what was written."""
    target = args.target
    if not args.force and (any(target.iterdir()) if target.is_dir() else target.exists()):
        raise output.CannotRun(f"{target} exists: pass --force to replace it")
    if args.combined and target.suffix in (".safetensors", ".pdparams", ".pdopt", ".pt", ".pth"):
        raise output.CannotRun(f"--combined doesn't go with a {target.suffix} file")
    if args.like and target.suffix != ".safetensors":
        raise output.CannotRun("with --like, OUT must be a .safetensors file")
    with _models.working("Converting"):
        from fluid_on_torch.port import conversion

        if args.like:
            from fluid_on_torch.port.project.resuming import read_like

            weights = read_like(args.like, args.source, args.params)
        else:
            weights = conversion.read(args.source, args.params)
        if not weights.values:
            raise output.CannotRun(f"{args.source} holds no tensors")
        conversion.write(weights, target, args.combined)
    for note in weights.notes:
        output.note(note)
    if args.json:
        output.print_json(
            {"version": 1, "output": str(target), "tensors": list(weights.values), "notes": weights.notes}
        )
    else:
        output.say(f"Wrote {len(weights.values)} tensor{'s' * (len(weights.values) != 1)} to {target}.", "green")
    return output.OK
