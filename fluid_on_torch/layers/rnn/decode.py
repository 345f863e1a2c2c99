"""Generating a sequence step by step: `dynamic_decode`, and the decoder and helpers that follow one hypothesis."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Value, default_main_program, mode
from fluid_on_torch.layers.control_flow import tensor_array, while_loop
from fluid_on_torch.layers.control_flow.sub_blocks import around
from fluid_on_torch.layers.nn import activation
from fluid_on_torch.layers.rnn.cells import blend, swap_batch_and_time
from fluid_on_torch.layers.tensor import creation, logic, manipulation, math, random, reduce, search_sort, slice_gather
from fluid_on_torch.layers.utils import map_structure

__all__ = [
    "BasicDecoder",
    "DecodeHelper",
    "Decoder",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
    "dynamic_decode",
]


class Decoder:
    """What `dynamic_decode` runs."""

    def initialize(self, inits: Any) -> tuple[Any, Any, Value]:
        """The first inputs, the first states, and which sequences are already finished."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Value, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Value]:
        """The step's outputs, the next states, the next inputs, and which sequences finish."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Value) -> tuple[Any, Any]:
        """Optional: the final outputs and states, from the steps' stacked outputs."""
        raise NotImplementedError

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` remembers which sequences have finished, and keeps their `lengths` in its states."""
        return False


class _Steps:
    """The values that one output takes, step after step."""

    def __init__(self, first: Value) -> None:
        with contextlib.nullcontext() if mode.eager else around(default_main_program().current_block()):
            self.array = tensor_array.create_array(first.dtype)

    def stacked(self) -> Value:
        if mode.eager:
            return manipulation.stack(self.array)
        return tensor_array.tensor_array_to_tensor(self.array, axis=0, use_stack=True)[0]


def _kept_if(finished: Value, old: Value, new: Value) -> Value:
    if old.dtype == VarType.BOOL:
        return math.cast(_kept_if(finished, math.cast(old, "int32"), math.cast(new, "int32")), "bool")
    mask = math.cast(finished, old.dtype)
    mask.stop_gradient = True
    return blend(mask, old, new)


def dynamic_decode(
    decoder: Any,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Call `decoder.step` until every sequence has finished, at most `max_step_num + 1` times.

    Returns the outputs [batch, steps, ...] and the last states, and with `return_length` the sequences' lengths.
    With `impute_finished`, a sequence's states stay as they were when it finished.

    Args:
        inits: What the decoder's `initialize` gets: the cell's first states.
        output_time_major: Gives the outputs as [steps, batch, ...].
        is_test: A memory hint, with no effect.
    """
    first = decoder.initialize(inits)
    # The loop overwrites its variables, so it gets copies.
    inputs, states, finished = first if mode.eager else map_structure(creation.assign, list(first))
    time, lengths = creation.fill_constant([1], "int64", 0), math.cast(creation.zeros_like(finished), "int64")
    finished.stop_gradient = lengths.stop_gradient = True
    limit = None if max_step_num is None else creation.fill_constant([1], "int64", max_step_num)
    collected: list[Any] = []

    def unfinished(time: Value, inputs: Any, states: Any, finished: Value, lengths: Value) -> Value:
        running = logic.logical_not(reduce.reduce_all(finished))
        return running if limit is None else logic.logical_and(running, logic.less_equal(time, limit))

    def advance(time: Value, inputs: Any, states: Any, finished: Value, lengths: Value) -> list[Any]:
        outputs, next_states, next_inputs, next_finished = decoder.step(time, inputs, states, **kwargs)
        if getattr(decoder, "tracks_own_finished", False):
            lengths = getattr(next_states, "lengths", lengths)
        else:
            next_finished = logic.logical_or(next_finished, finished)
            # In dygraph mode, Paddle leaves out the step that finishes a sequence.
            over = next_finished if mode.eager else finished
            lengths = math.elementwise_add(lengths, math.cast(logic.logical_not(over), "int64"))
            if impute_finished:
                next_states = map_structure(lambda old, new: _kept_if(over, old, new), states, next_states)
            if is_test and not mode.eager:
                # Paddle then loops in place, so a state that began as the very variable `finished` goes on being it.
                next_states = map_structure(
                    lambda x, new: next_finished if x is first[2] else new, first[1], next_states
                )
        if not collected:
            collected.append(map_structure(_Steps, outputs))
        map_structure(lambda x, steps: tensor_array.array_write(x, time, steps.array), outputs, collected[0])
        return [math.increment(time, in_place=False), next_inputs, next_states, next_finished, lengths]

    _, _, states, _, lengths = while_loop.while_loop(
        unfinished, advance, [time, inputs, states, finished, lengths], is_test
    )
    if not collected:
        raise ValueError("dynamic_decode: every sequence was finished before the first step")
    outputs = map_structure(_Steps.stacked, collected[0])
    with contextlib.suppress(NotImplementedError):
        outputs, states = decoder.finalize(outputs, states, lengths)
    outputs = outputs if output_time_major else swap_batch_and_time(outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


class DecodeHelper:
    """How a `BasicDecoder` picks a token, and what it feeds the cell next."""

    def initialize(self) -> Any:
        """The first inputs, and which sequences are already finished."""

    def sample(self, time: Value, outputs: Any, states: Any) -> Any:
        """The chosen token ids."""

    def next_inputs(self, time: Value, outputs: Any, states: Any, sample_ids: Value) -> Any:
        """Which sequences finish, the next inputs, and the next states."""


class TrainingHelper(DecodeHelper):
    """Teacher forcing: feeds the steps of `inputs` [batch, steps, ...], and reports the likeliest tokens.

    Args:
        sequence_length: The length [batch] of each sequence. Steps past it are padding.
        time_major: Whether the inputs are [steps, batch, ...], and not [batch, steps, ...].
    """

    def __init__(self, inputs: Any, sequence_length: Value, time_major: bool = False) -> None:
        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        self._time_axis = axis = 0 if time_major else 1
        # The last step asks for an input too.
        self.inputs_ = map_structure(
            lambda x: slice_gather.pad(x, [int(side == 2 * axis + 1) for side in range(2 * len(x.shape))]), inputs
        )

    def _at(self, time: Any) -> Any:
        axes, starts, ends = [self._time_axis], [time], [time + 1]
        return map_structure(
            lambda x: manipulation.squeeze(slice_gather.slice(x, axes, starts, ends), axes), self.inputs_
        )

    def initialize(self) -> tuple[Any, Value]:
        return self._at(0), logic.equal(
            self.sequence_length, creation.fill_constant([1], self.sequence_length.dtype, 0)
        )

    def sample(self, time: Value, outputs: Any, states: Any) -> Value:
        return search_sort.argmax(outputs, axis=-1)

    def next_inputs(self, time: Value, outputs: Any, states: Any, sample_ids: Value) -> tuple[Value, Any, Any]:
        following = math.cast(time, "int32") + 1
        return logic.less_equal(math.cast(self.sequence_length, "int32"), following), self._at(following), states


class GreedyEmbeddingHelper(DecodeHelper):
    """Feeds the embedding of the likeliest token, from `start_tokens` [batch] until `end_token`.

    Args:
        embedding_fn: Turns ids into the cell's next input.
    """

    def __init__(self, embedding_fn: Callable[[Value], Any], start_tokens: Value, end_token: int) -> None:
        self.embedding_fn, self.start_tokens = embedding_fn, start_tokens
        self.end_token = creation.fill_constant([1], "int64", end_token)

    def initialize(self) -> tuple[Any, Value]:
        finished = creation.fill_constant_batch_size_like(self.start_tokens, [-1], "bool", False)
        return self.embedding_fn(self.start_tokens), finished

    def sample(self, time: Value, outputs: Any, states: Any) -> Value:
        return search_sort.argmax(outputs, axis=-1)

    def next_inputs(self, time: Value, outputs: Any, states: Any, sample_ids: Value) -> tuple[Value, Any, Any]:
        return logic.equal(sample_ids, self.end_token), self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Draws each token from softmax(outputs / softmax_temperature).

    Args:
        embedding_fn: Turns ids into the cell's next input.
        end_token: The token that ends a sentence.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
    """

    def __init__(
        self,
        embedding_fn: Callable[[Value], Any],
        start_tokens: Value,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Value, outputs: Any, states: Any) -> Value:
        logits = outputs if self.softmax_temperature is None else outputs / self.softmax_temperature
        probabilities = activation.softmax(logits)
        probabilities.stop_gradient = True
        return random.sampling_id(probabilities, seed=self.seed or 0, dtype=self.start_tokens.dtype)


class BasicDecoder(Decoder):
    """Runs `cell` and then `output_fn`, and lets `helper` choose the token and the next input."""

    class OutputWrapper(NamedTuple):
        cell_outputs: Any
        sample_ids: Value

    def __init__(self, cell: Any, helper: DecodeHelper, output_fn: Callable[[Any], Any] | None = None) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Value]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Value, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Value]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = outputs if self.output_fn is None else self.output_fn(outputs)
        seen = {"time": time, "outputs": outputs, "states": states}
        tokens = self.helper.sample(**seen)
        tokens.stop_gradient = True
        finished, inputs, states = self.helper.next_inputs(**seen, sample_ids=tokens)
        return self.OutputWrapper(outputs, tokens), states, inputs, finished
