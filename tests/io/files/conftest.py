"""A working folder for each test, the files that real Paddle wrote, and a small trained model."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from paddle import fluid


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Holds paddle_1_8 (from exchange.py --record) and paddle_2_6 (from record_2_6.py)."""
    folder = tmp_path_factory.mktemp("samples")
    for archive in Path(__file__).parent.glob("*.zip"):
        shutil.unpack_archive(archive, folder / archive.stem)
    return folder


@pytest.fixture
def model(fresh_state):
    x = fluid.data("x", [None, 2])
    out = fluid.layers.fc(x, 3, param_attr="w", bias_attr="b")
    loss = fluid.layers.mean(fluid.layers.square(out))
    fluid.optimizer.Momentum(0.1, 0.9).minimize(loss)
    executor, main = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    feed = {"x": np.array([[1, 2], [3, 5]], "float32")}

    def state():
        names = [variable.name for variable in fluid.io.get_program_persistable_vars(main)]
        return {name: np.array(fluid.global_scope().find_var(name).get_tensor()).tolist() for name in names}

    return SimpleNamespace(
        x=x, out=out, main=main, executor=executor, feed=feed, state=state, step=lambda: executor.run(main, feed)
    )
