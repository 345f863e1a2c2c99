"""The losses that most models end with, label smoothing, and accuracy."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import FLOATS, FLOATS_32_64, check_variable_and_dtype
from fluid_on_torch.framework.tensor.operands import integer_operand
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.reduce import reduce_mean

__all__ = [
    "accuracy",
    "cross_entropy",
    "label_smooth",
    "mse_loss",
    "sigmoid_cross_entropy_with_logits",
    "softmax_with_cross_entropy",
    "square_error_cost",
]

kIgnoreIndex = -100


def cross_entropy(input: Value, label: Value, soft_label: bool = False, ignore_index: int = kIgnoreIndex) -> Value:
    """-log(input[label]) for probabilities [..., classes], as [..., 1]. Ignored rows give 0, and so count in a mean.

    Args:
        soft_label: Whether `label` holds a distribution [..., classes], and not int64 classes [..., 1].
        ignore_index: A label that adds neither loss nor gradient.

    Example:
        >>> label = fluid.data("label", [None, 1], "int64")
        >>> fluid.layers.cross_entropy(fluid.data("probabilities", [None, 10]), label).shape
        (-1, 1)
    """
    if not soft_label:
        return cross_entropy2(input, label, ignore_index)
    check_variable_and_dtype(input, "input", FLOATS, "cross_entropy")
    return emit("cross_entropy", X=input, Label=label, soft_label=True, ignore_index=ignore_index)


def cross_entropy2(input: Value, label: Value, ignore_index: int = kIgnoreIndex) -> Value:
    """cross_entropy for hard labels."""
    check_variable_and_dtype(input, "input", FLOATS, "cross_entropy")
    outputs = ("Y",) if mode.eager else ("Y", "XShape")
    return emit("cross_entropy2", outputs=outputs, X=input, Label=label, ignore_index=ignore_index)[0]


def softmax_with_cross_entropy(
    logits: Value,
    label: Value,
    soft_label: bool = False,
    ignore_index: int = kIgnoreIndex,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """cross_entropy(softmax(logits)) along `axis`; with `return_softmax`, (loss, softmax).

    Args:
        soft_label: Whether `label` holds a distribution [..., classes], and not int64 classes [..., 1].
        ignore_index: A label that adds neither loss nor gradient.
        numeric_stable_mode: A choice of kernel in Paddle. The result here is always the stable one.

    Example:
        >>> label = fluid.data("label", [None, 1], "int64")
        >>> fluid.layers.softmax_with_cross_entropy(fluid.data("logits", [None, 10]), label).shape
        (-1, 1)
    """
    results = emit(
        "softmax_with_cross_entropy",
        outputs=("Softmax", "Loss") if return_softmax or not mode.eager else ("Loss",),
        Logits=logits,
        Label=label,
        soft_label=soft_label,
        ignore_index=ignore_index,
        numeric_stable_mode=numeric_stable_mode,
        axis=axis,
    )
    return results[::-1] if return_softmax else results[-1]


def sigmoid_cross_entropy_with_logits(
    x: Value, label: Value, ignore_index: int = kIgnoreIndex, name: str | None = None, normalize: bool = False
) -> Value:
    """The binary cross entropy of sigmoid(x), value by value. `normalize` divides by the labels that count.

    Args:
        ignore_index: A label that adds neither loss nor gradient.

    Example:
        >>> logits, label = fluid.data("logits", [None, 3]), fluid.data("label", [None, 3])
        >>> fluid.layers.sigmoid_cross_entropy_with_logits(logits, label).shape
        (-1, 3)
    """
    layer = "sigmoid_cross_entropy_with_logits"
    check_variable_and_dtype(x, "x", FLOATS, layer)
    return emit(layer, name=name, X=x, Label=label, ignore_index=ignore_index, normalize=normalize)


def square_error_cost(input: Value, label: Value) -> Value:
    """(input - label)², value by value.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.square_error_cost(paddle.to_tensor([1.0, 5.0]), paddle.to_tensor([2.0, 2.0])).tolist()
        [1.0, 9.0]
    """
    check_variable_and_dtype(input, "input", FLOATS_32_64, "square_error_cost")
    check_variable_and_dtype(label, "label", FLOATS_32_64, "square_error_cost")
    helper = LayerHelper("square_error_cost")
    return helper.emit("square", X=helper.emit("elementwise_sub", X=input, Y=label))


def mse_loss(input: Value, label: Value) -> Value:
    """The mean of (input - label)² over everything."""
    return reduce_mean(square_error_cost(input, label))


def label_smooth(
    label: Value,
    prior_dist: Value | None = None,
    epsilon: float = 0.1,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Value:
    """Soften one-hot `label` [..., classes] towards `prior_dist` [1, classes]. The result has the label's dtype.

    Args:
        epsilon: The share of the prior: the result is (1 - epsilon) · label + epsilon · prior.
    """
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must lie in [0, 1], got {epsilon}")
    check_variable_and_dtype(label, "label", FLOATS_32_64, "label_smooth")
    if not mode.eager:
        label.stop_gradient = True  # Paddle freezes the caller's variable, in static graphs only.
    return emit("label_smooth", name=name, X=label, PriorDist=prior_dist, epsilon=float(epsilon))


def accuracy(input: Value, label: Value, k: int = 1, correct: Value | None = None, total: Value | None = None) -> Value:
    """The share of rows of `input` [N, classes] whose `label` is among the top k. It fills `correct` and `total`.

    Example:
        >>> fluid.enable_dygraph()
        >>> fluid.layers.accuracy(paddle.to_tensor([[0.9, 0.1], [0.6, 0.4]]), paddle.to_tensor([[0], [1]])).tolist()
        [0.5]
    """
    helper = LayerHelper("accuracy")
    check_variable_and_dtype(input, "input", FLOATS, "accuracy")
    values, indices = emit(
        "top_k", outputs=("Out", "Indices"), stop_gradient=True, X=input, **integer_operand(k, "k", "K")
    )
    counts = {slot: value for slot, value in (("Correct", correct), ("Total", total)) if value is not None}
    zero_dim = dialect.current().zero_dim_scalars
    return helper.emit("accuracy", into=counts, Out=values, Indices=indices, Label=label, zero_dim=zero_dim)
