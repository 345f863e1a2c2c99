"""HDFS clients, which run `hadoop fs`. As in Paddle, a command that fails is logged, and gives False or nothing."""

from __future__ import annotations

import logging
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

_logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    """A line of a listing."""

    path: str
    is_folder: bool
    modified: str


def _each(action: Callable[[str], object], paths: Sequence[str], at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(action, paths))


def _files_under(folder: str) -> list[str]:
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


class _Hadoop:
    """What the two clients share."""

    retry_seconds = 0.0

    def __init__(self, hadoop_home: str, configs: Mapping[str, str]) -> None:
        command = os.path.expanduser(os.path.expandvars(f"{hadoop_home}/bin/hadoop"))
        self.pre_commands = [command, "fs", *(f"-D{key}={value}" for key, value in configs.items())]

    def _run(self, *arguments: str, retries: int = 1) -> str | None:
        """The output, or None if each attempt failed. The log leaves out the settings, which hold a password."""
        for attempt in range(retries + 1):
            time.sleep(self.retry_seconds if attempt else 0)
            try:
                done = subprocess.run([*self.pre_commands, *arguments], capture_output=True, text=True, check=False)
            except OSError as error:
                _logger.error("can't run %s: %s", self.pre_commands[0], error.strerror)
                return None
            if done.returncode == 0:
                return done.stdout
        if arguments[0] != "-test":
            _logger.error("hadoop fs %s failed: %s", " ".join(map(str, arguments)), done.stderr.strip())
        return None

    def _succeeds(self, *arguments: str, retries: int = 1) -> bool:
        return self._run(*arguments, retries=retries) is not None

    def _list(self, option: str, hdfs_path: str, retries: int = 1) -> list[_Entry]:
        listing = self._run(option, hdfs_path, retries=retries) if self.is_exist(hdfs_path) else None
        rows = (line.split(maxsplit=7) for line in (listing or "").splitlines())
        return [_Entry(row[7], row[0].startswith("d"), f"{row[5]} {row[6]}") for row in rows if len(row) == 8]

    def is_exist(self, hdfs_path: str) -> bool:
        return self._succeeds("-test", "-e", hdfs_path)

    def is_dir(self, hdfs_path: str) -> bool:
        return self.is_exist(hdfs_path) and self._succeeds("-test", "-d", hdfs_path)

    def is_file(self, hdfs_path: str) -> bool:
        return self.is_exist(hdfs_path) and not self._succeeds("-test", "-d", hdfs_path)

    def delete(self, hdfs_path: str) -> bool:
        """Remove a file or a folder. Returns whether it is gone."""
        if not self.is_exist(hdfs_path):
            return True
        return self._succeeds("-rmr" if self.is_dir(hdfs_path) else "-rm", hdfs_path, retries=0)

    def rename(self, hdfs_src_path: str, hdfs_dst_path: str, overwrite: bool = False) -> bool:
        """Move a file or a folder. With `overwrite`, it may take the place of a file."""
        if (
            overwrite
            and hdfs_src_path != hdfs_dst_path
            and self.is_exist(hdfs_src_path)
            and self.is_file(hdfs_dst_path)
        ):
            self.delete(hdfs_dst_path)
        return self._succeeds("-mv", hdfs_src_path, hdfs_dst_path)

    def makedirs(self, hdfs_path: str) -> bool | None:
        """Make a folder and its parents. Returns None if it was there."""
        if self.is_exist(hdfs_path):
            return None
        parent = os.path.dirname(hdfs_path.rstrip("/"))
        needs_parents = parent and not self.is_exist(parent)
        return self._succeeds("-mkdir", *(["-p"] if needs_parents else []), hdfs_path)

    @staticmethod
    def make_local_dirs(local_path: str) -> None:
        os.makedirs(local_path, exist_ok=True)


