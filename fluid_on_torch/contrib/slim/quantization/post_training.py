"""Quantizing a saved inference model, with no further training."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fluid_on_torch.contrib.slim.quantization import linear, operands, training
from fluid_on_torch.contrib.slim.quantization.calibration import ALGORITHMS, Range, covering
from fluid_on_torch.contrib.slim.quantization.editor import Editor, abs_max
from fluid_on_torch.contrib.slim.quantization.freezing import QuantizationFreezePass
from fluid_on_torch.contrib.slim.quantization.operands import USUAL_OPS, check_choice, check_ops
from fluid_on_torch.contrib.slim.quantization.training import BY_CHANNEL, WHOLE_TENSOR
from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.core.scope import Scope, global_scope, scope_guard
from fluid_on_torch.framework import Operator, Program
from fluid_on_torch.framework.graph import Graph, IrGraph
from fluid_on_torch.io.files import load_inference_model, save_inference_model
from fluid_on_torch.io.loaders.indexed import DataLoader
from fluid_on_torch.ops.quantization import top_level
from fluid_on_torch.runtime.executor import Executor

Reader = Callable[[], Iterable[Any]]


def _save(program: Program, scope: Scope, folder: Any, model_filename: str | None, params_filename: str | None) -> None:
    """Save a Program that was loaded as an inference model, with the same inputs and outputs."""
    targets = [program.global_block().var(name) for name in program.desc.get_fetch_target_names()]
    fed, executor = program.desc.get_feed_target_names(), Executor(CPUPlace())
    with scope_guard(scope):
        save_inference_model(folder, fed, targets, executor, program, model_filename, params_filename)


class PostTrainingQuantization:
    """Run a model on `batch_nums` batches, choose each activation's scale by `algo`, and freeze it.

    `min_max` only records ranges on the ops. No activation is kept, so `is_use_cache_file` and `cache_dir` have
    nothing to do.
    """

    def __init__(
        self,
        executor: Any = None,
        scope: Scope | None = None,
        model_dir: Any = None,
        model_filename: str | None = None,
        params_filename: str | None = None,
        batch_generator: Reader | None = None,
        sample_generator: Reader | None = None,
        batch_size: int = 10,
        batch_nums: int | None = None,
        algo: str = "KL",
        quantizable_op_type: Sequence[str] = USUAL_OPS,
        is_full_quantize: bool = False,
        activation_bits: int = 8,
        weight_bits: int = 8,
        activation_quantize_type: str = "range_abs_max",
        weight_quantize_type: str = BY_CHANNEL,
        is_use_cache_file: bool = False,
        cache_dir: str | None = "./temp_post_training",
        *,
        data_loader: Iterable[Any] | None = None,
        hist_percent: float = 0.99999,
        round_type: str = "round",
        learning_rate: float = 0.001,
        bias_correction: bool = False,
        onnx_format: bool = False,
        optimize_model: bool = False,
        skip_tensor_list: Sequence[str] | None = None,
    ) -> None:
        if executor is None or model_dir is None:
            raise AssertionError("PostTrainingQuantization needs an executor and a model_dir")
        if batch_generator is None and sample_generator is None and data_loader is None:
            raise AssertionError("PostTrainingQuantization needs a sample_generator, batch_generator or data_loader")
        if batch_size <= 0:
            raise AssertionError(f"batch_size must be positive, got {batch_size}")
        check_choice("round_type", round_type, ["round"], NotImplementedError)  # Only adaround has a learning_rate.
        check_choice("optimize_model", optimize_model, [False], NotImplementedError)
        supported = [*operands.weighted_ops(), *operands.unweighted_ops()]
        self._types = set(supported if is_full_quantize else check_ops(quantizable_op_type, supported))
        self._algo, self._hist_percent = check_choice("algo", algo, ALGORITHMS), hist_percent
        self._activations = check_choice("activation_quantize_type", activation_quantize_type, WHOLE_TENSOR)
        self._weights = check_choice("weight_quantize_type", weight_quantize_type, ("abs_max", BY_CHANNEL))
        self._executor, self._scope = executor, scope or global_scope()
        self._files = model_dir, executor, model_filename, params_filename
        self._samples, self._batches, self._data_loader = sample_generator, batch_generator, data_loader
        self._batch_size, self._batch_nums = batch_size, batch_nums
        self._activation_bits, self._weight_bits = activation_bits, weight_bits
        self._bias_correction, self._onnx_format = bias_correction, onnx_format
        self._skipped = set(skip_tensor_list or ())
        self._program: Program | None = None

    def _feeds(self, program: Program) -> Iterator[Any]:
        loader, place = self._data_loader, self._executor.place
        if loader is None:
            inputs = [program.global_block().var(name) for name in program.desc.get_feed_target_names()]
            made: Any = DataLoader.from_generator(inputs, capacity=4, iterable=True)
            if self._samples is not None:
                loader = made.set_sample_generator(self._samples, self._batch_size, drop_last=True, places=place)
            else:
                loader = made.set_batch_generator(self._batches, places=place)
        return itertools.islice(loader, self._batch_nums or None)

    def _calibrate(self, program: Program, names: list[str]) -> dict[str, Range]:
        ranges = {name: Range(self._algo, self._activation_bits, self._hist_percent) for name in names}
        probe, seen = program.clone(), []
        probe.global_block().ops = [op for op in probe.global_block().ops if op.type not in ("feed", "fetch")]

        def show(feed: Any, method: Callable[[Range, np.ndarray], None]) -> None:
            for name, value in zip(
                names, self._executor.run(probe, feed, names, scope=self._scope, return_numpy=False)
            ):
                if not np.isfinite(value := np.array(value)).all():
                    raise ValueError(f"{name} is not finite on the calibration data")
                method(ranges[name], value)

        twice = any(found.needs_counts for found in ranges.values())
        for feed in self._feeds(program):
            show(feed, Range.see)
            seen.append(feed if twice else None)
        if not seen:
            raise ValueError(
                f"the calibration data is empty, or holds fewer than batch_size={self._batch_size} samples"
            )
        for feed in seen if twice else ():
            show(feed, Range.count)
        return ranges

    def quantize(self) -> Program:
        """Load, calibrate and quantize the model, and return its Program. Its values are in the Scope."""
        with scope_guard(self._scope):
            program = load_inference_model(*self._files)[0]
        for op in program.global_block().ops:
            if not self._skipped.isdisjoint(op.input_arg_names):
                op._set_attr("op_namescope", "/skip_quant/")
        chosen = [op for op in program.global_block().ops if op.type in self._types]
        inputs = [name for op in chosen for name in operands.data_inputs(op) if not operands.is_weight(op, name)]
        outputs = [name for op in self._measured(program) for name in operands.data_outputs(op)]
        ranges = self._calibrate(program, list(dict.fromkeys(inputs + outputs)))
        thresholds = {name: found.threshold() for name, found in ranges.items()}
        if self._algo == "min_max":
            self._record_input_ranges(Editor(program.global_block(), self._scope, None, True), chosen, ranges)
        else:
            program = self._frozen(program, thresholds)
        for op in self._measured(program):
            for name in operands.data_outputs(op):
                if self._algo == "min_max":
                    training.mark(op, out_min=float(ranges[name].low), out_max=float(ranges[name].high))
                else:
                    training.set_threshold(op, name, thresholds[name])
            if op.type in self._types:
                op._set_attr("quantization_type", f"post_{self._algo.lower()}")
        self._program = program
        return program

    def _measured(self, program: Program) -> list[Operator]:
        types = self._types | operands.measured_ops()
        return [op for op in program.global_block().ops if op.type in types]

    def _record_input_ranges(self, editor: Editor, ops: list[Operator], ranges: dict[str, Range]) -> None:
        for op in ops:
            for name in operands.data_inputs(op):
                if name in ranges:
                    ends = float(ranges[name].low), float(ranges[name].high)
                else:
                    rows = (value := editor.load(name)).reshape(len(value), -1)
                    ends = rows.min(1).tolist(), rows.max(1).tolist()
                training.mark(op, **{f"{name}.min": ends[0], f"{name}.max": ends[1]})

    def _frozen(self, program: Program, thresholds: dict[str, float]) -> Program:
        graph, where = IrGraph(Graph(program.desc), for_test=True), (self._scope, self._executor.place)
        bits, onnx = (self._weight_bits, self._activation_bits), self._onnx_format
        weighted = [op_type for op_type in operands.weighted_ops() if op_type in self._types]
        others = [op_type for op_type in operands.unweighted_ops() if op_type in self._types]
        first = linear.QuantizationTransformPassV2 if onnx else training.QuantizationTransformPass
        second = linear.AddQuantDequantPassV2 if onnx else training.AddQuantDequantPass
        first(*where, *bits, self._activations, self._weights, quantizable_op_type=weighted).apply(graph)
        second(*where, quant_bits=self._activation_bits, quantizable_op_type=others).apply(graph)
        editor = Editor(graph.to_program().global_block(), *where, True)
        for op in editor.block.ops:
            slot = "Scale" if op.type == "quantize_linear" else "InScale"
            if slot in op._inputs and (name := op.input("X")[0]) in thresholds:
                scale = op.input(slot)[0]
                editor.store(scale, np.full_like(editor.load(scale), thresholds[name]))
        if onnx:
            linear.QuantWeightPass(*where, self._bias_correction, self._weight_bits).apply(graph)
        else:
            QuantizationFreezePass(*where, *bits, self._weights, bias_correction=self._bias_correction).apply(graph)
        return graph.to_program()

    def save_quantized_model(
        self, save_model_path: Any, model_filename: str | None = None, params_filename: str | None = None
    ) -> None:
        """Save what `quantize` made as an inference model."""
        if self._program is None:
            raise AssertionError("call quantize() before save_quantized_model()")
        _save(self._program, self._scope, save_model_path, model_filename, params_filename)


class WeightQuantization:
    """Shrink a saved model by storing its weights as integers, for an engine that expands them as it loads them."""

    _supported_quantizable_op_type = USUAL_OPS
    _supported_weight_quantize_type = [BY_CHANNEL, "abs_max"]

    def __init__(self, model_dir: Any, model_filename: str | None = None, params_filename: str | None = None) -> None:
        self._files = model_dir, Executor(CPUPlace()), model_filename, params_filename

    def quantize_weight_to_int(
        self,
        save_model_dir: Any,
        save_model_filename: str | None = None,
        save_params_filename: str | None = None,
        quantizable_op_type: Sequence[str] = ["conv2d", "mul"],
        weight_bits: int = 8,
        weight_quantize_type: str = BY_CHANNEL,
        generate_test_model: bool = False,
        threshold_rate: float = 0.0,
    ) -> None:
        """Write `quantized_model`, and with `generate_test_model` a `test_model` that has the same values as floats.

        With `abs_max`, the largest `threshold_rate` of each weight's magnitudes are clipped.
        """
        types = check_ops(quantizable_op_type, USUAL_OPS)
        integers = np.dtype(f"int{check_choice('weight_bits', weight_bits, (8, 16))}")
        check_choice("weight_quantize_type", weight_quantize_type, self._supported_weight_quantize_type)
        with scope_guard(scope := Scope()):
            program = load_inference_model(*self._files)[0]
        editor, found = Editor(program.global_block(), scope, None, True), {}
        for op in (op for block in program.blocks for op in block.ops if op.type in types):
            for name in (name for name in operands.data_inputs(op) if operands.is_weight(op, name)):
                if name not in found:
                    value = editor.load(name)
                    limit = abs_max(value, int(op.type == "mul") if weight_quantize_type == BY_CHANNEL else None)
                    if threshold_rate and weight_quantize_type == "abs_max":
                        counts = np.histogram(np.abs(value), 5000, (0, limit.item()))[0]
                        limit = limit * covering(counts, 1 - threshold_rate) / len(counts)
                    step = limit / top_level(weight_bits)
                    found[name] = np.round(np.clip(value, -limit, limit) / np.where(step, step, 1)), step
                op._set_attr("quantization_type", f"post_weight_{weight_quantize_type}")
                op._set_attr("quantize_weight_bits", weight_bits)
                op._set_attr(f"{name}_quant_scale", found[name][1].ravel().tolist())
        for folder in ("quantized_model", "test_model")[: 1 + bool(generate_test_model)]:
            for name, (levels, step) in found.items():
                editor.store(name, levels * step if folder == "test_model" else levels.astype(integers))
            _save(program, scope, os.path.join(save_model_dir, folder), save_model_filename, save_params_filename)
