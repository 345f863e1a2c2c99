"""Writers for losses and their labels. Like Paddle's ops, they give a loss for each row."""

from __future__ import annotations

import torch

from fluid_on_torch.port.exporting import helpers
from fluid_on_torch.port.exporting.draft import Site, writes
from fluid_on_torch.port.exporting.naming import call, literal, unless

_CAP = 60
_NO_REDUCTION = {"reduction": "'none'"}


def _classes(site: Site, slot: str, rank: int) -> str:
    """The labels as int64, with no axis for the classes."""
    labels = site[slot] + ".squeeze(-1)" * (len(site.shape(slot)) == rank)
    return labels + ".long()" * (site.term(slot).example.dtype is not torch.int64)


def _from_logits(site: Site, logits: str, rank: int) -> str:
    classes_second = ".movedim(-1, 1)" * (rank > 2)
    if site.step.keywords.get("soft_label"):
        labels, ignored = site["Label"] + classes_second, None
    else:
        labels, ignored = _classes(site, "Label", rank), unless(-100, site.attr("ignore_index"))
    loss = call("F.cross_entropy", logits + classes_second, labels, ignore_index=ignored, **_NO_REDUCTION)
    return loss + ".unsqueeze(-1)" * (site.terms[site.result].example.ndim == rank)


@writes("softmax_with_cross_entropy", "Logits Label", "Loss")
def _softmax_with_cross_entropy(site: Site) -> str | None:
    rank = len(site.shape("Logits"))
    if rank < 2 or site.attr("axis") not in (-1, rank - 1) or not site.attr("use_softmax"):
        return None
    if site.term("Logits").example.float().log_softmax(-1).min() < -_CAP and not site.draft.forward.is_for_training:
        return None  # The model does reach Paddle's cap.
    return _from_logits(site, site["Logits"], rank)


@writes("cross_entropy cross_entropy2", "X Label")
def _cross_entropy(site: Site) -> str | None:
    rank, softmax = len(site.shape("X")), site.maker("X", "softmax")
    if rank < 2:
        return None
    if softmax and softmax.attr("axis") in (-1, rank - 1):
        return _from_logits(site, softmax["X"], rank)
    probabilities = site.term("X").example
    if site.step.keywords or len(site.shape("Label")) != rank or site.term("Label").example.min() < 0:
        return None
    is_long = site.term("Label").example.dtype is torch.int64
    return (
        f"-{site['X']}.gather(-1, {site['Label']}).log()"
        if is_long and (site.draft.forward.is_for_training or probabilities.min() > 0)
        else None
    )


@writes("sigmoid_cross_entropy_with_logits", "X Label")
def _binary_cross_entropy(site: Site) -> str | None:
    if site.attr("normalize"):
        return None
    loss = call("F.binary_cross_entropy_with_logits", site["X"], site["Label"], **_NO_REDUCTION)
    return f"{loss}.masked_fill({site['Label']} == {literal(site.attr('ignore_index'))}, 0)"


@writes("log_loss", "Predicted Labels")
def _log_loss(site: Site) -> str:
    p, y, epsilon = site["Predicted"], site["Labels"], literal(site.attr("epsilon"))
    return f"-{y} * torch.log({p} + {epsilon}) - (1 - {y}) * torch.log(1 - {p} + {epsilon})"


@writes("one_hot one_hot_v2")
def _one_hot(site: Site) -> str | None:
    if site.attr("allow_out_of_range"):
        return None
    result = site.terms[site.result].example
    return call(call("F.one_hot", _classes(site, "X", result.ndim), site.attr("depth")) + ".to", result.dtype)


@writes("label_smooth")
def _label_smooth(site: Site) -> str:
    epsilon = literal(site.attr("epsilon"))
    return f"{site['X']} * (1 - {epsilon}) + {epsilon} / {site['X']}.shape[-1]"


@writes("linear_chain_crf", "Emission Transition Label", "LogLikelihood")
def _crf(site: Site) -> str | None:
    lengths = site.lengths("Label")
    if len(lengths) != 1:
        return None
    return call(site.helper(helpers.crf_loss), site["Emission"], site["Label"], *lengths, site["Transition"])
