"""Opens a slot file: local, gzipped or on HDFS, and through the pipe command."""

from __future__ import annotations

import codecs
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from typing import IO, NamedTuple

from fluid_on_torch.core import lifeline
from fluid_on_torch.core.errors import EnforceNotMet, require_posix

_PIPE_BYTES = 1 << 20
_REMOTE = ("hdfs:", "afs:")


class Access(NamedTuple):
    """How files are reached. The commands are the script's own, and run in a shell as they do in Paddle."""

    pipe_command: str = "cat"
    download_command: str = ""
    hdfs_name: str = ""
    hdfs_user: str = ""

    @property
    def has_pipe(self) -> bool:
        return self.pipe_command.strip() not in ("", "cat")

    def describe(self, path: str) -> str:
        """What the line numbers in an error refer to."""
        return f"the output of `{self.pipe_command}` for {path}" if self.has_pipe else path

    def commands(self, path: str) -> list[str]:
        """The stages that turn the file into slot lines."""
        stages = []
        if not path.startswith(_REMOTE):
            stages += ["gzip -dc"] if path.endswith(".gz") else []
        elif self.download_command and not path.endswith(".gz"):
            stages.append(f"{self.download_command} {shlex.quote(path)}")
        else:
            hadoop = os.path.join(os.environ["HADOOP_HOME"], "bin/hadoop") if "HADOOP_HOME" in os.environ else "hadoop"
            settings = {"fs.default.name": self.hdfs_name, "hadoop.job.ugi": self.hdfs_user}
            options = [part for key, value in settings.items() if value for part in ("-D", f"{key}={value}")]
            stages.append(shlex.join([hadoop, "fs", *options, "-text" if path.endswith(".gz") else "-cat", path]))
        return stages + ([self.pipe_command] if self.has_pipe else [])


def check_exists(path: str) -> None:
    """Refuse a local file that is missing."""
    if not path.startswith(_REMOTE) and (not os.path.exists(path) or os.path.isdir(path)):
        raise FileNotFoundError(f"the dataset's file list names {path}, which is not a file")


@contextlib.contextmanager
def open_lines(path: str, access: Access) -> Iterator[IO[bytes]]:
    """The file's slot lines. Leaving normally checks that the commands succeeded; any other way ends them."""
    with contextlib.ExitStack() as cleanup:
        stream: IO[bytes] = cleanup.enter_context(open(os.devnull if path.startswith(_REMOTE) else path, "rb"))
        commands = access.commands(path)
        if commands:
            require_posix(f"reading {path} through `{commands[-1]}`", "convert the files beforehand")
        if commands and stream.seekable() and os.pread(stream.fileno(), 3, 0) == codecs.BOM_UTF8:
            os.lseek(stream.fileno(), len(codecs.BOM_UTF8), os.SEEK_SET)
        processes = []
        for command in commands:
            processes.append(cleanup.enter_context(_running(command, stream)))
            stream.close()
            assert processes[-1].stdout is not None
            stream = cleanup.enter_context(processes[-1].stdout)
        yield stream
        for process in reversed(processes):
            # An early stage is cut short when a later one, such as `head`, has read enough.
            if (status := process.wait()) and (
                process is processes[-1] or status not in (-signal.SIGPIPE, 128 + signal.SIGPIPE)
            ):
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                raise EnforceNotMet(f"`{process.args!s}` {how} while reading {path}; its messages are above")


@contextlib.contextmanager
def _running(command: str, source: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    import fcntl

    shell = shutil.which("bash")
    with lifeline.tied(command, shell=True, executable=shell, stdin=source, stdout=subprocess.PIPE) as process:
        try:
            if process.stdout is not None and hasattr(fcntl, "F_SETPIPE_SZ"):
                with contextlib.suppress(OSError):  # A deeper pipe lets the command work ahead of the training loop.
                    fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            yield process
        finally:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
