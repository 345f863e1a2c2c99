"""Layers without parameters: each is a function of `functional`, whose settings it takes when it is made."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.arranging import unflatten
from fluid_on_torch.framework.tensor.manipulation import flatten
from fluid_on_torch.v2.nn.functional import (
    activations,
    common,
    likelihoods,
    losses,
    margin_losses,
    noise,
    normalization,
    pooling,
    rearranging,
    unpooling,
)

_PADDLES_NAMES = {
    "kernel_size": "ksize",
    "divisor_override": "divisor",
    **{key: f"_{key}" for key in ("approximate", "negative_slope", "output_size", "threshold", "upscale_factor")},
}
"""The other names under which Paddle keeps some settings. Projects read and write them."""


def _layer(
    name: str, function: Callable[..., Any], inputs: int = 1, without: Collection[str] = (), /, **defaults: Any
) -> type[Layer]:
    """A class whose arguments are the function's, less its `inputs` and those `without`. They become attributes."""
    parameters = inspect.signature(function).parameters
    kept = [x for x in list(parameters.values())[inputs:] if x.name not in (*without, "training")]
    signature = inspect.Signature([x.replace(default=defaults.get(x.name, x.default)) for x in kept])
    settings, follows_mode = list(signature.parameters), "training" in parameters
    passed = settings + ["training"] * follows_mode

    def initialize(self: Any, *arguments: Any, **keywords: Any) -> None:
        Layer.__init__(self)
        try:
            given = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        given.apply_defaults()
        for key, value in given.arguments.items():
            setattr(self, key, value)

    def alias(key: str) -> property:
        return property(lambda self: getattr(self, key), lambda self, value: setattr(self, key, value))

    def forward(self: Any, *tensors: Value, **named_tensors: Value) -> Any:
        return function(*tensors, **named_tensors, **{key: getattr(self, key) for key in passed})

    def extra_repr(self: Any) -> str:
        return ", ".join(f"{key}={value}" for key in settings if (value := getattr(self, key)) is not None)

    itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    initialize.__signature__ = signature.replace(parameters=[itself, *signature.parameters.values()])  # type: ignore[attr-defined]
    members: dict[str, Any] = {"__init__": initialize, "forward": forward, "extra_repr": extra_repr}
    members |= {_PADDLES_NAMES[key]: alias(key) for key in settings if key in _PADDLES_NAMES}
    return type(name, (Layer,), members | {"__doc__": function.__doc__, "__module__": __name__})


def _padding(rank: int, layout: str) -> Callable[..., Value]:
    def function(
        x: Value, padding: Any, mode: str = "constant", value: float = 0.0, data_format: str = layout, name: Any = None
    ) -> Value:
        """Pad the spatial axes by [left, right, top, bottom, front, back]."""
        return common.pad(
            x, [padding] * 2 * rank if isinstance(padding, int) else padding, mode, value, data_format, name
        )

    return function


def _upsampling(mode: str) -> Callable[..., Value]:
    def function(
        x: Value, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: Any = None
    ) -> Value:
        """Resize images. Bilinear resizing aligns the corners."""
        return common.interpolate(x, size, scale_factor, mode, mode == "bilinear", 0, data_format, name)

    return function


def _unfold(
    x: Value, kernel_sizes: Any, dilations: Any = 1, paddings: Any = 0, strides: Any = 1, name: Any = None
) -> Value:
    """The windows of images as columns. The arguments come in another order than the function's."""
    return common.unfold(x, kernel_sizes, strides, paddings, dilations, name)


def _fold(
    x: Value,
    output_sizes: Any,
    kernel_sizes: Any,
    dilations: Any = 1,
    paddings: Any = 0,
    strides: Any = 1,
    name: Any = None,
) -> Value:
    """Add the columns of `Unfold` back onto images. The arguments come in another order than the function's."""
    return rearranging.fold(x, output_sizes, kernel_sizes, strides, paddings, dilations, name)


def _softmax_2d(x: Value, name: Any = None) -> Value:
    """The softmax over the channels of images [C, H, W] or [N, C, H, W]."""
    return activations.softmax(x, -3, name=name)


