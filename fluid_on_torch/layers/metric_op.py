"""Layers that measure a model: the area under the ROC curve, and intersection over union."""

from __future__ import annotations

from typing import Any

from fluid_on_torch.core import departures, dialect
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS_32_64, INTEGERS, check_variable_and_dtype
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["auc", "mean_iou"]


def warn_unless_roc(curve: str) -> None:
    """Paddle takes any `curve` and computes ROC. We keep its number, and say so."""
    if curve != "ROC" and not departures.meet("auc_curve", f"curve={curve!r}"):
        raise NotImplementedError(f"only the area under the ROC curve is implemented, got curve={curve!r}")


def auc(
    input: Value,
    label: Value,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Value | None = None,
) -> tuple[Value, Value, list[Value]]:
    """The area under the ROC curve of `input[:, -1]`: over all batches, and over the last `slide_steps`.

    The third result is the persistable counts: the window's positives and negatives, then the total's. Fill them with
    zeros to start again. `topk` has no effect, as in Paddle.

    Args:
        curve: Paddle computes "ROC" whatever is asked for.
        num_thresholds: The number of buckets that approximate the curve.
    """
    helper = LayerHelper("auc")
    check_variable_and_dtype(input, "input", FLOATS_32_64, "auc")
    check_variable_and_dtype(label, "label", INTEGERS, "auc")
    warn_unless_roc(curve)
    overall, recent = (helper.create_variable_for_type_inference("float64") for _ in range(2))
    shapes = [[(1 + slide_steps) * (num_thresholds + 1) + 1]] * 2 + [[1, num_thresholds + 1]] * 2
    counts = [helper.create_global_variable(persistable=True, dtype="int64", shape=shape) for shape in shapes]
    for variable in counts:
        helper.set_variable_initializer(variable, Constant(0.0))
    shared: dict[str, Any] = {"Predict": input, "Label": label, "InsTagWeight": ins_tag_weight, "curve": curve}
    shared |= {"num_thresholds": num_thresholds, "zero_dim": dialect.current().zero_dim_scalars}
    for area, (positives, negatives), steps in ((recent, counts[:2], slide_steps), (overall, counts[2:], 0)):
        into = {"AUC": area, "StatPosOut": positives, "StatNegOut": negatives}
        helper.emit("auc", into=into, StatPos=positives, StatNeg=negatives, slide_steps=steps, **shared)
    return overall, recent, counts


def mean_iou(input: Value, label: Value, num_classes: int) -> tuple[Value, Value, Value]:
    """The mean intersection over union of the classes that occur, and each class's wrong and correct counts."""
    check_variable_and_dtype(input, "input", INTEGERS, "mean_iou")
    check_variable_and_dtype(label, "label", INTEGERS, "mean_iou")
    return emit(
        "mean_iou",
        outputs=("OutMeanIou", "OutWrong", "OutCorrect"),
        Predictions=input,
        Labels=label,
        num_classes=num_classes,
        zero_dim=dialect.current().zero_dim_scalars,
    )
