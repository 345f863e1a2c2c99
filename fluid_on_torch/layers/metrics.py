"""`fluid.metrics` and `fluid.average`: running measures, kept in Python from the values that a script fetches."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from fluid_on_torch.layers.evaluators import DetectionMAP, chunk_scores
from fluid_on_torch.layers.metric_op import warn_unless_roc
from fluid_on_torch.ops.metrics import area_under_roc, score_histograms

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]

_ARRAYS = (np.ndarray, np.generic)
_NUMBERS = (int, float, *_ARRAYS)


def _require(owner: object, kinds: tuple[type, ...], **values: Any) -> None:
    for argument, value in values.items():
        if not isinstance(value, kinds):
            expected = "a NumPy array" if kinds is _ARRAYS else "a number or a NumPy array"
            raise ValueError(f"{type(owner).__name__}: {argument} must be {expected}, got {type(value).__name__}")


def _require_count(owner: object, argument: str, value: Any) -> None:
    _require(owner, _NUMBERS, **{argument: value})
    if np.size(value) != 1:
        raise ValueError(f"{type(owner).__name__}: {argument} must be one number, got the shape {np.shape(value)}")


def _require_data(owner: object, amount: Any) -> None:
    if not amount:
        raise ValueError(f"{type(owner).__name__} has seen no data yet")


def _decisions(owner: object, preds: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which samples are predicted to be positive, and which are."""
    _require(owner, _ARRAYS, preds=preds, labels=labels)
    if preds.size != labels.size:
        raise ValueError(f"{type(owner).__name__}: got {preds.size} predictions for {labels.size} labels")
    return np.rint(preds).ravel() == 1, labels.ravel() == 1


class MetricBase:
    """A measure whose state is its attributes without a leading underscore."""

    def __init__(self, name: str | None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def reset(self) -> None:
        """Set the numbers and arrays of the state to zero, and anything else to None."""
        for key, value in self._states().items():
            zero = 0 if isinstance(value, int) else 0.0 if isinstance(value, float) else None
            setattr(self, key, np.zeros_like(value) if zero is None and isinstance(value, _ARRAYS) else zero)

    def get_config(self) -> dict[str, Any]:
        """The name, and a copy of the state."""
        return {"name": self._name, "states": copy.deepcopy(self._states())}

    def update(self, preds: Any, labels: Any) -> None:
        """Take a batch into account."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        """The measure, over the batches since the last reset."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class CompositeMetric(MetricBase):
    """Several metrics that take the same predictions and labels. As in Paddle, reset each of them by itself."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        if not isinstance(metric, MetricBase):
            raise ValueError(f"CompositeMetric takes instances of MetricBase, got {type(metric).__name__}")
        self._metrics.append(metric)

    def update(self, preds: Any, labels: Any) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


class Precision(MetricBase):
    """The share of the predictions that round to 1 whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: np.ndarray, labels: np.ndarray) -> None:
        predicted, actual = _decisions(self, preds, labels)
        self.tp += int((predicted & actual).sum())
        self.fp += int((predicted & ~actual).sum())

    def eval(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(MetricBase):
    """The share of the labels of 1 whose prediction rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: np.ndarray, labels: np.ndarray) -> None:
        predicted, actual = _decisions(self, preds, labels)
        self.tp += int((actual & predicted).sum())
        self.fn += int((actual & ~predicted).sum())

    def eval(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Accuracy(MetricBase):
    """The mean of the batches' accuracies, weighted by their sizes."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value = self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        _require(self, _NUMBERS, value=value)
        _require_count(self, "weight", weight)
        if weight < 0:
            raise ValueError(f"Accuracy: weight can't be negative, got {weight}")
        self.value += value * weight
        self.weight += weight

    def eval(self) -> Any:
        _require_data(self, self.weight)
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 from the counts that `chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:  # type: ignore[override]
        counts = {"infer": num_infer_chunks, "label": num_label_chunks, "correct": num_correct_chunks}
        _require(self, _NUMBERS, **{f"num_{kind}_chunks": count for kind, count in counts.items()})
        for kind, count in counts.items():
            setattr(self, f"num_{kind}_chunks", getattr(self, f"num_{kind}_chunks") + count)

    def eval(self) -> tuple[Any, Any, Any]:
        return chunk_scores(self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks)


class EditDistance(MetricBase):
    """The mean of the distances that `edit_distance` gives, and the share of them above zero."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance = 0.0
        self.seq_num = self.instance_error = 0

    def update(self, distances: np.ndarray, seq_num: Any) -> None:
        _require(self, _ARRAYS, distances=distances)
        _require_count(self, "seq_num", seq_num)
        self.total_distance += distances.sum()
        self.instance_error += seq_num - (distances == 0).sum()
        self.seq_num += seq_num

    def eval(self) -> tuple[Any, Any]:
        _require_data(self, self.seq_num)
        return self.total_distance / self.seq_num, self.instance_error / np.asarray(self.seq_num).item()


class Auc(MetricBase):
    """The area under the ROC curve of `preds[:, 1]`. As in Paddle, `reset` leaves the counts: make a new one."""

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        warn_unless_roc(curve)
        self._curve, self._num_thresholds = curve, num_thresholds
        self._stat_pos, self._stat_neg = np.zeros((2, num_thresholds + 1)).tolist()

    def update(self, preds: np.ndarray, labels: np.ndarray) -> None:
        _require(self, _ARRAYS, preds=preds, labels=labels)
        scores = preds[:, 1].astype(np.float64).ravel()
        batch = score_histograms(scores, labels.ravel() != 0, self._num_thresholds)
        self._stat_pos, self._stat_neg = np.add([self._stat_pos, self._stat_neg], batch).tolist()

    @staticmethod
    def trapezoid_area(x1: float, x2: float, y1: float, y2: float) -> float:
        """The area under the line from (x1, y1) to (x2, y2)."""
        return (y1 + y2) / 2 * abs(x2 - x1)

    def eval(self) -> float:
        return area_under_roc(np.asarray(self._stat_pos), np.asarray(self._stat_neg))


class WeightedAverage:
    """The weighted mean of numbers, or of arrays."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.numerator: Any = None
        self.denominator: Any = None

    def add(self, value: Any, weight: Any) -> None:
        _require(self, _NUMBERS, value=value)
        _require_count(self, "weight", weight)
        before = (0, 0) if self.numerator is None else (self.numerator, self.denominator)
        self.numerator, self.denominator = before[0] + value * weight, before[1] + weight

    def eval(self) -> Any:
        _require_data(self, self.denominator is not None)
        return self.numerator / self.denominator
