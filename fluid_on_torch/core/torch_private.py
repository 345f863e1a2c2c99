"""The calls into torch that it doesn't promise to keep. Each exists in torch 2.6 and in 2.13.

Not here are the `torch._foreach_*` functions, which torch documents, and the private attributes of tensors and ops.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

_torch: Any = torch

run_backward = _torch.autograd.Variable._execution_engine.run_backward
"""Where torch.autograd.grad and backward end, after checks that import SymPy (a second) and cost 30 µs a step."""

set_grad_enabled = _torch._C._set_grad_enabled
is_alias_of = _torch._C._is_alias_of
mse_loss = _torch._C._nn.mse_loss
fused_sgd_, fused_adam_, fused_adagrad_ = _torch._fused_sgd_, _torch._fused_adam_, _torch._fused_adagrad_

onednn = _torch.ops.mkldnn
"""The ops through which Inductor reaches oneDNN. They exist only if `torch.backends.mkldnn.is_available()`."""

is_autocasting = _torch._C._is_any_autocast_enabled
autocast_suspended = _torch._C._DisableAutocast
"""`torch.autocast(enabled=False)` for every device at once, in a tenth of the time."""

autograd_skipped = _torch._C._AutoDispatchBelowADInplaceOrView
"""Inside, calls go straight to their kernels, as in inference mode, but their results are ordinary tensors."""

dispatch_modes = _torch.utils._python_dispatch._get_current_dispatch_mode_stack
sequence_packers = {_torch._pack_padded_sequence, _torch._pad_packed_sequence}

torch_functions_suspended = _torch._C.DisableTorchFunction

reshaped_temporary = _torch.ops.aten._unsafe_view.default
"""`view` of a tensor that nothing else holds. The result doesn't count as a view, so it may be written in place."""

weak_tensor = _torch._C._WeakTensorRef
"""A reference that lets the data go, but keeps the tensor's `_cdata` from being used again."""


def inductor_compile(module: torch.fx.GraphModule, examples: list[Tensor], options: dict[str, Any]) -> Any:
    """Compile a graph of ATen calls, with no Dynamo in front. Inductor takes seconds to import."""
    from torch import _inductor

    return _inductor.compile(module, [*examples], options)


def has_modes() -> bool:
    """Whether a TorchDispatchMode or a TorchFunctionMode is watching this thread's calls."""
    return bool(_torch._C._len_torch_dispatch_stack() or _torch._C._is_torch_function_mode_enabled())


@functools.cache
def has_autocast_rules(device: torch.device) -> bool:
    """`torch.amp.is_autocast_available` says yes for every backend from outside torch, with rules or without."""
    if device.type == _torch._C._get_privateuse1_backend_name():
        return _torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "AutocastPrivateUse1")
    return torch.amp.is_autocast_available(device.type)


def batch_norm_with_statistics(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    """`torch.native_batch_norm` for training, through cuDNN where that applies. F.batch_norm hides the statistics."""
    use_cudnn = torch.backends.cudnn.enabled
    return _torch._batch_norm_impl_index(x, scale, bias, None, None, True, 0.0, epsilon, use_cudnn)[:3]


def found_overflow(scaler: torch.amp.GradScaler, optimizer: Any) -> bool:
    """What `scaler.unscale_(optimizer)` found. Torch tells only by skipping the step."""
    return any(flag.item() for flag in scaler._found_inf_per_device(optimizer).values())
