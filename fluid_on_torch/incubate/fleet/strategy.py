"""`paddle.distributed.fleet.DistributedStrategy`, and what its switches do to an optimizer and its Program."""

from __future__ import annotations

import copy
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.contrib import mixed_precision, sparsity
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.framework import Program, default_main_program, emit, program_guard
from fluid_on_torch.incubate.transpiler import collective
from fluid_on_torch.optimizer import DGCMomentumOptimizer, LambOptimizer, LarsMomentumOptimizer, PipelineOptimizer
from fluid_on_torch.optimizer.base import Optimizer, Pairs
from fluid_on_torch.optimizer.wrappers import RecomputeOptimizer
from fluid_on_torch.runtime.parallel.multi_rank import synchronize_batch_norms
from fluid_on_torch.runtime.parallel.strategies import BuildStrategy, ExecutionStrategy


def _hints(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split())


_CONFIGS: dict[str, dict[str, Any]] = {
    "amp": {
        "init_loss_scaling": 32768.0,
        "incr_every_n_steps": 1000,
        "decr_every_n_nan_or_inf": 2,
        "incr_ratio": 2.0,
        "decr_ratio": 0.8,
        "use_dynamic_loss_scaling": True,
        "use_pure_fp16": False,
        "use_fp16_guard": True,
        "custom_white_list": [],
        "custom_black_list": [],
        "custom_black_varnames": [],
    },
    "recompute": {"checkpoints": [], **_hints("enable_offload checkpoint_shape")},
    "gradient_merge": {"k_steps": 1, "avg": True},
    "localsgd": {"k_steps": 1, "begin_step": 1},
    "lars": {"lars_coeff": 0.001, "lars_weight_decay": 0.0005, "epsilon": 0.0, "exclude_from_weight_decay": []},
    "lamb": {"lamb_weight_decay": 0.01, "exclude_from_weight_decay": []},
    "sharding": {
        "gradient_merge_acc_step": 1,
        "mp_degree": 1,
        "pp_degree": 1,
        **_hints("sharding_degree dp_degree hybrid_dp sharding_segment_strategy segment_broadcast_MB segment_anchors"),
        **_hints("optimize_offload optimize_cast fuse_broadcast_MB"),
    },
    "a_sync": {
        "k_steps": -1,
        **_hints("max_merge_var_num send_queue_size independent_recv_thread min_send_grad_num_before_recv"),
        **_hints("thread_pool_size send_wait_times runtime_split_send_recv launch_barrier"),
    },
    "dgc": {"rampup_begin_step": 0, "rampup_step": 1, "sparsity": [0.999]},
    "pipeline": {"accumulate_steps": 1, **_hints("micro_batch_size schedule_mode p2p_cache_shape")},
    "hybrid": {"dp_degree": -1, "mp_degree": 1, "pp_degree": 1, "sharding_degree": 1},
}
_FIELDS: dict[str, Any] = {
    **dict.fromkeys([*(_CONFIGS.keys() - {"hybrid"}), "asp", "sync_batch_norm"], False),
    "fuse_grad_size_in_MB": 32,
    **_hints("nccl_comm_num sync_nccl_allreduce use_hierarchical_allreduce hierarchical_allreduce_inter_nranks"),
    **_hints("fuse_all_reduce_ops fuse_grad_size_in_num fuse_grad_merge last_comm_group_size_MB"),
    **_hints("without_graph_optimization find_unused_parameters"),
    **_hints("cudnn_exhaustive_search conv_workspace_size_limit cudnn_batchnorm_spatial_persistent"),
}
_ABSENT = ("tensor_parallel", "adaptive_localsgd", "fp16_allreduce", "auto", "semi_auto", "elastic")


class DistributedStrategy:
    """Switches, such as `amp`, each with its settings, such as `amp_configs`. A dict changes only its own keys."""

    def __init__(self) -> None:
        vars(self).update(_FIELDS, **dict.fromkeys(_ABSENT, False))
        vars(self).update({f"{name}_configs": copy.deepcopy(settings) for name, settings in _CONFIGS.items()})
        vars(self).update(build_strategy=BuildStrategy(), execution_strategy=ExecutionStrategy())

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"DistributedStrategy has no field {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.removesuffix("_configs") in _ABSENT and value:
            raise UnsupportedError(f"DistributedStrategy.{name} is not implemented")
        if isinstance(current := getattr(self, name), dict):
            if unknown := sorted(set(value) - set(current)):
                raise UnsupportedError(f"DistributedStrategy.{name} takes {', '.join(current)}; got {unknown}")
            value = current | value
            if split := [key for key in ("mp_degree", "pp_degree") if value.get(key, 1) != 1]:
                raise UnsupportedError(f"DistributedStrategy.{name}: only a {split[0]} of 1 is implemented")
        vars(self)[name] = value

    def __repr__(self) -> str:
        chosen = {name: vars(self).get(f"{name}_configs", True) for name in _FIELDS if vars(self)[name] is True}
        return f"DistributedStrategy({chosen})"


