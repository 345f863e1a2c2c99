"""`paddle.utils.download`: files from the web, kept in Paddle's own cache folder."""

from __future__ import annotations

import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.io.datasets.common import fetch_unless_present, md5file

__all__ = ["WEIGHTS_HOME", "get_path_from_url", "get_weights_path_from_url", "is_url"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")


def is_url(path: str) -> bool:
    """Whether a path is an HTTP or HTTPS address."""
    return path.startswith(("http://", "https://"))


def _map_path(url: str, root_dir: str) -> str:
    name = url.rpartition("/")[2]
    if not is_url(url) or name in ("", ".", "..") or name != os.path.basename(name):
        raise AssertionError(f"an HTTP or HTTPS address that ends in a file name is needed, got {url!r}")
    return os.path.join(root_dir, name)


def _md5check(fullname: str, md5sum: str | None = None) -> bool:
    return md5sum is None or md5file(fullname) == md5sum


def _download(url: str, path: str, md5sum: str | None = None, method: str = "get") -> str:
    check_choice("download", "method", method, ("get", "wget"))
    return fetch_unless_present(url, _map_path(url, path), md5sum)


def _decompress(fname: str) -> str:
    """Unpack an archive beside itself, and return its one top entry. Several get a folder with the archive's name."""
    archive = Path(fname)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:  # So that no reader meets half a file.
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as packed:
                packed.extractall(scratch, filter="data")
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(scratch)
        tops = os.listdir(scratch)
        home = archive.parent if len(tops) == 1 else archive.parent / archive.stem
        home.mkdir(exist_ok=True)
        for entry in sorted(Path(scratch).rglob("*")):
            target = home / entry.relative_to(scratch)
            target.mkdir(exist_ok=True) if entry.is_dir() and not entry.is_symlink() else entry.replace(target)
    return str(home / tops[0] if len(tops) == 1 else home)


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """The path of `url` in `root_dir`, fetched unless a file with the checksum is there. An archive is unpacked.

    As in Paddle, a file that is there is used whatever `check_exist` says, and both methods fetch the same bytes.
    """
    path = _download(url, root_dir, md5sum, method)
    return _decompress(path) if decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path)) else path


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """`get_path_from_url` in `WEIGHTS_HOME`."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def _get_unique_endpoints(trainer_endpoints: list[str]) -> set[str]:
    """The first trainer of each machine. Projects let only those download."""
    return set({endpoint.partition(":")[0]: endpoint for endpoint in sorted(trainer_endpoints, reverse=True)}.values())
