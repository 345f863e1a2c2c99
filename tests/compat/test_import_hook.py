"""The import hook and its facades, on a small table of their own, and the soundness of the real table."""

import importlib
import pickle
import runpy
import sys
from unittest import mock

import pytest

import fluid_on_torch
from fluid_on_torch.compat.importer import facade as facades
from fluid_on_torch.compat.importer.table import Row, Table, table

SOURCES = {
    "trial_shapes": """
import os
from typing import Any
HOME = "here"
_state = 0
def circle(): return "circle"
def square(): return HOME
def main(): return 7
""",
    "trial_listed": "__all__ = ['shown']\ndef shown(): pass\ndef unlisted(): pass",
    "trial_broken": "import os\nos.no_such_name",
}
AREA = {
    "ROWS": {
        "paddle.trial": [
            "trial_shapes",
            "trial_shapes: _state",
            "trial_listed:shown as renamed",
            "paddle.trial.deep.leaf:. as shortcut",
        ],
        "paddle.trial.circle": ["trial_shapes:circle"],
        "paddle.trial.deep.leaf": ["trial_listed", "paddle.trial:square", "paddle.trial.deep.leaf"],
        "paddle.trial.deep.broken": ["trial_broken"],
        "paddle.trial.deep.stale": ["trial_listed:gone"],
    },
    "ALIASES": {"paddle.other": "paddle.trial"},
    "MAINS": {"paddle.trial.tool": "trial_shapes:main"},
}


@pytest.fixture
def trial(tmp_path, monkeypatch):
    fluid_on_torch.install()
    for name, code in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.setattr(fluid_on_torch, "__path__", [*fluid_on_torch.__path__, str(tmp_path)])
    small = Table([AREA])
    monkeypatch.setattr(table(), "rows", small.rows | table().rows)
    monkeypatch.setattr(table(), "aliases", small.aliases | table().aliases)
    monkeypatch.setattr(table(), "mains", small.mains | table().mains)
    yield importlib.import_module("paddle.trial")
    for registry in (sys.modules, facades._facades, vars(fluid_on_torch)):
        for name in [name for name in registry if "trial" in name.split(".")[1:2] or "trial_" in name]:
            del registry[name]
    for name in [name for name in sys.modules if name.startswith("paddle.other")]:
        del sys.modules[name]


def test_a_source_is_imported_only_when_needed(trial):
    assert trial.deep.__name__ == "paddle.trial.deep"
    assert trial.renamed.__name__ == "shown"
    assert "fluid_on_torch.trial_shapes" not in sys.modules
    assert trial.circle() == "circle"


def test_a_function_hides_the_module_of_its_name(trial):
    assert importlib.import_module("paddle.trial.circle").circle is trial.circle
    assert trial.circle() == "circle"


def test_an_alias_is_the_same_module(trial):
    leaf = importlib.import_module("paddle.other.deep.leaf")
    assert leaf is trial.deep.leaf is trial.shortcut
    assert leaf.__spec__.name == leaf.__name__ == "paddle.trial.deep.leaf"
    assert leaf.square is trial.square


def test_star_gives_only_public_names_of_our_own(trial):
    names = {}
    exec("from paddle.trial.deep.leaf import *", names)
    assert set(names) - {"__builtins__"} == {"shown", "square"}
    assert not hasattr(trial.deep.leaf, "unlisted")
    assert sorted(trial.__all__) == ["HOME", "circle", "main", "renamed", "shortcut", "square"]
    assert not hasattr(trial, "os") and not hasattr(trial, "Any")


def test_state_is_shared_with_the_source(trial):
    assert trial._state == 0
    sys.modules["fluid_on_torch.trial_shapes"]._state = 1
    assert trial._state == 1
    with mock.patch.object(trial, "HOME", "there"):
        assert trial.square() == "there"
    assert trial.square() == trial.HOME == "here"


@pytest.mark.parametrize("name", ["square", "deep"])
def test_patches_are_undone(trial, name):
    with mock.patch.object(trial, name, "replaced"):
        assert getattr(trial, name) == "replaced"
    assert getattr(trial, name).__name__.endswith(name)


