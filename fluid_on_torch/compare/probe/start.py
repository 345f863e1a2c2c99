"""`python start.py SETTINGS SCRIPT [ARG...]` runs a script under the probe. SETTINGS is a JSON file."""

from __future__ import annotations

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_fluid_on_torch_probe"


def _main() -> None:
    settings, *sys.argv = sys.argv[1:]
    script = os.path.abspath(sys.argv[0])
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(_HERE)]
    import builtins
    import importlib
    import json
    import types

    # The interpreter may lack fluid_on_torch, so the probe gets a package of its own, which also reaches compat's
    # import watcher.
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [_HERE, os.path.join(_HERE, os.pardir, os.pardir, "compat", "process")]
    with open(settings, encoding="utf-8") as stored:
        session = importlib.import_module(f"{_PACKAGE}.session").Session(**json.load(stored))
    when_imported = importlib.import_module(f"{_PACKAGE}.watcher").when_imported
    importlib.import_module(f"{_PACKAGE}.pinning").seed_python(session.seed, when_imported)
    engine = "on_torch" if "fluid_on_torch.compat.process.installation" in sys.modules else "on_paddle"
    importlib.import_module(f"{_PACKAGE}.{engine}").attach(session, when_imported)

    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    main = types.ModuleType("__main__")
    vars(main).update(__file__=script, __builtins__=builtins)
    sys.modules[f"{_PACKAGE}.start"], sys.modules["__main__"] = sys.modules["__main__"], main
    with open(script, "rb") as file:
        source = file.read()
    exec(compile(source, script, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _main()
