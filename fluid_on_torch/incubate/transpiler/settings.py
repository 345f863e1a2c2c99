"""The transpiler's settings, and the rules by which variables are cut up and dealt to servers."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any


class DistributeTranspilerConfig:
    """`mode` is "pserver", "nccl2" or "collective". The NCCL fields, `print_log` and `wait_port` are hints."""

    mode = "pserver"
    collective_mode: str | None = None
    slice_var_up = True
    split_method: Any = None
    min_block_size = 8192
    half_async = completely_not_async = geo_sgd_mode = enable_dc_asgd = False
    geo_sgd_need_push_nums = 100
    sync_mode = True
    runtime_split_send_recv = False

    print_log = use_hierarchical_allreduce = False
    wait_port = True
    nccl_comm_num = 1
    hierarchical_allreduce_inter_nranks = 0

    def __setattr__(self, name: str, value: Any) -> None:
        rivals = {"sync_mode": "runtime_split_send_recv", "runtime_split_send_recv": "sync_mode"}
        if name in rivals and value is None:
            raise ValueError(f"{name} must be True or False, got None")
        if name in rivals and value and getattr(self, rivals[name]):
            raise ValueError(f"{name} and {rivals[name]} exclude each other: set {rivals[name]} to False first")
        super().__setattr__(name, value)


class ServerRuntimeConfig:
    """Thread counts, which are hints: a server has one thread for each trainer."""

    _rpc_send_thread_num = _rpc_get_thread_num = _rpc_prefetch_thread_num = 12


class PSDispatcher:
    """Chooses a server for each variable."""

    def __init__(self, pserver_endpoints: Sequence[str]) -> None:
        self.eps, self._step = pserver_endpoints, 0

    def reset(self) -> None:
        """Start again from the first server."""
        self._step = 0

    def dispatch(self, varlist: Sequence[Any]) -> list[str]:
        """An endpoint for each variable."""
        raise NotImplementedError(f"{type(self).__name__} must define dispatch")


class RoundRobin(PSDispatcher):
    """The servers take turns."""

    def dispatch(self, varlist: Sequence[Any]) -> list[str]:
        self._step += len(varlist)
        return [self.eps[turn % len(self.eps)] for turn in range(self._step - len(varlist), self._step)]


class HashName(PSDispatcher):
    """By a hash of the name that is the same in every process."""

    def dispatch(self, varlist: Sequence[Any]) -> list[str]:
        return [self.eps[zlib.crc32(variable.name.encode()) % len(self.eps)] for variable in varlist]


def heights_of(shape: Sequence[int], servers: int, min_block_size: int) -> list[int]:
    """The rows in each piece: at most a piece per server, each of about `min_block_size` elements or more."""
    rows = shape[0] if shape else 1
    height = math.ceil(rows / max(1, min(servers, math.prod(shape) // min_block_size)))
    return [min(height, rows - start) for start in range(0, rows, height)]


def slice_variable(var_list: Sequence[Any], slice_count: int, min_block_size: int) -> list[str]:
    """The pieces of the variables, each as "name:index:elements"."""
    return [
        f"{variable.name}:{index}:{height * math.prod(variable.shape[1:])}"
        for variable in var_list
        for index, height in enumerate(heights_of(variable.shape, slice_count, min_block_size))
    ]