class HDFSClient(_Hadoop):
    """`fluid.incubate.fleet.utils.hdfs.HDFSClient`, which moves whole folders and waits between attempts.

    Args:
        hadoop_home: The folder that holds `bin/hadoop`. It may name environment variables.
        configs: Hadoop's settings, such as `fs.default.name` and `hadoop.job.ugi`.
    """

    retry_seconds = 3.0

    def cat(self, hdfs_path: str) -> str:
        """A file's text, stripped. Empty if there is no such file."""
        return (self._run("-cat", hdfs_path) or "").strip() if self.is_file(hdfs_path) else ""

    def ls(self, hdfs_path: str) -> list[str]:
        """The paths in a folder."""
        return [entry.path for entry in self._list("-ls", hdfs_path, retries=10)]

    def lsr(self, hdfs_path: str, excludes: Sequence[str] = ()) -> list[str]:
        """The files at any depth under a folder."""
        return [x.path for x in self._list("-lsr", hdfs_path) if not x.is_folder and x.path not in excludes]

    @staticmethod
    def split_files(files: list[str], trainer_id: int, trainers: int) -> list[str]:
        """One trainer's run of the files. The first trainers get one more, if they don't divide evenly."""
        share, extra = divmod(len(files), trainers)
        return files[trainer_id * share + min(trainer_id, extra) :][: share + (trainer_id < extra)]

    def download(
        self, hdfs_path: str, local_path: str, multi_processes: int = 5, overwrite: bool = False, retry_times: int = 5
    ) -> list[str]:
        """Fetch what a folder holds into `local_path`, and return all the files that are then there."""

        def fetch(path: str) -> None:
            if overwrite and (old := Path(local_path, os.path.basename(path))).is_file():
                old.unlink()
            self._run("-get", path, local_path, retries=retry_times)

        self.make_local_dirs(local_path)
        _each(fetch, self.ls(hdfs_path), multi_processes)
        return _files_under(local_path)

    def upload(
        self, hdfs_path: str, local_path: str, multi_processes: int = 5, overwrite: bool = False, retry_times: int = 5
    ) -> None:
        """Put a file, or what a folder holds, into `hdfs_path`. `overwrite` empties `hdfs_path` first."""
        local = Path(local_path)
        paths = [str(path) for path in (sorted(local.iterdir()) if local.is_dir() else [local]) if path.exists()]
        if not paths:
            _logger.warning("there is nothing to upload at %s", local_path)
        elif overwrite and self.is_exist(hdfs_path):
            self.delete(hdfs_path)
            self.makedirs(hdfs_path)
        _each(lambda path: self._run("-put", path, hdfs_path, retries=retry_times), paths, multi_processes)

    def upload_dir(self, dest_dir: str, local_dir: str, overwrite: bool = False) -> bool:
        """Put the folder `local_dir` itself into `dest_dir`."""
        local_dir, dest_dir = local_dir.rstrip("/"), dest_dir.rstrip("/")
        if overwrite:
            self.delete(f"{dest_dir}/{os.path.basename(local_dir)}")
        self.makedirs(dest_dir)
        return self._succeeds("-put", local_dir, dest_dir, retries=5)


class SingleFileClient(_Hadoop):
    """`fluid.contrib.utils.HDFSClient`, which moves one file at a time. It takes the same arguments."""

    def ls(self, hdfs_path: str) -> list[str]:
        """The paths in a folder."""
        return [entry.path for entry in self._list("-ls", hdfs_path)]

    def lsr(self, hdfs_path: str, only_file: bool = True, sort: bool = True) -> list[str]:
        """The paths at any depth under a folder; with `sort`, oldest first."""
        entries = [entry for entry in self._list("-lsr", hdfs_path) if not (only_file and entry.is_folder)]
        return [entry.path for entry in (sorted(entries, key=lambda entry: entry.modified) if sort else entries)]

    def upload(self, hdfs_path: str, local_path: str, overwrite: bool = False, retry_times: int = 5) -> bool:
        """Put a file into the folder `hdfs_path`."""
        if not os.path.exists(local_path):
            raise AssertionError(f"there is no {local_path} to upload")
        if os.path.isdir(local_path):
            _logger.error("%s is a folder: upload it with multi_upload", local_path)
            return False
        self.makedirs(hdfs_path)
        if self.is_exist(target := os.path.join(hdfs_path, os.path.basename(local_path))):
            if not overwrite:
                _logger.error("%s is there already, and overwrite is off", target)
                return False
            self.delete(target)
        return self._succeeds("-put", local_path, hdfs_path, retries=retry_times)

    def download(self, hdfs_path: str, local_path: str, overwrite: bool = False, unzip: bool = False) -> bool:
        """Fetch a file into the folder `local_path`. As in Paddle, `unzip` unpacks nothing."""
        target = Path(local_path, os.path.basename(hdfs_path))
        if not self.is_exist(hdfs_path):
            _logger.error("there is no %s to download", hdfs_path)
            return False
        if target.exists() and not overwrite:
            _logger.error("%s is there already, and overwrite is off", target)
            return False
        target.unlink(missing_ok=True)
        self.make_local_dirs(local_path)
        return self._succeeds("-get", hdfs_path, local_path, retries=5)


def multi_download(
    client: SingleFileClient, hdfs_path: str, local_path: str, trainer_id: int, trainers: int, multi_processes: int = 5
) -> list[str]:
    """Fetch every `trainers`-th file under `hdfs_path`, keeping the folders, and return the local paths."""
    remote = client.lsr(hdfs_path)[trainer_id::trainers]
    local = {path: os.path.join(local_path, os.path.relpath(path, hdfs_path)) for path in remote}
    client.make_local_dirs(local_path)
    _each(lambda path: client.download(path, os.path.dirname(local[path])), remote, multi_processes)
    return list(local.values())


def multi_upload(
    client: SingleFileClient,
    hdfs_path: str,
    local_path: str,
    multi_processes: int = 5,
    overwrite: bool = False,
    sync: bool = True,
) -> None:
    """Put every file under `local_path` into `hdfs_path`, keeping the folders. It waits, whatever `sync` says."""

    def put(path: str) -> None:
        folder = os.path.dirname(os.path.relpath(path, local_path))
        client.upload(os.path.join(hdfs_path, folder), path, overwrite)

    _each(put, _files_under(local_path), multi_processes)
