"""Distillation: losses that draw a student's features towards a teacher's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.contrib.slim.context import Context, Strategy
from fluid_on_torch.contrib.slim.graph import GraphWrapper
from fluid_on_torch.framework import program_guard

__all__ = ["DistillationStrategy", "FSPDistiller", "L2Distiller", "SoftLabelDistiller"]

_PLAIN_GRAPH = "distillation_backup_optimize_graph"


def _mean_square(student: Any, teacher: Any) -> Any:
    return layers.reduce_mean(layers.square(student - teacher))


class _Distiller:
    distillation_loss_weight: float

    def _loss(self, variable: Any) -> tuple[str, Any]:
        """The name to show and the loss, given a function from names to Variables."""
        raise NotImplementedError

    def distiller_loss(self, graph: GraphWrapper) -> GraphWrapper:
        """Add this loss, weighted, to the output "loss" of a graph that holds both networks."""
        variable = graph.program.global_block().var
        with program_guard(graph.program):
            label, loss = self._loss(variable)
            weighted = loss * self.distillation_loss_weight
            total = weighted + (variable(graph.out_nodes["loss"]) if "loss" in graph.out_nodes else 0)
        graph.out_nodes.update({"loss": total.name, label: weighted.name})
        return graph


class L2Distiller(_Distiller):
    """The mean squared difference of two feature maps."""

    def __init__(self, student_feature_map: str, teacher_feature_map: str, distillation_loss_weight: float = 1) -> None:
        self.student_feature_map, self.teacher_feature_map = student_feature_map, teacher_feature_map
        self.distillation_loss_weight = distillation_loss_weight

    def _loss(self, variable: Any) -> tuple[str, Any]:
        student, teacher = self.student_feature_map, self.teacher_feature_map
        return f"l2loss_{student}_{teacher}", _mean_square(variable(student), variable(teacher))


class FSPDistiller(_Distiller):
    """The mean squared difference of the `fsp_matrix` of pairs of feature maps, summed over the pairs."""

    def __init__(
        self,
        student_pairs: Sequence[Sequence[str]],
        teacher_pairs: Sequence[Sequence[str]],
        distillation_loss_weight: float = 1,
    ) -> None:
        if len(student_pairs) != len(teacher_pairs):
            raise ValueError(f"got {len(student_pairs)} student_pairs and {len(teacher_pairs)} teacher_pairs")
        self.student_pairs, self.teacher_pairs = student_pairs, teacher_pairs
        self.distillation_loss_weight = distillation_loss_weight

    def _loss(self, variable: Any) -> tuple[str, Any]:
        losses = [
            _mean_square(*(layers.fsp_matrix(*map(variable, pair)) for pair in pairs))
            for pairs in zip(self.student_pairs, self.teacher_pairs)
        ]
        return "fsp_distillation_loss", layers.sum(losses)


class SoftLabelDistiller(_Distiller):
    """The cross entropy between the softmaxes of two sets of logits, each divided by its temperature."""

    def __init__(
        self,
        student_feature_map: str | None = None,
        teacher_feature_map: str | None = None,
        student_temperature: float = 1.0,
        teacher_temperature: float = 1.0,
        distillation_loss_weight: float = 1,
    ) -> None:
        self.student_feature_map, self.teacher_feature_map = student_feature_map, teacher_feature_map
        self.student_temperature, self.teacher_temperature = student_temperature, teacher_temperature
        self.distillation_loss_weight = distillation_loss_weight

    def _loss(self, variable: Any) -> tuple[str, Any]:
        guess = layers.softmax(variable(self.student_feature_map) / self.student_temperature)
        target = layers.softmax(variable(self.teacher_feature_map) / self.teacher_temperature)
        target.stop_gradient = True
        loss = layers.reduce_mean(layers.cross_entropy(guess, target, soft_label=True))
        return f"soft_label_loss_{self.student_feature_map}_{self.teacher_feature_map}", loss


class DistillationStrategy(Strategy):
    """From `start_epoch` until `end_epoch`, train on the distillers' losses too, with `distiller_optimizer`."""

    def __init__(self, distillers: Sequence[Any] | None = None, start_epoch: int = 0, end_epoch: int = 0) -> None:
        super().__init__(start_epoch, end_epoch)
        self.distillers = distillers or []

    def _begin(self, context: Context) -> None:
        if not context.teacher_graphs or context.distiller_optimizer is None:
            raise ValueError("DistillationStrategy needs the Compressor's teacher_programs and distiller_optimizer")
        graph = context.train_graph.clone()
        for teacher in context.teacher_graphs:
            for variable in teacher.program.list_vars():
                variable.stop_gradient = True
            graph.merge(teacher)
        if "loss" in graph.out_nodes:
            graph.out_nodes["student_loss"] = graph.out_nodes["loss"]
        for distiller in self.distillers:
            graph = distiller.distiller_loss(graph)
        context.distiller_optimizer._name = "distillation_optimizer"
        graph._minimize(context.distiller_optimizer, graph.out_nodes["loss"], context.place, context.scope)
        context.put(_PLAIN_GRAPH, context.optimize_graph)
        context.optimize_graph = graph

    def restore_from_checkpoint(self, context: Context) -> None:
        if self.start_epoch < context.epoch_id < self.end_epoch:
            self._begin(context)

    def on_epoch_begin(self, context: Context) -> None:
        if context.epoch_id == self.start_epoch:
            self._begin(context)

    def on_epoch_end(self, context: Context) -> None:
        if context.epoch_id == self.end_epoch - 1:
            context.optimize_graph = context.k_v.pop(_PLAIN_GRAPH, context.optimize_graph)
