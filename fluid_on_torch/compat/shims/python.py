"""What the standard library had in Python 3.7. This file imports nothing new, since it runs during other imports."""

from __future__ import annotations

import _collections_abc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def add_missing(owner: Any, **names: Any) -> None:
    """Give a module or a class those of `names` that it lacks."""
    missing = {name: value for name, value in names.items() if name not in vars(owner)}
    try:
        for name, value in missing.items():
            setattr(owner, name, value)
    except TypeError:
        # A class written in C refuses new attributes, but finds plain methods in its dictionary like any other.
        if sys.implementation.name == "cpython":
            import ctypes
            import gc

            gc.get_referents(vars(owner))[0].update(missing)
            ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def patch_collections(collections: Any) -> None:
    """`collections.Iterable` and the other abstract classes."""
    add_missing(collections, **{name: getattr(_collections_abc, name) for name in _collections_abc.__all__})


def patch_time(time: Any) -> None:
    """`time.clock`."""
    add_missing(time, clock=time.perf_counter if sys.platform == "win32" else time.process_time)


def patch_array(array: Any) -> None:
    """`array.tostring` and `fromstring`."""
    add_missing(array.array, tostring=array.array.tobytes, fromstring=array.array.frombytes)


def patch_base64(base64: Any) -> None:
    """`encodestring` and `decodestring`."""
    add_missing(base64, encodestring=base64.encodebytes, decodestring=base64.decodebytes)


def patch_configparser(configparser: Any) -> None:
    """`SafeConfigParser` and `readfp`."""
    add_missing(configparser, SafeConfigParser=configparser.ConfigParser)
    add_missing(configparser.RawConfigParser, readfp=configparser.RawConfigParser.read_file)


def patch_fractions(fractions: Any) -> None:
    """`fractions.gcd`, whose result has the sign of its second argument."""

    def gcd(a: Any, b: Any) -> Any:
        return gcd(b, a % b) if b else a

    add_missing(fractions, gcd=gcd)


def patch_inspect(inspect: Any) -> None:
    """`getargspec`."""
    add_missing(inspect, ArgSpec=sys.modules["collections"].namedtuple("ArgSpec", "args varargs keywords defaults"))
    add_missing(inspect, getargspec=lambda func: inspect.ArgSpec(*inspect.getfullargspec(func)[:4]))


def patch_multiprocessing(multiprocessing: Any) -> None:
    """On Linux, processes fork, as they did before Python 3.14. A script may still call `set_start_method`."""
    if sys.platform == "linux" and sys.version_info >= (3, 14):
        multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


def patch_threading(threading: Any) -> None:
    """`Thread.isAlive`."""
    add_missing(threading.Thread, isAlive=lambda self: self.is_alive())


def patch_element_tree(element_tree: Any) -> None:
    """`getchildren` and `getiterator`."""
    add_missing(element_tree.Element, getchildren=lambda self: list(self))
    for owner in (element_tree.Element, element_tree.ElementTree):
        add_missing(owner, getiterator=lambda self, tag=None: list(self.iter(tag)))


def patch_unittest(unittest: Any) -> None:
    """`assertEquals` and the other old names of assertions."""
    case = unittest.TestCase
    add_missing(
        case,
        assert_=case.assertTrue,
        assertEquals=case.assertEqual,
        assertNotEquals=case.assertNotEqual,
        assertAlmostEquals=case.assertAlmostEqual,
        assertNotAlmostEquals=case.assertNotAlmostEqual,
        assertRegexpMatches=case.assertRegex,
        assertRaisesRegexp=case.assertRaisesRegex,
    )


def patch_random(random: Any) -> None:
    """Sampling from a set, whole floats as bounds, and NumPy integers as seeds. Each draws what it used to."""
    generator = random.Random
    new_sample, new_randrange, new_seed = generator.sample, generator.randrange, generator.seed

    def sample(self: Any, population: Any, *args: Any, **kwargs: Any) -> Any:
        is_set = isinstance(population, _collections_abc.Set)
        return new_sample(self, tuple(population) if is_set else population, *args, **kwargs)

    def randrange(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return new_randrange(self, *args, **kwargs)
        except TypeError:
            if not args or not all(hasattr(bound, "__float__") and int(bound) == bound for bound in args):
                raise
        return new_randrange(self, *map(int, args), **kwargs)

    def randint(self: Any, a: Any, b: Any) -> Any:
        return self.randrange(a, b + 1)  # From Python 3.14 on, the original doesn't go through `randrange`.

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        is_accepted = a is None or isinstance(a, (int, float, str, bytes, bytearray))
        new_seed(self, a if is_accepted else hash(a) % (1 << sys.hash_info.width), version)

    for method in (sample, randrange, randint, seed):
        name = method.__name__
        method.__doc__ = getattr(generator, name).__doc__
        setattr(generator, name, method)
        setattr(random, name, getattr(random.random.__self__, name))
