"""How `hybrid_configs` lays the ranks out in dygraph mode: as data-parallel replicas of sharding groups.

Sharding only saves memory, since all ranks still average their gradients. Here each rank keeps the whole state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fluid_on_torch.incubate.communication import Group, all_reduce, get_rank, get_world_size, new_group


class HybridCommunicateGroup:
    """This rank's place along each axis. `get_<axis>_parallel_rank`, `_world_size` and `_group` tell it.

    The axes are "data" and "sharding", and "model" and "pipe", which always have one rank.
    """

    def __init__(self, degrees: Mapping[str, int]) -> None:
        self.global_rank, self.nranks, shards = get_rank(), get_world_size(), degrees["sharding_degree"]
        if shards < 1 or self.nranks % shards or degrees["dp_degree"] not in (-1, 1, self.nranks // shards):
            raise ValueError(f"hybrid_configs: the degrees must multiply to {self.nranks}, got {dict(degrees)}")
        ranks = range(self.nranks)
        layouts: dict[str, list[Any]] = {
            "data": [ranks[start::shards] for start in range(shards)],
            "sharding": [ranks[start : start + shards] for start in ranks[::shards]],
            "model": [[rank] for rank in ranks],
        }
        self._groups: dict[str, Group] = {}
        for axis, lines in layouts.items():  # Every rank takes part in making every group.
            self._groups[axis] = next(group for group in [new_group(line) for line in lines] if group.is_member())
        self._groups["pipe"] = self._groups["model"]

    def __getattr__(self, name: str) -> Callable[[], Any]:
        axis, _, fact = name.removeprefix("get_").partition("_parallel_")
        facts = {
            "group": lambda group: group,
            "rank": lambda group: group.rank,
            "world_size": lambda group: group.nranks,
            "group_src_rank": lambda group: group.ranks[0],
        }
        if fact not in facts or axis not in self._groups:
            raise AttributeError(f"HybridCommunicateGroup has no attribute {name!r}")
        return lambda: facts[fact](self._groups[axis])

    def get_global_rank(self) -> int:
        """This process's rank among all."""
        return self.global_rank

    def get_stage_id(self) -> int:
        """Its stage of the pipeline, which has only one."""
        return 0


def DygraphShardingOptimizer(
    hcg: Any, user_defined_strategy: Any, params: Any, inner_optimizer_class: Any, **inner_optimizer_kargs: Any
) -> Any:
    """The inner optimizer, over all of `params`."""
    return inner_optimizer_class(parameters=params, **inner_optimizer_kargs)


def fused_allreduce_gradients(parameter_list: Iterable[Any], hcg: Any = None) -> None:
    """Average the gradients over all ranks, after a backward pass under `no_sync`."""
    for parameter in parameter_list if get_world_size() > 1 else ():
        if parameter.trainable and (gradient := parameter._grad_ivar()) is not None:
            all_reduce(gradient)
            gradient.scale_(1 / get_world_size())
