"""Fusions for models whose weights are constants: a convolution absorbs its batch norm and its activation."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from fluid_on_torch.core import torch_private
from fluid_on_torch.ops.utils.conv_geometry import CONVOLUTIONS, channels_last
from fluid_on_torch.runtime.lowering.passes.constants import constant_step, value_of
from fluid_on_torch.runtime.lowering.passes.patterns import Chains, replace
from fluid_on_torch.runtime.lowering.steps import Node, Step


def _constant_weights(conv: Step) -> tuple[Tensor, Tensor] | None:
    filters, bias = value_of(conv.inputs["Filter"]), value_of(conv.inputs["Bias"])
    if filters is None or filters.dtype is not torch.float32 or (bias is None and conv.inputs["Bias"] is not None):
        return None
    if (
        conv.attr("data_format") == "NHWC"
        or conv.attr("fuse_relu_before_depthwise_conv")
        or conv.inputs["ResidualData"]
    ):
        return None
    return filters, filters.new_zeros(len(filters)) if bias is None else bias


def fold_batch_norms(steps: list[Step]) -> list[Step]:
    chains, result = Chains(steps), []
    for step in steps:
        is_frozen_norm = step.type == "batch_norm" and step.attr("is_test") and not step.attr("trainable_statistics")
        conv = chains.feeding(step, step.inputs["X"], *CONVOLUTIONS) if is_frozen_norm else None
        if conv and step.attr("data_layout") != "NHWC" and (weights := _constant_weights(conv)):
            values = [value_of(step.inputs[slot]) for slot in ("Scale", "Bias", "Mean", "Variance")]
            only_y = not any(chains.reads[node] for node in step.writes() if node is not step.outputs["Y"])
            if only_y and all(value is not None and value.shape == weights[1].shape for value in values):
                scale, shift, mean, variance = (value.cpu().double() for value in values)  # MPS has no float64.
                factor = scale * (variance + step.attr("epsilon")).rsqrt()
                filters = weights[0] * factor.to(weights[0]).view(-1, 1, 1, 1)
                folded = {"Filter": filters, "Bias": (weights[1].cpu() - mean) * factor + shift}
                nodes = {slot: Node(f"folded {slot}") for slot in folded}
                result += [constant_step(nodes[slot], value.to(weights[0])) for slot, value in folded.items()]
                replace(step, conv, conv.kernel, conv.inputs | nodes, **conv.keywords)
                step.definition, step.outputs = conv.definition, {"Output": step.outputs["Y"]}
        result.append(step)
    return result


def _activation(step: Step) -> tuple[str, list[float]] | None:
    """The activation as oneDNN names it, with its settings."""
    if step.type == "relu6":
        return "hardtanh", [0.0, step.attr("threshold")]
    if step.type == "leaky_relu":
        return "leaky_relu", [step.attr("alpha")]
    if step.type == "hard_swish" and [step.attr(name) for name in ("threshold", "scale", "offset")] == [6, 6, 3]:
        return "hardswish", []
    return (step.type, []) if step.type in ("relu", "sigmoid", "tanh") else None


class PrepackedConvolution:
    """A convolution with constant weights, and the activation after it."""

    def __init__(self, conv: Step, filters: Tensor, bias: Tensor, activation: tuple[str, list[float]]) -> None:
        self.__name__, self._filters, self._bias, self._activation = "convolve", filters, bias, activation
        self._geometry = (
            *(list(conv.attr(name)) for name in ("paddings", "strides", "dilations")),
            conv.attr("groups"),
        )
        self._packed: Tensor | None = None

    def __call__(self, image: Tensor) -> Tensor:
        onednn = torch_private.onednn
        if self._packed is None:  # oneDNN picks a layout for the first image's size. It serves for all.
            self._packed = onednn._reorder_convolution_weight(self._filters, *self._geometry, list(image.shape))
        return onednn._convolution_pointwise.default(
            image, self._packed, self._bias, *self._geometry, *self._activation, ""
        )

    def unpacked(self, image: Tensor) -> Tensor:
        """The same, in torch's public ops."""
        (paddings, strides, dilations, groups), (name, settings) = self._geometry, self._activation
        out = torch.conv2d(image, self._filters, self._bias, strides, paddings, dilations, groups)  # type: ignore[arg-type]
        return out if name == "none" else (getattr(torch, name, None) or getattr(functional, name))(out, *settings)


def prepack_convolutions(steps: list[Step]) -> list[Step]:
    """On the CPU, put the filters into oneDNN's layout once, and apply the activation in the same pass."""
    if not torch.backends.mkldnn.is_available():
        return steps
    chains, prepacked = Chains(steps), set()
    for step in reversed(steps):
        activation = _activation(step)
        conv = chains.feeding(step, step.inputs["X"], *CONVOLUTIONS) if activation else step
        weights = _constant_weights(conv) if conv and conv.type in CONVOLUTIONS else None
        symmetric = (
            conv and weights and conv.attr("padding_algorithm") == "EXPLICIT" and len(conv.attr("paddings")) == 2
        )
        if conv and weights and symmetric and weights[0].is_cpu:
            kernel = PrepackedConvolution(conv, *weights, activation or ("none", []))
            replace(step, conv, kernel, {"Input": conv.inputs["Input"]})
            prepacked.add(step)
    for step in prepacked:  # Their results have the layout already.
        layout = step.inputs["Input"].producer
        if layout and layout.kernel is channels_last and layout.inputs["X"].producer in prepacked:
            step.inputs["Input"] = layout.inputs["X"]
    return steps
