"""Layers that compute a loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.dygraph.nn.base import WIDE_FLOATS, OpLayer
from fluid_on_torch.framework import Value, check_type
from fluid_on_torch.framework.checks import INTEGERS, check_choice
from fluid_on_torch.layers.initializers import NumpyArrayInitializer
from fluid_on_torch.layers.loss.nce_hsigmoid import alias_tables
from fluid_on_torch.layers.param_attr import ParamAttr

__all__ = ["NCE", "BCELoss", "L1Loss", "MSELoss", "NLLLoss"]

_SAMPLERS = ("uniform", "log_uniform", "custom_dist")


class _Loss(OpLayer):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        check_choice(type(self).__name__, "reduction", reduction, ("mean", "sum", "none"))
        self.reduction = reduction

    def _reduce(self, costs: Value) -> Value:
        if self.reduction == "none":
            return costs
        return layers.reduce_sum(costs) if self.reduction == "sum" else layers.reduce_mean(costs)


class MSELoss(_Loss):
    """(input - label)², reduced by "mean", "sum" or "none".

    Args:
        reduction: "mean", "sum" or "none".
    """

    def forward(self, input: Value, label: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        self._check(label, WIDE_FLOATS, "label")
        return self._reduce(layers.square(layers.elementwise_sub(input, label)))


class L1Loss(_Loss):
    """|input - label|, reduced by "mean", "sum" or "none".

    Args:
        reduction: "mean", "sum" or "none".
    """

    def forward(self, input: Value, label: Value) -> Value:
        self._check(input, WIDE_FLOATS + INTEGERS)
        self._check(label, WIDE_FLOATS + INTEGERS, "label")
        return self._reduce(layers.elementwise_sub(input, label, act="abs"))


class _WeightedLoss(_Loss):
    def __init__(self, weight: Value | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        if weight is not None and not isinstance(weight, Value):
            raise ValueError(f"{type(self).__name__}: weight must be a Variable, got {type(weight).__name__}")
        self.weight = weight


class BCELoss(_WeightedLoss):
    """-weight · (label · log(input) + (1 - label) · log(1 - input)), for probabilities.

    Args:
        reduction: "mean", "sum" or "none".
    """

    def forward(self, input: Value, label: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        self._check(label, WIDE_FLOATS, "label")
        costs = self._helper.emit("bce_loss", X=input, Label=label)
        return self._reduce(costs if self.weight is None else layers.elementwise_mul(costs, self.weight))


class NLLLoss(_WeightedLoss):
    """-weight[label] · input[label], for log-probabilities [batch, classes, ...] and labels [batch, ...].

    Args:
        reduction: "mean", "sum" or "none".
        ignore_index: A label that adds neither loss nor gradient.
    """

    def __init__(self, weight: Value | None = None, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(weight, reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Value, label: Value) -> Value:
        self._check(input, WIDE_FLOATS)
        self._check(label, ("int64",), "label")
        shape = list(input.shape)
        if len(shape) < 2:
            raise ValueError(f"NLLLoss: the input must have at least 2 axes, got the shape {shape}")
        folded = len(shape) not in (2, 4)  # The op takes only those two ranks.
        if folded:
            input, label = layers.reshape(input, [0, 0, 1, -1]), layers.reshape(label, [0, 1, -1])
        attrs = {"reduction": self.reduction, "ignore_index": self.ignore_index}
        costs = self._helper.emit("nll_loss", X=input, Label=label, Weight=self.weight, **attrs)
        return layers.reshape(costs, [0, *shape[2:]]) if folded and self.reduction == "none" else costs


class NCE(OpLayer):
    """Noise-contrastive estimation: the cost [batch, 1] of telling each label from `num_neg_samples` drawn classes.

    As in Paddle it has a bias only if `bias_attr` is given, and only the call's `sample_weight` counts.

    Args:
        num_total_classes: The number of classes.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        custom_dist: The probability of each class, for the sampler "custom_dist".
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
    """

    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Value | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Sequence[float] | None = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype)
        check_choice("NCE", "sampler", sampler, _SAMPLERS)
        self._tables = {}
        if sampler == "custom_dist":
            if custom_dist is None:
                raise AssertionError("NCE: the sampler 'custom_dist' needs custom_dist")
            for slot, table in alias_tables(custom_dist).items():
                attr = ParamAttr(initializer=NumpyArrayInitializer(table))
                self._tables[slot] = self.create_parameter(table.shape, attr, table.dtype)
                self._tables[slot].stop_gradient = True
        self._num_neg_samples = 10 if num_neg_samples is None else int(num_neg_samples)
        self._attrs = {
            "num_total_classes": int(num_total_classes),
            "num_neg_samples": self._num_neg_samples,
            "seed": seed,
            "sampler": _SAMPLERS.index(sampler),
            "is_sparse": is_sparse,
            "remote_prefetch": is_sparse,
        }
        self.weight = self.create_parameter([num_total_classes, dim], param_attr, dtype)
        self.bias = self.create_parameter([num_total_classes, 1], bias_attr or False, dtype, is_bias=True)

    def forward(self, input: Value, label: Value, sample_weight: Value | None = None) -> Value:
        self._check(input, WIDE_FLOATS)
        self._check(label, ("int64",), "label")
        check_type(sample_weight, "sample_weight", (Value, type(None)), "NCE")
        slots = {"Input": input, "Label": label, "Weight": self.weight, "Bias": self.bias, **self._tables}
        cost = self._helper.emit("nce", outputs="Cost", SampleWeight=sample_weight, **slots, **self._attrs)
        return cost / (self._num_neg_samples + 1)
