"""The loop behind `Executor.train_from_dataset` and `infer_from_dataset`."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fluid_on_torch.core.dtypes import to_numpy
from fluid_on_torch.core.scope import Scope, global_scope
from fluid_on_torch.core.tensors import LoDTensor, holder_of
from fluid_on_torch.core.values import Ragged
from fluid_on_torch.framework import Program, default_main_program
from fluid_on_torch.runtime import feeding, stepping
from fluid_on_torch.runtime.lowering import lowering
from fluid_on_torch.runtime.lowering.codegen import run_module


class FetchHandler:
    """Override `handler` to see the variables of `var_dict` every `period_secs` while a dataset is run."""

    def __init__(self, var_dict: Any = None, period_secs: float = 60) -> None:
        if var_dict is None:
            raise AssertionError("FetchHandler needs var_dict, a dict of the Variables to watch")
        self.var_dict, self.period_secs = var_dict, period_secs

    def handler(self, res_dict: Mapping[str, Any]) -> None:
        """Gets an array, or None, under each key of `var_dict`. By default it prints their first items."""
        print("".join(f"{key}[0]: {value[0]} " for key, value in res_dict.items() if isinstance(value, np.ndarray)))

    @staticmethod
    def help() -> None:
        """Print how to use this class."""
        print("Derive from FetchHandler, define handler(self, res_dict), and pass Yours({'auc': auc}) as fetch_handler")


def _step(
    program: Program, feed: Mapping[str, LoDTensor], fetched: tuple[str, ...], scope: Scope, device: torch.device
) -> list[Ragged]:
    """One run. Unlike `Executor.run`, Paddle does not hold these feeds to their declared shapes."""
    block = program.global_block()
    fed = tuple(name for name in feed if block.has_var(name))
    compiled = lowering.cached(
        program,
        ("dataset", fed, fetched, device),
        lambda observed: lowering.lower(block, fed, fetched, device, observed=observed),
    )
    with stepping.step(program, scope):
        return run_module(compiled, scope, [Ragged(feed[name].data, feed[name].offsets) for name in fed])


def run_dataset(
    executor: Any,
    program: Any,
    dataset: Any,
    scope: Scope | None,
    thread: int,
    debug: bool,
    fetch_list: Any,
    fetch_info: Any,
    print_period: int,
    fetch_handler: Any,
) -> None:
    """Run the Program on each batch, from `thread` streams. With `debug`, report where the time went."""
    if not hasattr(dataset, "_batches"):
        raise RuntimeError(f"dataset must come from fluid.DatasetFactory, got {dataset!r}")
    program = default_main_program() if program is None else getattr(program, "_program", program)
    scope = global_scope() if scope is None else scope
    printed, labels = feeding.split_fetch_list(fetch_list)[0], list(fetch_info or ())
    if len(printed) != len(labels):
        raise AssertionError(f"fetch_info needs a label for each of the {len(printed)} fetches, got {labels}")
    if printed and print_period < 1:
        raise ValueError(f"print_period must be at least 1, got {print_period}")
    began = handled = time.monotonic()
    count, running = 0, 0.0
    with contextlib.closing(dataset._batches(executor.place, max(thread, 0))) as feeds:
        for count, feed in enumerate(feeds, 1):
            now = time.monotonic()
            shown = printed if printed and count % print_period == 0 else ()
            is_due = fetch_handler is not None and now - handled >= fetch_handler.period_secs
            watched = {key: variable.name for key, variable in fetch_handler.var_dict.items()} if is_due else {}
            values = _step(program, feed, (*shown, *watched.values()), scope, executor._device)
            running += time.monotonic() - now
            for label, name, value in zip(labels, shown, values):
                print(f"{label}\t{name}\t{holder_of(*value)}\t", flush=True)
            if is_due:
                arrays = (None if data is None else to_numpy(data) for data, _ in values[len(shown) :])
                fetch_handler.handler(dict(zip(watched, arrays)))
                handled = time.monotonic()
    if debug:
        reading = time.monotonic() - began - running
        print(f"{count} batches: {running:.3f} s running the program, {reading:.3f} s reading", file=sys.stderr)
