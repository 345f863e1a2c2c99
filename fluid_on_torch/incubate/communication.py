"""The functions of `paddle.distributed`, and the layers of `fluid.layers.collective`. They work in both modes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fluid_on_torch import layers
from fluid_on_torch.core import dialect
from fluid_on_torch.core.comm import process_group
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.places import CUDAPlace, own_gpu, selected_gpus
from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.framework import Value, VarBase, emit, mode

__all__ = [
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "alltoall",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "new_group",
    "recv",
    "reduce",
    "scatter",
    "send",
    "wait",
]

_MODES = ("sum", "max", "min", "prod")


class ReduceOp:
    """How values are combined."""

    SUM, MAX, MIN, PROD = range(4)


class Group(NamedTuple):
    """Some ranks. `rank` is this process's place among them, or -1."""

    id: int
    rank: int
    ranks: list[int]

    @property
    def nranks(self) -> int:
        return len(self.ranks)

    @property
    def world_size(self) -> int:
        return len(self.ranks)

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        return self.ranks.index(rank) if rank in self.ranks else -1


class _Done:
    """What a 2.x call returns to be waited for. Every call here has finished when it returns."""

    def wait(self) -> bool:
        return True

    is_completed = wait


def _or_all(group: Group | None) -> Group:
    job = process_group.current_job()
    return group or Group(0, job.rank, list(range(job.size)))


def init_parallel_env() -> ParallelEnv:
    """Take this rank's own GPU, unless the script has chosen the CPU, and wait for the other ranks."""
    if mode.place.is_gpu_place() and selected_gpus():
        mode.switch(mode.eager, CUDAPlace(own_gpu()))
    process_group.world()
    return ParallelEnv()


def get_rank(group: Group | None = None) -> int:
    """This process's rank."""
    return _or_all(group).rank


def get_world_size(group: Group | None = None) -> int:
    """The number of ranks."""
    return _or_all(group).nranks


def new_group(ranks: Sequence[int] | None = None, backend: str | None = None) -> Group:
    """A group of some ranks. Every rank must call this. The backend follows the tensors' device."""
    world = process_group.world()
    members = sorted(range(world.size) if ranks is None else ranks)
    if not set(members) <= set(range(world.size)):
        raise ValueError(f"new_group: the ranks must lie in [0, {world.size}), got {members}")
    made = world.split(members)
    if made is not None:
        process_group.rings[world._splits] = made
    return Group(world._splits, -1 if made is None else made.rank, members)


def _check_timing(timing: dict[str, Any]) -> None:
    if unknown := timing.keys() - {"sync_op", "use_calc_stream"}:
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")


def _overwrite(tensor: Any, value: Any) -> _Done:
    if mode.eager:
        tensor._assign(value._data.detach())
    else:
        layers.assign(value, tensor)
    return _Done()


def _check_joined(function: str) -> None:
    """Scripts catch this to tell that they run alone."""
    job = process_group.current_job()
    if job.size == 1 and job not in process_group._worlds:
        raise RuntimeError(f"paddle.distributed.{function} has no group: call init_parallel_env or fleet.init first")


def _as_member(function: Any) -> Any:
    """Let `function` take its group last, and do nothing on the ranks outside it. Timing arguments are hints."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    def call(*args: Any, **kwargs: Any) -> Any:
        _check_timing({key: kwargs.pop(key) for key in list(kwargs) if key not in names})
        if len(args) > len(names) + 1:
            raise TypeError(f"{function.__name__} takes at most {len(names) + 1} arguments, got {len(args)}")
        given = dict(zip(names, args)) | kwargs
        if mode.eager and dialect.current().collectives_need_init and function.__name__ != "barrier":
            _check_joined(function.__name__)
        group = _or_all(given.pop("group", None))
        return function(**given, group=group) if group.is_member() else None

    signature = inspect.signature(function)
    timing = inspect.Parameter("use_calc_stream", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=True)
    call.__signature__ = signature.replace(parameters=[*signature.parameters.values(), timing])  # type: ignore[attr-defined]
    return functools.wraps(function)(call)


@_as_member
def all_reduce(tensor: Value, op: int = ReduceOp.SUM, group: Any = None) -> _Done:
    """Replace `tensor` by its reduction over the ranks."""
    return _overwrite(tensor, emit(f"c_allreduce_{_MODES[op]}", X=tensor, ring_id=group.id))


@_as_member
def reduce(tensor: Value, dst: int, op: int = ReduceOp.SUM, group: Any = None) -> _Done:
    """`all_reduce`, with the result on the rank `dst` alone."""
    total = emit(f"c_allreduce_{_MODES[op]}", X=tensor, ring_id=group.id)
    return _overwrite(tensor, total) if group.get_group_rank(dst) == group.rank else _Done()


@_as_member
def broadcast(tensor: Value, src: int, group: Any = None) -> _Done:
    """Replace `tensor` by that of the rank `src`."""
    return _overwrite(tensor, emit("c_broadcast", X=tensor, ring_id=group.id, root=group.get_group_rank(src)))


def _gathered(tensor: Value, group: Group) -> list[Value]:
    whole = emit("c_allgather", X=layers.unsqueeze(tensor, [0]), ring_id=group.id, nranks=group.nranks)
    return layers.unstack(whole, 0, group.nranks)


@_as_member
def all_gather(tensor_list: list[Value], tensor: Value, group: Any = None) -> _Done:
    """Append every rank's `tensor` to `tensor_list`."""
    tensor_list.extend(_gathered(tensor, group))
    return _Done()


