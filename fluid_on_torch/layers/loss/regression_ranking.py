"""Losses for regression, ranking, metric learning and click models."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, emit, mode
from fluid_on_torch.framework.checks import FLOATS, FLOATS_32_64, check_type, check_variable_and_dtype, float_or_none
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.loss.cross_entropy import softmax_with_cross_entropy
from fluid_on_torch.layers.tensor.manipulation import expand, reshape, transpose
from fluid_on_torch.layers.tensor.reduce import reduce_mean, reduce_sum
from fluid_on_torch.layers.tensor.search_sort import one_hot

__all__ = [
    "bpr_loss",
    "center_loss",
    "continuous_value_model",
    "dice_loss",
    "huber_loss",
    "kldiv_loss",
    "log_loss",
    "margin_rank_loss",
    "npair_loss",
    "rank_loss",
    "smooth_l1",
    "teacher_student_sigmoid_loss",
]


def _check(layer: str, dtypes: tuple[str, ...], **values: Value) -> None:
    for argument, value in values.items():
        check_variable_and_dtype(value, argument, dtypes, layer)


def _emit_anonymous(op_type: str, **arguments: Any) -> Value:
    """Paddle names these results `_generated_var_N`, and so shifts the names under which auc's counts are saved."""
    helper = LayerHelper(op_type)
    return helper.emit(op_type, into=None if mode.eager else {"Y": helper.create_variable()}, **arguments)


def log_loss(input: Value, label: Value, epsilon: float = 1e-4, name: str | None = None) -> Value:
    """-label log(input + epsilon) - (1 - label) log(1 - input + epsilon), for probabilities [N, 1].

    Args:
        epsilon: A small number that keeps a division or a logarithm finite.
    """
    _check("log_loss", ("float32",), input=input, label=label)
    return emit("log_loss", name=name, Predicted=input, Labels=label, epsilon=float(epsilon))


def smooth_l1(
    x: Value,
    y: Value,
    inside_weight: Value | None = None,
    outside_weight: Value | None = None,
    sigma: float | None = None,
) -> Value:
    """Each row's sum of a loss that is quadratic in x - y up to 1 / sigma² and linear beyond, as [N, 1].

    `inside_weight` scales the differences and `outside_weight` the losses. They count only together.
    """
    _check("smooth_l1", FLOATS_32_64, x=x, y=y)
    slots = {"X": x, "Y": y, "InsideWeight": inside_weight, "OutsideWeight": outside_weight}
    arguments: dict[str, Any] = {**slots, "sigma": 1.0 if sigma is None else float(sigma)}
    return emit("smooth_l1_loss", outputs=("Diff", "Out"), **arguments)[1]


def huber_loss(input: Value, label: Value, delta: float) -> Value:
    """r² / 2 for r = label - input up to |r| = delta, and delta (|r| - delta / 2) beyond."""
    _check("huber_loss", FLOATS_32_64, input=input, label=label)
    return emit("huber_loss", outputs=("Residual", "Out"), X=input, Y=label, delta=float(delta))[1]


def rank_loss(label: Value, left: Value, right: Value, name: str | None = None) -> Value:
    """RankNet's loss, where `label` is the probability that `left` ranks above `right`."""
    _check("rank_loss", ("float32",), label=label, left=left, right=right)
    return emit("rank_loss", name=name, Label=label, Left=left, Right=right)


def margin_rank_loss(label: Value, left: Value, right: Value, margin: float = 0.1, name: str | None = None) -> Value:
    """max(0, margin - label * (left - right)), for labels of 1 or -1."""
    _check("margin_rank_loss", ("float32",), label=label, left=left, right=right)
    return emit(
        "margin_rank_loss", name=name, outputs="Out", Label=label, X1=left, X2=right, margin=float_or_none(margin)
    )


def bpr_loss(input: Value, label: Value, name: str | None = None) -> Value:
    """Bayesian personalized ranking: the mean of -log(sigmoid(input[label] - input[other])), as [N, 1]."""
    _check("bpr_loss", FLOATS, input=input)
    return emit("bpr_loss", name=name, X=input, Label=label)


def kldiv_loss(x: Value, target: Value, reduction: str = "mean", name: str | None = None) -> Value:
    """target * (log(target) - x) for log probabilities x, reduced by "mean", "batchmean", "sum" or "none"."""
    _check("kldiv_loss", FLOATS_32_64, x=x, target=target)
    check_type(reduction, "reduction", str, "kldiv_loss")
    zero_dim = dialect.current().zero_dim_scalars
    return emit("kldiv_loss", name=name, X=x, Target=target, reduction=reduction, zero_dim=zero_dim)


