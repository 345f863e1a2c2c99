"""What every new op is labelled with: its role, its name scope and its device."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fluid_on_torch.framework.dispatch import mode

_scopes: list[tuple[str, Counter[str]]] = [("/", Counter())]
_devices = [""]


def current(program: Any) -> dict[str, Any]:
    """The attributes for an op appended to `program` now."""
    return {
        "op_role": int(program._op_role),
        "op_role_var": program._op_role_var,
        "op_namescope": _scopes[-1][0],
        "op_device": _devices[-1],
    }


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Label the ops built inside with a path. A prefix used again in one scope gets a number."""
    if mode.eager:
        yield
        return
    if not prefix:
        raise AssertionError("name_scope needs a prefix that is not empty")
    path, used = _scopes[-1]
    _scopes.append((f"{path}{prefix}{f'_{used[prefix]}' if used[prefix] else ''}/", Counter()))
    used[prefix] += 1
    try:
        yield
    finally:
        _scopes.pop()


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Label the ops built inside with a device. It is a hint: every op runs on its Executor's place."""
    if (device or "cpu").partition(":")[0] not in ("cpu", "gpu"):
        raise ValueError(f"device_guard takes 'cpu', 'gpu' or None, got {device!r}")
    _devices.append(device or "")
    try:
        yield
    finally:
        _devices.pop()
