"""The import hook that answers for `paddle` and everything under it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

from fluid_on_torch.compat.facade import OUTSIDE, PACKAGE, Facade, facade
from fluid_on_torch.compat.table import is_legacy, table


class PaddleImporter:
    """Finds and loads the legacy modules."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """A spec for a path in the table. Any other path under `paddle` is an error, so no real Paddle gets mixed in."""
        if not is_legacy(name):
            return None
        parent, _, child = name.rpartition(".")
        if child == "__main__":
            return ModuleSpec(name, _MainLoader(), origin=name) if table().canonical(parent) in table().mains else None
        if name not in table():
            # With `name=` set, `from paddle.fluid import missing` would replace this message by Python's own.
            raise ModuleNotFoundError(f"No module named {name!r}: {OUTSIDE}")
        return self._spec(name)

    def _spec(self, name: str) -> ModuleSpec:
        module = facade(name)
        spec = ModuleSpec(name, self, origin=module.__file__)  # type: ignore[arg-type]
        spec.submodule_search_locations = list(module.__path__)
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """The facade, which an alias shares with its target."""
        parent, _, child = spec.name.rpartition(".")
        if parent:
            facade(parent)._being_bound.add(child)
        return facade(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Give the facade its own spec back, if it was imported under an alias."""
        if module.__spec__ is None or module.__spec__.name != module.__name__:
            module.__spec__ = self._spec(module.__name__)


class _MainLoader:
    """Gives `python -m` the code that calls a legacy module's main function."""

    def get_code(self, name: str) -> CodeType:
        source, _, function = table().mains[table().canonical(name.rpartition(".")[0])].partition(":")
        return compile(f"from {PACKAGE}.{source} import {function}\nraise SystemExit({function}())", name, "exec")


def install_hook() -> None:
    """Make `import paddle` give our modules from now on, ahead of any real Paddle."""
    loaded = sys.modules.get("paddle")
    if loaded is not None and not isinstance(loaded, Facade):
        raise RuntimeError(
            f"another paddle is already imported ({getattr(loaded, '__file__', loaded)}): "
            f"call {PACKAGE}.install() before the first `import paddle`. In a notebook, restart the kernel first."
        )
    if not any(isinstance(finder, PaddleImporter) for finder in sys.meta_path):
        sys.meta_path.insert(0, PaddleImporter())
