"""What old scripts expect of Python, NumPy and a few other libraries, and newer releases have dropped.

A shim only adds what is missing or accepts what is now refused, and is applied when its module is first imported.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType

from fluid_on_torch.compat.process.watcher import when_imported

# The module to patch, and the function in this package that patches it.
HABITS = {
    "array": "python:patch_array",
    "base64": "python:patch_base64",
    "collections": "python:patch_collections",
    "configparser": "python:patch_configparser",
    "distutils.util": "libraries:patch_distutils",
    "fractions": "python:patch_fractions",
    "inspect": "python:patch_inspect",
    "multiprocessing": "python:patch_multiprocessing",
    "random": "python:patch_random",
    "threading": "python:patch_threading",
    "time": "python:patch_time",
    "unittest": "python:patch_unittest",
    "xml.etree.ElementTree": "python:patch_element_tree",
    "numpy": "numpy:patch_numpy",
    "numpy.random": "numpy:patch_random",
    "pandas": "libraries:patch_pandas",
    "PIL": "libraries:patch_pillow",
    "PIL.Image": "libraries:patch_image",
    "PIL.ImageDraw": "libraries:patch_image_draw",
    "PIL.ImageFont": "libraries:patch_image_font",
    "yaml": "libraries:patch_yaml",
}

# Removed modules, and the names from `removed_modules` that stand in when nothing else provides them.
REMOVED_MODULES = {
    "distutils": [],
    "distutils.dir_util": ["mkpath"],
    "distutils.spawn": ["find_executable"],
    "distutils.util": ["strtobool"],
    "distutils.version": ["LooseVersion"],
    "imghdr": ["what"],
    "imp": ["load_source", "new_module", "reload"],
    "pipes": ["quote"],
    "pkg_resources": [],  # All of the file of its name.
}

_restored = False


def restore_habits() -> None:
    """Apply every shim. After a traceback that no shim can prevent, say what to install."""
    global _restored
    if _restored:
        return
    _restored = True
    for name in HABITS:
        when_imported(name, _patch)
    sys.meta_path.append(_RemovedModules())
    show_traceback = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        show_traceback(kind, error, traceback)
        if not isinstance(error, Exception):  # Running more code would make Python forget to exit by SIGINT.
            return
        if advice := importlib.import_module(f"{__name__}.advice").advice_for(error):
            print(f"fluid-on-torch: {advice}", file=sys.stderr)

    sys.excepthook = excepthook


def _patch(module: ModuleType) -> None:
    file, _, function = HABITS[module.__name__].partition(":")
    getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)


class _RemovedModules:
    """The last finder that Python asks."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in REMOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = "pkg_resources" if module.__name__ == "pkg_resources" else "removed_modules"
        stand_ins = importlib.import_module(f"{__name__}.{file}")
        names = getattr(stand_ins, "__all__", REMOVED_MODULES[module.__name__])
        vars(module).update({name: getattr(stand_ins, name) for name in names})