class GradientMergeOptimizer(Optimizer):
    """Adds up the gradients of `k_steps` runs, and then updates with their mean or their sum."""

    def __init__(self, inner_optimizer: Any, k_steps: int = 1, avg: bool = True) -> None:
        if not isinstance(k_steps, int) or k_steps < 1:
            raise ValueError(f"gradient merge: k_steps must be a positive integer, got {k_steps!r}")
        self.inner_optimizer, self.k_steps, self.avg = inner_optimizer, k_steps, avg
        self._across_ranks = False

    def __getattr__(self, name: str) -> Any:
        if name == "inner_optimizer":
            raise AttributeError(name)
        return getattr(self.inner_optimizer, name)

    def backward(self, *args: Any, **kwargs: Any) -> Pairs:
        """The inner optimizer's."""
        return self.inner_optimizer.backward(*args, **kwargs)

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """Keep the gradients, and hand them to the inner optimizer when it is time."""
        program, totals = default_main_program(), []
        with program._optimized_guard([]):
            for param, grad in params_grads:
                name = f"{param.name}@GRAD@GradientMerge"
                totals.append(layers.create_global_var(param.shape, 0.0, grad.dtype, persistable=True, name=name))
                emit("sum", X=[totals[-1], grad], into={"Out": totals[-1]})
            is_due = collective.step_counter("gradient_merge_step") % self.k_steps == 0
            with layers.Switch() as switch, switch.case(is_due):
                merged = [layers.scale(total, 1 / self.k_steps if self.avg else 1.0) for total in totals]
                if self._across_ranks:
                    emit(collective.ALL_REDUCE, X=merged, into={"Out": merged})
                updates = self.inner_optimizer.apply_gradients([(p, g) for (p, _), g in zip(params_grads, merged)])
                for total in totals:
                    emit("fill_zeros_like", X=total, into={"Out": total})
        return updates


def _replaced(optimizer: Any, switch: str, settings: dict[str, Any], ranks: int) -> Any:
    """LARS or DGC in place of Momentum, or LAMB in place of Adam."""
    replaces = {"lars": "momentum", "dgc": "momentum", "lamb": "adam"}[switch]
    if getattr(optimizer, "type", None) != replaces:
        raise ValueError(f"DistributedStrategy.{switch} needs a {replaces} optimizer, got {type(optimizer).__name__}")
    shared = {"regularization": optimizer.regularization, "grad_clip": optimizer._grad_clip}
    shared["parameter_list"] = optimizer._parameter_list
    if switch == "lars":
        made: Any = LarsMomentumOptimizer(0.0, optimizer._momentum, **settings, **shared)
    elif switch == "dgc":
        shared |= {"use_nesterov": optimizer._use_nesterov, "num_trainers": ranks}
        made = DGCMomentumOptimizer(0.0, optimizer._momentum, **settings, **shared)
    else:
        moments, excluded = (
            (optimizer._beta1, optimizer._beta2, optimizer._epsilon),
            settings["exclude_from_weight_decay"],
        )
        shared["exclude_from_weight_decay_fn"] = lambda param: param.name.endswith(tuple(excluded))
        made = LambOptimizer(0.0, settings["lamb_weight_decay"], *moments, **shared)
    # The rate stays the first optimizer's, which the script may go on to schedule or set.
    made._create_global_learning_rate = optimizer._create_global_learning_rate
    made._global_learning_rate = optimizer._global_learning_rate
    return made


def wrap(optimizer: Any, strategy: DistributedStrategy, ranks: int) -> Any:
    """The optimizer inside all that the strategy adds. `ranks` is how many average their gradients."""
    for switch in ("lars", "lamb", "dgc"):
        if getattr(strategy, switch) and (switch != "dgc" or ranks > 1):  # Paddle leaves a lone rank uncompressed.
            optimizer = _replaced(optimizer, switch, getattr(strategy, f"{switch}_configs"), ranks)
    if strategy.recompute:
        if not strategy.recompute_configs["checkpoints"]:
            raise ValueError("DistributedStrategy.recompute needs recompute_configs = {'checkpoints': [...]}")
        optimizer = RecomputeOptimizer(optimizer)
        optimizer._set_checkpoints(strategy.recompute_configs["checkpoints"])
    if strategy.amp:
        settings = dict(strategy.amp_configs)
        lists = [settings.pop(f"custom_{kind}") for kind in ("white_list", "black_list", "black_varnames")]
        optimizer = mixed_precision.decorate(optimizer, mixed_precision.AutoMixedPrecisionLists(*lists), **settings)
    if strategy.pipeline:
        if ranks > 1 or merging(strategy):
            raise UnsupportedError("DistributedStrategy.pipeline is implemented for one rank, without gradient merge")
        optimizer = PipelineOptimizer(optimizer, num_microbatches=strategy.pipeline_configs["accumulate_steps"])
    if merge := merging(strategy):
        optimizer = GradientMergeOptimizer(optimizer, **merge)
        optimizer._across_ranks = ranks > 1 and not strategy.localsgd
    return sparsity.decorate(optimizer) if strategy.asp else optimizer


def merging(strategy: DistributedStrategy) -> dict[str, Any]:
    """The settings of gradient merge, or none."""
    if strategy.gradient_merge:
        return strategy.gradient_merge_configs
    steps = strategy.sharding_configs["gradient_merge_acc_step"] if strategy.sharding else 1
    return {"k_steps": steps} if steps > 1 else {}


def distribute(main: Program, startup: Program, strategy: DistributedStrategy, rank: int, ranks: int) -> Any:
    """Make a minimized Program one of several ranks'. With sharding, returns the names of this rank's state."""
    if strategy.localsgd and strategy.sharding:
        raise UnsupportedError("DistributedStrategy.localsgd can't be combined with sharding")
    with program_guard(main, startup):
        collective.broadcast_parameters(startup, main)
        if strategy.sync_batch_norm or strategy.build_strategy.sync_batch_norm:
            synchronize_batch_norms(main)
        if strategy.localsgd:
            collective.average_parameters(main, startup, *strategy.localsgd_configs.values())
        elif not merging(strategy):
            collective.average_gradients(main, bucket_bytes=int(strategy.fuse_grad_size_in_MB * 2**20))
        return collective.shard_updates(main, startup, rank, ranks) if strategy.sharding else None
