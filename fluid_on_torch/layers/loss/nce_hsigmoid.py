"""Losses over very many classes, which score only a few of them for each example."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import check_variable_and_dtype, require
from fluid_on_torch.layers.initializers import NumpyArrayInitializer
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["hsigmoid", "nce", "sampled_softmax_with_cross_entropy"]

SAMPLERS = ("uniform", "log_uniform", "custom_dist")
"""In the order of the numbers by which the op names them."""


def alias_tables(probabilities: Sequence[float]) -> dict[str, np.ndarray]:
    """The tables of Walker's sampling method, by their slots in `nce`.

    Every class has an equal column, which a class with mass to spare fills up. The order in which they pair is
    Paddle's, since seeded draws depend on it.
    """
    masses = [float(probability) * len(probabilities) for probability in probabilities]
    aliases, stays = np.full(len(masses), -1, np.int32), np.ones(len(masses), np.float32)
    heavy = deque(index for index, mass in enumerate(masses) if mass > 1)
    light = deque(index for index, mass in enumerate(masses) if mass < 1)
    while heavy and light:
        giver, taker = heavy.popleft(), light.popleft()
        aliases[taker], stays[taker] = giver, masses[taker]
        masses[giver] = masses[giver] + masses[taker] - 1
        if masses[giver] != 1:
            (heavy if masses[giver] > 1 else light).append(giver)
    given = np.array(probabilities, np.float32)
    return {"CustomDistProbs": given, "CustomDistAlias": aliases, "CustomDistAliasProbs": stays}


def _scorers(helper: LayerHelper, count: int, input: Value, label: Value) -> tuple[Value, Value | None]:
    """A row of weights, and a bias, for each class or node."""
    check_variable_and_dtype(input, "input", ("float32", "float64"), helper.layer_type)
    check_variable_and_dtype(label, "label", ("int64",), helper.layer_type)
    weight = helper.create_parameter(helper.param_attr, [count, input.shape[1]], input.dtype)
    return weight, helper.create_parameter(helper.bias_attr, [count, 1], input.dtype, is_bias=True)


def nce(
    input: Value,
    label: Value,
    num_total_classes: int,
    sample_weight: Value | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Value:
    """The noise-contrastive loss [batch, 1] of `input` [batch, width], against `num_neg_samples` (10) drawn classes.

    `sampler` is "uniform", "log_uniform" or "custom_dist". With a seed, every step draws the same classes.

    Args:
        num_total_classes: The number of classes.
        sample_weight: A weight [batch, 1] for each row's loss.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr.
        custom_dist: The probability of each class, for the sampler "custom_dist".
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
    """
    if sampler not in SAMPLERS:
        raise ValueError(f"nce: sampler must be one of {', '.join(SAMPLERS)}, got {sampler!r}")
    helper, classes = LayerHelper("nce", name=name, param_attr=param_attr, bias_attr=bias_attr), int(num_total_classes)
    weight, bias = _scorers(helper, classes, input, label)
    tables = {}
    if sampler == "custom_dist":
        given = () if custom_dist is None else custom_dist
        require(len(given) == classes, f"nce: custom_dist needs {classes} probabilities, got {len(given)}")
        for slot, table in alias_tables(given).items():
            initializer = NumpyArrayInitializer(table)
            tables[slot] = helper.create_parameter(None, table.shape, table.dtype, default_initializer=initializer)
            tables[slot].stop_gradient = True
    negatives = 10 if num_neg_samples is None else int(num_neg_samples)
    cost = helper.emit(
        "nce",
        Input=input,
        Label=label,
        Weight=weight,
        Bias=bias,
        SampleWeight=sample_weight,
        **tables,
        num_total_classes=classes,
        num_neg_samples=negatives,
        seed=seed,
        sampler=SAMPLERS.index(sampler),
        is_sparse=is_sparse,
        remote_prefetch=is_sparse,
    )
    return cost / (negatives + 1)


def hsigmoid(
    input: Value,
    label: Value,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Value | None = None,
    path_code: Value | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Value:
    """The hierarchical softmax loss [batch, 1], over a complete binary tree of `num_classes` leaves.

    With `is_custom`, the tree has `num_classes` inner nodes, and `path_table` and `path_code` [batch, depth] give
    each label's nodes (ended by -1) and turns. Only then can the gradient be sparse.

    Args:
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
    """
    paths = {"PathTable": path_table, "PathCode": path_code}
    if any((path is None) == bool(is_custom) for path in paths.values()):
        raise ValueError("hsigmoid: is_custom=True, path_table and path_code go together: give all three or none")
    if num_classes is None or (num_classes < 2 and not is_custom):
        raise ValueError(f"hsigmoid: num_classes must be at least 2, got {num_classes}")
    helper = LayerHelper("hierarchical_sigmoid", name=name, param_attr=param_attr, bias_attr=bias_attr)
    weight, bias = _scorers(helper, num_classes if is_custom else num_classes - 1, input, label)
    sparse = bool(is_sparse and is_custom)
    return helper.emit(
        "hierarchical_sigmoid",
        X=input,
        W=weight,
        Label=label,
        Bias=bias,
        **paths,
        num_classes=num_classes,
        is_sparse=sparse,
        remote_prefetch=sparse,
    )


def sampled_softmax_with_cross_entropy(
    logits: Value,
    label: Value,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Value | None = None,
    customized_probabilities: Value | None = None,
    seed: int = 0,
) -> Value:
    """The softmax cross entropy [batch, 1] over each label and `num_samples` classes drawn by Zipf's law.

    Customized samples and their probabilities are [batch, 1 + num_samples], with the label first.

    Args:
        num_true: The number of labels in each row.
        remove_accidental_hits: Gives no probability to a drawn class that is the label.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """
    helper = LayerHelper("sample_logits")
    _, _, sampled, positions = helper.emit(
        "sample_logits",
        Logits=logits,
        Labels=label,
        CustomizedSamples=customized_samples,
        CustomizedProbabilities=customized_probabilities,
        use_customized_samples=use_customized_samples,
        remove_accidental_hits=remove_accidental_hits,
        num_samples=num_samples,
        seed=seed,
        outputs=("Samples", "Probabilities", "SampledLogits", "SampledLabels"),
    )
    targets = helper.emit("one_hot", X=positions, depth=num_samples + 1)
    loss = helper.emit("softmax_with_cross_entropy", Logits=sampled, Label=targets, soft_label=True, outputs="Loss")
    return loss / num_true
