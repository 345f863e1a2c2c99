"""The rest of `fluid.core`: what Paddle's C++ library says about itself and its ops."""

from __future__ import annotations

from typing import Any

import torch

from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.core.names import EMPTY, GRAD, as_text
from fluid_on_torch.core.places import is_compiled_with_cuda
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.framework import Operator, OpRole
from fluid_on_torch.framework.backward.grad_ops import named_by_grad_op
from fluid_on_torch.framework.ir.program import Program
from fluid_on_torch.ops.schema import registry


class op_proto_and_checker_maker:
    """The names of the attributes that label every op."""

    OpRole = OpRole
    kOpRoleAttrName = staticmethod(lambda: "op_role")
    kOpRoleVarAttrName = staticmethod(lambda: "op_role_var")
    kOpNameScopeAttrName = staticmethod(lambda: "op_namescope")
    kOpCreationCallstackAttrName = staticmethod(lambda: "op_callstack")
    kOpDeviceAttrName = staticmethod(lambda: "op_device")


def globals() -> dict[str, Any]:
    """The flags, to read and to set."""
    return FLAGS


def _set_eager_deletion_mode(threshold_gb: float, fraction: float, fast: bool) -> None:
    """Set the three flags that tune when Paddle frees memory."""
    names = ("eager_delete_tensor_gb", "memory_fraction_of_eager_deletion", "fast_eager_deletion_mode")
    FLAGS.update({f"FLAGS_{name}": value for name, value in zip(names, (threshold_gb, fraction, fast))})


def set_num_threads(count: int) -> None:
    torch.set_num_threads(count)


def from_dlpack(capsule: Any) -> LoDTensor:
    return LoDTensor.of(torch.from_dlpack(capsule))


def get_op_attrs_default_value(op_type: str | bytes) -> dict[str, Any]:
    """The default of each attribute that has one."""
    attributes = registry.lookup(as_text(op_type)).attributes
    return {name: a.default for name, a in attributes.items() if a.default not in (None, registry.REQUIRED)}


def save_op_compatible_info(desc: Any) -> None:
    """Have a ProgramDesc, when it is serialized, say which of its ops a Paddle before 1.6 can't run."""
    desc._lists_required_versions = True


def set_feed_variable(scope: Scope, tensor: LoDTensor, name: str, index: int) -> None:
    """Put a tensor at `index` of the list that a Scope holds under `name`."""
    held = scope.var(name).get_fetch_list()
    held.extend(LoDTensor() for _ in range(index + 1 - len(held)))
    held[index] = tensor


def get_fetch_variable(scope: Scope, name: str, index: int) -> LoDTensor:
    """An item of such a list."""
    if (variable := scope.find_var(name)) is None or index >= len(variable.get_fetch_list()):
        raise InvalidArgumentError(f"the Scope has no item {index} under {name}: Executor.run returns what it fetches")
    return variable.get_fetch_list()[index]


def grad_var_suffix() -> str:
    return GRAD


def empty_var_name() -> str:
    return EMPTY


kGradVarSuffix, kEmptyVarName = grad_var_suffix, empty_var_name


def _never(*_: Any) -> bool:
    return False


is_compiled_with_mkldnn = is_compiled_with_ngraph = is_compiled_with_brpc = _never
is_compiled_with_xpu = is_compiled_with_npu = is_compiled_with_rocm = is_compiled_with_mlu = _never
is_compiled_with_ipu = is_compiled_with_cinn = _never
has_infer_inplace = _never
"""No kernel here overwrites its input."""


def is_compiled_with_dist() -> bool:
    return True


def is_float16_supported(place: Any) -> bool:
    return True


def op_support_gpu(op_type: str) -> bool:
    """Every kernel runs on a GPU, if there is one."""
    return is_compiled_with_cuda() and registry.is_supported(op_type)


def has_grad_op_maker(op_type: str) -> bool:
    """Whether the op has a gradient."""
    definition = registry.find(op_type)
    return definition is not None and bool(definition.grad)


has_non_empty_grad_op_maker = has_grad_op_maker


def _get_all_register_op_kernels() -> dict[str, list[str]]:
    return {op_type: ["torch"] for op_type in registry.all_ops()}


def get_grad_op_desc(op_desc: Any, no_grad_set: Any, grad_sub_block: Any) -> tuple[list[Any], dict[str, str]]:
    """The grad op of one op, not yet in any block, and the forward name of each gradient that it mentions."""
    forward = op_desc.op
    if not has_grad_op_maker(forward.type):
        return [], {}
    op = Operator(Program().global_block())
    op._copy_from(forward)
    op._type, op._forward_identity, op._identity = forward.type + registry.GRAD_SUFFIX, forward._identity, id(op)
    op._inputs = named_by_grad_op(forward, forward._inputs)
    op._inputs |= {slot + GRAD: [name + GRAD for name in forward._outputs[slot]] for slot in list(forward._outputs)[:1]}
    op._outputs = {
        slot + GRAD: [EMPTY if name + GRAD in no_grad_set else name + GRAD for name in names]
        for slot, names in forward._inputs.items()
        if names and forward._definition.differentiates(slot)
    }
    gradients = [name for name in (*op.input_arg_names, *op.output_arg_names) if name.endswith(GRAD)]
    return [op.desc], {name: name.removesuffix(GRAD) for name in gradients}
