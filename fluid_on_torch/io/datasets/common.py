"""The download cache, and files of pickled samples."""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import importlib
import itertools
import os
import pickle
import sys
import tarfile
import uuid
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any

from fluid_on_torch.core.imports import random_untouched
from fluid_on_torch.io.readers.decorators import Reader

__all__ = ["DATA_HOME", "cluster_files_reader", "download", "md5file", "split"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 20
_BLOCK_BYTES = 1 << 16


def must_mkdirs(path: str) -> None:
    """Create a folder and its parents, unless it exists."""
    os.makedirs(path, exist_ok=True)


def md5file(fname: str) -> str:
    """The MD5 checksum of a file, in hexadecimal."""
    digest = hashlib.md5(usedforsecurity=False)
    with open(fname, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


@functools.lru_cache(maxsize=64)
def _remembered_md5(path: str, *_identity: int) -> str:
    return md5file(path)


def _checksum(path: str) -> str:
    """`md5file`, computed once for each state of the file: readers ask on every call."""
    status = os.stat(path)
    return _remembered_md5(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """The path of `url` in `DATA_HOME/module_name`, fetched unless a file with the checksum is there."""
    return fetch_unless_present(url, os.path.join(DATA_HOME, module_name, save_name or url.rpartition("/")[2]), md5sum)


def fetch_unless_present(url: str, path: str, md5sum: str | None) -> str:
    """`path`, holding `url`. Only a complete download with the right checksum replaces what is there."""
    import http.client

    present = os.path.isfile(path)
    if present and (md5sum is None or md5sum == _checksum(path)):
        return path
    reason: Exception | None = None
    for _ in range(_ATTEMPTS):
        try:
            _fetch(url, path, md5sum)
            return path
        except (OSError, http.client.HTTPException) as error:
            reason = error
    raise RuntimeError(
        f"could not download {url} ({reason}).\n"
        f"Fetch it another way and save it as {path}"
        + (f" (MD5 {md5sum})." if md5sum else ".")
        + (f"\nThe file that is there now has MD5 {_checksum(path)}." if present else "")
    ) from None


def _fetch(url: str, path: str, md5sum: str | None) -> None:
    import urllib.request

    with random_untouched():
        from rich import progress
        from rich.console import Console

    must_mkdirs(os.path.dirname(path))
    partial = f"{path}.{uuid.uuid4().hex[:8]}.part"
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, open(partial, "wb") as file:
            print(f"Downloading {url} to {path}", file=sys.stderr)
            expected = int(response.headers.get("Content-Length") or 0)
            with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
                task = bar.add_task("", total=expected or None)
                while block := response.read(_BLOCK_BYTES):
                    file.write(block)
                    bar.advance(task, len(block))
            if file.tell() < expected:
                raise OSError(f"the connection closed after {file.tell()} of {expected} bytes")
        if md5sum is not None and (received := md5file(partial)) != md5sum:
            raise OSError(f"what arrived has MD5 {received}")
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def fetch_all() -> None:
    """Download every data set that has a `fetch`."""
    for module in list(vars(sys.modules[__name__.rpartition(".")[0]]).values()):
        if isinstance(module, ModuleType) and hasattr(module, "fetch"):
            module.fetch()


def split(
    reader: Reader, line_count: int, suffix: str = "%05d.pickle", dumper: Callable[..., Any] = pickle.dump
) -> None:
    """Write the samples to the files `suffix % 0`, `suffix % 1`, ..., `line_count` to a file.

    The first file gets one sample more, as in Paddle. A `dumper` other than pickle's is given a text file.
    """
    if not callable(dumper):
        raise TypeError(f"split: dumper must be callable, got {type(dumper).__name__}")
    numbered = enumerate(reader())
    for index, group in itertools.groupby(numbered, lambda pair: max(pair[0] - 1, 0) // line_count):
        with open(suffix % index, "wb" if dumper is pickle.dump else "w") as file:
            dumper([sample for _, sample in group], file)


def cluster_files_reader(
    files_pattern: str, trainer_count: int, trainer_id: int, loader: Callable[..., Any] = pickle.load
) -> Reader:
    """Read every `trainer_count`-th file that `split` wrote, starting with number `trainer_id`.

    The default loader is `pickle.load`, which runs any code in a file: read only files that you trust.
    """

    def read() -> Iterator[Any]:
        if not callable(loader):
            raise TypeError(f"cluster_files_reader: loader must be callable, got {type(loader).__name__}")
        for path in sorted(glob.glob(files_pattern))[trainer_id::trainer_count]:
            with open(path, "rb" if loader is pickle.load else "r") as file:
                yield from loader(file)

    return read


def open_member(archive: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    """Open a file inside a tar archive."""
    with contextlib.suppress(KeyError):
        if (file := archive.extractfile(member)) is not None:
            return file
    raise KeyError(f"{archive.name!s} holds no file {getattr(member, 'name', member)}")


def require(module: str, package: str, user: str) -> Any:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"paddle.dataset.{user} needs {module}: pip install {package}") from error


def rank_words(counts: dict[Any, int], cutoff: int) -> dict[Any, int]:
    """Ids for the words seen more than `cutoff` times, by falling count and then spelling; `"<unk>"` comes last."""
    # As in Paddle on Python 3, words are bytes and marks such as "<s>" are str.
    kept = sorted((-count, os.fsencode(word), word) for word, count in counts.items() if count > cutoff)
    return {word: index for index, word in enumerate([*(entry[-1] for entry in kept), "<unk>"])}
