"""Verdicts, the file format, the Python API and the fixture, with no script to run."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fluid_on_torch.compare import Recording, RecordingError, assert_matches, cause, compare, save_baseline
from fluid_on_torch.compare.probe.pinning import Pins

FROZEN = Path(__file__).parent / "baselines/static.json"


@pytest.mark.parametrize(
    ("expected", "actual", "message"),
    [
        ([1.0, 2.0], [1.0, 2.001], "step 2 of 2"),
        ([1.0, 2.0], [1.0], "shorter"),
        ([1.0], [], "shorter"),
        ([1.0], [1.0, 2.0], "longer"),
        ([1.0], [math.nan], "is NaN"),
        ([math.nan], [math.nan], "is NaN"),
        ([np.full(20, math.nan)], [np.full(20, math.nan)], "is NaN"),
        ([math.inf], [1.0], "step 1"),
        ([1.0], [None], "No value was compared"),
        ([1.0], [(1.0, 2.0)], "has 2 values"),
        ([1000000], [1000001], "expected [1000000]"),
        ([np.zeros((3, 4))], [np.zeros((4, 3))], "shape"),
    ],
)
def test_what_never_passes(tmp_path, expected, actual, message):
    save_baseline(tmp_path / "b.json", expected)
    result = compare(tmp_path / "b.json", actual)
    assert not result
    assert message in str(result)
    json.dumps(result.as_dict(), allow_nan=False)
    result.write_html(tmp_path / "page.html")


@pytest.mark.parametrize("size", [9, 1000, 200000])
def test_a_summary_notices_order_and_small_errors_but_not_rounding(tmp_path, size):
    generator = np.random.RandomState(size)
    values, noise = generator.randn(2, size)
    baseline = save_baseline(tmp_path / "b.json", [values])
    assert compare(baseline, [torch.tensor(values + 1e-6 * noise, requires_grad=True)])
    assert not compare(baseline, [values + 1e-3 * noise])
    assert not compare(baseline, [generator.permutation(values)])


def test_values_by_place_and_by_name(tmp_path):
    baseline = save_baseline(tmp_path / "b.json.gz", [{"loss": np.ones(1), "accuracy": 0.5}])
    for item in (torch.tensor(1.0), (None, 0.5), {"accuracy": 0.5}):
        assert_matches(tmp_path / "b.json.gz", [item])
    assert compare(baseline, [(1.0, 0.6)], ignore=["accuracy"])
    with pytest.raises(AssertionError, match=r"accuracy is 0\.6, expected 0\.5"):
        assert_matches(baseline, [(1.0, 0.6)])
    with pytest.raises(RecordingError, match="no value 'cost'"):
        compare(baseline, [{"cost": 1.0}])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"steps": []}, "empty"), ({"version": 2}, "version 2"), ({"sites": []}, "damaged"), ({"format": 0}, "not a")],
)
def test_a_bad_baseline_is_refused(tmp_path, change, message):
    (tmp_path / "b.json").write_text(json.dumps(json.loads(FROZEN.read_text()) | change))
    with pytest.raises(RecordingError, match=message):
        Recording.load(tmp_path / "b.json")


def test_a_gradient_is_blamed_past_a_rewritten_block_that_gives_the_same_result():
    run = Recording.load(FROZEN)
    del run.details[next(index for index, detail in enumerate(run.details) if detail["name"] == "fc_0.tmp_0")]
    assert compare(FROZEN, run).cause is None
    next(detail for detail in run.details if detail["name"] == "square@GRAD")["rms"] *= 2
    assert compare(FROZEN, run).cause is None  # A run that passes is not accused.
    del run.steps[-1]
    cause = compare(FROZEN, run).cause
    assert (cause.kind, cause.name, cause.site["op"]) == ("gradient", "square@GRAD", "mul_grad")


def test_only_unseeded_ops_are_pinned_and_the_rest_are_named():
    named = []
    pins = Pins(1, lambda op, _: named.append(op))
    assert pins.changes("uniform_random", {"seed": 7}) == {}
    assert pins.changes("uniform_random", {"seed": 0}) != pins.changes("uniform_random", {"seed": 0})
    assert pins.changes("dropout", {"dropout_prob": 0.5})["fix_seed"]
    pins.changes("rpn_target_assign", {"use_random": True})
    assert named == ["rpn_target_assign"]


def test_the_fixture_updates_only_when_asked(tmp_path):
    def run(value, *flags):
        test = tmp_path / f"test_{len(list(tmp_path.glob('test_*')))}.py"
        test.write_text(f"def test(fluid_baseline):\n    fluid_baseline('b.json', [float('{value}')])")
        plugin = ["-p", "no:fluid_on_torch", "-p", "fluid_on_torch.compare.pytest_plugin"]
        return pytest.main([*plugin, "--import-mode=importlib", *flags, str(test)])

    update = "--update-fluid-baselines"
    assert [run(1), run(1, update), run(1), run(2), run("nan", update), run(1)] == [1, 0, 0, 1, 1, 0]


def test_the_plugin_imports_neither_torch_nor_numpy():
    code = "import sys, fluid_on_torch.compare.pytest_plugin; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("difference", "blamed"), [(0.0100010, None), (0.0100100, "elementwise_sub")])
def test_rounding_that_a_subtraction_brings_out_is_no_cause(difference, blamed):
    def ops(*values):
        sites = ({"op": op, "attrs": {}} for op in ("cos_sim", "elementwise_sub", "scale"))
        return [{"kind": "op", "name": "", "shape": [1], "values": [x], "site": at} for x, at in zip(values, sites)]

    step = cause._Step(1, ops(0.9, 0.01, 0.1), ops(0.900001, difference, 10 * difference), 1)
    pair = step.first_pair("op")
    assert (pair and pair[0]["site"]["op"]) == blamed
