"""Losses over very many classes, which score only a few of them for each example."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fluid_on_torch.ops.loss import class_samplers
from fluid_on_torch.ops.nn.embedding import look_up
from fluid_on_torch.ops.schema import Ints, Meta, Shape, op
from fluid_on_torch.ops.utils.segments import check_range

# These ask a parameter server for rows of the weight. Without endpoints, the others have no effect.
_LOCAL = {
    "only": {"epmap": []},
    "ignore": ("remote_prefetch", "trainer_id", "height_sections", "table_names", "is_test"),
}
_UNIFORM, _LOG_UNIFORM, _CUSTOM = range(3)
_HUGE = 1e20
_LOGIT_LIMIT = 40.0


def _check_rows(x: Tensor, labels: Tensor, slot: str) -> None:
    if x.shape[0] != labels.shape[0]:
        raise ValueError(f"{slot} needs a row for each of the {len(x)} examples, got {len(labels)}")


def _logits(x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, sparse: bool) -> Tensor:
    """x[i] · weight[ids[i, j]] + bias[ids[i, j]]."""
    logits = (look_up(weight, ids, is_sparse=sparse) * x.unsqueeze(1)).sum(2)
    return logits if bias is None else logits + bias.take(ids)


def _nce_shape(Input: Meta, Label: Meta, Weight: Meta, num_total_classes: int, num_neg_samples: int) -> dict[str, Meta]:
    if Weight.shape[0] not in (-1, num_total_classes):
        raise ValueError(f"Weight needs a row for each of the {num_total_classes} classes, got {Weight.shape[0]}")
    true = Label.shape[1] if len(Label.shape) > 1 else 1
    samples = (Input.shape[0], -1 if true < 0 else true + num_neg_samples)
    return {"Cost": Meta((samples[0], 1)), "SampleLogits": Meta(samples), "SampleLabels": Meta(samples, torch.int64)}


@op(
    "nce",
    outputs=("Cost", "SampleLogits", "SampleLabels"),
    shape=_nce_shape,
    lod=None,
    grad=("Input", "Weight", "Bias"),
    sparse_grad=("Weight", "is_sparse"),
    random=True,
    **_LOCAL,
)
def nce(
    Input: Tensor,
    Label: Tensor,
    Weight: Tensor,
    Bias: Tensor | None = None,
    SampleWeight: Tensor | None = None,
    CustomDistProbs: Tensor | None = None,
    CustomDistAlias: Tensor | None = None,
    CustomDistAliasProbs: Tensor | None = None,
    *,
    num_total_classes: int,
    num_neg_samples: int = 10,
    sampler: int = 0,
    seed: int = 0,
    is_sparse: bool = False,
    custom_neg_classes: Ints = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Noise-contrastive estimation. A class scores s = sigmoid(logit), against b = its expected count among the noise.

    Cost [batch, 1] adds -log(s / (s + b)) for each label and -log(b / (s + b)) for each drawn class.
    """
    _check_rows(Input, Label, "Label")
    batch, classes, device = Input.shape[0], num_total_classes, Input.device
    tables = CustomDistProbs, CustomDistAlias, CustomDistAliasProbs
    if sampler not in (_UNIFORM, _LOG_UNIFORM, _CUSTOM):
        raise ValueError(f"sampler must be 0 (uniform), 1 (log-uniform) or 2 (custom), got {sampler}")
    custom = [table.reshape(-1) for table in tables if table is not None and table.numel() == classes]
    if sampler == _CUSTOM and len(custom) < len(tables):
        raise ValueError(f"the custom sampler needs its three tables, each with {classes} values")
    if custom_neg_classes:
        noise = torch.tensor(custom_neg_classes, device=device).expand(batch, -1)
    elif sampler == _CUSTOM:
        noise = class_samplers.by_alias(custom[1], custom[2], batch * num_neg_samples, seed)
    elif sampler == _LOG_UNIFORM:  # Paddle never draws the last class here.
        noise = class_samplers.log_uniform(classes - 1, batch * num_neg_samples, seed, device)
    else:
        noise = class_samplers.uniform(classes, batch * num_neg_samples, seed, device)
    labels = Label.reshape(batch, math.prod(Label.shape[1:])).long()
    ids = torch.cat([labels, noise.reshape(batch, num_neg_samples)], 1)
    check_range(ids, classes, "Label")
    if sampler == _UNIFORM:
        chances = torch.full(ids.shape, 1 / classes, dtype=torch.float32, device=device)
    else:
        chances = custom[0][ids] if sampler == _CUSTOM else class_samplers.log_uniform_probability(ids, classes - 1)
    log_scores = F.logsigmoid(_logits(Input, Weight, Bias, ids, is_sparse))
    odds = log_scores - (chances * num_neg_samples).to(torch.promote_types(log_scores.dtype, chances.dtype)).log()
    signs = odds.new_full(ids.shape[1:], -1).where(torch.arange(ids.shape[1], device=device) >= labels.shape[1], 1)
    cost = -F.logsigmoid(odds * signs).sum(1, keepdim=True).to(Input.dtype)
    if SampleWeight is not None:  # Paddle reads only as many weights as there are rows.
        cost = cost * SampleWeight.reshape(-1)[:batch].reshape(batch, 1)
    return cost, log_scores.detach().exp(), ids


