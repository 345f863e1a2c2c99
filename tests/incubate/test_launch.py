"""The launchers, on whole scripts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from paddle.distributed.fs_wrapper import LocalFS

from fluid_on_torch.core.comm import env

TRAIN = str(Path(__file__).with_name("train.py"))


def run(folder, *arguments, **environment):
    command = [sys.executable, "-m", "fluid_on_torch", "run", *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("api", ["1.8", "2.3"])
def test_two_ranks_give_the_losses_of_one(api, tmp_path):
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node", 2, "--log_dir", "logs"]
    for arguments in ([TRAIN, "one.json"], [*launch, TRAIN, "two.json"]):
        result = run(tmp_path, *arguments, FLUID_ON_TORCH_API=api)
        assert result.returncode == 0, result.stderr
    one, two = (json.loads((tmp_path / name).read_text()) for name in ("one.json", "two.json"))
    for name, losses in one.items():
        np.testing.assert_allclose(two[name], losses, atol=1e-4, err_msg=name)
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["workerlog.0", "workerlog.1"]


ENDINGS = """
import os, pathlib, sys, time
role = os.environ["TRAINING_ROLE"] + os.environ.get("PADDLE_PORT", os.environ["PADDLE_TRAINER_ID"])
pathlib.Path(f"{os.getpid()}.pid").touch()
while len(list(pathlib.Path().glob("*.pid"))) < int(sys.argv[1]):
    time.sleep(0.01)
print("this is", role)
if role.startswith(sys.argv[2]):
    sys.exit(0) if sys.argv[3] == "ends" else os.kill(os.getpid(), 9)
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("launcher", "script", "status", "said"),
    [
        ("launch --nproc_per_node 3", "3 TRAINER1 dies", 137, "rank 1 was killed by SIGKILL"),
        ("launch_ps --server_num 1", "3 PSERVER dies", 137, "server 0 was killed by SIGKILL"),
        ("launch_ps", "4 TRAINER ends", 0, "this is TRAINER0"),
    ],
)
def test_the_launcher_leaves_nothing_running(launcher, script, status, said, tmp_path):
    (tmp_path / "script.py").write_text(ENDINGS)
    result = run(tmp_path, "-m", *f"paddle.distributed.{launcher} script.py {script}".split())
    assert result.returncode == status and said in result.stderr + result.stdout
    for path in tmp_path.glob("*.pid"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(path.stem), 0)


def test_torchruns_variables_become_the_legacy_ones(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9"})
    env.adopt_torchrun()
    assert (os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"]) == ("1", "2")
    assert env.from_environment().master == "127.0.0.1:9"


def test_the_local_file_system(tmp_path):
    fs, root = LocalFS(), str(tmp_path / "a b")
    assert fs.list_dirs(root) == []
    fs.mkdir(f"{root}/old/inner")
    (tmp_path / "a b" / "note").touch()
    fs.mv(f"{root}/old", f"{root}/new")
    assert (fs.ls_dir(root), fs.list_dirs(root)) == (["new", "note"], ["new"])
    for name in ("new", "note", "absent"):
        fs.delete(f"{root}/{name}")
    assert fs.stat(root) and fs.ls_dir(root) == []
