"""Training in 16-bit floats: which ops run in them, the casts between those and the rest, and loss scaling."""

from fluid_on_torch.contrib.mixed_precision.casting import cast_model_to_fp16, cast_parameters_to_fp16, fp16_guard
from fluid_on_torch.contrib.mixed_precision.decorator import decorate
from fluid_on_torch.contrib.mixed_precision.lists import AutoMixedPrecisionLists, CustomOpLists

__all__ = [
    "AutoMixedPrecisionLists",
    "CustomOpLists",
    "cast_model_to_fp16",
    "cast_parameters_to_fp16",
    "decorate",
    "fp16_guard",
]
