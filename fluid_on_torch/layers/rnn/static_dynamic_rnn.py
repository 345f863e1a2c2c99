"""Recurrences written one step at a time: `StaticRNN` over a time axis, and `DynamicRNN` over a LoD."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Block, Value, Variable, check_type, emit, unique_name
from fluid_on_torch.layers.control_flow import tensor_array
from fluid_on_torch.layers.control_flow.sub_blocks import around, crossings, step_scopes, sub_block
from fluid_on_torch.layers.control_flow.while_loop import While
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.creation import fill_constant, fill_constant_batch_size_like
from fluid_on_torch.layers.tensor.logic import less_than
from fluid_on_torch.ops.schema.attributes import AttrType

__all__ = ["DynamicRNN", "StaticRNN"]


class _StepBlock:
    """Its methods belong inside its block, and calling it afterwards gives the outputs."""

    def __init__(self, layer_type: str, name: str | None) -> None:
        check_type(name, "name", (str, type(None)), type(self).__name__)
        self.helper = LayerHelper(layer_type, name=name)
        self.outputs: list[Value] = []
        self._body: Block | None = None
        self._finished = False

    def _inside(self, method: str, **variables: Any) -> Block:
        if self._body is None or self._finished:
            raise ValueError(f"{type(self).__name__}.{method} belongs inside the step block")
        for argument, value in variables.items():
            check_type(value, argument, Variable, f"{type(self).__name__}.{method}")
        return self._body

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The output over all steps, or a list of them if there are several."""
        if not self._finished or not self.outputs:
            raise ValueError(f"{type(self).__name__}: call it after its step block, which must have an output")
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs


class StaticRNN(_StepBlock):
    """Runs the ops built under `with rnn.step():` for each index of the inputs' first axis."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__("static_rnn", name)
        self.seq_len: int | None = None
        self.inputs: list[Value] = []
        self._boots: dict[str, Value] = {}
        self._updates: dict[str, Value] = {}

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        with sub_block("StaticRNN") as self._body:
            yield
            if stale := [name for name in self._boots if name not in self._updates]:
                raise ValueError(f"StaticRNN: the memory {stale[0]} needs an update_memory")
            states = [self._marked(self._updates[name]).name for name in self._boots]
        self._finished = True
        boots, weights = list(self._boots.values()), crossings(self._body)[0]
        op = self.helper.append_op(
            type="recurrent",
            inputs={"inputs": self.inputs, "initial_states": boots, "parameters": weights},
            outputs={"outputs": self.outputs, "step_scopes": step_scopes()},
            attrs={"sub_block": self._body, "has_states": bool(states)},
        )
        op._set_attr("ex_states", list(self._boots), AttrType.STRINGS)
        op._set_attr("states", states, AttrType.STRINGS)

    def _marked(self, value: Value) -> Value:
        return self.helper.emit("rnn_memory_helper", X=value, dtype=value.dtype)

    def memory(
        self,
        init: Value | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Value | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Value:
        """The state before this step. It starts as `init`, or filled, with the batch size of the input `batch_ref`."""
        body = self._inside("memory")
        for argument, value, kinds in (
            ("init", init, Variable),
            ("batch_ref", batch_ref, Variable),
            ("shape", shape, (list, tuple)),
        ):
            if value is not None:
                check_type(value, argument, kinds, "StaticRNN.memory")
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("StaticRNN.memory needs `init`, or else both `shape` and `batch_ref`")
            with around(body) as outer:
                whole = outer._var_recursive(batch_ref.name)
                axes = ref_batch_dim_idx, init_batch_dim_idx
                init = fill_constant_batch_size_like(whole, shape, whole.dtype, init_value, *axes)
        name = unique_name.generate(f"{self.helper.name}@mem")
        self._boots[name] = init
        return body.create_var(name=name, dtype=init.dtype, shape=init.shape)

    def step_input(self, x: Value) -> Value:
        """This step's slice of `x` [steps, ...]."""
        body = self._inside("step_input", x=x)
        if self.seq_len is not None and -1 not in (self.seq_len, x.shape[0]) and self.seq_len != x.shape[0]:
            raise ValueError(f"StaticRNN: every input must have {self.seq_len} steps, but {x.name} has {x.shape[0]}")
        self.seq_len = max(self.seq_len or -1, x.shape[0])
        self.inputs.append(x)
        return body.create_var(x.type, x.name, x.shape[1:], x.dtype)

    def update_memory(self, mem: Value, var: Value) -> None:
        """Make `var` the next step's value of the memory `mem`."""
        self._inside("update_memory", mem=mem, var=var)
        if mem.name not in self._boots:
            raise ValueError(f"StaticRNN.update_memory: {mem.name} did not come from memory()")
        self._updates[mem.name] = var

    def step_output(self, o: Value) -> None:
        """Stack `o` over the steps as an output."""
        body, marked = self._inside("step_output", o=o), self._marked(o)
        with around(body) as outer:
            self.outputs.append(outer.create_var(name=marked.name, shape=(self.seq_len, *o.shape), dtype=o.dtype))

    def output(self, *outputs: Value) -> None:
        for value in outputs:
            self.step_output(value)


