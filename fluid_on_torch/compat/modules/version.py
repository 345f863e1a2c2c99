"""`paddle.version`: the release that the dialect in force stands for."""

from __future__ import annotations

import re
import warnings

from fluid_on_torch.core import dialect

rc = "0"
istaged = True
commit = "0" * 40  # No commit of Paddle's is running.


def _numbers() -> dict[str, str]:
    version = dialect.current().version
    numbers = dict(zip(("full_version", "major", "minor", "patch"), (version, *version.split("."))))
    return {name: globals().get(name, number) for name, number in numbers.items()}  # A script may have set them.


def __getattr__(name: str) -> str:
    if name not in ("full_version", "major", "minor", "patch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _numbers()[name]


def show() -> None:
    """Print the version and its parts."""
    for name, part in (_numbers() | {"rc": rc}).items():
        print(f"{name}: {part}")


def mkl() -> str:
    """Whether torch was built with MKL, as "ON" or "OFF"."""
    import torch

    return "ON" if torch.backends.mkl.is_available() else "OFF"


def cuda() -> str:
    """The version of CUDA that torch was built for, or "False"."""
    import torch

    return torch.version.cuda or "False"


def cudnn() -> str:
    """The version of cuDNN that torch uses, or "False"."""
    import torch

    number = torch.backends.cudnn.version()
    if not number:
        return "False"
    first, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{first}.{rest // 100}.{rest % 100}"


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the version lies between the two, both included. Each has one to four numbers, as in "1.6"."""
    lowest = _parse("min_version", min_version)
    highest = None if max_version is None else _parse("max_version", max_version)
    running = [int(part) for part in (*list(_numbers().values())[1:], rc)]
    wanted = f"{min_version} or later" if max_version is None else f"{min_version} to {max_version}"
    if not any(running):
        warnings.warn(
            f"can't tell whether the development version {dialect.current().version} is {wanted}", stacklevel=2
        )
    elif running < lowest or (highest is not None and running > highest):
        raise Exception(
            f"VersionError: this code asks for Paddle {wanted}, and runs as {dialect.current().version}. "
            f"--api chooses among {', '.join(known.version for known in dialect.DIALECTS.values())}."
        )


def _parse(argument: str, version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"require_version: {argument} must be a str, got {version!r}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"require_version: {argument} must be one to four numbers joined by dots, got {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]
