"""`fluid-on-torch run`, as a user starts it. No script here imports torch, so each takes a fraction of a second."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from fluid_on_torch.cli import main

RUN = ["-m", "fluid_on_torch", "run"]
SHOW_VERSION = "import paddle; print(paddle.__version__)"


@pytest.fixture
def python(tmp_path):
    """Runs a Python that knows nothing of this process's own `install()`, in a folder holding `files`."""

    def run(*arguments, files={}, stdin="", **variables):
        for name, code in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(code))
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("FLUID_", "PYTHON"))}
        start = getattr(subprocess.Popen.__init__, "__wrapped__", subprocess.Popen.__init__)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess.Popen, "__init__", start)
            options = {"cwd": tmp_path, "input": stdin, "capture_output": True, "text": True, "timeout": 60}
            return subprocess.run([sys.executable, *arguments], env=environment | variables, **options)

    return run


@pytest.mark.parametrize("target", [["tools/main.py"], ["-m", "tools.main"]])
def test_it_behaves_like_python(python, target):
    code = """
        import sys
        print(sys.argv, sys.path, __name__, __file__, __package__, input(), sys.stdout.write_through)
        def fail(): raise KeyError(3)
        fail()
    """
    arguments = [*target, "--api", "x", "-m", "--", "-h"]
    plain = python("-u", *arguments, files={"tools/main.py": code}, stdin="typed\n")
    ours = python("-u", *RUN, *arguments, stdin="typed\n")
    assert "KeyError: 3" in plain.stderr
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_exit_code_and_interrupt(python):
    assert python(*RUN, "-", stdin="raise SystemExit(42)").returncode == 42
    interrupt = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); s.raise_signal(s.SIGINT)"
    assert python(*RUN, "main.py", files={"main.py": interrupt}).returncode == -signal.SIGINT


def test_every_child_gets_our_paddle(python):
    code = f"""
        import multiprocessing, os, subprocess, sys
        def show():
            {SHOW_VERSION}
        if __name__ == "__main__":
            child = [sys.executable, "-c", {SHOW_VERSION!r}]
            subprocess.run(child, env={{"PYTHONPATH": "real"}})
            os.environ["PYTHONPATH"] = "real"
            os.system(subprocess.list2cmdline(child))
            del os.environ["PYTHONPATH"]
            subprocess.run(child)
            process = multiprocessing.get_context("spawn").Process(target=show)
            process.start()
            process.join()
            os.execve(sys.executable, child, {{}})
    """
    files = {"main.py": code, "real/paddle/__init__.py": "__version__ = 'real'"}
    result = python(*RUN, "--api", "2.3", "main.py", files=files, PYTHONPATH="real")
    assert (result.stdout.split(), result.stderr) == (["2.3.2"] * 5, "")


def test_an_existing_sitecustomize_still_runs(python):
    files = {"site/sitecustomize.py": "print('theirs'); mark = 1", "main.py": "import sitecustomize as s; s.mark"}
    result = python(*RUN, "main.py", files=files, PYTHONPATH="site")
    assert (result.stdout.split(), result.stderr) == (["theirs", "theirs"], "")  # The command, then the script.


def test_nothing_heavy_is_imported_unasked(python):
    heavy = "import sys; print([name for name in ('torch', 'numpy', 'rich', 'ast') if name in sys.modules])"
    assert python(*RUN, "-", stdin=heavy).stdout == "[]\n"
    result = python("-X", "importtime", "-m", "fluid_on_torch", "--help")
    assert "check" in result.stdout
    assert not {"torch", "numpy"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_seed(python):
    code = "import random, numpy; print(random.random(), numpy.random.rand(), hash('word'))"
    seeded = code.replace("print", "random.seed(5); numpy.random.seed(5); print")
    assert python(*RUN, "--seed", "5", "-", stdin=code).stdout == python("-c", seeded, PYTHONHASHSEED="5").stdout != ""


def test_options_reach_the_library(python):
    code = "import os; print(os.environ['FLUID_ON_TORCH_GPU_AS'], os.environ['FLUID_ON_TORCH_COMPILE'])"
    assert python(*RUN, "--gpu-as", "cpu", "--compile", "-", stdin=code).stdout == "cpu 1\n"


def test_the_scan_is_announced_and_can_be_overruled(python):
    files = {"app/__init__.py": SHOW_VERSION, "app/train.py": "import paddle\nclass Net:\n  f = lambda: paddle.nn.ReLU"}
    scanned = python(*RUN, "-m", "app.train", files=files)
    assert scanned.stdout == "2.6.2\n"
    assert scanned.stderr == "fluid-on-torch: using --api 2.6, because of paddle.nn at app/train.py:3\n"
    given = python(*RUN, "-m", "app.train", FLUID_ON_TORCH_API="1.8")
    assert (given.stdout, given.stderr) == ("1.8.5\n", "")


def test_install(python):
    code = f"""
        import fluid_on_torch, subprocess, sys
        fluid_on_torch.install(api="2.6")
        fluid_on_torch.install()
        subprocess.run([sys.executable, "-c", {SHOW_VERSION!r}])
        fluid_on_torch.install(api="1.8")
    """
    result = python("main.py", files={"main.py": code})
    assert result.stdout == "2.6.2\n"
    assert "already runs the 2.6 API" in result.stderr


def test_a_missing_library_is_followed_by_advice(python):
    result = python(*RUN, "-", stdin="raise ModuleNotFoundError('no cv2', name='cv2')")
    assert result.stderr.endswith("pip install 'fluid_on_torch[legacy]'\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "can't open 'absent.py'"),
        (["--api", "1.5", "-"], "one of 1.8, 2.3, 2.6, got '1.5'"),
        (["--seed", "-1", "-"], "seed must lie in"),
        (["--gpu-as", "gpu", "-"], "got 'gpu'"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err
