"""Checkpoints under strain. Linux only.

fluid-on-torch run benchmarks/files.py memory [MB ...]   peak memory of saving, loading and converting
fluid-on-torch run benchmarks/files.py races [LOADS]     loads that race a saver, in each format
"""

import contextlib
import ctypes
import io
import itertools
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle.static
import torch
from paddle import fluid

from fluid_on_torch import cli
from fluid_on_torch.port import conversion

TENSORS = 8
executor = fluid.Executor(fluid.CPUPlace())


def build(elements: int) -> tuple[Any, Any, list[str]]:
    """A model of equal tensors, of which the last is state and no parameter: its input, its output and their names."""
    x = fluid.data("x", [1])
    weights = [fluid.layers.create_parameter([elements], "float32", name=f"w{index}") for index in range(TENSORS - 1)]
    weights.append(fluid.layers.create_global_var([elements], 1.0, "float32", persistable=True, name="state"))
    out = fluid.layers.sums(weights) + x
    executor.run(fluid.default_startup_program())
    return x, out, [weight.name for weight in weights]


def fork(function: Callable[[], Any]) -> int:
    if child := os.fork():
        return child
    try:
        function()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)


def megabytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(key)).split()[1]) * 1024 / 1e6


def print_peak(title: str, action: Callable[[], Any], size: int) -> None:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = megabytes("VmRSS")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert not action()
    extra = megabytes("VmHWM") - before
    print(f"{size} MB, {title}: {extra:.0f} MB more, {extra / size:.2f}x")


def memory(size: int) -> None:
    build(size * 10**6 // 4 // TENSORS)
    main = fluid.default_main_program()
    fluid.io.save_persistables(executor, "folder")
    actions = {
        "fluid.save": lambda: fluid.save(main, "model"),
        "fluid.load": lambda: fluid.load(main, "model"),
        "convert a folder to safetensors": lambda: cli.main(["convert", "folder", "a.safetensors"]),
        "convert safetensors to .pdparams": lambda: cli.main(["convert", "a.safetensors", "b.pdparams"]),
        "convert .pdparams to safetensors": lambda: cli.main(["convert", "b.pdparams", "c.safetensors"]),
    }
    for title, action in actions.items():
        os.waitpid(fork(lambda: print_peak(title, action, size)), 0)  # noqa: B023


def race(title: str, names: list[str], save: Callable[[], Any], load: Callable[[], Any], loads: int) -> None:
    """A load gives arrays, or else fills the Scope. Every element of one save is that save's number."""

    def save_number(number: int) -> None:
        for name in names:
            fluid.global_scope().value(name).fill_(number)
        save()

    save_number(0)
    saver = fork(lambda: [save_number(number) for number in itertools.count(1)])
    found = []
    try:
        for _ in range(loads):
            values = load()
            values = map(values.__getitem__ if isinstance(values, dict) else fluid.global_scope().value, names)
            found.append({float(np.asarray(value)[0]) for value in values})
    finally:
        os.kill(saver, signal.SIGKILL)
        os.waitpid(saver, 0)
    mixed = sum(len(numbers) != 1 for numbers in found)
    print(f"{title}: {mixed} of {loads} loads mixed, over {len(set().union(*found))} saves")


def races(loads: int) -> None:
    (x, out, names), main, files = build(64), fluid.default_main_program(), fluid.io
    formats = {
        "a file each": (lambda: files.save_persistables(executor, "a"), lambda: files.load_persistables(executor, "a")),
        "a file each, as state": (
            lambda: files.save_persistables(executor, "b"),
            lambda: fluid.load_program_state("b"),
        ),
        "combined": (
            lambda: files.save_persistables(executor, "c", filename="all"),
            lambda: files.load_persistables(executor, "c", filename="all"),
        ),
        ".pdparams and .pdopt": (lambda: fluid.save(main, "d/m"), lambda: fluid.load(main, "d/m")),
        "inference model": (
            lambda: files.save_inference_model("e", ["x"], [out], executor),
            lambda: files.load_inference_model("e", executor),
        ),
        ".pdmodel and .pdiparams": (
            lambda: paddle.static.save_inference_model("f/m", [x], [out], executor),
            lambda: paddle.static.load_inference_model("f/m", executor),
        ),
        "convert": (
            lambda: files.save_persistables(executor, "g"),
            lambda: {name: value.data for name, value in conversion.read(Path("g")).values.items()},
        ),
    }
    for title, (save, load) in formats.items():
        race(title, names, save, load, loads)


if __name__ == "__main__":
    paddle.enable_static()
    torch.set_num_threads(1)
    sys.stdout.reconfigure(line_buffering=True)
    kind, numbers = sys.argv[1], list(map(int, sys.argv[2:]))
    for number in numbers or {"memory": [100, 1000], "races": [1000]}[kind]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.waitpid(fork(lambda: {"memory": memory, "races": races}[kind](number)), 0)  # noqa: B023
            os.chdir("/")
