"""`fluid.contrib.decoder`: one description of a step, which runs both for training and for beam search over a LoD."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, check_type, default_main_program
from fluid_on_torch.layers.control_flow.sub_blocks import around

__all__ = ["BeamSearchDecoder", "InitState", "StateCell", "TrainingDecoder"]

Memory = tuple[Value, Callable[[Value], Any]]
"""A state's value in this step, and the function that sets it for the next."""


class InitState:
    """A state's first value: `init`, or else `value` in the shape `shape` with the batch size of `init_boot`."""

    def __init__(
        self,
        init: Value | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        init_boot: Value | None = None,
        need_reorder: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        if init is None:
            if init_boot is None or shape is None:
                raise ValueError("InitState needs `init`, or else both `init_boot` and `shape`")
            init = layers.fill_constant_batch_size_like(init_boot, shape, dtype, value)
        self.value, self.need_reorder = init, need_reorder


class StateCell:
    """Named inputs and states, and the function, given to `state_updater`, that computes the next states."""

    def __init__(
        self, inputs: dict[str, Any], states: Mapping[str, InitState], out_state: str, name: str | None = None
    ) -> None:
        if not all(isinstance(state, InitState) for state in states.values()):
            raise ValueError("StateCell: every state must be an InitState")
        if out_state not in states:
            raise ValueError(f"StateCell: out_state must be one of {list(states)}, got {out_state!r}")
        self._inputs, self._initial, self._out_state = inputs, dict(states), out_state
        self._values: dict[str, Any] = dict(states)
        self._updates: dict[str, Callable[[Value], Any]] = {}
        self._decoder: _Decoder | None = None
        self._updater: Callable[[StateCell], Any] | None = None

    def _states(self) -> dict[str, Any]:
        """The current values. The decoder makes them at first use, after its block has declared its inputs."""
        if self._decoder is not None and not self._updates:
            for name, state in self._initial.items():
                self._values[name], self._updates[name] = self._decoder._memory(state)
        return self._values

    def get_state(self, state_name: str) -> Value:
        if state_name not in self._values:
            raise ValueError(f"StateCell: the states are {list(self._values)}, got {state_name!r}")
        return self._states()[state_name]

    def get_input(self, input_name: str) -> Value:
        if self._inputs.get(input_name) is None:
            raise ValueError(f"StateCell: no input {input_name!r} has been given")
        return self._inputs[input_name]

    def set_state(self, state_name: str, state_value: Value) -> None:
        self._states()[state_name] = state_value

    def state_updater(self, updater: Callable[[StateCell], Any]) -> Callable[[StateCell], Any]:
        """Decorates the function that takes this cell, and sets its states from its inputs and states."""
        self._updater = updater
        return updater

    def compute_state(self, inputs: Mapping[str, Value]) -> None:
        """Run the updater on these inputs."""
        if unknown := [name for name in inputs if name not in self._inputs]:
            raise ValueError(f"StateCell: the inputs are {list(self._inputs)}, got {unknown}")
        if self._updater is None:
            raise ValueError("StateCell: decorate a function with state_updater first")
        self._inputs.update(inputs)
        self._states()
        self._updater(self)

    def update_states(self) -> None:
        """Hand the current states on to the next step."""
        values = self._states()
        for name, update in self._updates.items():
            update(values[name])

    def out_state(self) -> Value:
        return self.get_state(self._out_state)


class _Decoder:
    """Owns a StateCell from its creation until the end of its block."""

    def __init__(self, state_cell: StateCell) -> None:
        if state_cell._decoder is not None:
            raise ValueError("the StateCell still belongs to another decoder")
        self._state_cell, self._stage = state_cell, "before"
        state_cell._decoder, state_cell._updates = self, {}

    def _memory(self, state: InitState) -> Memory:
        raise NotImplementedError

    def _require(self, stage: str, method: str) -> None:
        if self._stage != stage:
            raise ValueError(f"{type(self).__name__}.{method} belongs {stage} the decoder's one block")

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        self._require("before", "block")
        self._stage = "inside"
        yield
        self._stage, self._state_cell._decoder = "after", None

    @property
    def state_cell(self) -> StateCell:
        self._require("inside", "state_cell")
        return self._state_cell


class TrainingDecoder(_Decoder):
    """A DynamicRNN whose memories are the cell's states."""

    def __init__(self, state_cell: StateCell, name: str | None = None) -> None:
        super().__init__(state_cell)
        self.dynamic_rnn = layers.DynamicRNN(name)

    def _memory(self, state: InitState) -> Memory:
        memory = self.dynamic_rnn.memory(state.value, need_reorder=state.need_reorder)
        return memory, lambda value: self.dynamic_rnn.update_memory(memory, value)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        with self._entered(), self.dynamic_rnn.block():
            yield

    def step_input(self, x: Value) -> Value:
        return self.dynamic_rnn.step_input(x)

    def static_input(self, x: Value) -> Value:
        return self.dynamic_rnn.static_input(x)

    def output(self, *outputs: Value) -> None:
        self.dynamic_rnn.output(*outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dynamic_rnn()


class BeamSearchDecoder(_Decoder):
    """Beam search from `init_ids` and `init_scores`. Call `decode`, or write a `block`; then call it for the result."""

    def __init__(
        self,
        state_cell: StateCell,
        init_ids: Value,
        init_scores: Value,
        target_dict_dim: int,
        word_dim: int,
        input_var_dict: Mapping[str, Value] | None = None,
        topk_size: int = 50,
        sparse_emb: bool = True,
        max_len: int = 100,
        beam_size: int = 1,
        end_id: int = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(state_cell)
        self._init_ids, self._init_scores, self._fed = init_ids, init_scores, dict(input_var_dict or {})
        self._table, self._sparse_emb, self._topk_size = [target_dict_dim, word_dim], sparse_emb, topk_size
        self._beam_size, self._end_id = beam_size, end_id
        self._time, self._limit = (layers.fill_constant([1], "int64", value) for value in (0, max_len))
        self._running = layers.less_than(self._time, self._limit)
        self._loop = layers.While(self._running, name=name)
        self._arrays: dict[str, Value] = {}
        self._results: dict[str, Value] = {}

    def _memory(self, state: InitState) -> Memory:
        value = self.read_array(state.value)
        return value, lambda following: self.update_array(value, following)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self._following: list[tuple[Value, Value]] = []
        with self._entered(), self._loop.block():
            self._body = default_main_program().current_block()
            yield
            with layers.Switch() as switch, switch.case(self._running):
                layers.increment(self._time)
                for value, array in self._following:
                    layers.array_write(value, self._time, array)
                layers.less_than(self._time, self._limit, cond=self._running)

    def early_stop(self) -> None:
        """End the search, and drop this step's updates."""
        layers.fill_constant([1], "bool", False, out=self._running)

    def read_array(self, init: Value, is_ids: bool = False, is_scores: bool = False) -> Value:
        """This step's item of a new array that starts with `init`. The flags mark the arrays that form the result."""
        self._require("inside", "read_array")
        check_type(init, "init", Value, "read_array")
        if is_ids and is_scores:
            raise ValueError("read_array: an array holds the ids or the scores, not both")
        with around(self._body):
            array = layers.array_write(init, self._time)
        if is_ids or is_scores:
            self._results["ids" if is_ids else "scores"] = array
        item = layers.array_read(array, self._time)
        self._arrays[item.name] = array
        return item

    def update_array(self, array: Value, value: Value) -> None:
        """Make `value` the next step's item, where `array` is what `read_array` returned."""
        self._require("inside", "update_array")
        check_type(array, "array", Value, "update_array")
        check_type(value, "value", Value, "update_array")
        if array.name not in self._arrays:
            raise ValueError(f"update_array: {array.name} did not come from read_array")
        self._following.append((value, self._arrays[array.name]))

    def decode(self) -> None:
        """Build the usual step: embed the ids, update the cell, and score the words with a fully connected layer."""
        with self.block():
            cell = self.state_cell
            ids = self.read_array(self._init_ids, is_ids=True)
            scores = self.read_array(self._init_scores, is_scores=True)
            inputs = dict.fromkeys(cell._inputs, layers.embedding(ids, self._table, is_sparse=self._sparse_emb))
            for name, first in self._fed.items():
                item = self.read_array(first)
                inputs[name] = layers.sequence_expand(item, scores)
                self.update_array(item, inputs[name])
            for name in cell._initial:
                cell.set_state(name, layers.sequence_expand(cell.get_state(name), scores))
            cell.compute_state(inputs)
            probabilities = layers.fc(layers.lod_reset(cell.out_state(), scores), self._table[0], act="softmax")
            best, words = layers.topk(probabilities, self._topk_size)
            totals = layers.elementwise_add(layers.log(best), layers.reshape(scores, [-1]), axis=0)
            chosen_ids, chosen_scores = layers.beam_search(ids, scores, words, totals, self._beam_size, self._end_id)
            cell.update_states()
            self.update_array(ids, chosen_ids)
            self.update_array(scores, chosen_scores)
            with layers.Switch() as switch, switch.case(layers.is_empty(chosen_ids)):
                self.early_stop()

    def __call__(self) -> tuple[Value, Value]:
        """The sentences' ids and scores, as `beam_search_decode` gives them."""
        self._require("after", "__call__")
        if len(self._results) < 2:
            raise ValueError("BeamSearchDecoder: its block must call read_array with is_ids, and with is_scores")
        return layers.beam_search_decode(self._results["ids"], self._results["scores"], self._beam_size, self._end_id)
