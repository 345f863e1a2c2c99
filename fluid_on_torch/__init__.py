"""Paddle's fluid API, reimplemented on PyTorch.

Call `install()` to make `import paddle` give this library, or write `import fluid_on_torch as fluid`.
Importing this package imports nothing else: every name is found when it is first used.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import PathFinder
from types import ModuleType

TYPE_CHECKING = False  # Every Python child of a script imports this file, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

    from fluid_on_torch.compat.installation import install
    from fluid_on_torch.port import export, from_torch, load_module, to_torch

    def __getattr__(name: str) -> Any: ...


__version__ = "0.1.0"

_OWN_NAMES = {
    "install": "compat.installation",
    "export": "port",
    "from_torch": "port",
    "load_module": "port",
    "to_torch": "port",
}
_NAMED_AS_IN_FLUID = {"contrib", "core", "dygraph", "framework", "incubate", "io", "layers", "optimizer"}


class _FluidPackage(ModuleType):
    """One of our packages that has the name of a fluid module, and so also gives that module's names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if PathFinder.find_spec(name, self.__path__):
            return importlib.import_module(f"{self.__name__}.{name}")
        return getattr(self._legacy_module(), name)

    def _legacy_module(self) -> ModuleType:
        facade = importlib.import_module(f"{__name__}.compat.facade").facade
        path = self.__name__.replace(__name__, "paddle.fluid", 1)
        try:
            return facade(path)
        except ModuleNotFoundError:
            return ModuleType(self.__name__)


class _TopPackage(_FluidPackage):
    """This package, standing for `paddle.fluid`."""

    def __getattr__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return getattr(importlib.import_module(f"{__name__}.{_OWN_NAMES[name]}"), name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds a subpackage here once it has finished importing.
        if name in _NAMED_AS_IN_FLUID and type(value) is ModuleType:
            value.__class__ = _FluidPackage
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_OWN_NAMES, *dir(self._legacy_module())})


sys.modules[__name__].__class__ = _TopPackage