def test_pickles_may_name_a_legacy_path(trial):
    assert pickle.loads(b"cpaddle.other\nsquare\n.") is pickle.loads(pickle.dumps(trial.square)) is trial.square


@pytest.mark.parametrize("code", ["trial.oval", "import paddle.trial.oval", "from paddle.trial import oval"])
def test_a_missing_name_is_explained(trial, code):
    with pytest.raises((AttributeError, ModuleNotFoundError), match=r"oval.*outside what fluid_on_torch covers"):
        exec(code, {"trial": trial})


@pytest.mark.parametrize(("module", "cause"), [("broken", "no_such_name"), ("stale", "has no 'gone'")])
def test_a_broken_source_is_not_a_missing_name(trial, module, cause):
    with pytest.raises(ImportError, match=cause):
        hasattr(getattr(trial.deep, module), "gone")


def test_a_module_can_be_run(trial):
    with pytest.raises(SystemExit, match="7"):
        runpy.run_module("paddle.other.tool", run_name="__main__")
    with pytest.raises(ImportError, match=r"No module named .paddle\.trial\.deep\.__main__"):
        runpy.run_module("paddle.trial.deep")


def test_a_malformed_source_is_refused():
    with pytest.raises(ValueError, match="neither `name` nor `name as other`"):
        Row().add("layers:fc conv2d")


def test_install_refuses_to_mix_with_another_paddle(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", pickle)
    with pytest.raises(RuntimeError, match="another paddle is already imported"):
        fluid_on_torch.install()


def test_every_name_in_the_real_table_exists():
    for path in table().rows:
        module = facades.facade(path)
        for name in dir(module):
            getattr(module, name)


def test_the_package_stands_for_fluid():
    fluid = facades.facade("paddle.fluid")
    for name in set(fluid.__all__) & set(dir(fluid)):
        ours, legacy = getattr(fluid_on_torch, name), getattr(fluid, name)
        assert ours is legacy or name in fluid_on_torch._NAMED_AS_IN_FLUID, name
    for package in sorted(fluid_on_torch._NAMED_AS_IN_FLUID & set(dir(fluid))):
        ours, legacy = getattr(fluid_on_torch, package), getattr(fluid, package)
        functions = [name for name in set(legacy.__all__) & set(dir(legacy)) if callable(getattr(legacy, name))]
        assert [name for name in functions if getattr(ours, name) != getattr(legacy, name)] == [], package


def test_a_second_row_or_a_second_listing_is_refused():
    with pytest.raises(ValueError, match="two rows"):
        Table([{"ROWS": {"paddle.a": ["layers"]}}, {"ROWS": {"paddle.a": ["io"]}}])
    with pytest.raises(ValueError, match="fc is listed twice"):
        Table([{"ROWS": {"paddle.a": ["layers: fc", "io: save as fc"]}}])


def test_no_two_sources_of_a_row_disagree():
    conflicts = []
    for path, row in table().rows.items():
        for name in set(dir(facades.facade(path))) - set(row.listed) if len(row.whole) > 1 else ():
            sources = [source for source in map(facades._source, row.whole) if facades._offers(source, name)]
            if any(getattr(source, name) != getattr(sources[0], name) for source in sources):
                conflicts.append(f"{path}.{name}")
    assert [name for name in conflicts if not name.endswith("__")] == []


@pytest.mark.parametrize(
    "name", ["optimizer._check_ranges", "nn.loss.Conv2D", "fluid.layers.detection.fc", "optimizer.lr.check_choice"]
)
def test_nothing_of_ours_leaks(name):
    module, _, member = f"paddle.{name}".rpartition(".")
    assert not hasattr(importlib.import_module(module), member)


def test_vars_holds_a_modules_names():
    layers = facades.Facade("paddle.fluid.layers")
    assert vars(layers)["fc"] is fluid_on_torch.layers.fc


def test_fluids_modules_can_be_imported_from_this_package():
    from fluid_on_torch.initializer import Constant

    from fluid_on_torch.layers.nn import reshape

    assert (Constant, reshape) == (fluid_on_torch.initializer.Constant, fluid_on_torch.layers.reshape)
