"""The import hook that answers for `paddle` and everything under it.

Every Python child of a script installs it, so the table is not loaded until one of them imports `paddle`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType


class PaddleImporter:
    """Finds and loads the legacy modules."""

    scans = False  # Whether the first `import paddle` chooses the dialect by reading the program.

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """A spec for a legacy module. Any other path under `paddle` is an error, so no real Paddle is mixed in."""
        if name.partition(".")[0] != "paddle":
            return None
        from fluid_on_torch.compat.importer.facade import exists, facade
        from fluid_on_torch.compat.importer.placeholders import OUTSIDE
        from fluid_on_torch.compat.importer.table import table

        parent, _, child = name.rpartition(".")
        if child == "__main__" and _can_be_run(table().canonical(parent)):
            return ModuleSpec(name, _MainLoader(), origin=name)  # type: ignore[arg-type]
        if not exists(name):
            # With `name=` set, `from paddle.fluid import missing` would replace this message by Python's own.
            raise ModuleNotFoundError(f"No module named {name!r}: {OUTSIDE}")
        spec = ModuleSpec(name, self, origin=facade(name).__file__)  # type: ignore[arg-type]
        spec.submodule_search_locations = list(facade(name).__path__)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """The facade, which an alias shares with its target."""
        from fluid_on_torch.compat.importer.facade import facade

        if self.scans:
            from fluid_on_torch.compat.analysis.scan import choose_for_running_program

            self.scans = False
            choose_for_running_program()
        parent, _, child = spec.name.rpartition(".")
        if parent:
            facade(parent)._being_bound.add(child)
        return facade(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Give the facade its own spec back, if it was imported under an alias."""
        if module.__spec__ is None or module.__spec__.name != module.__name__:
            module.__spec__ = self.find_spec(module.__name__)


def _can_be_run(path: str) -> bool:
    """Whether `python -m` takes a module: it has a main function, or is a plain file of fluid's, which does nothing."""
    from fluid_on_torch.compat.importer.table import table

    is_plain = path.rpartition(".")[0] == "paddle.fluid" and path in table().rows and not table().rows[path].children
    return is_plain or path in table().mains


class _MainLoader:
    """Gives `python -m` the code that calls a legacy module's main function."""

    def get_code(self, name: str) -> CodeType:
        from fluid_on_torch.compat.importer.table import table

        source, _, function = table().mains.get(table().canonical(name.rpartition(".")[0]), "").partition(":")
        code = f"from fluid_on_torch.{source} import {function}\nraise SystemExit({function}())"
        return compile(code if function else "", name, "exec")


_importer = PaddleImporter()


def install_hook(scan: bool = False) -> None:
    """Make `import paddle` give our modules from now on, ahead of any real Paddle."""
    loaded = sys.modules.get("paddle")
    if loaded is not None and not type(loaded).__module__.startswith("fluid_on_torch."):
        raise RuntimeError(
            f"another paddle is already imported ({getattr(loaded, '__file__', loaded)}): "
            "call fluid_on_torch.install() before the first `import paddle`. In a notebook, restart the kernel first."
        )
    _importer.scans = scan
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from fluid_on_torch.core.comm.env import adopt_torchrun

        adopt_torchrun()
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
