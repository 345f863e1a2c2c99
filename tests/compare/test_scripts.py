"""Scripts against frozen version 1 baselines, made in scripts/ on Paddle 1.8.5 with `record --deep --python`."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fluid_on_torch.cli import main
from fluid_on_torch.compare import Recording

HERE = Path(__file__).parent
BASELINES = {"static.py": HERE / "baselines/static.json", "dygraph.py": HERE / "baselines/dygraph.json.gz"}


@pytest.fixture
def compare_script(monkeypatch, capfd):
    monkeypatch.chdir(HERE / "scripts")

    def compare(script, *args):
        status = main(["compare", str(BASELINES[script]), "--json", script, *args])
        return status, json.loads(capfd.readouterr().out)

    return compare


@pytest.mark.parametrize("script", BASELINES)
def test_an_unseeded_script_with_dropout_matches_paddle_op_by_op(compare_script, script):
    status, report = compare_script(script)
    assert (status, report["baseline"]["engine"], report["cause"]) == (0, "Paddle 1.8.5", None)


@pytest.mark.parametrize(
    ("script", "fault", "kind", "op"),
    [
        ("static.py", "activation", "op", "tanh"),
        ("static.py", "epsilon", "op", "batch_norm"),
        ("static.py", "shuffled", "input", "elementwise_add"),
        ("dygraph.py", "pooling", "op", "pool2d"),
        ("dygraph.py", "transposed", "initial weight", "matmul"),
    ],
)
def test_a_planted_fault_is_named_with_its_line(compare_script, script, fault, kind, op):
    status, report = compare_script(script, fault)
    site = report["cause"]["site"]
    assert (status, report["cause"]["kind"], site["op"]) == (1, kind, op)
    file, line = site["lines"][0].split(":")
    assert Path(file).read_text().splitlines()[int(line) - 1].strip() == site["code"]


def test_the_walk_through(tmp_path, monkeypatch, capfd):
    text = (HERE.parents[1] / "docs/comparing.md").read_text()
    monkeypatch.chdir(tmp_path)
    for source, name in re.findall(r"```python\n(# (\S+\.py)\n.*?)```", text, re.DOTALL):
        Path(name).write_text(source)
    commands, report = (re.search(rf"```{kind}\n(.*?)```", text, re.DOTALL)[1].splitlines() for kind in ("sh", "text"))
    for command in commands:
        words = shlex.split(re.sub(r"--python \S+", "", command), comments=True)
        assert main(words[1:]) == ("exits with 1" in command)
    assert set(report) <= set(capfd.readouterr().out.splitlines())
    assert Path("report.html").read_text().count("<svg") == 2
    plugin = ["-p", "no:fluid_on_torch", "-p", "fluid_on_torch.compare.pytest_plugin"]
    assert pytest.main([*plugin, "--import-mode=importlib", "test_port.py"]) == 0


def test_reports_of_a_shorter_run(tmp_path):
    shorter = Recording.load(BASELINES["static.py"])
    del shorter.steps[5:]
    shorter.command = ["<b>.py"]
    shorter.save(tmp_path / "short.json")
    reports = ["--junit", str(tmp_path / "r.xml"), "--html", str(tmp_path / "r.html")]
    assert main(["compare", str(BASELINES["static.py"]), str(tmp_path / "short.json"), *reports]) == 1
    assert "5 of the baseline's 9" in ElementTree.parse(tmp_path / "r.xml").find(".//failure").get("message")
    assert not re.search("<b>|<script|http", (tmp_path / "r.html").read_text())


@pytest.mark.parametrize(("source", "message"), [("pass", "fetched nothing"), ("1 / 0", "exit status 1")])
def test_a_script_with_no_steps_leaves_the_old_baseline(tmp_path, capfd, source, message):
    (script := tmp_path / "script.py").write_text(source)
    (old := tmp_path / "old.json").write_text("{}")
    assert main(["record", "-o", str(old), str(script)]) == 2
    assert message in capfd.readouterr().err
    assert old.read_text() == "{}"
