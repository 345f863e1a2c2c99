"""What to install when a script needs something that no shim can give."""

from __future__ import annotations

import re
import sys

INSTALL_LEGACY = "pip install 'fluid_on_torch[legacy]'"

# Paddle used to install these, so scripts import them without listing them.
CAME_WITH_PADDLE = {"PIL", "cv2", "matplotlib", "scipy", "six", "yaml"}

# An error, and the first NumPy that raises it.
_NUMPY_ERRORS = {
    r"only 0-dimensional arrays can be converted|must be real number, not numpy\.ndarray": (2, 4),
    r"real number is required, not numpy\.ndarray|setting an array element with a sequence\.$": (2, 4),
    r"unexpected keyword argument '(newshape|interpolation)'": (2, 4),
    r"attribute .itemset.|removed (from the ndarray class )?in (the )?NumPy 2|module 'numpy[\w.]*' has no attribute": (
        2,
        0,
    ),
    r"Unable to avoid copy while creating|Python integer -?\d+ out of bounds for": (2, 0),
}


def advice_for(error: BaseException) -> str | None:
    """A sentence on how to get past `error`, if it is a known sign of a library that is missing or too new."""
    if isinstance(error, ModuleNotFoundError):
        if error.name in CAME_WITH_PADDLE:
            return f"Paddle used to install {error.name}. To get it and its like: {INSTALL_LEGACY}"
        if (error.name or "").startswith("distutils."):
            return "Python no longer has distutils. To get all of it: pip install setuptools"
    version = getattr(sys.modules.get("numpy"), "__version__", "0.0")
    installed = tuple(map(int, version.split(".")[:2]))
    for pattern, first in _NUMPY_ERRORS.items():
        if installed >= first and re.search(pattern, str(error)):
            has_numpy_1 = sys.version_info < (3, 13)
            remedy = INSTALL_LEGACY if has_numpy_1 or first > (2, 0) else f"on Python 3.12, {INSTALL_LEGACY}"
            return f"this may be an old habit that NumPy {version} refuses. To get a NumPy that accepts it: {remedy}"
    return None
