"""`python child.py SETTINGS SCRIPT [ARG...]` runs a script until it has trained for some steps, and then ports it."""

from __future__ import annotations

import json
import multiprocessing
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path


def _main() -> None:
    settings, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    import numpy as np
    import torch

    from fluid_on_torch.core.errors import UnsupportedError
    from fluid_on_torch.port.exporting.outline import Outline
    from fluid_on_torch.port.project import watch_eager, watch_static, writing
    from fluid_on_torch.port.project.capture import Capture, watch_initializers

    def finish(capture: Callable[[], Capture]) -> None:
        """End the process here: the script could catch an exception, or wait for its readers."""
        status = 1
        try:
            try:
                eager.stop()
                static.stop()
                report = writing.write_project(capture(), Path(settings["directory"]), command)
            except UnsupportedError as error:
                report = {"refused": str(error)}
            Path(settings["result"]).write_text(json.dumps(report), "utf-8")
            status = 0
        except Exception:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for child in multiprocessing.active_children():
                child.terminate()
            os._exit(status)

    command, outline = [os.path.basename(sys.argv[0]), *sys.argv[1:]], Outline()
    watch_initializers(outline)
    static = watch_static.Watcher(outline, settings["steps"], finish)
    eager = watch_eager.Watcher(outline, settings["steps"], finish)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(1)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    for watcher in (static, eager):
        if watcher.steps:
            finish(watcher.capture)


if __name__ == "__main__":
    _main()
