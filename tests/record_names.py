"""Add an installed Paddle's modules and their names to the facade's list: `PADDLE_PYTHON tests/record_names.py`."""

import gzip
import importlib
import warnings
from pathlib import Path

import paddle

LIST = Path(__file__).resolve().parents[1] / "fluid_on_torch/compat/importer/paddle_names.tsv.gz"
SKIPPED = {"tests", "test", "libs", "include", "__main__"}


def module_names():
    root = Path(paddle.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        if not SKIPPED.intersection(parts) and all(part.isidentifier() for part in parts):
            yield ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release, modules = paddle.__version__.rpartition(".")[0], {}
    for name in module_names():
        try:
            modules[name] = importlib.import_module(name)
        except BaseException as error:  # Some need a library that Paddle doesn't install, and some exit.
            print(f"left out {name}: {error!r:.100}")
    rows = gzip.decompress(LIST.read_bytes()).decode().splitlines() if LIST.exists() else []
    rows = [row for row in rows if row.split("\t")[1] != release]
    for name, module in modules.items():
        rows.append("\t".join([name, release, " ".join(n for n in dir(module) if not n.endswith("__"))]))
    with gzip.GzipFile(LIST, "wb", mtime=0) as file:
        file.write("".join(row + "\n" for row in sorted(rows)).encode())
