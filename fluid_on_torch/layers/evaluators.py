"""`fluid.evaluator`: running measures whose counts are variables that the program itself adds to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch import layers
from fluid_on_torch.framework import Program, Value, program_guard, unique_name
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["ChunkEvaluator", "DetectionMAP", "EditDistance"]


def chunk_scores(inferred: Any, labelled: Any, correct: Any) -> tuple[Any, Any, Any]:
    """Precision, recall and F1 from counts of chunks. The first two are arrays if the counts are."""
    hits = float(np.asarray(correct).item())
    precision, recall = (hits / count if count else 0 for count in (inferred, labelled))
    return precision, recall, np.asarray(2 * precision * recall).item() / (precision + recall) if hits else 0


def _declared_in(program: Program, variables: Sequence[Any]) -> list[Any]:
    """The same persistable variables, as another program knows them."""
    create = program.current_block().create_var
    return [
        create(name=v.name, shape=v.shape, dtype=v.dtype, lod_level=v.lod_level, persistable=True) for v in variables
    ]


def _clear(variables: Sequence[Any], executor: Any, program: Program | None) -> None:
    program = Program() if program is None else program
    with program_guard(program):
        for variable in _declared_in(program, variables):
            layers.fill_constant(variable.shape, variable.dtype, 0, out=variable)
    executor.run(program)


class Evaluator:
    """Keeps its counts in `states`, and each batch's own results in `metrics`. Call `reset` before the first batch."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self.helper = LayerHelper(name, **kwargs)
        self.states: list[Any] = []
        self.metrics: list[Value] = []

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        """Set the counts to zero."""
        _clear(self.states, executor, reset_program)

    def eval(self, executor: Any, eval_program: Program | None = None) -> Any:
        """The measure, over the batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")

    def _create_state(self, suffix: str, dtype: str, shape: Sequence[int] | None) -> Any:
        if self.helper.main_program.current_block().idx:
            raise ValueError(f"{type(self).__name__} must be created outside any loop or branch")
        name = f"{unique_name.generate(self.helper.name)}_{suffix}"
        self.states.append(self.helper.create_variable(name=name, dtype=dtype, shape=shape, persistable=True))
        return self.states[-1]

    def _add_to_states(self, counts: Sequence[Value]) -> None:
        for state, count in zip(self.states, counts):
            layers.sums([state, count], out=state)


class ChunkEvaluator(Evaluator):
    """Precision, recall and F1 of tagged chunks. The arguments are those of `chunk_eval`."""

    def __init__(
        self,
        input: Value,
        label: Value,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: list[int] | None = None,
    ) -> None:
        super().__init__("chunk_eval")
        self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks = (
            self._create_state(f"num_{kind}_chunks", "int64", [1]) for kind in ("infer", "label", "correct")
        )
        results = layers.chunk_eval(input, label, chunk_scheme, num_chunk_types, excluded_chunk_types)
        self.metrics += results[:3]
        self._add_to_states(results[3:])

    def eval(self, executor: Any, eval_program: Program | None = None) -> tuple[np.ndarray, ...]:
        program = Program() if eval_program is None else eval_program
        totals = executor.run(program, fetch_list=_declared_in(program, self.states))
        scores = chunk_scores(*(total.item() for total in totals))
        return tuple(np.array([score], "float32") for score in scores)


class EditDistance(Evaluator):
    """The mean normalized edit distance, and the share of sequences with any error."""

    def __init__(self, input: Value, label: Value, ignored_tokens: list[int] | None = None, **kwargs: Any) -> None:
        super().__init__("edit_distance", **kwargs)
        self.total_distance = self._create_state("total_distance", "float32", [1])
        self.seq_num = self._create_state("seq_num", "int64", [1])
        self.instance_error = self._create_state("instance_error", "int64", [1])
        distances, count = layers.edit_distance(input, label, ignored_tokens=ignored_tokens)
        exact = layers.equal(distances, layers.fill_constant([1], "float32", 0.0))
        errors = layers.elementwise_sub(count, layers.reduce_sum(layers.cast(exact, "int64")))
        distance = layers.reduce_sum(distances)
        self._add_to_states([distance, count, errors])
        self.metrics += [distance, errors]

    def eval(self, executor: Any, eval_program: Program | None = None) -> tuple[np.ndarray, ...]:
        program = Program() if eval_program is None else eval_program
        with program_guard(program):
            distance, count, errors = (layers.cast(total, "float32") for total in _declared_in(program, self.states))
            means = [distance / count, errors / count]
        return tuple(executor.run(program, fetch_list=means))


class DetectionMAP(Evaluator):
    """The mean average precision of detections [M, 6], for each batch and since the last reset."""

    def __init__(
        self,
        input: Value,
        gt_label: Value,
        gt_box: Value,
        gt_difficult: Value | None = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        from fluid_on_torch.layers.detection.nms import detection_map

        super().__init__("map_eval")
        columns = [layers.cast(column, gt_box.dtype) for column in (gt_label, gt_difficult) if column is not None]
        truth = layers.concat([*columns, gt_box], axis=1)
        settings: dict[str, Any] = {
            "class_num": class_num,
            "background_label": background_label,
            "overlap_threshold": overlap_threshold,
            "evaluate_difficult": evaluate_difficult,
            "ap_version": ap_version,
        }
        self.cur_map = detection_map(input, truth, **settings)
        kinds = {"pos_count": "int32", "true_pos": "float32", "false_pos": "float32"}
        counts = [self._create_state(f"accum_{kind}", dtype, None) for kind, dtype in kinds.items()]
        self.has_state = self._create_state("has_state", "int32", [1])
        self.helper.set_variable_initializer(self.has_state, Constant(0))
        self.accum_map = detection_map(
            input, truth, has_state=self.has_state, input_states=counts, out_states=counts, **settings
        )
        layers.fill_constant([1], "int32", 1, out=self.has_state)

    def get_map_var(self) -> tuple[Value, Value]:
        """The variables to fetch: the batch's measure, and the running one."""
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        _clear([self.has_state], executor, reset_program)
