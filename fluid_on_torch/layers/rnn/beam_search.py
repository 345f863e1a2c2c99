"""Beam search: a decoder over padded beams, and the older layers that keep the beams in a LoD."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fluid_on_torch.core import dialect
from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS_32_64, INTEGERS, check_type, check_variable_and_dtype
from fluid_on_torch.layers.nn import activation
from fluid_on_torch.layers.rnn.cells import blend
from fluid_on_torch.layers.rnn.decode import Decoder
from fluid_on_torch.layers.tensor import creation, logic, manipulation, math, search_sort, slice_gather
from fluid_on_torch.layers.utils import flatten, map_structure

__all__ = ["BeamSearchDecoder", "beam_search", "beam_search_decode", "gather_tree"]


def beam_search(
    pre_ids: Value,
    pre_scores: Value,
    ids: Value | None,
    scores: Value,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Value, ...]:
    """One step: each source's best `beam_size` among `ids` and `scores` [prefixes, K], as ids and scores [N, 1].

    Their LoD groups them by source and then by prefix. `return_parent_idx` adds each one's prefix.

    Args:
        pre_ids: The last step's ids [prefixes, 1].
        pre_scores: The last step's scores [prefixes, 1].
        end_id: The token that ends a sentence.
        level: The LoD level that separates the sources.
        is_accumulated: Whether `scores` already include `pre_scores`. If not, they are probabilities.
    """
    check_variable_and_dtype(pre_ids, "pre_ids", ["int64"], "beam_search")
    check_variable_and_dtype(pre_scores, "pre_scores", FLOATS_32_64, "beam_search")
    check_type(ids, "ids", (Value, type(None)), "beam_search")
    check_variable_and_dtype(scores, "scores", FLOATS_32_64, "beam_search")
    chosen_scores, chosen_ids, parents = emit(
        "beam_search",
        name=name,
        outputs=("selected_scores", "selected_ids", "parent_idx"),
        pre_ids=pre_ids,
        pre_scores=pre_scores,
        ids=ids,
        scores=scores,
        level=level,
        beam_size=beam_size,
        end_id=end_id,
        is_accumulated=is_accumulated,
    )
    return (chosen_ids, chosen_scores, parents) if return_parent_idx else (chosen_ids, chosen_scores)


def beam_search_decode(
    ids: Value, scores: Value, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Value, Value]:
    """The sentences' ids and scores, by source and best first, from the arrays of `beam_search`'s results.

    Args:
        beam_size: How many hypotheses are kept for each sample.
        end_id: The token that ends a sentence.
    """
    check_variable_and_dtype(ids, "ids", ["int64"], "beam_search_decode")
    check_variable_and_dtype(scores, "scores", ["float32"], "beam_search_decode")
    outputs = ("SentenceIds", "SentenceScores")
    return emit(
        "beam_search_decode", name=name, outputs=outputs, Ids=ids, Scores=scores, beam_size=beam_size, end_id=end_id
    )


def gather_tree(ids: Value, parents: Value) -> Value:
    """The whole sequence of each final beam, from each step's ids and parent beams [steps, batch, beams]."""
    check_variable_and_dtype(ids, "ids", INTEGERS, "gather_tree")
    check_variable_and_dtype(parents, "parents", INTEGERS, "gather_tree")
    return emit("gather_tree", Ids=ids, Parents=parents)


