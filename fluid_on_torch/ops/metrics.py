"""Measures of a model's quality, some of which carry counts from batch to batch."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.ops.schema import Meta, axis_of, op
from fluid_on_torch.ops.utils.segments import check_range, host_integers, ranges


def score_histograms(scores: np.ndarray, labels: np.ndarray, num_thresholds: int) -> np.ndarray:
    """How many positives and how many negatives fall into each bucket: [2, num_thresholds + 1].

    A negative label counts as neither.
    """
    if len(scores) != len(labels):
        raise ValueError(f"there must be a label for each of the {len(scores)} predictions, got {len(labels)}")
    if len(scores) and not 0 <= scores.min() <= scores.max() <= 1:
        raise ValueError(f"the predictions must lie in [0, 1], got values from {scores.min():g} to {scores.max():g}")
    buckets = (scores * num_thresholds).astype(np.int64)
    return np.stack([np.bincount(buckets[kind], minlength=num_thresholds + 1) for kind in (labels > 0, labels == 0)])


def area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive lies in a higher bucket than a negative, with half for a tie. 0 without both."""
    below = negatives.cumsum(dtype=np.float64)
    pairs = below[-1] * positives.sum()
    return float((positives * (below - negatives / 2)).sum() / pairs) if pairs else 0.0


def _auc_shape(Predict: Meta, num_thresholds: int, slide_steps: int, zero_dim: bool) -> dict[str, Meta]:
    if len(Predict.shape) != 2 or Predict.shape[1] > 2:
        raise ValueError(f"the predictions must be [N, 1] or [N, 2], got {list(Predict.shape)}")
    if num_thresholds < 0 or slide_steps < 0:
        raise ValueError(f"num_thresholds and slide_steps can't be negative, got {num_thresholds} and {slide_steps}")
    buckets = num_thresholds + 1
    counts = Meta(((1 + slide_steps) * buckets + 1,) if slide_steps else (1, buckets), torch.int64)
    return {"AUC": Meta(() if zero_dim else (1,), torch.float64), "StatPosOut": counts, "StatNegOut": counts}


