"""Judges uses of Python and of the usual libraries against the installed ones, as the runner would patch them."""

from __future__ import annotations

import ast
import functools
import sys
import warnings
from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from fluid_on_torch.compat.analysis.check_names import Problem
from fluid_on_torch.compat.analysis.uses import INSTANCE, Use
from fluid_on_torch.compat.shims import restore_habits
from fluid_on_torch.compat.shims.advice import CAME_WITH_PADDLE, INSTALL_LEGACY

# The only libraries that are imported to look at their names: old scripts use them, and they have dropped names since.
_LIBRARIES = {"PIL", "cv2", "matplotlib", "numpy", "pandas", "scipy", "sklearn", "yaml", "pkg_resources"}
_STANDARD = {"base64", "cgi", "collections", "configparser", "distutils", "fractions", "imghdr", "imp", "inspect"}
_STANDARD |= {"itertools", "pipes", "platform", "random", "string", "threading", "time", "types", "urllib"}

# What is gone, and what to use instead.
_NAMES = {
    "itertools.ifilter": "filter",
    "itertools.imap": "map",
    "itertools.izip": "zip",
    "platform.linux_distribution": "platform.freedesktop_os_release",
    "scipy.misc.imread": "PIL.Image.open",
    "scipy.misc.imresize": "PIL.Image.Image.resize",
    "scipy.misc.imsave": "PIL.Image.Image.save",
    "sklearn.cross_validation": "sklearn.model_selection",
    "sklearn.externals.joblib": "joblib",
    "urllib.urlopen": "urllib.request.urlopen",
    "urllib.urlretrieve": "urllib.request.urlretrieve",
}
_PYTHON_2_NAMES = {
    "basestring": "str",
    "execfile": "exec",
    "long": "int",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
    "sys.maxint": "sys.maxsize",
    "sys.setdefaultencoding": "the encoding argument of open",
    "unichr": "chr",
    "unicode": "str",
    "xrange": "range",
}
_PYTHON_2_MODULES = {
    "ConfigParser": "configparser",
    "Queue": "queue",
    "SocketServer": "socketserver",
    "StringIO": "io",
    "Tkinter": "tkinter",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "commands": "subprocess",
    "httplib": "http.client",
    "thread": "threading",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
}
_PYTHON_2_METHODS = {"has_key": "in", "iteritems": "items", "iterkeys": "keys", "itervalues": "values"}
_REMOVED_MODULES = {"aifc", "asynchat", "asyncore", "audioop", "cgi", "cgitb", "chunk", "crypt", "formatter"}
_REMOVED_MODULES |= {"lib2to3", "parser", "smtpd", "sndhdr", "sunau", "symbol", "telnetlib", "uu", "xdrlib"}


def _python_2(name: str, instead: str) -> Problem:
    return "python2", name, f"{name} is from Python 2: use {instead}"


@functools.cache
def is_installed(module: str) -> bool:
    """Whether a script could import this top-level module."""
    restore_habits()
    return module in sys.modules or find_spec(module) is not None


def import_problem(module: str) -> Problem:
    """What to say of a top-level module that is neither installed nor part of the project."""
    if module in _PYTHON_2_MODULES:
        return _python_2(module, _PYTHON_2_MODULES[module])
    if module in _REMOVED_MODULES:
        return "habit", module, f"{module} is no longer part of Python"
    remedy = f" ({INSTALL_LEGACY})" if module in CAME_WITH_PADDLE else ""
    return "missing", module, f"{module} is not installed{remedy}"


def builtin_problem(use: Use) -> Problem | None:
    """A builtin that is gone, or a way of calling one that is."""
    root = use.name.partition(".")[0]
    if root in _PYTHON_2_NAMES:
        return _python_2(root, _PYTHON_2_NAMES[root])
    if use.name == "open" and use.call and sys.version_info >= (3, 11):
        modes = [*use.call.args[1:2], *(keyword.value for keyword in use.call.keywords if keyword.arg == "mode")]
        if any(isinstance(mode, ast.Constant) and "U" in str(mode.value) for mode in modes):
            return "habit", "open(mode='U')", "open() no longer takes the mode 'U': leave it out"
    return None


def method_problem(use: Use, libraries: Collection[str]) -> Problem | None:
    """A method of Python 2's dictionaries, or one that NumPy's arrays have lost."""
    if use.name in _PYTHON_2_METHODS and not (use.name == "iteritems" and "pandas" in libraries):
        return _python_2(f".{use.name}()", _PYTHON_2_METHODS[use.name])
    if use.name == "itemset" and "numpy" in libraries and not import_module("numpy").__version__.startswith("1."):
        return "habit", ".itemset()", "NumPy 2 has no .itemset(): assign to the element"
    return None


def name_problem(use: Use) -> Problem | None:
    """A name that an installed library no longer has, and that the runner does not put back."""
    root = use.name.partition(".")[0]
    if use.name in _PYTHON_2_NAMES:
        return _python_2(use.name, _PYTHON_2_NAMES[use.name])
    missing = _missing_part(use.name) if root in _LIBRARIES | _STANDARD else None
    if missing is None or missing.count(".") < use.inherited:
        return None
    if root in _STANDARD:
        release = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    else:
        release = f"{root} {getattr(import_module(root), '__version__', '')}".strip()
    instead = _NAMES.get(use.name) or _NAMES.get(missing)
    return "habit", missing, f"{missing} is not in {release}" + (f": use {instead}" if instead else "")


@functools.cache
def _missing_part(name: str) -> str | None:
    """The shortest start of `name` that does not exist, looking only at attributes of modules."""
    root, *parts = name.split(".")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            value: object = import_module(root)
        except ImportError:  # Installed but broken, which is not the script's doing.
            return None
        for part in parts:
            if not isinstance(value, ModuleType) or part in ("?", INSTANCE) or part.startswith("__"):
                return None
            root = f"{root}.{part}"
            try:
                value = getattr(value, part) if hasattr(value, part) else import_module(root)
            except ImportError as error:
                return root if error.name in (root, None) else None
    return None
