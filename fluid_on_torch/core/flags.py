"""Paddle's FLAGS_* settings, read from the environment at start.

`check_nan_inf`, `retain_grad_for_all_tensor`, `selected_gpus`, `cudnn_deterministic` and `cudnn_exhaustive_search` take
effect. The others tune Paddle's allocators and kernels, never its results, so they are kept but change nothing.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import numerics

_DEFAULTS: dict[str, Any] = {
    "check_nan_inf": False,
    "retain_grad_for_all_tensor": False,
    "selected_gpus": "",
    "allocator_strategy": "auto_growth",
    "benchmark": False,
    "conv_workspace_size_limit": 512,
    "cpu_deterministic": False,
    "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_deterministic": False,
    "cudnn_exhaustive_search": False,
    "eager_delete_scope": True,
    "eager_delete_tensor_gb": 0.0,
    "enable_parallel_graph": False,
    "enable_unused_var_check": False,
    "fast_eager_deletion_mode": True,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_gpu_memory_to_use": 0.92,
    "free_idle_chunk": False,
    "free_when_no_cache_hit": False,
    "fuse_parameter_groups_size": 1,
    "fuse_parameter_memory_size": -1.0,
    "gpu_memory_limit_mb": 0,
    "init_allocated_mem": False,
    "initial_cpu_memory_in_mb": 500,
    "inner_op_parallelism": 0,
    "max_inplace_grad_add": 0,
    "memory_fraction_of_eager_deletion": 1.0,
    "paddle_num_threads": 1,
    "sort_sum_gradient": False,
    "sync_nccl_allreduce": True,
    "tracer_profile_fname": "",
    "use_mkldnn": False,
    "use_ngraph": False,
    "use_pinned_memory": True,
    "use_system_allocator": False,
}


def _from_environment(name: str, default: Any) -> Any:
    text = os.environ.get(name)
    if not text:
        return default
    if isinstance(default, bool):
        return text.lower() in ("1", "true", "t", "yes", "y", "on")
    try:
        return text if isinstance(default, str) else type(default)(float(text))
    except ValueError:
        raise ValueError(f"the environment variable {name} must be a number, got {text!r}") from None


FLAGS: dict[str, Any] = {f"FLAGS_{key}": _from_environment(f"FLAGS_{key}", value) for key, value in _DEFAULTS.items()}


def _apply_cudnn_flags() -> None:
    numerics.choose_cudnn_algorithms(
        bool(FLAGS["FLAGS_cudnn_deterministic"]), bool(FLAGS["FLAGS_cudnn_exhaustive_search"])
    )


if FLAGS["FLAGS_cudnn_deterministic"] or FLAGS["FLAGS_cudnn_exhaustive_search"]:
    _apply_cudnn_flags()


def _known(name: str) -> str:
    if name not in FLAGS:
        raise ValueError(f"there is no flag {name!r}")
    return name


def set_flags(flags: dict[str, Any]) -> None:
    """Set flags by their full names, such as {"FLAGS_check_nan_inf": True}."""
    if not isinstance(flags, dict):
        raise TypeError(f"set_flags takes a dict, got {type(flags).__name__}")
    FLAGS.update({_known(name): value for name, value in flags.items()})
    if any(name.startswith("FLAGS_cudnn_") for name in flags):
        _apply_cudnn_flags()


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or several, by name."""
    if not isinstance(flags, (str, list, tuple)):
        raise TypeError(f"get_flags takes a name or a list of names, got {type(flags).__name__}")
    return {name: FLAGS[_known(name)] for name in ([flags] if isinstance(flags, str) else flags)}