@op("auc", outputs=("AUC", "StatPosOut", "StatNegOut"), shape=_auc_shape, lod=None, grad=False, ignore=("curve",))
def auc(
    Predict: Tensor,
    Label: Tensor,
    StatPos: Tensor,
    StatNeg: Tensor,
    InsTagWeight: Tensor | None = None,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
    zero_dim: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The area under the ROC curve of Predict's last column, over the last `slide_steps` batches, or all for 0.

    With a window, the counts hold a histogram per batch, then their sum, then the number of batches seen.
    A batch whose InsTagWeight is 0 is the filler of filter_by_instag, and leaves the total alone.
    """
    shapes = _auc_shape(Meta(Predict.shape), num_thresholds, slide_steps, zero_dim)
    shape, buckets = shapes["StatPosOut"].shape, num_thresholds + 1
    counts = np.stack([host_integers(StatPos), host_integers(StatNeg)])[:, : shape[-1]]
    if counts.shape[1] != shape[-1]:
        raise ValueError(f"StatPos and StatNeg must hold {shape[-1]} counts each, got {counts.shape[1]}")
    scores = Predict.detach()[:, -1].to("cpu", torch.promote_types(Predict.dtype, torch.float32)).numpy()
    batch = score_histograms(scores, host_integers(Label), num_thresholds)
    total = counts[:, slide_steps * buckets :][:, :buckets]
    filler = InsTagWeight is not None and not InsTagWeight.reshape(-1)[0]
    if slide_steps:
        oldest = counts[:, counts[0, -1] % slide_steps * buckets :][:, :buckets]
        total += (0 if filler else batch) - oldest
        oldest[:] = batch
        counts[:, -1] += 1
    elif not filler:
        total += batch
    area = torch.full(shapes["AUC"].shape, area_under_roc(*total), dtype=torch.float64, device=Predict.device)
    positives, negatives = (torch.from_numpy(row.reshape(shape)).to(Predict.device) for row in counts)
    return area, positives, negatives


def _confusion(predictions: Tensor, labels: Tensor, classes: int, weights: Tensor | None = None) -> list[Tensor]:
    """For each class: the hits, the false alarms and the misses."""
    predictions, labels = predictions.reshape(-1).long(), labels.reshape(-1).long()
    if predictions.shape != labels.shape:
        raise ValueError(f"there must be a label for each of the {len(predictions)} predictions, got {len(labels)}")
    check_range(predictions, classes, "the predictions")
    check_range(labels, classes, "the labels")
    right = predictions == labels
    return [
        ids[chosen].bincount(None if weights is None else weights.reshape(-1)[chosen], classes)
        for ids, chosen in ((labels, right), (predictions, ~right), (labels, ~right))
    ]


def _mean_iou_shape(num_classes: int, zero_dim: bool) -> dict[str, Meta]:
    counts = Meta((num_classes,), torch.int32)
    return {"OutMeanIou": Meta(() if zero_dim else (1,), torch.float32), "OutWrong": counts, "OutCorrect": counts}


@op("mean_iou", outputs=("OutMeanIou", "OutWrong", "OutCorrect"), shape=_mean_iou_shape, lod=None, grad=False)
def mean_iou(
    Predictions: Tensor,
    Labels: Tensor,
    InWrongs: list[Tensor] | None = None,
    InCorrects: list[Tensor] | None = None,
    InMeanIou: list[Tensor] | None = None,
    *,
    num_classes: int,
    zero_dim: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of correct / (correct + wrong) over the classes that occur. The `In` values are added to the results."""
    hits, false_alarms, misses = _confusion(Predictions, Labels, num_classes)
    wrong, correct = sum(InWrongs or (), false_alarms + misses).int(), sum(InCorrects or (), hits).int()
    mean = (correct / (correct + wrong)).nanmean(0, keepdim=not zero_dim)
    return sum(InMeanIou or (), mean), wrong, correct


def _precision_recall_f1(states: Tensor) -> Tensor:
    """The three measures averaged over the classes, then those of the pooled counts."""
    measures = []
    for counts in (states, states.sum(0, keepdim=True)):
        hits, false_alarms, _, misses = counts.unbind(1)
        precision, recall = ((hits / (hits + errors)).nan_to_num(1).mean() for errors in (false_alarms, misses))
        measures += [precision, recall, (2 * precision * recall / (precision + recall)).nan_to_num(0)]
    return torch.stack(measures).double()


def _precision_recall_shape(class_number: int) -> dict[str, Meta]:
    measures = Meta((6,), torch.float64)
    return {"BatchMetrics": measures, "AccumMetrics": measures, "AccumStatesInfo": Meta((class_number, 4))}


@op(
    "precision_recall",
    outputs=("BatchMetrics", "AccumMetrics", "AccumStatesInfo"),
    shape=_precision_recall_shape,
    lod=None,
    grad=False,
)
def precision_recall(
    MaxProbs: Tensor,
    Indices: Tensor,
    Labels: Tensor,
    Weights: Tensor | None = None,
    StatesInfo: Tensor | None = None,
    *,
    class_number: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Macro and micro precision, recall and F1, for the batch and with StatesInfo [classes, (TP, FP, TN, FN)] added."""
    hits, false_alarms, misses = _confusion(Indices, Labels, class_number, Weights)
    rejections = (hits + misses).sum() - hits - false_alarms - misses
    batch = torch.stack([hits, false_alarms, rejections, misses], 1).to(MaxProbs.dtype)
    states = batch if StatesInfo is None else batch + StatesInfo
    return _precision_recall_f1(batch), _precision_recall_f1(states), states


_PAIRS = ("PositivePair", "NegativePair", "NeutralPair")


@op(
    "positive_negative_pair",
    outputs=("PositivePair", "NegativePair", "NeutralPair?"),
    shape=lambda: dict.fromkeys(_PAIRS, (1,)),
    lod=None,
    grad=False,
)
def positive_negative_pair(
    Score: Tensor,
    Label: Tensor,
    QueryID: Tensor,
    AccumulatePositivePair: Tensor | None = None,
    AccumulateNegativePair: Tensor | None = None,
    AccumulateNeutralPair: Tensor | None = None,
    Weight: Tensor | None = None,
    *,
    column: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Among the pairs of one query whose labels differ: those scored in the labels' order, the rest, and the ties."""
    earlier: Collection[Tensor | None] = (AccumulatePositivePair, AccumulateNegativePair, AccumulateNeutralPair)
    if len({value is None for value in earlier}) > 1:
        raise ValueError("give all three of the accumulated pair counts, or none")
    queries = host_integers(QueryID)
    order = queries.argsort(kind="stable")
    following = np.arange(1, len(order) + 1)
    partners = queries[order].searchsorted(queries[order], "right") - following
    pairs = torch.from_numpy(np.stack([order.repeat(partners), order[ranges(following, partners)]])).to(Score.device)
    score_gap = Score[:, axis_of(column, Score.shape[1])][pairs].diff(dim=0)[0]
    label_gap = Label.reshape(-1)[pairs].diff(dim=0)[0]
    weights = (label_gap != 0).to(Score.dtype) * (1 if Weight is None else Weight.reshape(-1)[pairs].mean(0))
    ordered = score_gap * label_gap > 0
    positive, negative, neutral = (
        weights[chosen].sum(0, keepdim=True) + (0 if before is None else before)
        for chosen, before in zip((ordered, ~ordered, score_gap == 0), earlier)
    )
    return positive, negative, neutral
