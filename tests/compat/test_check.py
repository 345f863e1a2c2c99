"""`fluid-on-torch check`."""

import json
from pathlib import Path

import pytest

from fluid_on_torch.cli import main
from fluid_on_torch.compat.analysis.check import check

IMPORTS = "import paddle.fluid as fluid, numpy as np, six, sys, paddle\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


def found(*paths):
    return [(remark.path, remark.line, remark.name) for remark in check(map(Path, paths)).findings]


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("fluid.core.warp(1).shape", "paddle.fluid.core.warp"),
        ("from paddle.warp import a, b; a.c()", "paddle.warp"),
        ("C = fluid.core; f = lambda: C.warp", "paddle.fluid.core.warp"),
        ("x = fluid.warp if fast else 0", "paddle.fluid.warp"),
        ("getattr(fluid, 'warp')", "paddle.fluid.warp"),
        ("paddle.utils.Ploter.warp", "paddle.utils.Ploter.warp"),
        ("from paddle.compat import *; warp(to_text(1))", "warp"),
        ("fluid.require_version('1', strict=True)", "paddle.fluid.require_version()"),
        ("fluid.require_version()", "paddle.fluid.require_version()"),
        ("f = lambda helper: helper.append_op(type='warp', inputs={})", "op warp"),
        ("np.mafromtxt('a')", "numpy.mafromtxt"),
        ("from scipy.misc import imsave", "scipy.misc.imsave"),
        ("import urllib; urllib.urlretrieve('a')", "urllib.urlretrieve"),
        ("import cPickle", "cPickle"),
        ("xrange(3)", "xrange"),
        ("{}.has_key(1)", ".has_key()"),
        ("print 'loss'", "Python 2"),
        ("fluid.cuda(async=True)", "unreadable"),
    ],
)
def test_a_finding(project, code, name):
    project({"a.py": IMPORTS + code})
    assert found("a.py") == [("a.py", 2, name)]


@pytest.mark.parametrize(
    "code",
    [
        "np.int, np.product, paddle.utils.Ploter(), paddle.__version__.split('.')",
        "import collections, time; collections.Sequence, time.clock()",
        "def f(fluid, xrange): return fluid.warp, xrange(1), [np.warp for np in ()]",
        "from paddle.fluid import core\ndef f():\n  core = []\n  core.append(1)",
        "class A:\n  np = 1\n  np.real",
        "try:\n  import cPickle\n  fluid.warp\nexcept Exception:\n  pass",
        "if six.PY2:\n  unicode(1)",
        "if sys.getdefaultencoding() != 'utf-8':\n  reload(sys)",
        "if hasattr(fluid, 'warp'):\n  fluid.warp()",
        "fluid.warp = print\nfluid.warp()",
        "from six.moves import xrange\nxrange(1), six.iteritems({})",
        "from os.path import *\nfrom paddle.compat import *\njoin('a')",
        "fluid.require_version(*bounds)",
        "def f(helper): helper.append_op(type='sum')",
    ],
)
def test_no_false_alarm(project, code):
    project({"a.py": IMPORTS + code})
    assert found("a.py") == []


def test_local_imports_are_followed_and_never_run(project):
    project(
        {
            "train.py": "from nets import C, small\nimport nets.common as c\nC.first\nc.pd.second",
            "nets/__init__.py": "from .common import *\nopen('ran', 'w')",
            "nets/common.py": "import paddle as pd\nfrom paddle.fluid import core as C\nfrom . import *",
            "nets/small.py": "from .common import pd\npd.third",
            "unrelated.py": "xrange",
        }
    )
    assert sorted(found("train.py")) == [
        ("nets/small.py", 2, "paddle.third"),
        ("train.py", 3, "paddle.fluid.core.first"),
        ("train.py", 4, "paddle.second"),
    ]
    assert not Path("ran").exists()


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings(project, encoding, newline):
    project({"a.py": "import paddle\n训练 = '损失'\npaddle.warp".replace("\n", newline).encode(encoding)})
    assert found(".") == [("a.py", 3, "paddle.warp")]


