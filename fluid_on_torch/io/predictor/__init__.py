"""Paddle's inference API: a configuration names a saved model, and a predictor runs it in a Scope of its own."""

from fluid_on_torch.io.predictor.configuration import AnalysisConfig, NativeConfig, PaddlePassBuilder
from fluid_on_torch.io.predictor.running import PaddlePredictor, create_paddle_predictor
from fluid_on_torch.io.predictor.tensors import (
    PaddleBuf,
    PaddleDType,
    PaddlePlace,
    PaddleTensor,
    ZeroCopyTensor,
    paddle_dtype_size,
)
