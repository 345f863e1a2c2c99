"""The ways round the layering that import-linter can't see."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

import grimp

import fluid_on_torch

SOURCE = Path(fluid_on_torch.__file__).parent
ABOVE_OR_AT_COMPAT = {"__init__.py", "moved.py", "cli", "compare", "compat", "port"}


@functools.cache
def trees():
    return {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}


def test_there_is_no_import_cycle():
    """Imports inside functions count too."""
    graph = grimp.build_graph("fluid_on_torch", exclude_type_checking_imports=True, cache_dir=None)
    edges = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(edges).static_order())) == len(edges)


def test_nothing_below_compat_names_our_modules_in_a_string():
    found = [
        f"{path}:{node.lineno}"
        for path, tree in trees().items()
        if path.parts[0] not in ABOVE_OR_AT_COMPAT
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("import_module", "__import__", "walk_packages"))
        if any(word in ast.unparse(node) for word in ("fluid_on_torch", "paddle", "__name__", "__package__"))
    ]
    assert found == []


def test_nothing_compares_the_name_of_a_dialect():
    found = [
        f"{path}:{node.lineno}"
        for path, tree in trees().items()
        if path.parts[:2] != ("compare", "probe")  # It also runs on the real Paddle, without this library.
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare)
        if any(isinstance(part, ast.Constant) and part.value in ("1.8", "2.3", "2.6") for part in ast.walk(node))
    ]
    assert found == []


def test_importing_more_adds_no_op_and_no_method_and_chooses_no_dialect():
    code = """if True:
        import importlib, pkgutil
        import fluid_on_torch
        from fluid_on_torch.core import dialect
        from fluid_on_torch.framework import Program, VarBase, Variable
        from fluid_on_torch.ops.schema.registry import all_ops

        def state():
            return set(all_ops()), dir(Program), dir(VarBase), dir(Variable), dialect._chosen

        before = state()
        for module in pkgutil.walk_packages(fluid_on_torch.__path__, "fluid_on_torch."):
            if not module.name.endswith(("__main__", "sitecustomize")):
                importlib.import_module(module.name)
        print(state() == before, dialect._chosen)
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True None\n"
