"""The tests of on_device/, each set in a process that has the simulated GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("device", "files"),
    [
        ("simulated", ["on_device", "test_torch_amp.py"]),
        ("simulated-mps", ["on_device/test_idioms.py", "test_torch_amp.py"]),
    ],
)
def test_on_the_simulator(device, files):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=HERE, env=os.environ | {"TEST_DEVICE": device}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
