"""Prepares a starting Python process for legacy code, then runs the `sitecustomize` that this one hides.

Any interpreter that a script starts runs this file, Python 2 included. One that lacks fluid_on_torch is left as it was.
"""

import os
import sys

_this = sys.modules[__name__]
_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

try:
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036
        # The parent may have found the package through its working folder, which this process may not share.
        _same_interpreter = os.environ.get("FLUID_ON_TORCH_PREFIX") == sys.prefix
        _search_path = sys.path[:]
        if _same_interpreter:
            sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(_folder))))
        try:
            __import__("fluid_on_torch")
        except ImportError:
            pass
        finally:
            sys.path[:] = _search_path
        if "fluid_on_torch" in sys.modules:
            from fluid_on_torch.compat.process.installation import prepare_process

            prepare_process(scan=True)
finally:
    del sys.modules[__name__]
    try:
        __import__("sitecustomize")
    except ImportError as _error:
        if getattr(_error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault(__name__, _this)
