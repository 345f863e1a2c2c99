"""`install()`: everything that makes a process ready for a legacy script."""

from __future__ import annotations

import os

from fluid_on_torch.compat.hook import install_hook
from fluid_on_torch.core import dialect


def install(api: str | None = None, seed: int | None = None, gpu_as: str | None = None) -> None:
    """Make `import paddle` give fluid_on_torch."""
    install_hook()
    if api is not None:
        os.environ[dialect.ENVIRONMENT_VARIABLE] = dialect.choose(api).name
