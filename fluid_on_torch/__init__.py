"""Paddle's fluid API, reimplemented on PyTorch.

Call `install()` to make `import paddle` give this library, or write `import fluid_on_torch as fluid`.
Importing this package imports neither torch nor NumPy: every name is found when it is first used.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from fluid_on_torch.moved import MovedModules, new_path

TYPE_CHECKING = False  # Every Python child of a script imports this file, and `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

    from fluid_on_torch.compat.process.installation import install
    from fluid_on_torch.core.departures import PaddleDifferenceWarning
    from fluid_on_torch.port import export, from_torch, load_module, to_torch

    def __getattr__(name: str) -> Any: ...


__version__ = "0.1.0"

_OWN_NAMES = {
    "PaddleDifferenceWarning": "core.departures",
    "install": "compat.process.installation",
    "export": "port",
    "from_torch": "port",
    "load_module": "port",
    "to_torch": "port",
}
_NAMED_AS_IN_FLUID = {"contrib", "core", "dygraph", "framework", "incubate", "io", "layers", "optimizer"}
_SUBPACKAGES_NAMED_AS_IN_FLUID = {
    "layers": [f"layers.{name}" for name in ("control_flow", "detection", "io", "loss", "nn", "rnn", "tensor")]
}


def _legacy_module(name: str) -> ModuleType | None:
    """The fluid module that has the path of one of ours."""
    facade = importlib.import_module(f"{__name__}.compat.importer.facade").facade
    try:
        return facade(name.replace(__name__, "paddle.fluid", 1))
    except ModuleNotFoundError:
        return None


class _FluidPackage(ModuleType):
    """One of our packages that has the name of a fluid module, and so also gives that module's names to users.

    Our own code never relies on this, as mypy checks.
    """

    def __getattr__(self, name: str) -> Any:
        path, is_special = f"{self.__name__}.{name}", name.startswith("__")
        if not is_special and PathFinder.find_spec(name, self.__path__):
            return importlib.import_module(path)
        legacy = None if is_special else _legacy_module(self.__name__)
        if new_path(path) and name not in dir(legacy):
            return importlib.import_module(path)
        if legacy is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(legacy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a module binds it here, and must not hide the layer of its name, such as `cross_entropy`.
        if not (isinstance(value, ModuleType) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


class _TopPackage(_FluidPackage):
    """This package, standing for `paddle.fluid`."""

    def __getattr__(self, name: str) -> Any:
        if name in _OWN_NAMES:
            return getattr(importlib.import_module(f"{__name__}.{_OWN_NAMES[name]}"), name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Python binds a subpackage here once it has finished importing.
        if name in _NAMED_AS_IN_FLUID and type(value) is ModuleType:
            for path in (name, *_SUBPACKAGES_NAMED_AS_IN_FLUID.get(name, ())):
                sys.modules[f"{__name__}.{path}"].__class__ = _FluidPackage
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_OWN_NAMES, *dir(_legacy_module(__name__))})


class _FluidModules:
    """The last finder asked. It gives `fluid_on_torch.initializer` and the other fluid modules that are not files."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_fluid = name.startswith(f"{__name__}.") and not name.endswith("__") and _legacy_module(name)
        return ModuleSpec(name, self) if is_fluid else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _legacy_module(module.__name__)  # type: ignore[assignment]


sys.modules[__name__].__class__ = _TopPackage
sys.meta_path[:] = [MovedModules(), *sys.meta_path, _FluidModules()]
