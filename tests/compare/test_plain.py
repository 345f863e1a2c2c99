"""Plain PyTorch against frozen baselines, made in scripts/ on Paddle 1.8.5.

record --deep --weights convolving.safetensors convolving.py 20, and record --envelope convolving.py 200.
"""

import importlib.util
import json
from pathlib import Path

import pytest

from fluid_on_torch.cli import main
from fluid_on_torch.compare import Recording, compare

HERE = Path(__file__).parent
SHORT, LONG = HERE / "baselines/convolving.json.gz", HERE / "baselines/envelope.json.gz"
WEIGHTS = HERE / "baselines/convolving.safetensors"
specification = importlib.util.spec_from_file_location("plain", HERE / "scripts/plain.py")
plain = importlib.util.module_from_spec(specification)
specification.loader.exec_module(plain)


def port(steps, fault=""):
    """The steps that the legacy script fetches."""
    return ((None, x) for step, x in enumerate(plain.losses(WEIGHTS, steps, fault)) if step < 2 or step % 2)


def test_a_right_port_replays_the_masks_and_ends_with_the_same_weights():
    result = compare(SHORT, port(20))
    assert result.passed and result.cause is None and len(result.weights) == 7
    assert result.not_compared == ["the values accuracy_0.tmp_0"]


@pytest.mark.parametrize(
    ("fault", "kind", "code"),
    [
        ("slope", "op", "leaky_relu"),
        ("padding", "op", "nn.AvgPool2d"),
        ("weights", "initial weight", "nn.Linear"),
        ("decay", "update", "torch.optim.SGD"),
        ("momentum", "update", "nn.BatchNorm2d"),
        ("schedule", "rate", "MultiStepLR"),
    ],
)
def test_a_fault_is_named_with_the_ports_line(fault, kind, code):
    result = compare(SHORT, port(20, fault))
    assert not result.passed and result.cause.kind == kind and code in result.cause.site["code"]
    assert ("less weight decay" in str(result)) == (fault == "decay")


def test_an_early_baseline_still_gives_the_cause_and_says_what_it_lacks():
    early = Recording.load(SHORT)
    early.weights = []
    result = compare(early, port(20, "slope"))
    assert result.cause.kind == "op" and "the weights at the end" in str(result)


@pytest.mark.parametrize("fault", ["", "decay", "momentum"])
def test_an_envelope_tells_noise_from_a_fault(fault, tmp_path):
    result = compare(LONG, port(200, fault))
    assert result.passed == (not fault), str(result)
    result.write_html(tmp_path / "page.html")
    assert '<g class="envelope">' in (tmp_path / "page.html").read_text()


@pytest.fixture
def run(monkeypatch, capfd):
    monkeypatch.chdir(HERE / "scripts")
    return lambda *command: (main(["compare", str(SHORT), "--json", *command]), json.loads(capfd.readouterr().out))


def test_a_script_with_no_import_of_ours_is_recorded(run):
    status, report = run("plain.py", str(WEIGHTS), "20", "momentum")
    assert (status, report["first_parted"], report["cause"]["site"]["lines"][0]) == (1, None, "plain.py:13")


def test_an_op_that_nothing_needs_is_not_blamed(run):
    assert run("convolving.py", "20", "unused")[1]["cause"]["kind"] == "update"


def test_a_swapped_block_is_compared_at_its_output(run):
    cause = run("convolving.py", "20", "swapped")[1]["cause"]
    assert (cause["site"]["op"], cause["baseline_site"]["op"]) == ("torch_module", "pool2d")
