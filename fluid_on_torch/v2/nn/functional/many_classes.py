"""Training a classifier of faces, or of other very many classes, in one process."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluid_on_torch.dygraph.base import dygraph_only
from fluid_on_torch.dygraph.parallel import ParallelEnv
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.tensor.gather_scatter import index_sample, where
from fluid_on_torch.framework.tensor.manipulation import reshape
from fluid_on_torch.v2.nn.functional.activations import log_softmax, softmax
from fluid_on_torch.v2.nn.functional.common import one_hot
from fluid_on_torch.v2.nn.functional.losses import _reduced
from fluid_on_torch.v2.tensor.creation import randperm, to_tensor

__all__ = ["class_center_sample", "margin_cross_entropy"]


def _check_unshared(function: str, group: Any) -> None:
    if group is not False and (ParallelEnv() if group is None else group).nranks > 1:
        raise NotImplementedError(f"{function} can't share the classes out among processes: pass group=False")


def margin_cross_entropy(
    logits: Value,
    label: Value,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """ArcFace's loss: the cross entropy of scale · cos θ, where the label's is cos(margin1 · θ + margin2) - margin3."""
    _check_unshared("margin_cross_entropy", group)
    column = reshape(label, [-1, 1])
    shifted = (index_sample(logits, column).acos() * margin1 + margin2).cos() - margin3
    scores = where(one_hot(reshape(label, [-1]), logits.shape[-1]) > 0, shifted, logits) * scale
    loss = _reduced(-index_sample(log_softmax(scores), column), reduction or "none", None)
    return (loss, softmax(scores)) if return_softmax else loss


@dygraph_only
def class_center_sample(label: Value, num_classes: int, num_samples: int, group: Any = None) -> tuple[Value, Value]:
    """Each label's place among some classes, and those: all that occur, then random others up to `num_samples`."""
    _check_unshared("class_center_sample", group)
    if num_samples > num_classes or label.ndim != 1:
        raise ValueError(f"can't draw {num_samples} of {num_classes} classes for labels of the shape {label.shape}")
    present, places = np.unique(label.numpy(), return_inverse=True)
    order = randperm(num_classes).numpy()
    others = order[~np.isin(order, present)][: max(num_samples - len(present), 0)]
    return to_tensor(places, label.dtype), to_tensor(np.concatenate([present, others]), label.dtype)
