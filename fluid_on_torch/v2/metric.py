"""`paddle.metric`: figures that build up over batches, in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch import layers
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_choice
from fluid_on_torch.framework.tensor.manipulation import reshape, unsqueeze
from fluid_on_torch.framework.tensor.search_sort import argmax, argsort

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


def accuracy(
    input: Value, label: Value, k: int = 1, correct: Any = None, total: Any = None, name: str | None = None
) -> Value:
    """The share of rows whose label is among their k highest scores."""
    return layers.accuracy(input, reshape(label, [-1, 1]).astype("int64"), k, correct, total)


class Metric:
    """Define `reset`, `update`, `accumulate` and `name`. `compute` may prepare the arguments of `update`."""

    def __init__(self) -> None:
        pass

    def _undefined(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define reset, update, accumulate and name")

    reset: Any = _undefined
    update: Any = _undefined
    accumulate: Any = _undefined
    name: Any = _undefined

    def compute(self, *args: Any) -> Any:
        return args


class _Named(Metric):
    def __init__(self, name: Any) -> None:
        self._name = name
        self.reset()

    def name(self) -> Any:
        return self._name


class Accuracy(_Named):
    """The share of labels among the k highest scores: one number, or a list for several `topk`."""

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None, *args: Any, **kwargs: Any) -> None:
        self.topk, self.maxk, name = topk, max(topk), name or "acc"
        super().__init__([name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk])

    def reset(self) -> None:
        self.total, self.count = [0.0] * len(self.topk), [0] * len(self.topk)

    def compute(self, pred: Value, label: Value, *args: Any) -> Value:  # type: ignore[override]
        """[..., k]: 1 where the class of that rank is the label, which may be an index or one-hot."""
        best = layers.slice(argsort(pred, descending=True), [len(pred.shape) - 1], [0], [self.maxk])
        if len(label.shape) < len(pred.shape):
            label = unsqueeze(label, -1)
        elif label.shape[-1] != 1:
            label = argmax(label, -1, keepdim=True)
        return (best == label).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Take in what `compute` gave, and return this batch's accuracy."""
        rows = np.asarray(correct).reshape(-1, np.shape(correct)[-1])
        hits = [float(rows[:, :k].sum()) for k in self.topk]
        self.total = [total + new for total, new in zip(self.total, hits)]
        self.count = [count + len(rows) for count in self.count]
        return self._shares(hits, len(rows))

    def accumulate(self) -> Any:
        return self._shares(self.total, self.count[0])

    @staticmethod
    def _shares(hits: list[float], count: int) -> Any:
        shares = [part / max(count, 1) for part in hits]
        return shares[0] if len(shares) == 1 else shares


class Precision(_Named):
    """Of the samples whose probability rounds to 1, the share labelled 1."""

    def __init__(self, name: str = "precision", *args: Any, **kwargs: Any) -> None:
        super().__init__(name)

    def reset(self) -> None:
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        chosen = np.ravel(np.asarray(labels))[np.floor(np.ravel(np.asarray(preds)) + 0.5) == 1]
        self.tp, self.fp = self.tp + int((chosen == 1).sum()), self.fp + int((chosen != 1).sum())

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_Named):
    """Of the samples labelled 1, the share whose probability rounds to 1."""

    def __init__(self, name: str = "recall", *args: Any, **kwargs: Any) -> None:
        super().__init__(name)

    def reset(self) -> None:
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        guesses = np.rint(np.ravel(np.asarray(preds)))[np.ravel(np.asarray(labels)) == 1]
        self.tp, self.fn = self.tp + int((guesses == 1).sum()), self.fn + int((guesses != 1).sum())

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Auc(_Named):
    """The area under the ROC curve, from probabilities [batch, 2] that are counted in buckets."""

    def __init__(
        self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc", *args: Any, **kwargs: Any
    ) -> None:
        check_choice("Auc", "curve", curve, ("ROC",))
        self._num_thresholds = num_thresholds
        super().__init__(name)

    def reset(self) -> None:
        self._stat_neg, self._stat_pos = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        scores, positive = np.asarray(preds)[:, 1], np.ravel(np.asarray(labels)) != 0
        if ((scores < 0) | (scores > 1)).any():
            raise AssertionError(f"Auc takes probabilities, got values from {scores.min()} to {scores.max()}")
        buckets = (scores.astype("float64") * self._num_thresholds).astype("int64")
        np.add.at(self._stat_pos, buckets[positive], 1)
        np.add.at(self._stat_neg, buckets[~positive], 1)

    def accumulate(self) -> float:
        pairs = self._stat_pos.sum() * self._stat_neg.sum()
        beaten = self._stat_neg.cumsum() - self._stat_neg / 2
        return float(self._stat_pos @ beaten / pairs) if pairs else 0.0
