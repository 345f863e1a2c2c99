"""`paddle.distributed.fs_wrapper`: where a fleet keeps its checkpoints."""

from __future__ import annotations

import os
import shutil


class LocalFS:
    """The file system of this host, which is the only one that checkpoints can use. Mount any other."""

    def stat(self, fs_path: str) -> bool:
        """Whether the path exists."""
        return os.path.exists(fs_path)

    def ls_dir(self, fs_path: str) -> list[str]:
        return sorted(os.listdir(fs_path))

    def list_dirs(self, fs_path: str) -> list[str]:
        """The names of the folders in a folder, which need not exist."""
        return sorted(next(os.walk(fs_path))[1]) if os.path.isdir(fs_path) else []

    def mkdir(self, fs_path: str) -> None:
        os.makedirs(fs_path, exist_ok=True)

    def mv(self, fs_src_path: str, fs_dst_path: str) -> None:
        os.rename(fs_src_path, fs_dst_path)

    def rm(self, fs_path: str) -> None:
        os.remove(fs_path)

    def rmr(self, fs_path: str) -> None:
        shutil.rmtree(fs_path)

    def delete(self, fs_path: str) -> None:
        """Remove a file or a folder, if it is there."""
        if os.path.lexists(fs_path):
            (self.rmr if os.path.isdir(fs_path) and not os.path.islink(fs_path) else self.rm)(fs_path)

    def need_upload_download(self) -> bool:
        return False
