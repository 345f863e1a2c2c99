"""Quantization as a Compressor's strategy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.contrib.slim.context import Context, Strategy
from fluid_on_torch.contrib.slim.quantization.freezing import (
    ConvertToInt8Pass,
    QuantizationFreezePass,
    TransformForMobilePass,
)
from fluid_on_torch.contrib.slim.quantization.training import QuantizationTransformPass
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.framework.graph import Graph, IrGraph
from fluid_on_torch.io.files import save_inference_model
from fluid_on_torch.runtime.executor import Executor


class QuantizationStrategy(Strategy):
    """Train with simulated quantization from `start_epoch`. After `end_epoch`, freeze the model and save it."""

    def __init__(
        self,
        start_epoch: int = 0,
        end_epoch: int = 0,
        float_model_save_path: Any = None,
        mobile_model_save_path: Any = None,
        int8_model_save_path: Any = None,
        activation_bits: int = 8,
        weight_bits: int = 8,
        activation_quantize_type: str = "abs_max",
        weight_quantize_type: str = "abs_max",
        save_in_nodes: Sequence[str] | None = None,
        save_out_nodes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(start_epoch, end_epoch)
        self.float_model_save_path, self.int8_model_save_path = float_model_save_path, int8_model_save_path
        self.mobile_model_save_path = mobile_model_save_path
        self.activation_bits, self.weight_bits = activation_bits, weight_bits
        self.activation_quantize_type, self.weight_quantize_type = activation_quantize_type, weight_quantize_type
        self.save_in_nodes, self.save_out_nodes = save_in_nodes, save_out_nodes

    def _begin(self, context: Context) -> None:
        settings = self.weight_bits, self.activation_bits, self.activation_quantize_type, self.weight_quantize_type
        transform = QuantizationTransformPass(context.scope, context.place, *settings)
        for wrapper, for_test in ((context.optimize_graph, False), (context.eval_graph, True)):
            wrapper.program = transform.apply(IrGraph(Graph(wrapper.program.desc), for_test)).to_program()

    def restore_from_checkpoint(self, context: Context) -> None:
        if context.epoch_id > self.start_epoch:
            self._begin(context)

    def on_epoch_begin(self, context: Context) -> None:
        if context.epoch_id == self.start_epoch:
            self._begin(context)

    def on_epoch_end(self, context: Context) -> None:
        if context.epoch_id != self.end_epoch:
            return
        wrapper, scope, is_last = context.eval_graph, context.scope, context.epoch_id + 1 >= context.epoch
        if not is_last:  # Training goes on, with the real weights.
            scope = Scope()
            for name in wrapper.persistables:
                if (value := context.scope.value(name)) is not None:
                    scope.store(name, value.clone())
        graph, where = IrGraph(Graph(wrapper.program.desc), for_test=True), (scope, context.place)
        QuantizationFreezePass(*where, self.weight_bits, self.activation_bits, self.weight_quantize_type).apply(graph)
        if is_last:
            wrapper.program = graph.to_program()

        def save(path: Any) -> None:
            program, fed = graph.to_program(), self.save_in_nodes or list(wrapper.in_nodes.values())
            targets = [program.global_block().var(name) for name in self.save_out_nodes or wrapper.out_nodes.values()]
            with scope_guard(scope):
                save_inference_model(path, fed, targets, Executor(context.place), program, "model", "weights")

        if self.float_model_save_path:
            save(self.float_model_save_path)
        if self.int8_model_save_path or self.mobile_model_save_path:
            ConvertToInt8Pass(*where).apply(graph)
        if self.int8_model_save_path:
            save(self.int8_model_save_path)
        if self.mobile_model_save_path:
            TransformForMobilePass().apply(graph)
            save(self.mobile_model_save_path)
