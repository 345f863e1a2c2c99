"""What a release gave to programs and wrote to disk stays. The files here are frozen: add to them, never rewrite."""

import enum
import gzip
import importlib
import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import paddle
from paddle import fluid

from fluid_on_torch import framework
from fluid_on_torch.compat.importer.placeholders import is_placeholder
from fluid_on_torch.core import dialect

HERE = Path(__file__).parent
SURFACE = json.loads(gzip.decompress((HERE / "surface.json.gz").read_bytes()))


def has(module, name):
    return hasattr(module, name) and not is_placeholder(getattr(module, name))


def missing_from(modules):
    found = {path: importlib.import_module(path) for path in modules}
    return [f"{path}.{name}" for path, names in modules.items() for name in names if not has(found[path], name)]


def test_every_released_name_of_paddle_resolves():
    assert missing_from(SURFACE["paddle"]) == []


def test_every_released_module_keeps_its_names():
    assert missing_from(SURFACE["own"]) == []


def test_an_old_path_gives_the_live_mode_and_replaces_nothing():
    before = framework.mode
    old = importlib.import_module("fluid_on_torch.framework.mode")
    with old.guard(True):
        assert old.eager and old.in_dygraph_mode() and fluid.in_dygraph_mode()
    assert not old.eager and framework.mode is before


def test_released_arguments_keep_their_names_and_order():
    changed = []
    for key, released in SURFACE["signatures"].items():
        module, name = key.split(":")
        found = getattr(importlib.import_module(module), name)
        if isinstance(found, enum.EnumMeta):  # Its signature is Python's own, which 3.12 changed.
            continue
        now = list(inspect.signature(found).parameters)
        named = [argument for argument in released if not argument.startswith("*")]
        if [argument for argument in now if argument in named] != named:
            changed.append(key)
    assert changed == []


def test_pickled_layers_still_open(monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS["2.6"])
    with fluid.dygraph.guard():
        stored = pickle.loads((HERE / "layers.pickle").read_bytes())
        result = stored["lstm"](stored["model"](paddle.to_tensor(stored["x"])).unsqueeze(0))[0]
        np.testing.assert_allclose(result.numpy(), stored["y"], atol=1e-6)
        result.sum().backward()
        assert stored["model"][0].weight.grad.shape == [2, 1, 3, 3]
        assert float(stored["decay"]()) == stored["scheduler"]() == 0.5
