"""Labelling sequences: the CRF, CTC, and scores of the result.

Each layer takes sequences with a LoD, or else a padded batch with its lengths.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS, check_variable_and_dtype
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["chunk_eval", "crf_decoding", "ctc_greedy_decoder", "edit_distance", "linear_chain_crf", "warpctc"]


def _check_ids(layer: str, **values: Any) -> None:
    for name, value in values.items():
        check_variable_and_dtype(value, name, ("int64",), layer)


def linear_chain_crf(input: Value, label: Value, param_attr: Any = None, length: Value | None = None) -> Value:
    """The negative log-likelihood of each sequence of tags, [sequences, 1], given their scores `input` [..., tags].

    The parameter is [tags + 2, tags]: the scores of starting, of ending, and of going from each tag to the next.

    Args:
        param_attr: The ParamAttr of the transition scores. Name it, so that `crf_decoding` can find it.
        length: The length of each sequence, for a padded batch without a LoD.
    """
    check_variable_and_dtype(input, "input", FLOATS, "linear_chain_crf")
    _check_ids("linear_chain_crf", label=label)
    helper, tags = LayerHelper("linear_chain_crf"), input.shape[-1]
    transition = helper.create_parameter(param_attr, [tags + 2, tags], input.dtype)
    outputs = ("Alpha", "EmissionExps", "TransitionExps", "LogLikelihood")
    return helper.emit(
        "linear_chain_crf", Emission=input, Transition=transition, Label=label, Length=length, outputs=outputs
    )[-1]


def crf_decoding(input: Value, param_attr: Any, label: Value | None = None, length: Value | None = None) -> Value:
    """The likeliest tags under the `linear_chain_crf` with this parameter; given `label`, 1 where they are right.

    Args:
        length: The length of each sequence, for a padded batch without a LoD.
    """
    check_variable_and_dtype(input, "input", FLOATS, "crf_decoding")
    helper = LayerHelper("crf_decoding", param_attr=param_attr)
    transition = helper.get_parameter(helper.param_attr.name)
    return helper.emit("crf_decoding", Emission=input, Transition=transition, Label=label, Length=length)


def chunk_eval(
    input: Value,
    label: Value,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Value | None = None,
) -> tuple[Value, Value, Value, Value, Value, Value]:
    """Precision, recall and F1 over chunks, and then how many were predicted, were labelled, and were both.

    A label is its chunk's type times the number of tags in the scheme (IOB, IOE, IOBES or plain), plus its tag.
    The label after all of those lies outside any chunk.

    Args:
        excluded_chunk_types: Types of chunk that are not counted.
        seq_length: The length of each sequence, for a padded batch without a LoD.
    """
    _check_ids("chunk_eval", input=input, label=label)
    return emit(
        "chunk_eval",
        Inference=input,
        Label=label,
        SeqLength=seq_length,
        num_chunk_types=num_chunk_types,
        chunk_scheme=chunk_scheme,
        excluded_chunk_types=list(excluded_chunk_types or ()),
        outputs=("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks"),
    )


def warpctc(
    input: Value,
    label: Value,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Value | None = None,
    label_length: Value | None = None,
) -> Value:
    """The CTC loss of each sequence of logits, [sequences, 1]. A padded `input` is [steps, batch, classes].

    `norm_by_times` divides the gradient, but not the loss, by the sequence's length.

    Args:
        blank: The class that stands for no label.
        input_length: The length of each input, for a padded batch without a LoD.
        label_length: The length of each label, for a padded batch without a LoD.
    """
    check_variable_and_dtype(input, "input", FLOATS, "warpctc")
    check_variable_and_dtype(label, "label", ("int32",), "warpctc")
    lengths: dict[str, Any] = {}
    if input_length is not None and label_length is not None:
        _check_ids("warpctc", input_length=input_length, label_length=label_length)
        lengths = {"LogitsLength": input_length, "LabelLength": label_length}
    return emit("warpctc", Logits=input, Label=label, **lengths, blank=blank, norm_by_times=norm_by_times)


def ctc_greedy_decoder(
    input: Value, blank: int, input_length: Value | None = None, padding_value: int = 0, name: str | None = None
) -> Value | tuple[Value, Value]:
    """Each step's best class, with runs merged and blanks dropped. For a padded batch, also the new lengths.

    Args:
        blank: The class that stands for no label.
        input_length: The length of each input, for a padded batch without a LoD.
        padding_value: What fills a padded result.
    """
    helper = LayerHelper("ctc_greedy_decoder", name=name)
    best = emit("top_k", X=input, k=1, outputs=("Out", "Indices"), stop_gradient=True)[1]
    if input_length is None:
        return helper.emit("ctc_align", Input=best, merge_repeated=True, blank=blank)
    return helper.emit(
        "ctc_align",
        Input=emit("squeeze2", X=best, axes=[2], layer="squeeze"),
        InputLength=input_length,
        merge_repeated=True,
        blank=blank,
        padding_value=padding_value,
        outputs=("Output", "OutputLength"),
    )


def edit_distance(
    input: Value,
    label: Value,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Value | None = None,
    label_length: Value | None = None,
) -> tuple[Value, Value]:
    """Each pair's Levenshtein distance [sequences, 1], over the label's length if `normalized`; and their count.

    Args:
        ignored_tokens: Tokens to drop from both sides first.
        input_length: The length of each input, for a padded batch without a LoD.
        label_length: The length of each label, for a padded batch without a LoD.
    """
    _check_ids("edit_distance", input=input, label=label)
    helper = LayerHelper("edit_distance")
    if ignored_tokens is not None and len(ignored_tokens):
        input, label = (helper.emit("sequence_erase", X=ids, tokens=list(ignored_tokens)) for ids in (input, label))
    padded = input_length is not None and label_length is not None
    lengths = {"HypsLength": input_length, "RefsLength": label_length} if padded else {}
    return helper.emit(
        "edit_distance", Hyps=input, Refs=label, **lengths, normalized=normalized, outputs=("Out", "SequenceNum")
    )
