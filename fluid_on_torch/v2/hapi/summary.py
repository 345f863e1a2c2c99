"""`paddle.summary`: a table of a network's Layers, from one run of it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fluid_on_torch.dygraph.containers import LayerList, Sequential
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, mode
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.v2.nn.recurrent import RNNBase
from fluid_on_torch.v2.tensor.creation import rand

__all__ = ["summary"]


class Visit(NamedTuple):
    """One call of a Layer."""

    layer: Layer
    inputs: Any
    outputs: Any


@contextlib.contextmanager
def visiting(net: Layer, watched: Sequence[Layer]) -> Iterator[list[Visit]]:
    """A block in which the network evaluates, and the calls of some of its Layers are listed."""
    visits: list[Visit] = []
    with contextlib.ExitStack() as undo, torch.no_grad():
        for layer in watched:
            undo.callback(layer.register_forward_post_hook(lambda *call: visits.append(Visit(*call))).remove)
        if net.training and mode.eager:
            net.eval()
            undo.callback(net.train)
        yield visits


def shapes_in(nest: Any) -> Any:
    """The shapes of the tensors in a nest."""
    if isinstance(nest, (list, tuple)):
        return [shapes_in(item) for item in nest]
    return list(nest.shape) if isinstance(nest, Value) else []


def print_table(rows: Sequence[Sequence[Any]], notes: Sequence[str]) -> None:
    """Print rows under the first, and notes under those."""
    widths = [max(len(str(cell)) for cell in column) + 4 for column in zip(*rows)]
    head, *body = ("".join(f"{cell!s:^{width}}" for cell, width in zip(row, widths)) for row in rows)
    print("-" * len(head), head, "=" * len(head), *body, "=" * len(head), *notes, "-" * len(head), sep="\n")


def _example(size: Any, dtype: Any) -> Any:
    """Random inputs for a shape, an InputSpec or a nest of those. An unknown size is 1."""
    if isinstance(size, InputSpec):
        return _example(size.shape, size.dtype if dtype is None else dtype)
    size = (size,) if isinstance(size, int) else size
    if any(isinstance(item, (list, tuple, InputSpec)) for item in size):
        dtypes = dtype if isinstance(dtype, (list, tuple)) else [dtype] * len(size)
        return [_example(item, own) for item, own in zip(size, dtypes)]
    return rand([1 if n in (None, -1) else n for n in size]).astype(flatten(dtype)[0] or "float32")


def _count(parameters: Sequence[Value]) -> int:
    return sum(math.prod(parameter.shape) for parameter in parameters)


def summary(net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Print the shapes and parameters of each Layer that runs, and return "total_params" and "trainable_params".

    Args:
        input_size: A shape or an InputSpec, or a list with one for each of `forward`'s arguments.
        input: The one argument to run on, in the place of random ones.
    """
    if input_size is None and input is None:
        raise ValueError("summary needs input_size or input")
    watched = [x for x in net.sublayers() if isinstance(x, RNNBase) or not isinstance(x, (Sequential, LayerList))]
    with visiting(net, [net] if isinstance(net, RNNBase) else watched or [net]) as visits:
        arguments = _example(input_size, dtypes) if input is None else [input]
        net(*arguments) if isinstance(arguments, list) else net(arguments)
    rows: list[Any] = [("Layer (type)", "Input Shape", "Output Shape", "Param #")]
    parameters, activations = [], 0
    for layer, inputs, outputs in {id(visit.layer): visit for visit in visits}.values():
        own = layer.parameters(include_sublayers=False)
        number = int(layer.full_name().rpartition("_")[2]) + 1
        rows.append((f"{type(layer).__name__}-{number}", shapes_in(inputs), shapes_in(outputs), f"{_count(own):,}"))
        parameters += own
        activations += _count([x for x in flatten(outputs) if isinstance(x, Value)])
    total, trainable = _count(parameters), _count([x for x in parameters if x.trainable and not x.stop_gradient])
    counts = {"Total params": total, "Trainable params": trainable, "Non-trainable params": total - trainable}
    given = _count([x for x in flatten(arguments) if isinstance(x, Value)])
    sizes = {"Input size": given, "Forward/backward pass size": 2 * activations, "Params size": total}
    sizes["Estimated Total Size"] = sum(sizes.values())
    notes = [f"{label}: {count:,}" for label, count in counts.items()]
    print_table(rows, notes + [f"{label} (MB): {count * 4 / 2**20:.2f}" for label, count in sizes.items()])
    return {"total_params": total, "trainable_params": trainable}
