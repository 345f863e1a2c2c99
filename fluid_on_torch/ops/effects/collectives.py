"""The ops that every rank of a group runs together. Streams are torch's business, so their attributes are hints."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.comm import process_group
from fluid_on_torch.ops.schema import Ints, Long, Meta, Shape, like, op
from fluid_on_torch.ops.schema.shapes import unchanged

_TOGETHER: dict[str, Any] = {"effect": True, "reaches": "peers", "ignore": ("use_calc_stream", "sync_mode")}
_LISTS: dict[str, Any] = {"effect": True, "reaches": "peers", "shape": unchanged, "lod": None, "grad": False}
REDUCTIONS = ("sum", "prod", "max", "min")


@op("c_allreduce_sum", shape=like("X"), grad_reads=(), **_TOGETHER)
def c_allreduce_sum(X: Tensor, *, ring_id: int = 0) -> Tensor:
    """The sum of every rank's X."""
    return process_group.Summed.apply(X, process_group.ring(ring_id))


def _register_reduction(mode: str) -> None:
    @op(f"c_allreduce_{mode}", shape=like("X"), grad=False, **_TOGETHER)
    def c_allreduce(X: Tensor, *, ring_id: int = 0) -> Tensor:
        return process_group.ring(ring_id).all_reduce(X, mode)


for _mode in REDUCTIONS[1:]:
    _register_reduction(_mode)


@op("allreduce", shape=like("X"), grad=False, **_TOGETHER)
def allreduce(X: Tensor, *, reduce_type: int = 0) -> Tensor:
    """The sum, product, maximum or minimum of every rank's X, for a `reduce_type` of 0 to 3."""
    return process_group.world().all_reduce(X, dict(enumerate(REDUCTIONS)).get(reduce_type, str(reduce_type)))


@op("c_broadcast", "broadcast", shape=like("X"), grad=False, **_TOGETHER)
def c_broadcast(X: Tensor, *, ring_id: int = 0, root: int = 0) -> Tensor:
    """The root's X."""
    return process_group.ring(ring_id).broadcast(X, root)


def _sized(ring_id: int, nranks: int) -> process_group.Group:
    group = process_group.ring(ring_id)
    if group.size != nranks:
        raise ValueError(f"nranks is {nranks}, but the group has {group.size} ranks")
    return group


def _gathered_shape(X: Meta, nranks: int) -> Shape:
    return (max(-1, X.shape[0] * nranks), *X.shape[1:])


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: process_group.Group) -> Tensor:
        ctx.group = group
        return torch.cat(group.all_gather(tensor))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.group.all_reduce(gradient).chunk(ctx.group.size)[ctx.group.rank], None


@op("c_allgather", shape=_gathered_shape, lod=None, grad_reads=(), **_TOGETHER)
def c_allgather(X: Tensor, *, ring_id: int = 0, nranks: int) -> Tensor:
    """Every rank's X [n, ...], as [nranks * n, ...]."""
    return _Gathered.apply(X, _sized(ring_id, nranks))


def _scattered_shape(X: Meta | Tensor, nranks: int) -> Shape:
    if X.shape[0] > 0 and X.shape[0] % nranks:
        raise ValueError(f"the first axis must be a multiple of nranks={nranks}, got the shape {list(X.shape)}")
    return (X.shape[0] // nranks, *X.shape[1:])


@op("c_reducescatter", shape=_scattered_shape, lod=None, grad=False, **_TOGETHER)
def c_reducescatter(X: Tensor, *, ring_id: int = 0, nranks: int = 1) -> Tensor:
    """This rank's share of the rows of the sum of every rank's X."""
    group = _sized(ring_id, nranks)
    return group.all_reduce(X).split(_scattered_shape(X, nranks)[0])[group.rank]


@op("c_sync_calc_stream", "c_sync_comm_stream", view_of=("X",), shape=like("X"), grad=False, ignore=("ring_id",))
def c_sync_stream(X: Tensor) -> Tensor:
    """X: a collective has finished by the time that anything reads its result."""
    return X


@op("barrier", outputs=(), **_LISTS)
def barrier(*, ring_id: int = 0) -> None:
    """Wait for every rank."""
    process_group.ring(ring_id).barrier()


@op("c_allreduce_buckets", **_LISTS)
def c_allreduce_buckets(
    X: list[Any], *, average: bool = True, bucket_bytes: Long = process_group.BUCKET_BYTES
) -> list[Any]:
    """The mean or the sum over the ranks of each of X. One op for all gradients keeps the backward pass whole."""
    group = process_group.world()
    return group.add_up(X, 1 / group.size if average else 1, bucket_bytes)


@op("c_broadcast_buckets", view_of=("X",), **_LISTS)
def c_broadcast_buckets(X: list[Tensor], *, roots: Ints = (), operator: Any) -> list[Tensor]:
    """Each of X as its root has it; by default, as rank 0 does, once the ranks have compared names and shapes."""
    if not roots:
        return process_group.world().first_ranks_weights(dict(zip(operator.input("X"), X)))
    results = list(X)
    for root in sorted(set(roots)):
        positions = [position for position, owner in enumerate(roots) if owner == root]
        for position, value in zip(positions, process_group.world().broadcast_all([X[i] for i in positions], root)):
            results[position] = value
    return results