@_as_member
def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Append every rank's `obj`: numbers, text, arrays, or containers of them, since nothing is pickled."""
    object_list.extend(process_group.ring(group.id).gather_items(obj))


@_as_member
def scatter(tensor: Value, tensor_list: list[Value] | None = None, src: int = 0, group: Any = None) -> _Done:
    """Replace `tensor` by this rank's item of the `tensor_list` of the rank `src`."""
    root = group.get_group_rank(src)
    items: Any = tensor_list if root == group.rank else [tensor] * group.nranks
    whole = emit("c_broadcast", X=layers.stack(items), ring_id=group.id, root=root)
    return _overwrite(tensor, layers.unstack(whole, 0, group.nranks)[group.rank])


def _dygraph_only(function: str) -> None:
    if not mode.eager:
        raise UnsupportedError(f"paddle.distributed.{function} is implemented for dygraph mode only")


@_as_member
def alltoall(in_tensor_list: list[Any], out_tensor_list: list[Any], group: Any = None) -> _Done:
    """Give rank i the item i, and append what each rank gave this one."""
    _dygraph_only("alltoall")
    taken = process_group.ring(group.id).exchange([tensor._data for tensor in in_tensor_list])
    out_tensor_list.extend(VarBase(tensor.to(mode.device)) for tensor in taken)
    return _Done()


@_as_member
def send(tensor: Any, dst: int = 0, group: Any = None) -> _Done:
    """Send `tensor` to the rank `dst`."""
    _dygraph_only("send")
    process_group.ring(group.id).transfer(tensor._data.detach().contiguous(), group.get_group_rank(dst), sending=True)
    return _Done()


@_as_member
def recv(tensor: Any, src: int = 0, group: Any = None) -> _Done:
    """Replace `tensor` by the one of its shape that the rank `src` sends."""
    _dygraph_only("recv")
    taken = torch.empty_like(tensor._data, memory_format=torch.contiguous_format)
    process_group.ring(group.id).transfer(taken, group.get_group_rank(src), sending=False)
    return _overwrite(tensor, VarBase(taken))


@_as_member
def barrier(group: Any = None) -> None:
    """Wait for every rank."""
    process_group.ring(group.id).barrier() if mode.eager else emit("barrier", ring_id=group.id)


def wait(tensor: Value, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Nothing to do: a collective has finished when it returns."""


def _c_allreduce(
    x: Value, out: Any = None, reduce_type: str = "sum", ring_id: int = 0, use_calc_stream: bool = False
) -> Value:
    if reduce_type not in _MODES:
        raise TypeError(f"reduce_type must be one of {', '.join(_MODES)}, got {reduce_type!r}")
    return emit(f"c_allreduce_{reduce_type}", X=x, ring_id=ring_id, into={"Out": out})


def _allreduce(x: Value, out: Any = None, reduce_type: str = "sum", sync_mode: bool = False) -> Value:
    return _c_allreduce(x, out, reduce_type)


def _c_broadcast(x: Value, root: int = 0, ring_id: int = 0, use_calc_stream: bool = False) -> Value:
    return emit("c_broadcast", X=x, root=root, ring_id=ring_id)


def _broadcast(x: Value, root: int, sync_mode: bool = False) -> Value:
    return emit("broadcast", X=x, root=root, into={"Out": x})


def _c_allgather(x: Value, nranks: int, ring_id: int = 0, use_calc_stream: bool = False) -> Value:
    return emit("c_allgather", X=x, nranks=nranks, ring_id=ring_id)


def _c_reducescatter(x: Value, nranks: int, ring_id: int = 0, use_calc_stream: bool = False) -> Value:
    return emit("c_reducescatter", X=x, nranks=nranks, ring_id=ring_id)


def _c_sync_calc_stream(x: Value) -> Value:
    return x


def _c_sync_comm_stream(x: Value, ring_id: int) -> Value:
    return x
