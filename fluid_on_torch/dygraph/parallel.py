"""Data-parallel training in dygraph mode, with one process per device."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value

__all__ = ["DataParallel", "ParallelEnv", "prepare_context"]


class ParallelEnv:
    """This process's place in the job, from the variables that the launcher sets."""

    def __init__(self) -> None:
        self.nranks = self.world_size = int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))
        self.local_rank = self.rank = int(os.environ.get("PADDLE_TRAINER_ID", "0"))
        self.dev_id = self.device_id = int((os.environ.get("FLAGS_selected_gpus") or "0").split(",")[0])  # noqa: SIM112
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")


Env = ParallelEnv


class ParallelStrategy:
    """The processes that train together. A new one describes a single process."""

    def __init__(self) -> None:
        self.nranks, self.local_rank, self.current_endpoint = 1, 0, ""
        self.trainer_endpoints: list[str] = []


def _check_single(strategy: ParallelStrategy | ParallelEnv) -> None:
    if strategy.nranks > 1:
        raise NotImplementedError(f"dygraph training across {strategy.nranks} processes is not supported")


def prepare_context(strategy: ParallelStrategy | None = None) -> ParallelStrategy | None:
    """Join the other processes, and return the strategy for DataParallel. With one process, return None."""
    _check_single(strategy or ParallelEnv())
    return None


class DataParallel(Layer):
    """Wraps the Layer that every process trains. Its state dict is that Layer's."""

    def __init__(self, layers: Layer, strategy: ParallelStrategy | None = None) -> None:
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self._strategy = layers, strategy or ParallelEnv()
        _check_single(self._strategy)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def scale_loss(self, loss: Value) -> Value:
        """This process's share of the loss."""
        return loss

    def apply_collective_grads(self) -> None:
        """Add up each gradient over the processes."""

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
