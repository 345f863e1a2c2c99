"""`paddle.inference`: the predictor under its 2.x names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework.eager.tensor import wrap
from fluid_on_torch.io import predictor
from fluid_on_torch.io.predictor import AnalysisConfig, PaddlePredictor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]

Config, PrecisionType = AnalysisConfig, AnalysisConfig.Precision
DataType, PlaceType, Tensor = predictor.PaddleDType, predictor.PaddlePlace, predictor.ZeroCopyTensor
get_num_bytes_of_data_type = predictor.paddle_dtype_size


class Predictor(PaddlePredictor):
    """Set the input handles, `run()`, and read the output handles."""

    get_input_handle = PaddlePredictor.get_input_tensor
    get_output_handle = PaddlePredictor.get_output_tensor

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Run on the input handles. Or else run on a list of Tensors, in the model's order, and return Tensors."""
        if inputs is None:
            return self.zero_copy_run()
        if len(inputs) != len(self._fed):
            raise ValueError(f"the model takes {self._fed}, got {len(inputs)} tensors")
        for handle, tensor in zip(self._inputs.values(), inputs):
            handle.share_external_data(tensor)
        self.zero_copy_run()
        return [wrap(handle._value()) for handle in self._outputs.values()]


def create_predictor(config: AnalysisConfig) -> Predictor:
    """Load the model that `config` names."""
    return Predictor(config)


class PredictorPool:
    """`size` clones of one predictor, for as many threads."""

    def __init__(self, config: AnalysisConfig, size: int = 1) -> None:
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> PaddlePredictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle's spelling until 2.5.


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in a Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def get_version() -> str:
    """The release of Paddle whose API is in force."""
    return f"version: {dialect.current().version}\n"
