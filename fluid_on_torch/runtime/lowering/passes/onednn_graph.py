"""A predictor's run of convolutions as one graph of oneDNN's, which keeps its own layout from end to end.

Called one by one, each convolution looks its kernel up again and writes channels-last memory, which costs a small
network a tenth of its time or more. Torch reaches oneDNN's graphs only through TorchScript, and only for fixed shapes.
Where that is missing or gives other values, and for later shapes, the steps run one by one.
"""

from __future__ import annotations

import itertools
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.torch_private import has_modes
from fluid_on_torch.ops.utils.conv_geometry import channels_last
from fluid_on_torch.runtime.lowering.passes.inference import PrepackedConvolution
from fluid_on_torch.runtime.lowering.passes.patterns import as_module, rank
from fluid_on_torch.runtime.lowering.replay import recorder
from fluid_on_torch.runtime.lowering.steps import Node, Step, count_reads, mapped

LEAST_CONVOLUTIONS = 8
MOST_SHAPES = 2
"""Each takes some tenths of a second to compile, and holds the weights once more."""
_WARM_UP_RUNS = 3
_switching = threading.Lock()


def _traced(function: Callable[..., Any], values: Sequence[Tensor]) -> Any:
    """`function` as TorchScript whose ops oneDNN has fused. The switch for that is the process's, so it is put back."""
    with _switching, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        was_enabled = torch.jit.onednn_fusion_enabled()
        torch.jit.enable_onednn_fusion(True)
        try:
            traced = torch.jit.trace(function, tuple(values), check_trace=False)
            for _ in range(_WARM_UP_RUNS):
                traced(*values)
            return traced if "oneDNNFusionGroup" in str(torch.jit.last_executed_optimized_graph()) else None
        finally:
            torch.jit.enable_onednn_fusion(was_enabled)


class _Graph:
    def __init__(self, steps: list[Step], reads: Counter[Node]) -> None:
        self.__name__, self._steps = "onednn_graph", steps
        self.inputs, self.outputs, self.plain = as_module(steps, reads)
        self._by_shape: dict[Any, Any] = {}

    def _with_public_ops(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = dict(zip(self.inputs, inputs))
        for step in self._steps:
            kernel = step.kernel.unpacked if isinstance(step.kernel, PrepackedConvolution) else step.kernel
            operands = [mapped(values.__getitem__, operand) for operand in step.inputs.values()]
            (result,) = step.writes()
            values[result] = operands[0] if kernel is channels_last else kernel(*operands, **step.keywords)
        return tuple(values[node] for node in self.outputs)

    def _compiled(self, values: list[Tensor]) -> Any:
        expected, copies = self.plain(None, *values), [value.clone() for value in values]
        try:
            if traced := _traced(self._with_public_ops, copies):
                for ours, theirs in zip(traced(*copies), expected):
                    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * float(theirs.abs().max()))
        except Exception:
            return None
        return traced if all(map(torch.equal, copies, values)) else None  # oneDNN may add onto a residual in place.

    def __call__(self, values: list[Tensor]) -> Sequence[Tensor]:
        recorder.refuse("oneDNN's graph runs past the dispatcher")
        shapes = tuple([(value.shape, value.stride(), value.dtype) for value in values])
        with torch.no_grad():
            # While a run is being recorded, as the first is under `--compile`, oneDNN fuses nothing.
            if shapes not in self._by_shape and len(self._by_shape) < MOST_SHAPES and not has_modes():
                self._by_shape[shapes] = self._compiled(values)
            traced = self._by_shape.get(shapes)
            return self.plain(None, *values) if traced is None else traced(*values)


def _belongs(step: Step) -> bool:
    if step.type in ("elementwise_add", "relu"):
        return all(rank(node) == 4 for node in step.reads())
    return step.kernel is channels_last or isinstance(step.kernel, PrepackedConvolution)


def form_graphs(steps: list[Step]) -> list[Step]:
    """Convolutions with the sums and ReLUs of their residual connections."""
    reads, result = count_reads(steps), list[Step]()
    for belongs, run in itertools.groupby(steps, _belongs):
        members = list(run)
        if belongs and sum(isinstance(step.kernel, PrepackedConvolution) for step in members) >= LEAST_CONVOLUTIONS:
            graph = _Graph(members, reads)
            members = [Step(graph, {"X": graph.inputs}, {"Out": graph.outputs}).adopt_outputs()]
        result += members
    return result
