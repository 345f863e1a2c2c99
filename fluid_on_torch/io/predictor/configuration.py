"""Which model a predictor runs, and where. Most of Paddle's other settings choose among its engines and passes, and
are only remembered here."""

from __future__ import annotations

import copy
import enum
import os
import warnings
from collections.abc import Iterable
from typing import Any

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.serialization.atomic import PathLike


class Precision(enum.IntEnum):
    """What an engine may compute in."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class NativeConfig:
    """Set `model_dir`, or else `prog_file` and `param_file`."""

    def __init__(self) -> None:
        self.model_dir: Any = ""
        self.prog_file: Any = ""
        self.param_file: Any = ""
        self.use_gpu, self.device, self.fraction_of_gpu_memory = False, 0, -1.0
        self.specify_input_name = False
        self.allow_outside_files = False
        self._threads: int | None = None

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        """Set torch's number of threads, for the whole process, when the predictor is created."""
        self._threads = threads

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or 1


class PaddlePassBuilder:
    """A list of the names of Paddle's speed passes, for scripts that edit it. It selects nothing here."""

    def __init__(self, passes: Iterable[str] = ()) -> None:
        self.set_passes(passes)

    def set_passes(self, passes: Iterable[str]) -> None:
        self._passes = list(passes)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [kept for kept in self._passes if kept != name]

    def all_passes(self) -> list[str]:
        return list(self._passes)


def _hint(name: str, value: bool = True) -> Any:
    """A method that records a speed or memory hint. Given a bool, it records that."""

    def record(self: AnalysisConfig, x: Any = value, *_: Any, **__: Any) -> None:
        self._hints[name] = x if isinstance(x, bool) else value

    return record


def _recorded(name: str, default: bool = False) -> Any:
    return lambda self: self._hints.get(name, default)


def _refused(feature: str) -> Any:
    def refuse(self: AnalysisConfig, *_: Any, **__: Any) -> None:
        raise UnsupportedError(f"the predictor doesn't support {feature}")

    return refuse


class AnalysisConfig:
    """Takes a model's folder, or its Program file and combined parameter file, or another configuration to copy."""

    Precision = Precision
    Float32, Int8, Half = Precision.Float32, Precision.Int8, Precision.Half

    def __init__(self, model: AnalysisConfig | PathLike | None = None, params_file: PathLike | None = None) -> None:
        self._native, self._passes, self._memory_pool = NativeConfig(), PaddlePassBuilder(), 100
        self._hints: dict[str, bool] = {}
        if isinstance(model, AnalysisConfig):
            self.__dict__ = copy.deepcopy(model.__dict__)
        elif model is not None:
            self.set_model(model, params_file)

    def to_native_config(self) -> NativeConfig:
        return copy.copy(self._native)

    def allow_outside_files(self, x: bool = True) -> None:
        """Accept a model whose `save` or `load` ops name files outside its folder. Paddle has no such setting."""
        self._native.allow_outside_files = x

    def set_model(self, model: PathLike, params_file: PathLike | None = None) -> None:
        if params_file is None:
            self._native.model_dir = os.fspath(model)
        else:
            self.set_prog_file(model)
            self.set_params_file(params_file)

    def set_prog_file(self, path: PathLike) -> None:
        self._native.prog_file = os.fspath(path)

    def set_params_file(self, path: PathLike) -> None:
        self._native.param_file = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, parameters: bytes, parameters_size: int) -> None:
        """Give the contents of the two files in place of their paths."""
        self._native.prog_file = bytes(program[:program_size])
        self._native.param_file = bytes(parameters[:parameters_size])

    def model_from_memory(self) -> bool:
        return isinstance(self._native.prog_file, bytes)

    def model_dir(self) -> str:
        return self._native.model_dir

    def prog_file(self) -> str:
        return self._native.prog_file

    def params_file(self) -> str:
        return self._native.param_file

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: Any = Precision.Float32
    ) -> None:
        self._native.use_gpu, self._native.device, self._memory_pool = True, device_id, memory_pool_init_size_mb
        self._allow(precision_mode)

    def disable_gpu(self) -> None:
        self._native.use_gpu = False

    def use_gpu(self) -> bool:
        return self._native.use_gpu

    def gpu_device_id(self) -> int:
        return self._native.device

    def memory_pool_init_size_mb(self) -> int:
        return self._memory_pool

    def fraction_of_gpu_memory_for_pool(self) -> float:
        """No pool is set aside: torch allocates as it goes."""
        return 0.0

    def switch_specify_input_names(self, x: bool = True) -> None:
        """Match the tensors given to `run` with the model's inputs by name, rather than by position."""
        self._native.specify_input_name = x

    def specify_input_name(self) -> bool:
        return self._native.specify_input_name

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        self._native.set_cpu_math_library_num_threads(threads)

    def cpu_math_library_num_threads(self) -> int:
        return self._native.cpu_math_library_num_threads()

    def pass_builder(self) -> PaddlePassBuilder:
        return self._passes

    def delete_pass(self, name: str) -> None:
        self._passes.delete_pass(name)

    def _allow(self, precision: Any) -> None:
        if precision != Precision.Float32:
            asked = Precision(precision).name
            warnings.warn(f"the predictor computes in the model's own dtypes, not in {asked}", stacklevel=3)

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 20,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: Any = Precision.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
    ) -> None:
        """A speed hint: the model runs on torch all the same."""
        self._hints["tensorrt"] = True
        self._allow(precision_mode)

    def enable_profile(self) -> None:
        warnings.warn("a predictor prints no profile of its own; run it under fluid.profiler", stacklevel=2)

    def summary(self) -> str:
        """The settings that have an effect."""
        shown = {name: value for name, value in vars(self._native).items() if not isinstance(value, bytes)}
        return "\n".join(f"{name.lstrip('_')}: {value}" for name, value in shown.items())

    switch_ir_optim, ir_optim = _hint("passes"), _recorded("passes", True)
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _hint("markers"), _recorded("markers", True)
    enable_mkldnn, disable_mkldnn, mkldnn_enabled = _hint("mkldnn"), _hint("mkldnn", False), _recorded("mkldnn")
    disable_glog_info, glog_info_disabled = _hint("quiet"), _recorded("quiet")
    enable_lite_engine, lite_engine_enabled = _hint("lite"), _recorded("lite")
    enable_onnxruntime, disable_onnxruntime = _hint("onnxruntime"), _hint("onnxruntime", False)
    onnxruntime_enabled, tensorrt_engine_enabled = _recorded("onnxruntime"), _recorded("tensorrt")
    enable_memory_optim = switch_ir_debug = set_optim_cache_dir = enable_new_executor = _hint("other")
    set_mkldnn_op = set_mkldnn_cache_capacity = disable_mkldnn_fc_passes = enable_ort_optimization = _hint("other")
    set_trt_dynamic_shape_info = enable_tuned_tensorrt_dynamic_shape = enable_tensorrt_memory_optim = _hint("other")
    enable_quantizer = enable_mkldnn_int8 = _refused("quantizing a model as it loads")
    enable_mkldnn_bfloat16 = _refused("converting a model to bfloat16 as it loads")
    enable_xpu = enable_npu = enable_ipu = enable_custom_device = _refused("devices other than the CPU and CUDA")
