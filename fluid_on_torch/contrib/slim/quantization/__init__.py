"""Quantization during training and after it."""

from fluid_on_torch.contrib.slim.quantization.freezing import (
    ConvertToInt8Pass,
    QatInt8MkldnnPass,
    QuantizationFreezePass,
    TransformForMobilePass,
)
from fluid_on_torch.contrib.slim.quantization.linear import (
    AddQuantDequantPassV2,
    QuantizationTransformPassV2,
    QuantWeightPass,
    ReplaceFakeQuantDequantPass,
)
from fluid_on_torch.contrib.slim.quantization.post_training import PostTrainingQuantization, WeightQuantization
from fluid_on_torch.contrib.slim.quantization.strategy import QuantizationStrategy
from fluid_on_torch.contrib.slim.quantization.training import (
    AddQuantDequantPass,
    OutScaleForInferencePass,
    OutScaleForTrainingPass,
    QuantizationTransformPass,
)

# The passes' names in Paddle 1.7 and in 2.x.
ScaleForTrainingPass, ScaleForInferencePass = OutScaleForTrainingPass, OutScaleForInferencePass
FakeQAT2MkldnnINT8KernelPass = QuantInt8MkldnnPass = QatInt8MkldnnPass
