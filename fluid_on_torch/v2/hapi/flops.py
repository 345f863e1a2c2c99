"""`paddle.flops`: a count of the multiplications in one run of a network, by Paddle's rules."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.dygraph.nn import BatchNorm
from fluid_on_torch.framework import Program
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.v2 import nn
from fluid_on_torch.v2.hapi.summary import print_table, shapes_in, visiting
from fluid_on_torch.v2.tensor.creation import randn

__all__ = ["flops"]

Shape = Sequence[int]


def _convolving(layer: Any, x: Shape, y: Shape) -> int:
    return x[1] // layer._groups * math.prod(layer.weight.shape[2:]) + (layer.bias is not None)


def _pooling(layer: Any, x: Shape, y: Shape) -> int:
    return math.prod(before // after for before, after in zip(x[2:], y[2:])) + 1


def _classes(*patterns: str) -> list[type]:
    return [getattr(nn, pattern.format(rank)) for pattern in patterns for rank in (1, 2, 3)]


_PER_OUTPUT: dict[type, Callable[[Any, Shape, Shape], int]] = {
    **dict.fromkeys(_classes("Conv{}D", "Conv{}DTranspose"), _convolving),
    **dict.fromkeys(_classes("AdaptiveAvgPool{}D"), _pooling),
    **dict.fromkeys(_classes("AvgPool{}D", "LeakyReLU"), lambda *_: 1),
    **dict.fromkeys([*_classes("BatchNorm2D"), BatchNorm], lambda *_: 2),
    **dict.fromkeys(_classes("ReLU", "ReLU6", "Dropout"), lambda *_: 0),
    nn.Linear: lambda layer, *_: layer.weight.shape[0],
}
"""By a Layer's exact class: the work for each element of its output."""


def _of_layers(net: Layer, input_size: Any, custom_ops: Mapping[type, Any]) -> list[Any]:
    leaves, counts, last = [x for x in net.sublayers() if not list(x.children())], collections.Counter[int](), {}
    with visiting(net, leaves) as visits:
        net(randn(input_size))
    for layer, inputs, outputs in visits:
        x, y = (shapes_in(flatten(side)[0]) for side in (inputs, outputs))
        last[id(layer)] = layer.full_name(), x, y, sum(math.prod(own.shape) for own in layer.parameters())
        if type(layer) in custom_ops:  # Such a function adds to the Layer's `total_ops`.
            layer.total_ops = 0
            custom_ops[type(layer)](layer, inputs, outputs)
            counts[id(layer)] += int(layer.total_ops)
            del layer.total_ops
        elif type(layer) in _PER_OUTPUT:
            counts[id(layer)] += math.prod(y) * _PER_OUTPUT[type(layer)](layer, x, y)
    if unknown := {type(layer).__name__ for layer in leaves if type(layer) not in {*_PER_OUTPUT, *custom_ops}}:
        print(f"Counted as no work: {', '.join(sorted(unknown))}")
    return [(*row, counts[key]) for key, row in last.items()]


def _of_op(op: Any) -> int:
    """The work for one example."""

    def shape(slot: str) -> Shape:
        return op.block._var_recursive((op.input(slot) if slot in op.input_names else op.output(slot))[0]).shape

    def size(slot: str) -> int:
        return abs(math.prod(shape(slot)[1:]))

    if op.type in ("conv2d", "depthwise_conv2d"):
        return size("Output") * (size("Filter") + bool("Bias" in op.input_names and op.input("Bias")))
    if op.type == "pool2d":
        return size("Out") * _pooling(None, shape("X"), shape("Out"))
    if op.type in ("mul", "matmul"):
        return size("Out") * abs(shape("Y")[0])
    if op.type == "batch_norm":
        return 2 * size("Y")
    return size("X") if op.type.startswith("elementwise") else 0


def flops(net: Any, input_size: Any, custom_ops: Mapping[type, Any] | None = None, print_detail: bool = False) -> int:
    """The work of a Layer for an input of `input_size`, or that of a Program for one example.

    Args:
        custom_ops: By class, a function of (layer, inputs, output) that adds the call's work to `layer.total_ops`.
        print_detail: Prints a row for each Layer or op.
    """
    if isinstance(net, Program):
        head: Any = ("OP Type", "Flops")
        rows: list[Any] = [(op.type, work) for block in net.blocks for op in block.ops if (work := _of_op(op))]
    elif isinstance(net, Layer):
        head = ("Layer Name", "Input Shape", "Output Shape", "Params", "Flops")
        rows = _of_layers(net, input_size, custom_ops or {})
    else:
        raise TypeError(f"flops takes a Layer or a Program, got {type(net).__name__}")
    total = sum(row[-1] for row in rows)
    note = f"Total Flops: {total}" + (f"     Total Params: {sum(row[-2] for row in rows)}" if len(head) > 2 else "")
    print_table([head, *rows], [note]) if print_detail else print(note)
    return total
