"""Which other tensors must lose a channel when a convolution loses a filter."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fluid_on_torch.framework import Operator, Program

Cuts = dict[tuple[str, int], set[int]]
"""The indices to remove, by variable name and axis."""

_KEEP_CHANNELS = """relu relu6 leaky_relu brelu elu selu gelu sigmoid hard_sigmoid tanh swish hard_swish softplus abs
    scale clip dropout assign cast sum pool2d pad2d bilinear_interp nearest_interp roi_align roi_pool batch_norm
    sync_batch_norm instance_norm affine_channel prelu"""
_PER_CHANNEL_SLOTS = ("Scale", "Bias", "Mean", "Variance", "Alpha")


class End(NamedTuple):
    """Where a tie holds a tensor: its channel c is the `repeat` indices of `axis` from `offset + c * repeat`."""

    name: str
    axis: int
    offset: int = 0
    repeat: int = 1


def _ties(op: Operator) -> Iterator[list[End]]:
    """The groups of the op's operands that have the same channels. The first of each has exactly those."""
    slots = op._inputs | op._outputs

    def ends(axis: int, *wanted: str) -> list[End]:
        return [End(name, axis) for slot in wanted for name in slots.get(slot, ())]

    def shape(name: str) -> tuple[int, ...]:
        return op.block._var_recursive(name).shape

    def flattened(slot: str, axis: int) -> list[End]:
        return [*ends(1, "X"), End(slots[slot][0], axis, repeat=math.prod(shape(slots["X"][0])[2:]))]

    if "NHWC" in (op._attrs.get("data_format"), op._attrs.get("data_layout")):
        return
    if op.type in ("conv2d", "depthwise_conv2d", "conv2d_transpose"):
        filters, groups = shape(slots["Filter"][0]), op.attr("groups")
        result_axis = int(op.type == "conv2d_transpose")
        if groups == 1:
            yield ends(1, "Input") + ends(1 - result_axis, "Filter")
            yield ends(1, "Output") + ends(result_axis, "Filter")
        elif filters[:2] == (groups, 1) and not result_axis:
            yield ends(1, "Input", "Output") + ends(0, "Filter")
    elif op.type == "mul" and op.attr("x_num_col_dims") == 1:
        yield flattened("Y", 0)
        yield ends(1, "Out", "Y")
    elif op.type in ("flatten", "flatten2") and op.attr("axis") == 1:
        yield flattened("Out", 1)
    elif op.type == "concat" and op.attr("axis") % len(shape(slots["Out"][0])) == 1:
        offset = 0
        for name in slots["X"]:
            yield [End(name, 1), End(slots["Out"][0], 1, offset)]
            offset += shape(name)[1]
    elif op.type.startswith("elementwise_"):
        x, y = shape(slots["X"][0]), shape(slots["Y"][0])
        axis = 1 - (len(x) - len(y) if op.attr("axis") < 0 else op.attr("axis"))
        if len(x) >= max(len(y), 2):
            yield ends(1, "Out", "X") + (ends(axis, "Y") if 0 <= axis < len(y) and y[axis] == x[1] else [])
    elif op.type == "concat" or op.type in _KEEP_CHANNELS.split():
        channels = shape(slots["X"][0])[1:2]
        candidates = ends(0, *_PER_CHANNEL_SLOTS) + ends(1, "Alpha")
        yield ends(1, "X", "Out", "Y") + [end for end in candidates if shape(end.name)[end.axis :][:1] == channels]


class Channels:
    """The ties of a Program's forward ops, and the `cuts` that follow from those asked for so far."""

    def __init__(self, program: Program) -> None:
        self.block = program.global_block()
        self.cuts: Cuts = defaultdict(set)
        self._ties: dict[tuple[str, int], list[tuple[End, list[End]]]] = defaultdict(list)
        self._untied: dict[str, str] = {}
        self._written: set[str] = set()
        for op in (op for op in self.block.ops if not (op._is_backward_op() or op._is_optimize_op())):
            ties = list(_ties(op))
            for tie in ties:
                for end in tie:
                    self._ties[end.name, end.axis].append((end, tie))
            tied = {end.name for tie in ties for end in tie}
            self._untied |= {name: op.type for name in (*op._reads(), *op._writes()) if name not in tied}
            self._written.update(op._writes())

    def cut(self, weight: str, filters: Iterable[int]) -> None:
        """Remove indices of the first axis of `weight`, and whatever goes with them."""
        waiting = [(weight, 0, {int(index) for index in filters})]
        while waiting:
            name, axis, indices = waiting.pop()
            if not (indices := indices - self.cuts[name, axis]):
                continue
            if name in self._untied:
                raise NotImplementedError(
                    f"can't prune {weight}: its channels reach a {self._untied[name]} op as {name}"
                )
            if name not in self._written and not self.block.var(name).persistable:
                raise ValueError(f"can't prune {weight}: its channels are those of the input {name}")
            self.cuts[name, axis] |= indices
            for here, tie in self._ties[name, axis]:
                count = self.block.var(tie[0].name).shape[tie[0].axis]
                channels = {(index - here.offset) // here.repeat for index in indices} & set(range(count))
                for end in tie:
                    spread = {end.offset + c * end.repeat + part for c in channels for part in range(end.repeat)}
                    waiting.append((end.name, end.axis, spread))

    def stored_cuts(self) -> Cuts:
        """The cuts of persistable variables."""
        return {key: indices for key, indices in self.cuts.items() if indices and self.block.var(key[0]).persistable}
