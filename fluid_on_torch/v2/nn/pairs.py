"""Layers that take two inputs and aren't plain functions of them."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.linalg import norm
from fluid_on_torch.v2.nn.functional import likelihoods, margin_losses, products

__all__ = ["Bilinear", "HSigmoidLoss", "PairwiseDistance"]


class Bilinear(Layer):
    """x1 · weight[k] · x2 + bias[0, k], for rows [batch, in1_features] and [batch, in2_features].

    Args:
        weight_attr: The ParamAttr of the weight [out_features, in1_features, in2_features].
        bias_attr: The bias's ParamAttr. False leaves the bias out.
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)
        self._name = name

    def forward(self, x1: Value, x2: Value) -> Value:
        return products.bilinear(x1, x2, self.weight, self.bias, self._name)


class HSigmoidLoss(Layer):
    """The cross entropy [batch, 1] of the choices on the way to each label, in a binary tree with a row per node.

    Args:
        num_classes: The number of leaves, or for a custom tree that of its other nodes.
        is_custom: Each call gives the examples' nodes and turns. Otherwise the tree is complete.
        is_sparse: Makes the gradient of a custom tree a SelectedRows.
    """

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if num_classes < 2 and not is_custom:
            raise ValueError(f"HSigmoidLoss: a complete tree needs two classes at least, got {num_classes}")
        self._num_classes, self._is_sparse, self._name = num_classes, is_sparse and is_custom, name
        nodes = num_classes if is_custom else num_classes - 1
        self.weight = self.create_parameter([nodes, feature_size], weight_attr)
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(self, input: Value, label: Value, path_table: Any = None, path_code: Any = None) -> Value:
        tree = self.weight, self.bias, path_table, path_code
        return likelihoods.hsigmoid_loss(input, label, self._num_classes, *tree, self._is_sparse, self._name)


class PairwiseDistance(Layer):
    """The p-norm of x - y + epsilon along the last axis. Before Paddle 2.4 it is that of x - y along axis 1."""

    def __init__(self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None) -> None:
        super().__init__()
        self.p, self.epsilon, self.keepdim, self.name = p, epsilon, keepdim, name

    def forward(self, x: Value, y: Value) -> Value:
        if dialect.current().pairwise_distance_adds_epsilon:
            return margin_losses.pairwise_distance(x, y, self.p, self.epsilon, self.keepdim, self.name)
        return norm(x - y, self.p, 1, self.keepdim, self.name)