def teacher_student_sigmoid_loss(
    input: Value, label: Value, soft_max_up_bound: float = 15.0, soft_max_lower_bound: float = -15.0
) -> Value:
    """The sigmoid cross entropy of logits [N, 1] against a click, plus that against a teacher's score z in [0, 1).

    `label` is -2 (no click) or -1 (a click) without a teacher, and z or 1 + z with one.

    Args:
        soft_max_up_bound: Above this logit the gradient is zero.
        soft_max_lower_bound: Below this logit the gradient is zero.
    """
    _check("teacher_student_sigmoid_loss", FLOATS_32_64, input=input, label=label)
    bounds = {"soft_max_up_bound": float(soft_max_up_bound), "soft_max_lower_bound": float(soft_max_lower_bound)}
    return _emit_anonymous("teacher_student_sigmoid_loss", X=input, Label=label, **bounds)


def continuous_value_model(input: Value, cvm: Value, use_cvm: bool = True) -> Value:
    """Embeddings whose first two columns count shows and clicks, with those as logarithms, or without them."""
    _check("continuous_value_model", FLOATS, input=input)
    return _emit_anonymous("cvm", X=input, CVM=cvm, use_cvm=use_cvm)


def center_loss(
    input: Value, label: Value, num_classes: int, alpha: float | Value, param_attr: Any, update_center: bool = True
) -> Value:
    """Half the squared distance of each row from its class's centre, as [N, 1]. Centres follow at the rate `alpha`.

    Args:
        param_attr: The ParamAttr of the centres [num_classes, width].
        update_center: Whether each step moves the centres.
    """
    _check("center_loss", FLOATS_32_64, input=input)
    helper = LayerHelper("center_loss")
    centers = helper.create_parameter(param_attr, [num_classes, input.shape[1]], input.dtype)
    centers.stop_gradient = True
    if not isinstance(alpha, Value):
        rate = Constant(float(alpha))
        alpha = helper.create_variable(name="centerloss_alpha", shape=[1], persistable=True, stop_gradient=True)
        rate(alpha, helper.main_program.current_block())
    return helper.emit(
        "center_loss",
        outputs=("SampleCenterDiff", "Loss"),
        into={"CentersOut": centers},
        X=input,
        Label=label,
        Centers=centers,
        CenterUpdateRate=alpha,
        cluster_num=num_classes,
        need_update=update_center,
    )[1]


def dice_loss(input: Value, label: Value, epsilon: float = 1e-5, name: str | None = None) -> Value:
    """The batch's mean of 1 - 2 |A ∩ B| / (|A| + |B|), for probabilities [N, ..., classes] and labels [N, ..., 1].

    Args:
        epsilon: A small number that keeps a division or a logarithm finite.
    """
    truth, axes = one_hot(label, input.shape[-1]), list(range(1, len(input.shape)))
    overlap = reduce_sum(input * truth, axes)
    sizes = reduce_sum(input, axes) + reduce_sum(truth, axes)
    return reduce_mean(1 - overlap * 2 / (sizes + epsilon), name=name)


def npair_loss(anchor: Value, positive: Value, labels: Value, l2_reg: float = 0.002) -> Value:
    """The cross entropy of anchor · positiveᵀ against the pairs with equal labels, plus a penalty on the norms.

    Args:
        l2_reg: The strength of the penalty on the norms.
    """
    _check("npair_loss", FLOATS_32_64, anchor=anchor, positive=positive)
    _check("npair_loss", (*FLOATS_32_64, "int64"), labels=labels)
    count = labels.shape[0]
    grid = expand(reshape(labels, [count, 1], inplace=True), [1, count])
    alike = emit("equal", X=grid, Y=transpose(grid, [1, 0]), stop_gradient=True).astype(anchor.dtype)
    targets = alike / reduce_sum(alike, 1, keep_dim=True)
    first, second = (reduce_mean(reduce_sum(emit("square", X=side), 1)) for side in (anchor, positive))
    penalty = (first + second) * 0.25 * l2_reg
    similarity = emit("matmul", X=anchor, Y=positive, transpose_Y=True)
    losses = softmax_with_cross_entropy(similarity, targets, soft_label=True)
    return penalty + reduce_mean(reduce_sum(targets * losses, 0))
