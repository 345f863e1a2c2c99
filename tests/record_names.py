"""Add an installed Paddle's modules and their names to the facade's list: `PADDLE_PYTHON tests/record_names.py`.

`fluid_on_torch/compat/importer/releases.py` describes the format.
"""

import ast
import gzip
import importlib
import inspect
import json
import re
import sys
import types
import warnings
from pathlib import Path

import paddle

LIST = Path(__file__).resolve().parents[1] / "fluid_on_torch/compat/importer/paddle_names.tsv.gz"
NOT_IMPORTED = {"test", "libs", "include"}
PLAIN = (type(None), bool, int, float, str, bytes, tuple, frozenset)

numbers = {}  # id -> (number, the object, which must stay alive)


def module_files():
    root = Path(paddle.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        if not {"tests", "__main__"}.intersection(parts):
            yield ".".join(parts[:-1] if parts[-1] == "__init__" else parts), file


def number(value):
    return numbers.setdefault(id(value), (len(numbers), value))[0]


def is_paddles(module):
    return str(module).partition(".")[0] == "paddle"


def describe(name, value, paths):
    if isinstance(value, types.ModuleType):
        return f"m{value.__name__}" if value.__name__ in paths or not is_paddles(value.__name__) else "v"
    if isinstance(value, PLAIN):
        is_constant = name.isupper() and isinstance(value, (int, float, str)) and re.fullmatch(r"[\w@.-]*", str(value))
        return f"k{json.dumps(value)}" if is_constant else "v"
    home, own_name = getattr(value, "__module__", None), getattr(value, "__name__", name)
    if isinstance(home, str) and not is_paddles(home) and getattr(sys.modules.get(home), own_name, None) is value:
        return f"m{home}:{own_name}"
    if inspect.isclass(value):
        bases = ",".join(str(number(base)) for base in value.__mro__[1:] if is_paddles(getattr(base, "__module__", "")))
        return f"{'e' if issubclass(value, BaseException) else 'c'}{number(value)}:{bases}"
    return f"{'f' if inspect.isroutine(value) else 'v'}{number(value)}"


def defined_in(file):
    """The names that a file's own top-level statements bind, for a module that can't be imported or deletes some."""
    try:
        body = ast.parse(file.read_bytes()).body
    except SyntaxError:
        return
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name, f"f{number(node)}" if isinstance(node, ast.FunctionDef) else f"c{number(node)}:"
        elif isinstance(node, ast.Assign):
            yield from ((target.id, "v") for target in node.targets if isinstance(target, ast.Name))


def load(path):
    try:
        return None if NOT_IMPORTED.intersection(path.split(".")) else importlib.import_module(path)
    except BaseException as error:  # Some need a library that Paddle doesn't install, and some exit.
        print(f"only read {path}: {error!r:.100}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release, files = paddle.__version__.rpartition(".")[0], dict(module_files())
    modules = {path: load(path) for path in files}
    rows = gzip.decompress(LIST.read_bytes()).decode().splitlines() if LIST.exists() else []
    rows = [row for row in rows if row.split("\t")[1] != release]
    for path, module in modules.items():
        names = dict(defined_in(files[path]))
        names.update({name: describe(name, getattr(module, name), files) for name in (dir(module) if module else ())})
        names = {name: names[name] for name in sorted(names) if not re.fullmatch("__.*__", name)}
        public = [name for name in names if not name.startswith("_")]
        starred = [name for name in dict.fromkeys(getattr(module, "__all__", public)) if name in names]
        columns = ["imported" if module else "read", " ".join(names), " ".join(names.values()), " ".join(starred)]
        rows.append("\t".join([path, release, *columns]))
    with gzip.GzipFile(LIST, "wb", mtime=0) as file:
        file.write("".join(row + "\n" for row in sorted(rows)).encode())
