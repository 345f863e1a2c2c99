"""Estimates made from a Program alone: its memory, its commonest ops, its parameters and operations."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from fluid_on_torch.core.dtypes import TORCH, VarType
from fluid_on_torch.core.imports import random_untouched
from fluid_on_torch.framework import Program

__all__ = ["memory_usage", "op_freq_statistic"]

_ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "prelu")


def _ops_of(program: Program, function: str) -> list[Any]:
    if not isinstance(program, Program):
        raise TypeError(f"{function} takes a Program, got {type(program).__name__}")
    return list(program.global_block().ops)


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """(low, high, unit): the size of every tensor that the main block writes, plus 5% and plus 10%."""
    names = dict.fromkeys(name for op in _ops_of(program, "memory_usage") for name in op.output_arg_names)
    if batch_size <= 0:
        raise ValueError(f"memory_usage: batch_size must be positive, got {batch_size}")
    total = 0
    for variable in map(program.global_block().vars.get, names):
        if variable is not None and variable.type == VarType.LOD_TENSOR:
            if sum(size < 0 for size in variable.shape) > 1:
                raise ValueError(f"memory_usage: {variable.name} has several unknown sizes, {list(variable.shape)}")
            count = math.prod(-size * batch_size if size < 0 else size for size in variable.shape)
            total += count * TORCH[variable.dtype].itemsize
    power = (total > 1024) + (total > 1024**2)
    return total / 1024**power * 1.05, total / 1024**power * 1.1, ("B", "KB", "MB")[power]


def op_freq_statistic(program: Program) -> tuple[list[tuple[str, int]], list[tuple[str, int]]]:
    """How often each op type occurs in the main block, and each "producer->consumer" pair. The commonest come first."""
    ops = _ops_of(program, "op_freq_statistic")
    parameters = {parameter.name for parameter in program.global_block().all_parameters()}
    singles = Counter(op.type for op in ops if not parameters.issuperset(op.output_arg_names))
    pairs: Counter[str] = Counter()
    producers: dict[str, str] = {}
    for op in ops:
        pairs.update(f"{producers[name]}->{op.type}" for name in op.input_arg_names if name in producers)
        producers |= {name: op.type for name in op.output_arg_names if name not in parameters}
    return singles.most_common(), pairs.most_common()


def _cost(op: Any) -> tuple[Any, Any, int, int] | None:
    """One sample's input shape, output shape, parameters and floating-point operations, for the ops that count."""

    def shape(names: list[str]) -> tuple[int, ...]:
        return tuple(op.block._var_recursive(names[0]).shape)

    if op.type in ("conv2d", "depthwise_conv2d"):
        out, (filters, *kernel) = shape(op.output("Output"))[1:], shape(op.input("Filter"))
        each = math.prod(kernel) + bool(op.input("Bias"))
        return shape(op.input("Input"))[1:], out, filters * each, 2 * math.prod(out) * each
    if op.type not in ("pool2d", "mul", "batch_norm", *_ACTIVATIONS):
        return None
    x, out = shape(op.input("X"))[1:], shape(op.output("Y" if op.type == "batch_norm" else "Out"))[1:]
    if op.type == "pool2d":
        return x, out, 0, math.prod(out) * math.prod(op.attr("ksize"))
    if op.type == "mul":
        weights = math.prod(shape(op.input("Y")))
        return x, out, weights, weights
    if op.type == "batch_norm":
        return x, out, 2 * shape(op.input("Scale"))[0], 2 * math.prod(x)
    return x, out, math.prod(shape(op.input("Alpha"))) if op.type == "prelu" else 0, math.prod(x)


def summary(main_prog: Program) -> None:
    """Print each convolution's, product's, pooling's, batch norm's and activation's parameters and operations."""
    with random_untouched():
        from rich.console import Console
        from rich.table import Table

    rows = [(op.type, *cost) for block in main_prog.blocks for op in block.ops if (cost := _cost(op))]
    table = Table("No.", "TYPE", "INPUT", "OUTPUT", "PARAMs", "FLOPs")
    for index, row in enumerate(rows):
        table.add_row(*map(str, (index, *row)))
    Console(width=120).print(table)
    parameters, operations = sum(row[3] for row in rows), sum(row[4] for row in rows)
    print(f"Total PARAMs: {parameters}({parameters / 1e6:.4f}M)\nTotal FLOPs: {operations}({operations / 1e9:.2f}G)")
