"""`paddle.nn.utils`: computing a Layer's weight from other parameters, and treating parameters as one vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.tensor import reduce
from fluid_on_torch.framework.tensor.linalg import matmul, norm
from fluid_on_torch.framework.tensor.manipulation import concat, moveaxis, reshape, split, stack
from fluid_on_torch.framework.tensor.v2_operands import axis_in
from fluid_on_torch.v2.nn import convolution
from fluid_on_torch.v2.nn.dense import Linear
from fluid_on_torch.v2.nn.functional.normalization import normalize
from fluid_on_torch.v2.tensor.creation import randn, zeros

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "remove_weight_norm", "spectral_norm",
    "vector_to_parameters", "weight_norm",
]  # fmt: skip

_OUTPUTS_SECOND = (Linear, *(vars(convolution)[f"Conv{rank}DTranspose"] for rank in (1, 2, 3)))


def _parameter_like(layer: Layer, values: Value) -> Value:
    parameter = layer.create_parameter(values.shape, dtype=values.dtype)
    with torch.no_grad():
        return emit("assign", X=values, into={"Out": parameter})


def _take_parameter(layer: Layer, name: str, function: str) -> Value:
    if layer._parameters.get(name) is None:
        raise RuntimeError(f"{function}: {type(layer).__name__} has no parameter {name}, or it is normalized already")
    return layer._parameters.pop(name)


class WeightNorm:
    """The hook that sets a weight to `<name>_g` · `<name>_v` / |`<name>_v`| before each call."""

    def __init__(self, name: str, dim: int) -> None:
        self.name, self.dim = name, dim

    def norms(self, v: Value) -> Value:
        """The norm of each slice along `dim`, or for -1 that of the whole."""
        if self.dim == -1:
            return (reduce.sum(v * v) + 1e-12).sqrt()
        return (reduce.sum(reshape(moveaxis(v * v, self.dim, 0), [v.shape[self.dim], -1]), 1) + 1e-12).sqrt()

    def compute_weight(self, layer: Layer) -> Value:
        g, v = getattr(layer, f"{self.name}_g"), getattr(layer, f"{self.name}_v")
        return emit("elementwise_mul", X=v, Y=g / self.norms(v), axis=self.dim)

    def __call__(self, layer: Layer, inputs: Any) -> None:
        setattr(layer, self.name, self.compute_weight(layer))


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Learn a weight as directions `<name>_v` and their lengths `<name>_g`: one per slice along `dim`.

    As in Paddle, None and -1 both mean one length for the whole weight.
    """
    hook = WeightNorm(name, -1 if dim in (None, -1) else axis_in(getattr(layer, name), dim, "weight_norm"))
    weight = _take_parameter(layer, name, "weight_norm")
    layer.add_parameter(f"{name}_v", _parameter_like(layer, weight))
    layer.add_parameter(f"{name}_g", _parameter_like(layer, hook.norms(weight)))
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with its present values."""
    for key, hook in layer._forward_pre_hooks.items():
        if isinstance(hook, WeightNorm) and hook.name == name:
            weight = hook.compute_weight(layer)
            del layer._forward_pre_hooks[key], layer._parameters[f"{name}_g"], layer._parameters[f"{name}_v"]
            layer.add_parameter(name, _parameter_like(layer, weight))
            return layer
    raise ValueError(f"remove_weight_norm: the {name} of {type(layer).__name__} has no weight_norm")


class SpectralNorm:
    """The hook that sets a weight to `<name>_orig` over its greatest singular value before each call."""

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        if n_power_iterations < 1:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}")
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def reshape_weight_to_matrix(self, weight: Value) -> Value:
        return reshape(moveaxis(weight, self.dim, 0), [weight.shape[self.dim], -1])

    def compute_weight(self, layer: Layer, do_power_iteration: bool) -> Value:
        weight, u, v = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.reshape_weight_to_matrix(weight)
        with torch.no_grad():
            for _ in range(self.n_power_iterations * do_power_iteration):
                v.set_value(normalize(matmul(matrix, u, transpose_x=True), 2, 0, self.eps))
                u.set_value(normalize(matmul(matrix, v), 2, 0, self.eps))
        return weight / reduce.sum(u.clone() * matmul(matrix, v.clone()))  # A later call changes both vectors.

    def __call__(self, layer: Layer, inputs: Any) -> None:
        setattr(layer, self.name, self.compute_weight(layer, layer.training))


def spectral_norm(
    layer: Layer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Layer:
    """Divide a weight by its greatest singular value, which power iteration estimates at each call in training.

    Args:
        dim: The weight's axis of outputs. By default it is 1 for Linear and transposed convolutions, and else 0.
    """
    hook = SpectralNorm(name, n_power_iterations, int(isinstance(layer, _OUTPUTS_SECOND)) if dim is None else dim, eps)
    weight = layer.add_parameter(f"{name}_orig", _take_parameter(layer, name, "spectral_norm"))
    setattr(layer, name, weight.clone())
    for part, size in zip("uv", hook.reshape_weight_to_matrix(weight).shape):
        layer.create_parameter([size])  # Paddle uses up a name and some draws here, which later ones depend on.
        layer.register_buffer(f"{name}_{part}", normalize(randn([size], weight.dtype), 2, 0, eps))
    layer.register_forward_pre_hook(hook)
    return layer


def parameters_to_vector(parameters: Sequence[Value], name: str | None = None) -> Value:
    """A copy of the parameters' values, end to end. No gradient flows back to them."""
    vector = concat([reshape(parameter, [-1]) for parameter in parameters], name=name).detach()
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Value, parameters: Sequence[Value], name: str | None = None) -> None:
    """Set the parameters from a vector that `parameters_to_vector` could have given."""
    for parameter, part in zip(parameters, split(vec, [math.prod(parameter.shape) for parameter in parameters])):
        parameter.set_value(reshape(part, parameter.shape))


def _with_gradients(parameters: Any) -> list[Value]:
    return [x for x in ([parameters] if isinstance(parameters, Value) else parameters) if x.grad is not None]


@torch.no_grad()
def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Value:
    """Scale the gradients by one factor, so that their norm is at most `max_norm`. Returns what it was."""
    if not (parameters := _with_gradients(parameters)):
        return reduce.sum(zeros([1]))
    total = norm(stack([norm(parameter.grad, norm_type) for parameter in parameters]), norm_type)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {float(total)}, so they can't be clipped")
    factor = (max_norm / (total + 1e-6)).clip(max=1.0)
    for parameter in parameters:
        parameter.grad = parameter.grad * factor
    return total


@torch.no_grad()
def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    """Limit each element of the gradients to [-clip_value, clip_value]."""
    for parameter in _with_gradients(parameters):
        parameter.grad = parameter.grad.clip(-clip_value, clip_value)