def _per_beam(x: Value, beam_size: int) -> Value:
    """[batch, ...] as [batch, beams, ...]."""
    check_type(x, "x", Value, "BeamSearchDecoder")
    return manipulation.expand(manipulation.unsqueeze(x, [1]), [1, beam_size] + [1] * (len(x.shape) - 1))


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences of each sample. Its result is their ids, [batch, steps, beams].

    The cell sees [batch * beams, ...], so give it other tensors through `tile_beam_merge_with_batch`.
    Subclasses in the wild override and call the underscored methods, which therefore have Paddle's names.

    Args:
        end_token: The token that ends a sentence.
        embedding_fn: Turns ids into the cell's next input.
        output_fn: Turns the cell's output into logits.
    """

    class OutputWrapper(NamedTuple):
        scores: Value
        predicted_ids: Value
        parent_ids: Value

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Value
        finished: Value
        lengths: Value

    kinf = 1e9  # Stands for infinity in scores, which get multiplied by masks.

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Value], Any] | None = None,
        output_fn: Callable[[Any], Value] | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @property
    def tracks_own_finished(self) -> bool:
        """1.8 counts a beam's place as finished for good, even after another hypothesis has moved into it."""
        return dialect.current().beam_search_tracks_finished

    @staticmethod
    def tile_beam_merge_with_batch(x: Value, beam_size: int) -> Value:
        """[batch, ...] as [batch * beams, ...], with each row repeated."""
        tiled, rank = _per_beam(x, beam_size), len(x.shape)
        # With the two axes last, reshape can copy the other sizes even if they are unknown.
        merged = manipulation.reshape(
            manipulation.transpose(tiled, [*range(2, rank + 1), 0, 1]), [0] * (rank - 1) + [-1]
        )
        return manipulation.transpose(merged, [rank - 1, *range(rank - 1)])

    def _split_batch_beams(self, x: Value) -> Value:
        check_type(x, "x", Value, "BeamSearchDecoder")
        return manipulation.reshape(x, [-1, self.beam_size, *x.shape[1:]])

    def _merge_batch_beams(self, x: Value) -> Value:
        check_type(x, "x", Value, "BeamSearchDecoder")
        return manipulation.reshape(x, [-1, *x.shape[2:]])

    def _expand_to_beam_size(self, x: Value) -> Value:
        return _per_beam(x, self.beam_size)

    def _mask_probs(self, probs: Value, finished: Value) -> Value:
        """Log probabilities [batch, beams, words], where a finished beam can only repeat the end token."""
        check_type(probs, "probs", Value, "BeamSearchDecoder")
        check_type(finished, "finished", Value, "BeamSearchDecoder")
        words = probs.shape[-1]
        ending = creation.assign(np.where(np.arange(words) == self.end_token, 0, -self.kinf).astype("float32"))
        endings = math.elementwise_add(creation.zeros_like(probs), math.cast(ending, probs.dtype))
        return blend(math.cast(finished, probs.dtype), endings, probs)

    def _gather(self, x: Value, indices: Value, batch_size: Value) -> Value:
        """`x[sample, indices[sample, beam]]`."""
        for argument, value in (("x", x), ("indices", indices), ("batch_size", batch_size)):
            check_type(value, argument, Value, "BeamSearchDecoder")
        samples = creation.range(0, math.cast(batch_size, indices.dtype), 1, indices.dtype)
        coordinates = manipulation.stack([_per_beam(samples, self.beam_size), indices], axis=2)
        coordinates.stop_gradient = True
        return slice_gather.gather_nd(x, coordinates)

    def _embedded(self, tokens: Value) -> Any:
        tokens.stop_gradient = True
        return self.embedding_fn(tokens) if self.embedding_fn else tokens

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Value]:
        reference = flatten(initial_cell_states)[0]
        self.batch_size = creation.shape(reference)[0]
        self.start_token_tensor, self.end_token_tensor = (
            creation.fill_constant([1], "int64", token) for token in (self.start_token, self.end_token)
        )
        tokens, lengths, finished = (
            creation.fill_constant_batch_size_like(reference, [-1, self.beam_size], dtype, value)
            for dtype, value in (("int64", self.start_token), ("int64", 0), ("bool", False))
        )
        # The beams start alike, so only the first may be continued.
        first_only = np.where(np.arange(self.beam_size), -self.kinf, 0).astype("float32")
        log_probs = manipulation.expand(creation.assign(first_only[None]), [self.batch_size, 1])
        states = map_structure(self._expand_to_beam_size, initial_cell_states)
        return self._embedded(tokens), self.StateWrapper(states, log_probs, finished, lengths), finished

    def _beam_search_step(self, time: Value, logits: Value, next_cell_states: Any, beam_state: Any) -> tuple[Any, Any]:
        """The outputs and the state after choosing among all the beams' continuations."""
        self.vocab_size = logits.shape[-1]
        added = self._mask_probs(activation.log(activation.softmax(logits)), beam_state.finished)
        totals = math.elementwise_add(added, math.cast(beam_state.log_probs, added.dtype), axis=0)
        scores, best = search_sort.topk(
            manipulation.reshape(totals, [-1, self.beam_size * self.vocab_size]), self.beam_size
        )
        words = creation.fill_constant([1], "int64", self.vocab_size)
        parents, tokens = math.elementwise_floordiv(best, words), math.elementwise_mod(best, words)
        states, finished, lengths = map_structure(
            lambda x: self._gather(x, parents, self.batch_size),
            [next_cell_states, beam_state.finished, beam_state.lengths],
        )
        lengths = lengths + math.cast(logic.logical_not(finished), lengths.dtype)
        finished = logic.logical_or(finished, logic.equal(tokens, self.end_token_tensor))
        return self.OutputWrapper(scores, tokens, parents), self.StateWrapper(states, scores, finished, lengths)

    def step(self, time: Value, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Value]:
        merged = map_structure(self._merge_batch_beams, [inputs, states.cell_states])
        logits, cell_states = map_structure(self._split_batch_beams, list(self.cell(*merged, **kwargs)))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        outputs, states = self._beam_search_step(
            time=time, logits=logits, next_cell_states=cell_states, beam_state=states
        )
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Value) -> tuple[Value, Any]:
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states
