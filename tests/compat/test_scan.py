"""Which dialect a program's code calls for."""

import pytest

from fluid_on_torch.compat.analysis.scan import scan_dialect

FLUID = "import paddle\nimport paddle.fluid as fluid\n"
HELPERS = "import paddle\ndef start():\n    paddle.enable_static()\ndef other(): pass"

CASES = {
    "plain fluid": ("1.8", FLUID + "paddle.batch(paddle.dataset.mnist.train(), 2); paddle.__version__"),
    "no paddle": ("1.8", "print(1)"),
    "not python 3": ("1.8", "print 1"),
    "comments and strings": ("1.8", FLUID + "# paddle.enable_static()\n'paddle.nn'"),
    "behind a flag": ("1.8", FLUID + "if use_xpu:\n    paddle.enable_static()"),
    "tried": ("1.8", FLUID + "try:\n    paddle.enable_static()\nexcept:\n    pass"),
    "tried import": ("1.8", FLUID + "try:\n    import paddle.nn as nn\nexcept ImportError:\n    pass\nnn.Layer"),
    "helper never called": ("1.8", FLUID + "from helpers import other\nother()"),
    "module behind a flag": ("1.8", FLUID + "if new:\n    import modern"),
    "a variable named paddle": ("1.8", "def play(paddle):\n    paddle.move()\nplay(1)"),
    "the 1.x launcher": ("1.8", "import paddle.distributed.launch\nfrom paddle.utils.plot import Ploter"),
    "enable_static": ("2.3", FLUID + "if __name__ == '__main__':\n    paddle.enable_static()"),
    "helper called": ("2.3", FLUID + "import helpers\nhelpers.start()"),
    "local import": ("2.3", FLUID + "import modern"),
    "added to sys.path": ("2.3", FLUID + "import sys\nsys.path.append('./lib')\nimport hidden"),
    "through a star": ("2.3", "from common import *\npd.seed(1)"),
    "2.x fleet": ("2.3", FLUID + "from paddle.distributed import fleet"),
    "required": ("2.3", FLUID + "fluid.require_version('2.0.0')"),
    "an indexed loss": ("2.3", "import paddle\nprint(paddle.rand([2]).mean().numpy()[0])"),
    "base": ("2.6", "from paddle import base"),
    "only 2.x": ("2.6", "import paddle\nif 1:\n    paddle.to_tensor(1)"),
}


@pytest.mark.parametrize("case", CASES)
def test_dialect(case, tmp_path):
    expected, code = CASES[case]
    (tmp_path / "lib").mkdir()
    files = {"main": code, "helpers": HELPERS, "common": "import paddle as pd\nfrom paddle import fluid"}
    for name, text in (files | dict.fromkeys(["modern", "lib/hidden"], "from paddle import nn")).items():
        (tmp_path / f"{name}.py").write_text(text)
    verdict = scan_dialect([tmp_path / "main.py"])
    assert verdict.api == expected
    assert (verdict.reason is None) == (expected == "1.8")


@pytest.mark.parametrize(("loading", "expected"), [("importlib.import_module(name)", "2.3"), ("", "2.6")])
def test_a_script_that_loads_its_model_by_name_is_judged_by_its_neighbours(loading, expected, tmp_path):
    (tmp_path / "train.py").write_text(f"import importlib, paddle\npaddle.seed(1)\n{loading}")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.py").write_text(FLUID)
    assert scan_dialect([tmp_path / "train.py"]).api == expected
