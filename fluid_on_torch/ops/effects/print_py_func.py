"""The ops that leave the graph for Python: `print` and `py_func`."""

from __future__ import annotations

import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.dtypes import from_numpy
from fluid_on_torch.core.places import place_of
from fluid_on_torch.core.tensors import LoDTensor
from fluid_on_torch.ops.schema import Ragged, Strings, op, unchanged

_TYPE_CODES = {torch.float32: "f", torch.float64: "d", torch.int32: "i", torch.int64: "l", torch.bool: "b"}
_times_printed: weakref.WeakKeyDictionary[Any, Counter[str]] = weakref.WeakKeyDictionary()


def _listed(numbers: Any) -> str:
    return "".join(f"{x:g}," if isinstance(x, float) else f"{x:d}," for x in numbers)


@op(
    "print",
    view_of=("In",),
    shape=lambda In: In,
    effect=True,
    grad_reads=(),
    ignore=("is_forward", "print_tensor_layout"),
)
def print_tensor(
    In: Ragged,
    *,
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
    operator: Any,
) -> Ragged:
    """In itself, printed with its first `summarize` values. So is its gradient. Each is printed `first_n` times."""
    counts = Counter() if operator is None else _times_printed.setdefault(operator, Counter())
    names = ("", "") if operator is None else (operator.input("In")[0], operator.output("Out")[0])

    def show(tensor: Tensor, name: str) -> None:
        counts[name] += 1
        if 0 < first_n < counts[name]:
            return
        values = tensor.detach().reshape(-1)[: None if summarize < 0 else summarize].tolist()
        levels = "".join(f"[ {_listed(level)} ]" for level in In.lod)
        lines = [
            f"{int(time.time())}\t{message}\tThe place is:{place_of(tensor.device)}",
            print_tensor_name and f"Tensor[{name}]",
            print_tensor_shape and f"\tshape: [{_listed(tensor.shape)}]",
            print_tensor_type and f"\tdtype: {_TYPE_CODES.get(tensor.dtype, tensor.dtype)}",
            print_tensor_lod and levels and f"\tLoD: [{levels}]",
            f"\tdata: {_listed(values)}",
        ]
        print(*filter(None, lines), sep="\n", flush=True)

    data = In.data
    if print_phase != "BACKWARD":
        show(data, names[0])
    if print_phase != "FORWARD" and data.requires_grad:
        data = data.view_as(data)
        data.register_hook(lambda gradient: show(gradient, f"{names[1]}@GRAD"))
    return Ragged(data, In.lod)


callables: list[Callable[..., Any]] = []
"""The functions of this process's `py_func` ops, which refer to them by position."""


def _call(index: int, arguments: list[Ragged | None], count: int, device: torch.device) -> list[Ragged]:
    """Call a function on copies of `arguments` as LoDTensors, and take `count` tensors or arrays from it."""
    if not 0 <= index < len(callables):
        raise ValueError("its Python function is not in this process: a py_func op can't be loaded from a file")
    returned = callables[index](*(a and LoDTensor.of(a.data.detach().to("cpu", copy=True), a.lod) for a in arguments))
    results = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    if count and len(results) != count:
        raise ValueError(f"the function must return {count} values, got {len(results)}")
    values = []
    for result in results[:count]:
        if result is not None and not isinstance(result, LoDTensor):
            result = LoDTensor.of(from_numpy(np.array(result, ndmin=1)))
        values.append(Ragged(None) if result is None else Ragged(result.data.to(device), result.offsets))
    return values


class _WithBackward(torch.autograd.Function):
    """Gives finished outputs the gradient that `backward` computes."""

    @staticmethod
    def forward(ctx: Any, backward: Callable[..., Any], outputs: list[Any], *inputs: Tensor) -> Any:
        ctx.backward_function = backward
        ctx.set_materialize_grads(False)
        return tuple(None if output is None else output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        found = ctx.backward_function(gradients)
        return None, None, *(gradient if needed else None for gradient, needed in zip(found, ctx.needs_input_grad[2:]))


@op("py_func", shape=unchanged, effect=True)
def py_func(
    X: list[Ragged],
    *,
    forward_callable_id: int = 0,
    backward_callable_id: int = -1,
    backward_skip_vars: Strings = (),
    device: torch.device,
    operator: Any,
) -> list[Ragged]:
    """Out = forward(*X). The gradients are backward(*X, *Out, *Out@GRAD), without the skipped variables."""
    names = operator._inputs.get("X", []) + operator._outputs.get("Out", [])
    outputs = _call(forward_callable_id, list(X), len(names) - len(X), device)
    if backward_callable_id < 0 or not any(x.data.requires_grad for x in X):
        return outputs
    kept: list[Any] = [value for name, value in zip(names, X + outputs) if name not in backward_skip_vars]

    def backward(gradients: list[Tensor | None]) -> list[Any]:
        arriving = [
            None if output.data is None else Ragged(torch.zeros_like(output.data) if g is None else g, output.lod)
            for g, output in zip(gradients, outputs)
        ]
        return [value.data for value in _call(backward_callable_id, kept + arriving, len(X), device)]

    tracked = _WithBackward.apply(backward, [output.data for output in outputs], *(x.data for x in X))
    return [Ragged(data, output.lod) for data, output in zip(tracked, outputs)]
