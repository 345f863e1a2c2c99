"""The README's example prints what it prints on Paddle 1.8.5."""

import re
import runpy
from pathlib import Path

import numpy as np


def test_spirals(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "spirals.py"), run_name="__main__")
    printed = capsys.readouterr().out
    losses = [float(text) for text in re.findall(r"loss ([\d.]+)", printed)]
    np.testing.assert_allclose([losses[0], losses[-1]], [0.7674, 0.3491], atol=2e-4)
    assert printed.endswith("[0, 1, 2]\n")
