"""What NumPy had before 1.24."""

from __future__ import annotations

import functools
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

from fluid_on_torch.compat.shims.python import add_missing
from fluid_on_torch.compat.shims.ragged import accept_ragged

# The old name, and today's. Those that the installed NumPy still has are left alone.
_RENAMED = {
    **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], "inf"),
    **dict.fromkeys(["NaN", "NAN"], "nan"),
    **dict.fromkeys(["complex_", "cfloat"], "complex128"),
    **dict.fromkeys(["string_", "bytes0"], "bytes_"),
    **dict.fromkeys(["unicode_", "str0"], "str_"),
    "alltrue": "all",
    "bool8": "bool_",
    "cumproduct": "cumprod",
    "float_": "float64",
    "int0": "intp",
    "longfloat": "longdouble",
    "mat": "asmatrix",
    "object0": "object_",
    "product": "prod",
    "round_": "round",
    "row_stack": "vstack",
    "singlecomplex": "complex64",
    "sometrue": "any",
    "trapz": "trapezoid",
    "uint0": "uintp",
}
_BUILTINS = {"bool": bool, "complex": complex, "float": float, "int": int, "long": int, "object": object}
_BUILTINS |= {"str": str, "unicode": str}


def patch_numpy(numpy: Any) -> None:
    """Removed names, ragged arrays, `tostring` and `fromstring`, and scalars that print as plain numbers."""
    present = vars(numpy)
    add_missing(numpy, **_BUILTINS, **{old: present[new] for old, new in _RENAMED.items() if new in present})
    add_missing(numpy, NINF=-math.inf, PZERO=0.0, NZERO=-0.0, math=math, warnings=warnings, **_functions(numpy))
    add_missing(numpy.lib, pad=numpy.pad)
    if "exceptions" in present:
        moved = ("AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning")
        add_missing(numpy, **{name: value for name, value in vars(numpy.exceptions).items() if name in moved})
    for owner in (numpy.ndarray, numpy.generic):
        add_missing(owner, tostring=lambda self, order="C": self.tobytes(order))
    numpy.fromstring = _reading_bytes(numpy)
    accept_ragged(numpy)
    if not numpy.__version__.startswith("1."):
        numpy.set_printoptions(legacy="1.25")  # Scripts write `str(scores)` to files and parse it again.
    # Every loss that a script prints is an array of shape [1].
    warnings.filterwarnings("ignore", "Conversion of an array with ndim > 0 to a scalar", DeprecationWarning)


def patch_random(random: Any) -> None:
    """`permutation` of a ragged list, which NumPy converts a second time out of our reach."""
    permute = random.permutation

    @functools.wraps(permute)
    def permutation(x: Any) -> Any:
        return permute(sys.modules["numpy"].asarray(x) if isinstance(x, (list, tuple)) else x)

    random.permutation = permutation


def _functions(numpy: Any) -> dict[str, Callable[..., Any]]:
    def asfarray(a: Any, dtype: Any = float) -> Any:
        return numpy.asarray(a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float)

    return {
        "alen": lambda a: len(numpy.atleast_1d(a)),
        "asfarray": asfarray,
        "asscalar": lambda a: a.item(),
        "in1d": lambda ar1, ar2, *args, **kwargs: numpy.isin(numpy.ravel(ar1), ar2, *args, **kwargs),
        "msort": lambda a: numpy.sort(a, axis=0),
    }


def _reading_bytes(numpy: Any) -> Callable[..., Any]:
    parse_text = numpy.fromstring

    @functools.wraps(parse_text)
    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **kwargs: Any) -> Any:
        if sep:
            return parse_text(string, dtype, count, sep=sep, **kwargs)
        return numpy.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()

    return fromstring