class Identity(Layer):
    """Returns its input. Its arguments mean nothing, so that it can stand in for any Layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


_ACTIVATIONS = (
    "CELU ELU GELU GLU Hardshrink Hardswish Hardtanh Mish ReLU ReLU6 SELU Sigmoid Silu Softplus Softshrink Softsign "
    "Swish Tanh Tanhshrink"
)
_POOLS = {"AvgPool": "avg", "MaxPool": "max", "AdaptiveAvgPool": "adaptive_avg", "AdaptiveMaxPool": "adaptive_max"}
_CLASSES = [
    *(_layer(name, getattr(activations, name.lower())) for name in _ACTIVATIONS.split()),
    _layer("Hardsigmoid", activations.hardsigmoid, 1, ("slope", "offset")),
    _layer("LeakyReLU", activations.leaky_relu),
    _layer("LogSigmoid", activations.log_sigmoid),
    _layer("LogSoftmax", activations.log_softmax, 1, ("dtype",)),
    _layer("Softmax", activations.softmax, 1, ("dtype",)),
    _layer("ThresholdedReLU", activations.thresholded_relu),
    *(_layer(f"{name}{n}D", getattr(pooling, f"{kind}_pool{n}d")) for name, kind in _POOLS.items() for n in (1, 2, 3)),
    *(_layer(f"Pad{n}D", _padding(n, layout)) for n, layout in enumerate(("NCL", "NCHW", "NCDHW"), 1)),
    _layer("CosineSimilarity", common.cosine_similarity, 2),
    _layer("Dropout", common.dropout),
    _layer("Dropout2D", common.dropout2d),
    _layer("Dropout3D", common.dropout3d),
    _layer("Flatten", flatten, start_axis=1),
    _layer("PixelShuffle", common.pixel_shuffle),
    _layer("Upsample", common.interpolate),
    _layer("UpsamplingBilinear2D", _upsampling("bilinear")),
    _layer("UpsamplingNearest2D", _upsampling("nearest")),
    _layer("ChannelShuffle", rearranging.channel_shuffle),
    _layer("LocalResponseNorm", normalization.local_response_norm),
    _layer("Maxout", rearranging.maxout),
    _layer("PixelUnshuffle", rearranging.pixel_unshuffle),
    _layer("Unfold", _unfold),
    _layer("ZeroPad2D", rearranging.zeropad2d),
    _layer("AlphaDropout", noise.alpha_dropout),
    _layer("Fold", _fold),
    *(_layer(f"MaxUnPool{n}D", getattr(unpooling, f"max_unpool{n}d"), 2) for n in (1, 2, 3)),
    _layer("RReLU", noise.rrelu),
    _layer("Softmax2D", _softmax_2d),
    _layer("Unflatten", unflatten),
    _layer("CosineEmbeddingLoss", margin_losses.cosine_embedding_loss, 3),
    _layer("GaussianNLLLoss", likelihoods.gaussian_nll_loss, 3),
    _layer("HingeEmbeddingLoss", margin_losses.hinge_embedding_loss, 2),
    _layer("MultiLabelSoftMarginLoss", margin_losses.multi_label_soft_margin_loss, 2),
    _layer("MultiMarginLoss", margin_losses.multi_margin_loss, 2),
    _layer("PoissonNLLLoss", likelihoods.poisson_nll_loss, 2),
    _layer("SoftMarginLoss", margin_losses.soft_margin_loss, 2),
    _layer("TripletMarginLoss", margin_losses.triplet_margin_loss, 3),
    _layer("TripletMarginWithDistanceLoss", margin_losses.triplet_margin_with_distance_loss, 3),
    _layer("BCELoss", losses.binary_cross_entropy, 2),
    _layer("BCEWithLogitsLoss", losses.binary_cross_entropy_with_logits, 2),
    _layer("CrossEntropyLoss", losses.cross_entropy, 2),
    _layer("CTCLoss", losses.ctc_loss, 4, ("norm_by_times",)),
    _layer("KLDivLoss", losses.kl_div, 2),
    _layer("L1Loss", losses.l1_loss, 2),
    _layer("MarginRankingLoss", losses.margin_ranking_loss, 3),
    _layer("MSELoss", losses.mse_loss, 2),
    _layer("NLLLoss", losses.nll_loss, 2),
    _layer("SmoothL1Loss", losses.smooth_l1_loss, 2),
]
globals().update({kind.__name__: kind for kind in _CLASSES})
__all__ = ["Identity", *(kind.__name__ for kind in _CLASSES)]