def test_notebooks(project, capsys):
    cells = [
        ("markdown", "paddle.prose"),
        ("code", "%matplotlib inline\nimport paddle\nif 1:\n    !pip install \\\n  x\nfiles = !ls\n"),
        ("code", "%%bash\nls -l paddle.shell here"),
        ("code", "def broken(:"),
        ("code", "%%time\nx = (5\n  % paddle.warp)"),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": code.splitlines(True)} for kind, code in cells]}
    project({"a.ipynb": json.dumps(notebook), "b.ipynb": "[]", ".ipynb_checkpoints/a.ipynb": "[]"})
    assert main(["check", "."]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("a.ipynb:cell 4:1: can't be read")
    assert lines[1] == "a.ipynb:cell 5:3: paddle.warp is not supported"
    assert lines[2].endswith("not a Jupyter notebook")
    assert lines[-1] == "3 findings in 2 of 2 files."


def test_it_says_what_it_could_not_analyse(project, capsys):
    project({"a.py": "import paddle\nif fast: import no_such_library\ngetattr(paddle.fluid, name)\neval(text)"})
    assert main(["check", "--json", "a.py"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["version"], report["files"], report["findings"]) == (1, 1, [])
    assert [remark["name"] for remark in report["not_analysed"]] == ["paddle.fluid", "eval", "no_such_library"]


@pytest.mark.parametrize(("path", "message"), [("absent", "no such file or folder"), (".", "no .py or .ipynb file")])
def test_nothing_to_check(project, capsys, path, message):
    assert main(["check", path]) == 2
    assert message in capsys.readouterr().err


def reaches(*paths, arguments=""):
    findings = check(map(Path, paths), arguments=arguments.split()).findings
    return [(remark.name.rpartition(".")[2], remark.reach) for remark in findings]


@pytest.mark.parametrize(
    ("code", "reach"),
    [
        ("def f(): fluid.warp", "never"),
        ("def f(): fluid.warp\ndef g(): f()", "never"),
        ("def f(): fluid.warp\ndef g(): f()\nif __name__ == '__main__':\n  for _ in 'ab': g()", "sure"),
        ("def f(): fluid.warp\nmap(f, ())", "maybe"),
        ("def f():\n  def g(): fluid.warp\n  g()\nf()", "sure"),
        ("def f():\n  if done(): return\n  fluid.warp\nf()", "maybe"),
        ("for x in ():\n  if x: break\nfluid.warp", "sure"),
        ("@register\ndef f(): fluid.warp", "maybe"),
        ("def f(): fluid.warp\nglobals()[name]()", "maybe"),
        ("places = config.xpu and fluid.warp()", "maybe"),
        ("if False: fluid.warp", "never"),
        ("try:\n  train()\nexcept KeyError:\n  fluid.warp", "maybe"),
        ("class A:\n  def f(self): fluid.warp", "never"),
        ("class A:\n  def f(self): fluid.warp\nA()", "maybe"),
        ("class A:\n  def __init__(self): self.f()\n  def f(self): fluid.warp\nclass B(A): pass\nB()", "sure"),
        ("class A:\n  def forward(self): fluid.warp\nnet = A()\nnet()", "sure"),
        ("executor = fluid.Executor()\nexecutor.warp()", "sure"),
        ("import warp", "sure"),
    ],
)
def test_whether_the_run_gets_there(project, code, reach):
    project({"a.py": IMPORTS + code})
    assert reaches("a.py") == [("warp", reach)]


@pytest.mark.parametrize(
    ("declaration", "arguments", "reach"),
    [
        ("p.add_argument('--use-xpu', action='store_true')", "", "never"),
        ("p.add_argument('--use-xpu', action='store_true')", "--use-xpu", "sure"),
        ("p.add_argument('--use_xpu', type=bool, default=False)", "--use_xpu False", "sure"),
        ("p.add_argument('--use_xpu', type=ast.literal_eval, default=True)", "--use_xpu=False", "never"),
        ("add_arg('use_xpu', bool, True, 'help')", "", "sure"),
        ("add_arg('use_xpu', bool, True, 'help')", "--use_xpu false", "never"),
        ("p.add_argument('--use_xpu', required=True)", "", "maybe"),
        ("add_arg('use_xpu', bool, False, 'help'); args.use_xpu = probe()", "", "maybe"),
    ],
)
def test_flags_decide_branches(project, declaration, arguments, reach):
    project({"a.py": f"{IMPORTS}{declaration}\nif args.use_xpu:\n  fluid.xpu_places()"})
    assert reaches("a.py", arguments=arguments) == [("xpu_places", reach)]


def test_stops_come_in_the_order_of_the_run(project, capsys):
    tools = "def used(): fluid.second\ndef unused(): fluid.dead\nfluid.first\nif __name__ == '__main__': import cPickle"
    project({"a.py": "import tools, paddle\ntools.used()\npaddle.fluid.third", "tools.py": IMPORTS + tools})
    expected = [("first", "sure"), ("second", "sure"), ("third", "sure"), ("dead", "never"), ("cPickle", "never")]
    assert reaches("a.py") == expected
    assert main(["check", "a.py"]) == 1
    assert capsys.readouterr().out.startswith("Will stop the run, in this order:\ntools.py:4: paddle.fluid.first")


def test_a_module_that_is_searched_by_name_may_run_whole(project):
    project({"a.py": "import nets\nnets.__dict__[name]()", "nets.py": IMPORTS + "def small(): fluid.warp"})
    assert reaches("a.py") == [("warp", "maybe")]


def test_what_we_lack_stops_a_run_only_when_it_is_called(project, capsys):
    code = "from paddle.fluid.trainer_desc import TrainerDesc\nclass Mine(TrainerDesc): pass\n"
    project({"a.py": IMPORTS + code, "b.py": IMPORTS + code + "TrainerDesc()\nfluid.load_op_library('a.so')"})
    assert reaches("b.py") == [("TrainerDesc", "sure"), ("load_op_library", "sure"), ("TrainerDesc", "maybe")]
    assert main(["check", "a.py"]) == 0
    assert capsys.readouterr().out.endswith("None is sure to stop the run.\n")


@pytest.mark.parametrize("line", ["sys.path[0] = '..'", "sys.path.append(top)", "sys.path.insert(0, '..')"])
def test_a_module_on_a_changed_path_is_not_missing(project, line):
    project({"demo/prune/a.py": f"{IMPORTS}{line}\nimport nets", "demo/nets.py": IMPORTS + "fluid.warp"})
    assert reaches("demo/prune/a.py") == [("warp", "sure")]
