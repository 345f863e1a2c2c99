"""Makes a process ready for legacy code: the import hook, the shims, seeds, and the same for its children."""

from __future__ import annotations

import os
import sys

from fluid_on_torch.compat.importer.hook import install_hook
from fluid_on_torch.compat.process.allocator import ask_for_huge_pages, keep_freed_memory
from fluid_on_torch.compat.process.children import reach_children
from fluid_on_torch.compat.process.watcher import when_imported
from fluid_on_torch.compat.shims import restore_habits

_prepared = False


def install(api: str | None = None, seed: int | None = None, gpu_as: str | None = None) -> None:
    """Do for this process and its Python children what `fluid-on-torch run` does for a script.

    Call it before `import paddle`, in a notebook or a `conftest.py`. Calling it again is harmless.

    Args:
        api: The Paddle release to behave as: "1.8", "2.3" or "2.6". By default `FLUID_ON_TORCH_API`, or else "1.8".
        seed: Seeds `random`, NumPy, torch and Paddle's ops: in 1.8 through each Program, in 2.x as `paddle.seed` does.
        gpu_as: The torch device that stands in for `CUDAPlace`, such as "cpu".
    """
    from fluid_on_torch.compat.process.settings import as_environment
    from fluid_on_torch.core import dialect

    variables = as_environment(api, seed, gpu_as)
    install_hook()
    if api is not None:
        dialect.choose(str(api))
    os.environ.update(variables)
    if seed is not None and _prepared:
        _seed_generators()
    if seed is not None and (seeding := sys.modules.get("fluid_on_torch.core.seeding")):
        seeding.seed_from_environment()
    prepare_process(scan=False)


def prepare_process(scan: bool) -> None:
    """Apply the settings in the environment. With `scan`, a dialect that they leave open is read from the program."""
    global _prepared
    install_hook(scan)
    if not _prepared:
        _prepared = True
        reach_children()
        restore_habits()
        _seed_generators()
        ask_for_huge_pages()
        when_imported("fluid_on_torch.framework", lambda _: keep_freed_memory())


def _seed_generators() -> None:
    if seed := os.environ.get("FLUID_ON_TORCH_SEED"):
        for name in ("random", "numpy.random"):
            when_imported(name, lambda module: module.seed(int(seed)))
        when_imported("torch", lambda torch: torch.manual_seed(int(seed)))
