"""Checks that need root on Linux: `python tests/incubate/in_namespaces.py`. pytest does not run this.

It trains `train.py` on 2 and 4 ranks under the launcher and under torchrun, and once across two hosts, and compares
the losses with one process's. torchrun listens on every interface, so all of it runs in two network namespaces that
are made here, joined to each other alone, and deleted afterwards.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TRAIN = str(Path(__file__).with_name("train.py"))
HOSTS = {f"fluid{os.getpid()}{side}": f"192.0.2.{number}" for number, side in enumerate("ab", 1)}
LAUNCH = ["-m", "paddle.distributed.launch"]
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def two_hosts():
    with contextlib.ExitStack() as stack:
        for name in HOSTS:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip("link add wire netns {} type veth peer name wire netns {}".format(*HOSTS))
        for name, address in HOSTS.items():
            for command in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {command}")
        yield


def losses(*launchers):
    """Run one launcher on each of the first hosts."""
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "fluid_on_torch", "run"]
        commands = [["ip", "netns", "exec", host, *run, *own, TRAIN, "out.json"] for host, own in zip(HOSTS, launchers)]
        processes = [subprocess.Popen(command, cwd=folder) for command in commands]
        if any([process.wait() for process in processes]):  # noqa: C419
            sys.exit(f"failed: {commands}")
        return json.loads(Path(folder, "out.json").read_text())


def main():
    runs = {
        f"{name}, {ranks} ranks": [[*launcher, "--nproc_per_node", ranks]]
        for name, launcher in (("launch", LAUNCH), ("torchrun", TORCHRUN))
        for ranks in "24"
    }
    runs["two hosts"] = [[*LAUNCH, "--ips", ",".join(HOSTS.values()), "--node_ip", own] for own in HOSTS.values()]
    worst = 0
    with two_hosts():
        expected = losses([])
        for name, launchers in runs.items():
            found = losses(*launchers)
            gaps = {kind: max(abs(a - b) for a, b in zip(own, found[kind])) for kind, own in expected.items()}
            print(f"{name}:", ", ".join(f"{kind} {gap:.1e}" for kind, gap in gaps.items()), flush=True)
            worst = max(worst, *gaps.values())
    return int(not worst < 1e-4)


if __name__ == "__main__":
    sys.exit(main())
