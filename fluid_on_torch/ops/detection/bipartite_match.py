"""SSD's training targets: matching priors to objects, choosing hard negatives, and gathering what each must predict."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core.values import Ragged
from fluid_on_torch.ops.detection.per_image import beside, by_image, check_shape, host, images_of, joined, rows_of
from fluid_on_torch.ops.schema.registry import op
from fluid_on_torch.ops.schema.shapes import Meta
from fluid_on_torch.ops.utils.segments import check_range

_NO_OVERLAP = 1e-6
_MANY_ROWS = 130  # From here on, Paddle pairs off at any similarity above zero.


def _pair_off(similarity: np.ndarray, matches: np.ndarray) -> None:
    """Write into `matches` the row of each column, taking the most similar free pair first."""
    least = _NO_OVERLAP if len(similarity) < _MANY_ROWS else np.finfo(similarity.dtype).tiny
    columns = similarity.argmax(1)
    best = similarity[np.arange(len(columns)), columns]
    while best[row := np.lexsort((columns, -best))[0]] >= least:
        if matches[columns[row]] < 0:
            matches[columns[row]], best[row] = row, -1
        else:
            free = np.where(matches < 0, similarity[row], -1)
            columns[row], best[row] = free.argmax(), free.max()


def _match_shape(DistMat: Meta, match_type: str) -> dict[str, Meta]:
    check_shape(DistMat, "DistMat", -1, -1)
    if match_type not in ("bipartite", "per_prediction"):
        raise ValueError(f"match_type must be 'bipartite' or 'per_prediction', got {match_type!r}")
    shape = (-1, DistMat.shape[1])
    return {"ColToRowMatchIndices": Meta(shape, torch.int32), "ColToRowMatchDist": Meta(shape)}


@op("bipartite_match", outputs=("ColToRowMatchIndices", "ColToRowMatchDist"), shape=_match_shape, lod=None, grad=False)
def bipartite_match(
    DistMat: Ragged, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[Tensor, Tensor]:
    """For each image and column, the matching row or -1, and their similarity.

    Rows and columns pair off greedily. With "per_prediction", a column left over takes its best row, if good enough.
    """
    images = by_image(DistMat, "DistMat") if DistMat.lod else [host(DistMat.data)]
    matches = np.full((len(images), DistMat.data.shape[1]), -1, np.int32)
    similarities = np.zeros(matches.shape, images[0].dtype)
    for similarity, match, matched in zip(images, matches, similarities):
        if similarity.size:
            _pair_off(similarity, match)
            if match_type == "per_prediction":
                good = (match < 0) & (similarity.max(0) >= max(dist_threshold, _NO_OVERLAP))
                match[good] = similarity[:, good].argmax(0)
            columns = np.flatnonzero(match >= 0)
            matched[columns] = similarity[match[columns], columns]
    return beside(DistMat.data, matches), beside(DistMat.data, similarities)


def _target_shape(X: Meta | Tensor, MatchIndices: Meta | Tensor) -> dict[str, Meta]:
    check_shape(X, "X", -1, -1, -1)
    check_shape(MatchIndices, "MatchIndices", -1, -1)
    return {"Out": Meta((*MatchIndices.shape, X.shape[2])), "OutWeight": Meta((*MatchIndices.shape, 1), torch.float32)}


@op("target_assign", outputs=("Out", "OutWeight"), shape=_target_shape, lod=None, grad=False)
def target_assign(
    X: Ragged, MatchIndices: Tensor, NegIndices: Ragged | None = None, *, mismatch_value: int = 0
) -> tuple[Tensor, Tensor]:
    """Out[i, j] is image i's row MatchIndices[i, j] of X [rows, p, k], at j mod p. Negatives weigh 1, as matches do."""
    _target_shape(X.data, MatchIndices)
    batch = images_of(X, "X", len(MatchIndices))
    matched = MatchIndices >= 0
    image, column = matched.nonzero(as_tuple=True)
    row = MatchIndices[image, column]
    if (beyond := row >= batch.lengths[image]).any():
        raise ValueError(f"MatchIndices names row {row[beyond][0]} of image {image[beyond][0]}, which X does not have")
    targets = X.data.new_full((*matched.shape, X.data.shape[2]), mismatch_value)
    targets[image, column] = X.data[batch.starts[image] + row, column % X.data.shape[1]]
    if NegIndices is not None:
        check_range(NegIndices.data, matched.shape[1], "NegIndices")
        negatives = images_of(NegIndices, "NegIndices", batch.count).ids, NegIndices.data.flatten()
        targets[negatives], matched[negatives] = mismatch_value, True
    return targets, matched[:, :, None].float()


def _mining_shape(
    MatchIndices: Meta, neg_pos_ratio: float, neg_dist_threshold: float, sample_size: int, mining_type: str
) -> dict[str, Meta]:
    settings: dict[str, dict[str, float]] = {
        "max_negative": {"neg_pos_ratio": neg_pos_ratio, "neg_dist_threshold": neg_dist_threshold},
        "hard_example": {"sample_size": sample_size},
    }
    if mining_type not in settings:
        raise ValueError(f"mining_type must be one of {list(settings)}, got {mining_type!r}")
    for name, value in settings[mining_type].items():
        if value <= 0:
            raise ValueError(f"{name} must be positive for {mining_type} mining, got {value}")
    return {"NegIndices": rows_of(1, dtype=torch.int32), "UpdatedMatchIndices": MatchIndices}


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """A mask of the `count` largest values. The earlier of equal ones win."""
    if not 0 < count < len(values):
        return np.full(len(values), count > 0)
    least = np.partition(values, -count)[-count]
    chosen = values > least
    chosen[np.flatnonzero(values == least)[: count - np.count_nonzero(chosen)]] = True
    return chosen


@op(
    "mine_hard_examples",
    view_of=("MatchIndices",),
    outputs=("NegIndices", "UpdatedMatchIndices"),
    shape=_mining_shape,
    lod=None,
    grad=False,
)
def mine_hard_examples(
    ClsLoss: Tensor,
    MatchIndices: Tensor,
    MatchDist: Tensor,
    LocLoss: Tensor | None = None,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: str = "max_negative",
) -> tuple[Ragged, Tensor]:
    """The unmatched priors with the largest loss [images, priors]. "hard_example" also drops the easy matches."""
    check_shape(ClsLoss, "ClsLoss", *MatchIndices.shape)
    check_shape(MatchDist, "MatchDist", *MatchIndices.shape)
    matches = host(MatchIndices)
    if mining_type == "hard_example":
        losses = host(ClsLoss if LocLoss is None else ClsLoss + LocLoss)
        chosen = np.stack([_largest(loss, sample_size) for loss in losses])
        negatives = [np.flatnonzero(row)[:, None] for row in chosen & (matches < 0)]
        return joined(ClsLoss, negatives), beside(ClsLoss, np.where(chosen, matches, -1))
    counts = ((matches != -1).sum(1).astype(np.float32) * np.float32(neg_pos_ratio)).astype(int)
    eligible = map(np.flatnonzero, (matches == -1) & (host(MatchDist) < neg_dist_threshold))
    negatives = [own[_largest(loss[own], count), None] for own, loss, count in zip(eligible, host(ClsLoss), counts)]
    return joined(ClsLoss, negatives), MatchIndices
