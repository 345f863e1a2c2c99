"""The runner's options, as the environment variables through which they reach the library and child processes."""

from __future__ import annotations

import operator

from fluid_on_torch.core import dialect


def _check_device(name: str) -> None:
    import torch  # It is slow to import, and only this option needs it here.

    try:
        torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"the device for CUDAPlace must be one that torch knows, got {name!r}: {error}") from None


def as_environment(
    api: str | None = None, seed: int | None = None, gpu_as: str | None = None, compile: bool = False
) -> dict[str, str]:
    """The variables for the options that are given. A bad value is a ValueError."""
    variables = {}
    if api is not None:
        if str(api) not in dialect.DIALECTS:
            raise ValueError(f"the API version must be one of {', '.join(dialect.DIALECTS)}, got {api!r}")
        variables[dialect.ENVIRONMENT_VARIABLE] = str(api)
    if seed is not None:
        if not 0 <= operator.index(seed) < 2**31:
            raise ValueError(f"the seed must lie in [0, 2**31), got {seed}")
        variables["FLUID_ON_TORCH_SEED"] = str(operator.index(seed))
    if gpu_as is not None:
        if gpu_as != "cpu":
            _check_device(str(gpu_as))
        variables["FLUID_ON_TORCH_GPU_AS"] = str(gpu_as)
    if compile:
        variables["FLUID_ON_TORCH_COMPILE"] = "1"
    return variables