class DynamicRNN(_StepBlock):
    """Runs the ops built under `with rnn.block():` for each step of the sequences that are still running.

    Within a step the sequences are ordered longest first.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__("dynamic_rnn", name)
        self.cond = self.helper.create_variable_for_type_inference("bool", stop_gradient=True)
        self.while_op = While(self.cond)
        self.lod_rank_table: Any = None
        self._input_arrays: list[Value] = []
        self._output_arrays: list[Value] = []
        self._memory_arrays: dict[str, Value] = {}
        self._updates: list[tuple[Value, Value]] = []

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        if self._body is not None:
            raise ValueError("DynamicRNN.block can be entered only once")
        self.step_idx, self.zero_idx = (fill_constant([1], "int64", 0, force_cpu=True) for _ in range(2))
        with self.while_op.block():
            self._body = self.helper.main_program.current_block()
            yield
            self._ranked("block")
            emit("increment", X=self.step_idx, step=1.0, into={"Out": self.step_idx})
            for value, array in self._updates:
                tensor_array.array_write(value, self.step_idx, array)
            less_than(self.step_idx, self.max_seq_len, force_cpu=True, cond=self.cond)
        self._finished = True
        self.outputs = [tensor_array.array_to_lod_tensor(array, self.lod_rank_table) for array in self._output_arrays]

    def _ranked(self, method: str, error: type[Exception] = ValueError) -> Value:
        if self.lod_rank_table is None:
            raise error(f"DynamicRNN.{method} needs a step_input first")
        return self.lod_rank_table

    def step_input(self, x: Value, level: int = 0) -> Value:
        """This step's item of each sequence of `x`. The first input's LoD `level` decides the steps."""
        with around(self._inside("step_input", x=x)):
            if self.lod_rank_table is None:
                self.lod_rank_table = tensor_array.lod_rank_table(x, level)
                self.max_seq_len = tensor_array.max_sequence_len(self.lod_rank_table)
                less_than(self.step_idx, self.max_seq_len, force_cpu=True, cond=self.cond)
            self._input_arrays.append(tensor_array.lod_tensor_to_array(x, self.lod_rank_table))
        return tensor_array.array_read(self._input_arrays[-1], self.step_idx)

    def static_input(self, x: Value) -> Value:
        """The whole row or sequence of `x` for each sequence that is still running."""
        with around(self._inside("static_input", x=x)):
            ranked = tensor_array.reorder_lod_tensor_by_rank(x, self._ranked("static_input", RuntimeError))
        return tensor_array.shrink_memory(ranked, self.step_idx, self.lod_rank_table)

    def memory(
        self,
        init: Value | None = None,
        shape: Sequence[int] | None = None,
        value: float = 0.0,
        need_reorder: bool = False,
        dtype: DTypeLike = "float32",
    ) -> Value:
        """The state before this step. It starts as `init` (put in rank order if `need_reorder`), or as `value`."""
        with around(self._inside("memory", **({} if init is None else {"init": init}))):
            table = self._ranked("memory")
            if init is None:
                check_type(shape, "shape", (list, tuple), "DynamicRNN.memory")
                first = tensor_array.array_read(self._input_arrays[0], self.zero_idx)
                init = fill_constant_batch_size_like(first, [-1, *(shape or ())], dtype, value)
            elif need_reorder:
                init = tensor_array.reorder_lod_tensor_by_rank(init, table)
            array = tensor_array.array_write(init, self.zero_idx)
        state = tensor_array.shrink_memory(tensor_array.array_read(array, self.step_idx), self.step_idx, table)
        self._memory_arrays[state.name] = array
        return state

    def update_memory(self, ex_mem: Value, new_mem: Value) -> None:
        """Make `new_mem` the next step's value of the memory `ex_mem`."""
        self._inside("update_memory", ex_mem=ex_mem, new_mem=new_mem)
        if ex_mem.name not in self._memory_arrays:
            raise ValueError(f"DynamicRNN.update_memory: {ex_mem.name} did not come from memory()")
        self._updates.append((new_mem, self._memory_arrays[ex_mem.name]))

    def output(self, *outputs: Value) -> None:
        """Gather each value over the steps, into sequences like the input's."""
        for value in outputs:
            with around(self._inside("output", output=value)):
                self._output_arrays.append(tensor_array.create_array(value.dtype))
            tensor_array.array_write(value, self.step_idx, self._output_arrays[-1])
