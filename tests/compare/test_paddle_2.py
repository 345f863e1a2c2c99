"""Baselines of Paddle 2's code need no weights copied."""

from pathlib import Path

import pytest

from fluid_on_torch.compare.api import assert_matches
from fluid_on_torch.compare.recorder import record_like
from fluid_on_torch.compare.recording import Recording

FOLDER = Path(__file__).with_name("on_paddle_2")


@pytest.mark.parametrize(("name", "global_stream"), [("paddle_2_3.json.gz", True), ("torch_draws.json", False)])
def test_a_baseline_is_replayed_with_the_draws_that_it_had(name, global_stream):
    baseline = Recording.load(FOLDER / name)
    run = record_like(baseline, FOLDER / "train.py")
    assert baseline.global_stream == run.global_stream == global_stream
    assert assert_matches(baseline, run).cause is None
    assert {detail["kind"] for detail in run.details} == ({"op", "gradient", "update"} if global_stream else set())
