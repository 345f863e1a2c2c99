"""Data-parallel training in dygraph mode, with one process per device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.comm import process_group
from fluid_on_torch.core.comm.env import Job
from fluid_on_torch.core.places import own_gpu
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.eager import autograd

__all__ = ["DataParallel", "ParallelEnv", "prepare_context"]

_NONE, _SPARSE, _DENSE = range(3)


class ParallelEnv:
    """This process's place in the job, from the variables that the launcher sets."""

    def __init__(self) -> None:
        job = process_group.current_job()
        self.nranks = self.world_size = job.size
        self.local_rank = self.rank = job.rank
        self.dev_id = self.device_id = own_gpu()
        self.trainer_endpoints = list(job.endpoints) or [""]
        self.current_endpoint = job.endpoints[job.rank] if job.endpoints else ""


Env = ParallelEnv


class ParallelStrategy:
    """The processes that train together. A new one describes a single process."""

    def __init__(self) -> None:
        self.nranks, self.local_rank, self.current_endpoint = 1, 0, ""
        self.trainer_endpoints: list[str] = []


def _join(strategy: ParallelStrategy | ParallelEnv) -> process_group.Group:
    if any(strategy.trainer_endpoints):
        process_group.declare(Job.of(strategy.local_rank, strategy.trainer_endpoints))
    if process_group.current_job().size != strategy.nranks:
        raise ValueError(f"nranks is {strategy.nranks}, but the trainer endpoints are {strategy.trainer_endpoints}")
    return process_group.world()


def prepare_context(strategy: ParallelStrategy | None = None) -> ParallelStrategy | None:
    """Join the other processes, and return the strategy for DataParallel. With one process, return None."""
    if strategy is None:
        strategy, environment = ParallelStrategy(), ParallelEnv()
        vars(strategy).update({name: getattr(environment, name) for name in vars(strategy)})
    if strategy.nranks < 2:
        return None
    _join(strategy)
    return strategy


def _held_gradient(parameter: Any) -> Any:
    return None if parameter._grad is None else parameter._grad._held


def _as_kind(kind: int, gradient: Any, data: torch.Tensor) -> Any:
    """No gradient, or a sparse one, as a gradient of `data` of a wider kind."""
    if kind == _SPARSE:
        return SparseRows(data.new_zeros(0, dtype=torch.int64), data[:0], len(data))
    return torch.zeros_like(data) if gradient is None else gradient.dense()


class DataParallel(Layer):
    """Wraps the Layer that every process trains, starting from the first one's weights. Its state dict is that Layer's.

    In 1.8 the script calls `scale_loss` and `apply_collective_grads`. In 2.x those do nothing, and `backward` averages.
    `comm_buffer_size` is in MB. Unused parameters are always found, and the last bucket needs no size of its own.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: ParallelStrategy | None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Any = None,
    ) -> None:
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self._strategy = layers, strategy or ParallelEnv()
        self._bucket_bytes, self._syncs = int(comm_buffer_size * 2**20), True
        self._by_hand = dialect.current().data_parallel_by_hand
        self._ring_id = 0 if group is None else group.id
        if self._strategy.nranks > 1:
            _join(self._strategy)
            weights = {name: value._data.data for name, value in layers.state_dict().items()}
            for own, first in zip(weights.values(), process_group.ring(self._ring_id).first_ranks_weights(weights)):
                own.copy_(first)
            if not self._by_hand:
                autograd.watchers[id(self)] = self

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def scale_loss(self, loss: Value) -> Value:
        """This process's share of the loss."""
        return loss / self._strategy.nranks if self._by_hand and self._strategy.nranks > 1 else loss

    def apply_collective_grads(self) -> None:
        """Add up each gradient over the processes."""
        if self._by_hand and self._strategy.nranks > 1:
            self._add_up(average=False)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside the block, `backward` only adds to this process's gradients."""
        left, self._syncs = self._syncs, False
        try:
            yield
        finally:
            self._syncs = left

    def _before_backward(self) -> Callable[[], None]:
        earlier = [(parameter, _held_gradient(parameter)) for parameter in self._layers.parameters()]

        def finish() -> None:
            if self._syncs and any(_held_gradient(parameter) is not held for parameter, held in earlier):
                self._add_up(average=True)

        return finish

    def _add_up(self, average: bool) -> None:
        group, parameters = (
            process_group.ring(self._ring_id),
            [item for item in self._layers.parameters() if item.trainable],
        )
        own = [getattr(parameter._grad_ivar(), "_data", None) for parameter in parameters]
        kinds = [_NONE if value is None else _SPARSE if isinstance(value, SparseRows) else _DENSE for value in own]
        given = {}
        # A branch that only some ranks took leaves the others without a gradient, or with one of another kind.
        for index, kind in enumerate(group.all_reduce(torch.tensor(kinds), "max").tolist()):
            if kind != _NONE:
                data = parameters[index]._data.detach()
                given[index] = own[index] if kind == kinds[index] else _as_kind(kind, own[index], data)
        totals = group.add_up(list(given.values()), 1 / group.size if average else 1, self._bucket_bytes)
        for index, total in zip(given, totals):
            parameters[index]._receive(total, add=False)

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Any]:
        return self._layers.state_dict(destination, include_sublayers, structured_name_prefix)

    def load_dict(
        self, stat_dict: Mapping[str, Any], include_sublayers: bool = True, use_structured_name: bool = True
    ) -> None:
        self._layers.load_dict(stat_dict, include_sublayers, use_structured_name)
