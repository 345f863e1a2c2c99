"""docs/porting.md, followed step by step. A Python block that begins with a file's name is that file."""

import re
import runpy
import shlex
import sys
from pathlib import Path

from paddle import fluid

from fluid_on_torch import cli

PAGE = Path(__file__).parents[2] / "docs" / "porting.md"


def test_the_walkthrough(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    commands = 0
    try:
        for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            if name := re.match(r"# (\w+\.py)\n", text):
                Path(name[1]).write_text(text)
            elif language == "python":
                assert all(line in Path("ported/model.py").read_text() for line in text.splitlines())
            for line in text.splitlines() if language == "sh" else ():
                program, *arguments = shlex.split(re.sub(r"--python \S+", "", line))
                if program == "python" or arguments[0] == "run":
                    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
                        runpy.run_path(arguments[-1], run_name="__main__")
                else:
                    assert cli.main(arguments) == 0, line
                commands += 1
    finally:
        for name in ("data", "network", "ported", "ported.model"):
            sys.modules.pop(name, None)
    assert commands == 7
