"""`convert` and `inspect`, on files in each of Paddle's layouts."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from paddle import fluid
from safetensors.numpy import load_file

from fluid_on_torch import cli
from fluid_on_torch.io import pickles

NAMES = ["fc_0.b_0", "fc_0.w_0"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, executor = fluid.layers.fc(fluid.data("x", [None, 3]), 2, act="relu"), fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_params(executor, "separate")
    fluid.io.save_params(executor, "combined", filename="all")
    fluid.io.save_inference_model("model", ["x"], [out], executor)
    fluid.io.save_inference_model("packed", ["x"], [out], executor, params_filename="__params__")
    fluid.io.save_inference_model("new", ["x"], [out], executor, None, "m.pdmodel", "m.pdiparams")
    fluid.save(fluid.default_main_program(), "pickled/m")
    return {name: np.array(fluid.global_scope().find_var(name).get_tensor()) for name in NAMES}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("source", ["separate", "model", "packed", "new"])
def test_a_folder_comes_back_byte_for_byte(saved, source):
    assert cli.main(["convert", source, "w.safetensors"]) == 0
    np.testing.assert_equal(load_file("w.safetensors"), saved)
    assert cli.main(["convert", "w.safetensors", "back"]) == 0
    assert contents("back") == contents(source)


@pytest.mark.parametrize("source", ["pickled/m", "pickled/m.pdparams", "pickled", "new/m", "new/m.pdiparams"])
def test_every_way_to_name_a_checkpoint(saved, source):
    assert cli.main(["convert", source, "w.safetensors"]) == cli.main(["convert", "w.safetensors", "w.pdparams"]) == 0
    np.testing.assert_equal(fluid.load_program_state("w"), saved)


def test_a_combined_file_without_names_is_numbered(saved, capsys):
    assert cli.main(["convert", "combined/all", "w.safetensors"]) == 0
    assert "stores no names" in capsys.readouterr().err
    assert cli.main(["convert", "w.safetensors", "all", "--combined"]) == 0
    assert Path("all").read_bytes() == Path("combined/all").read_bytes()


def test_a_folder_with_one_combined_file_and_a_nested_pickle(saved):
    assert cli.main(["convert", "combined", "a.safetensors"]) == cli.main(["convert", "a.safetensors", "back"]) == 0
    assert contents("back") == contents("combined")
    pickles.write([{"w": np.ones(2)}, ("its name", np.zeros(1)), 3], "nested.pdopt")
    assert cli.main(["convert", "nested.pdopt", "b.safetensors"]) == 0
    np.testing.assert_equal(load_file("b.safetensors"), {"0.w": np.ones(2), "1": np.zeros(1)})


def test_the_first_version_of_the_metadata_is_still_read(tmp_path):
    assert cli.main(["convert", str(Path(__file__).with_name("version_1.safetensors")), str(tmp_path / "a.pdopt")]) == 0
    expected = {"moment": np.arange(3, dtype="float32"), "LR_Scheduler": {"last_epoch": 4}}
    np.testing.assert_equal(pickles.read(tmp_path / "a.pdopt"), expected)


def test_bad_input_changes_nothing(saved, capsys):
    Path("code.pdparams").write_bytes(pickle.dumps({"w": print}))
    Path("junk.safetensors").write_bytes(b"junk")
    Path("separate/fc_0.w_0").write_bytes(Path("separate/fc_0.w_0").read_bytes()[:-3])
    for source in ("code.pdparams", "junk.safetensors", "separate", "absent"):
        assert cli.main(["convert", source, "w.safetensors"]) == 2
        message = capsys.readouterr().err
        assert source in message and "Traceback" not in message
    assert not Path("w.safetensors").exists()
    assert cli.main(["convert", "model", "code.pdparams"]) == 2 and "--force" in capsys.readouterr().err


def test_inspect_lists_a_model_and_what_is_unsupported(saved, capsys):
    assert cli.main(["inspect", "packed"]) == 0
    assert "[-1, 3]" in capsys.readouterr().out
    path = Path("packed/__model__")
    path.write_bytes(path.read_bytes().replace(b"relu", b"ulur"))
    assert cli.main(["inspect", "packed", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["unsupported"] == {"ulur": "there is no such op"} and report["values"] == 8
    assert cli.main(["convert", "packed", "w.safetensors"]) == 0
    assert cli.main(["export", "packed", "-o", "out"]) == 1
    assert cli.main(["inspect", "separate"]) == 0 and "A checkpoint" in capsys.readouterr().out
    assert cli.main(["inspect", "absent"]) == 2


def test_help_imports_no_torch():
    code = (
        "import sys, fluid_on_torch.port, fluid_on_torch.cli as c; c._build_parser(None); exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