def _depth(classes: int) -> int:
    return (classes - 1).bit_length()


def _tree_shape(X: Meta, PathTable: Meta | None, num_classes: int) -> dict[str, Shape]:
    return {"Out": (X.shape[0], 1), "PreOut": (X.shape[0], PathTable.shape[-1] if PathTable else _depth(num_classes))}


@op(
    "hierarchical_sigmoid",
    outputs=("Out", "PreOut"),
    unused=("W_Out",),
    shape=_tree_shape,
    sparse_grad=("W", "is_sparse"),
    **_LOCAL,
)
def hierarchical_sigmoid(
    X: Tensor,
    W: Tensor,
    Label: Tensor,
    PathTable: Tensor | None = None,
    PathCode: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The sum of the binary cross entropies at the nodes between each label and the root of a tree: [batch, 1].

    The tree is complete, unless PathTable (ended by -1) and PathCode give each example's nodes and turns.
    As in Paddle, a path counts log 2 for each node by which it is shorter than the longest.
    """
    _check_rows(X, Label, "Label")
    if PathTable is None:
        check_range(Label, num_classes, "Label")
        codes = Label.reshape(len(X), 1).long() + num_classes >> torch.arange(_depth(num_classes), device=X.device)
        nodes, turns = (codes >> 1) - 1, codes & 1
    elif PathCode is None or PathCode.shape != PathTable.shape:
        raise ValueError(f"PathTable needs a PathCode of its shape, {list(PathTable.shape)}")
    else:
        _check_rows(X, PathTable, "PathTable")
        nodes, turns = PathTable.long(), PathCode != 0
    ended = (nodes < 0).cumsum(1) > 0
    # A node that is in use stands in for the padding, so that a sparse gradient gains no row.
    nodes = torch.where(ended, nodes.max().clamp(min=0), nodes) if len(X) else nodes
    check_range(nodes, len(W), "PathTable")
    logits = _logits(X, W, Bias, nodes, is_sparse).masked_fill(ended, 0)
    # Paddle limits the logits, but lets their gradient pass.
    logits = logits.detach().clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT) + (logits - logits.detach())
    softened = F.softplus(logits, threshold=_LOGIT_LIMIT)
    return (softened - turns * logits).sum(1, keepdim=True), softened.detach()


def _sampled_shape(Logits: Meta, Labels: Meta, num_samples: int) -> dict[str, Meta]:
    if len(Logits.shape) != 2 or len(Labels.shape) != 2:
        raise ValueError(f"Logits and Labels must be matrices, got {list(Logits.shape)} and {list(Labels.shape)}")
    samples = Meta((Logits.shape[0], -1 if Labels.shape[1] < 0 else Labels.shape[1] + num_samples))
    ids = {"Samples": samples._replace(dtype=torch.int64), "SampledLabels": Meta(Labels.shape, torch.int64)}
    return ids | {"Probabilities": samples, "SampledLogits": samples}


@op(
    "sample_logits",
    view_of=("CustomizedSamples", "CustomizedProbabilities"),
    outputs=("Samples", "Probabilities", "SampledLogits", "SampledLabels"),
    unused=("LogitsDim", "LabelsDim"),
    shape=_sampled_shape,
    lod=None,
    grad=("Logits",),
    random=True,
    ignore=("uniq",),
)
def sample_logits(
    Logits: Tensor,
    Labels: Tensor,
    CustomizedSamples: Tensor | None = None,
    CustomizedProbabilities: Tensor | None = None,
    *,
    use_customized_samples: bool = False,
    remove_accidental_hits: bool = True,
    num_samples: int,
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The logits of the labels and of distinct classes drawn for the batch, less their log expected counts."""
    _check_rows(Logits, Labels, "Labels")
    (batch, classes), true = Logits.shape, Labels.shape[1]
    if not use_customized_samples:
        noise, tries = class_samplers.distinct_log_uniform(classes, num_samples, seed, Logits.device)
        ids = torch.cat([Labels.long(), noise.expand(batch, -1)], 1)
        once = class_samplers.log_uniform_probability(ids, classes).double()
        counts = (once * tries if tries == num_samples else -torch.expm1(tries * torch.log1p(-once))).to(Logits.dtype)
    elif CustomizedSamples is None or CustomizedProbabilities is None:
        raise ValueError("use_customized_samples needs CustomizedSamples and CustomizedProbabilities")
    else:
        ids, counts = CustomizedSamples.long(), CustomizedProbabilities
    check_range(ids, classes, "the labels and samples")
    huge = min(_HUGE, torch.finfo(Logits.dtype).max / 4)
    correction = counts.log().clamp(min=-huge)
    if remove_accidental_hits:
        hits = (ids[:, true:, None] == ids[:, None, :true]).any(2)
        correction = correction + F.pad(hits.to(correction.dtype) * huge, (true, 0))
    return ids, counts, Logits.gather(1, ids) - correction, torch.arange(true, device=ids.device).repeat(batch, 1)
