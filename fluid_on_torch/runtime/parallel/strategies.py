"""BuildStrategy and ExecutionStrategy. Most of their fields are speed hints, which lowering has no use for."""

from __future__ import annotations

import enum
from typing import Any


class _Settings:
    """Has exactly the fields of its class, so that a misspelt one is an error."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no field {name}")
        super().__setattr__(name, value)


class DeviceType(enum.IntEnum):
    """The values of the hint `ExecutionStrategy._use_device`."""

    CPU = 0
    CUDA = 1
    XPU = 2


class ExecutionStrategy(_Settings):
    """`num_iteration_per_run` and `_dry_run` take effect. The rest are hints."""

    num_iteration_per_run = 1
    _dry_run = False

    num_threads = 0
    num_iteration_per_drop_scope = 100
    use_cuda = True
    allow_op_delay = use_thread_barrier = use_experimental_executor = False
    _use_device: Any = None


class BuildStrategy(_Settings):
    """`gradient_scale_strategy`, `sync_batch_norm`, `async_mode` and `num_trainers` count. The rest are hints."""

    class ReduceStrategy(enum.IntEnum):
        AllReduce = 0
        Reduce = 1

    class GradientScaleStrategy(enum.IntEnum):
        """What the loss's own gradient is on each place: one over the number of places, one, or a feed."""

        CoeffNumDevice = 0
        One = 1
        Customized = 2

    gradient_scale_strategy = GradientScaleStrategy.CoeffNumDevice
    sync_batch_norm = False
    num_trainers = 1
    trainer_id = 0
    trainers_endpoints: Any = ()

    reduce_strategy = ReduceStrategy.AllReduce
    debug_graphviz_path = ""
    nccl_comm_num = 1
    hierarchical_allreduce_inter_nranks = 0
    mkldnn_enabled_op_types: Any = frozenset()
    memory_optimize = fuse_all_reduce_ops = fuse_broadcast_ops = fuse_all_optimizer_ops = None
    enable_inplace = remove_unnecessary_lock = enable_backward_optimizer_op_deps = True
    enable_sequential_execution = use_hierarchical_allreduce = is_distribution = async_mode = False
    fuse_elewise_add_act_ops = fuse_bn_act_ops = fuse_bn_add_act_ops = fuse_relu_depthwise_conv = False
    fuse_gemm_epilogue = enable_auto_fusion = enable_addto = cache_runtime_context = False
    fuse_adamw = fused_attention = fused_feedforward = sequential_run = False
    fix_op_run_order = allow_cuda_graph_capture = build_cinn_pass = False
