"""`fluid.install_check`: a step of training, to show that the installation works."""

from __future__ import annotations

import numpy as np

from fluid_on_torch import layers
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.framework import Program, mode, program_guard, unique_name
from fluid_on_torch.optimizer import SGD
from fluid_on_torch.runtime.executor import Executor

__all__ = ["run_check"]


def run_check() -> None:
    """Train one layer for two steps, and say so if the loss falls."""
    main, startup, scope, executor = Program(), Program(), Scope(), Executor()
    with mode.guard(False), program_guard(main, startup), unique_name.guard():
        loss = layers.mean(layers.fc(layers.data("x", [2]), 3))
        SGD(0.1).minimize(loss)
        executor.run(startup, scope=scope)
        first, second = (executor.run(main, {"x": np.ones((2, 2), "float32")}, [loss], scope=scope) for _ in range(2))
    if not second[0] < first[0]:
        raise RuntimeError(f"the loss did not fall: it went from {first[0]} to {second[0]}")
    print(f"fluid_on_torch works on {executor.place}.")
