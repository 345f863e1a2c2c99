"""Old habits. Expected values are from Python 3.7 with NumPy 1.21."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fluid_on_torch.compat.shims import removed_modules, restore_habits
from fluid_on_torch.compat.shims.advice import advice_for

# What to import, and an expression that was true.
HABITS = [
    ("array", "array.array('B', [97]).tostring() == b'a'"),
    ("base64", "base64.decodestring(base64.encodestring(b'a')) == b'a'"),
    ("collections", "isinstance([], collections.Sequence) and isinstance({}, collections.Mapping)"),
    ("configparser", "configparser.SafeConfigParser().sections() == []"),
    ("distutils.util", "[distutils.util.strtobool(word) for word in ('False', 'Y')] == [0, 1]"),
    ("fractions", "fractions.gcd(12, -8) == -4"),
    ("imghdr", "imghdr.what(None, b'GIF89a') == 'gif'"),
    ("inspect", "inspect.getargspec(lambda a, b=1, **c: 0) == (['a', 'b'], None, 'c', (1,))"),
    ("multiprocessing", "multiprocessing.sys.platform != 'linux' or multiprocessing.get_start_method() == 'fork'"),
    ("random", "random.Random(1).sample({1, 2, 3, 4, 5}, 2) == [2, 1]"),
    ("random", "random.Random(1).randint(0, 20 / 2) == 2"),
    ("random", "random.Random(np.int64(-3)).randrange(1000) == random.Random(2**64 - 3).randrange(1000)"),
    ("threading", "threading.main_thread().isAlive()"),
    ("time", "time.clock() > 0"),
    ("unittest", "unittest.TestCase().assertEquals(1, 1) is None"),
    ("xml.etree.ElementTree", "len(xml.etree.ElementTree.XML('<a><b><c/></b></a>').getchildren()) == 1"),
    ("numpy", "np.int is int and np.float is float and np.object is object and np.zeros(1, np.bool).dtype == bool"),
    ("numpy", "np.product([2, 3]) == 6 and np.trapz([0, 2]) == 1 and np.NINF == -np.Inf"),
    ("numpy", "np.asscalar(np.ones(1)) == 1 and np.asfarray([1]).dtype == float and np.alen(3) == 1"),
    ("numpy", "np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.lib.pad([1], 1).tolist() == [0, 1, 0]"),
    ("numpy", "np.fromstring(np.arange(2.0).tostring()).flags.writeable"),
    ("numpy", "np.fromstring('1 2', int, sep=' ').tolist() == [1, 2]"),
    ("numpy", "np.array([[1], [2, 3]]).tolist() == [[1], [2, 3]]"),
    ("numpy", "np.asarray([(np.ones(3), 1), (np.ones(3), 0)]).shape == (2, 2)"),
    ("numpy", "np.random.permutation([[1], [2, 3]]).shape == (2,)"),
    ("numpy", "str([np.float32(0.5)]) == '[0.5]'"),
    ("numpy", "np.copy(R).tolist() == R and (np.shape(R), np.ndim(R), np.size(R)) == ((3,), 1, 3)"),
    ("numpy", "np.concatenate([R, R]).tolist() == np.hstack((R, R)).tolist() == np.append(R, R).tolist() == R + R"),
    ("numpy", "np.stack([R, R]).shape == np.vstack([R, R]).shape == (2, 3) and np.array(R, None).shape == (3,)"),
    ("numpy", "np.delete(R, 1, 0).tolist() == np.take(R, [0, 2]).tolist() == R[::2] and np.sum(R) == [1, 2, 3, 4, 5]"),
    ("numpy", "np.array_split(R, 2)[1].tolist() == R[2:] and np.reshape(R, (3, 1)).shape == (3, 1)"),
    ("numpy", "np.array_equal(R, list(R)) and np.unique(R + R).tolist() == R and np.save(io.BytesIO(), R) is None"),
    ("numpy", "np.random.choice(R) in R and len(np.random.RandomState(0).permutation(R)) == 3"),
    ("pkg_resources", "pkg_resources.get_distribution('numpy>1').version == np.__version__"),
    ("pkg_resources", "pkg_resources.parse_version('1.10') > pkg_resources.parse_version('1.9')"),
    ("pkg_resources", "b'def loads' in pkg_resources.resource_string('json', '__init__.py')"),
    ("PIL", "PIL.PILLOW_VERSION == PIL.__version__"),
    ("PIL.Image", "PIL.Image.ANTIALIAS == PIL.Image.LANCZOS"),
    ("PIL.ImageDraw", "min(PIL.ImageDraw.Draw(PIL.Image.new('L', (9, 9))).textsize('a')) > 0"),
    ("PIL.ImageFont", "min(PIL.ImageFont.load_default().getsize('a')) > 0"),
    ("yaml", "yaml.load('a: !!python/tuple [1]') == {'a': (1,)} and list(yaml.load_all('1')) == [1]"),
]


@pytest.fixture(autouse=True)
def habits():
    restore_habits()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("module", "expression"), HABITS)
def test_habit(module, expression):
    assert eval(
        expression, {"np": np, "io": io, "R": [[1, 2], [3], [4, 5]], module.partition(".")[0]: __import__(module)}
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_failed_then_still_fails():
    import random

    with pytest.raises(ValueError):
        np.array([[1], [2, 3]], "float32")
    with pytest.raises((TypeError, ValueError)):
        random.randint(0, 2.5)


def test_libraries_still_see_ragged_input_refused():
    with pytest.raises(ValueError, match="inhomogeneous"):
        eval("np.array([[1], [2, 3]])", {"np": np, "__name__": "fluid_on_torch.runtime"})


def test_stand_ins_for_removed_modules(tmp_path, monkeypatch):
    from PIL import Image

    for kind in ("jpeg", "png", "bmp", "tiff", "ppm"):
        Image.new("RGB", (2, 2)).save(tmp_path / "image", kind)
        assert removed_modules.what(tmp_path / "image") == kind
    assert removed_modules.what(io.BytesIO(b"text")) is None
    assert removed_modules.LooseVersion("1.8.5") < "1.10"
    with pytest.raises(ValueError, match="'maybe'"):
        removed_modules.strtobool("maybe")
    (tmp_path / "settings.cfg").write_text("rate = 2")
    monkeypatch.setitem(sys.modules, "old_settings", None)
    assert removed_modules.load_source("old_settings", str(tmp_path / "settings.cfg")).rate == 2


@pytest.mark.parametrize(("version", "is_advised"), [("1.26.4", False), ("2.3.5", False), ("2.4.0", True)])
def test_advice_depends_on_the_installed_numpy(monkeypatch, version, is_advised):
    monkeypatch.setitem(sys.modules, "numpy", SimpleNamespace(__version__=version))
    advice = advice_for(TypeError("only 0-dimensional arrays can be converted to Python scalars"))
    assert ("fluid_on_torch[legacy]" in (advice or "")) == is_advised
