"""Branches: `cond`, `case` and `Switch` on one bool, and `IfElse` on a bool for each row."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import Block, Value, Variable, check_type, check_variable_and_dtype, emit, mode
from fluid_on_torch.layers import utils
from fluid_on_torch.layers.control_flow.sub_blocks import around, crossings, declare_like, step_scopes, sub_block
from fluid_on_torch.layers.control_flow.tensor_array import merge_lod_tensor, split_lod_tensor
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.tensor.creation import fill_constant
from fluid_on_torch.layers.tensor.logic import logical_and, logical_not

__all__ = ["IfElse", "Switch", "case", "cond", "switch_case"]

Branch = Callable[[], Any]


class ConditionalBlock:
    """Runs its block if `inputs[0]` holds or, unless `is_scalar_condition`, if nothing that it reads is empty."""

    def __init__(self, inputs: Sequence[Value], is_scalar_condition: bool = False, name: str | None = None) -> None:
        for value in inputs:
            check_type(value, "each input", Variable, "ConditionalBlock")
        self.inputs, self.is_scalar_condition = list(inputs), is_scalar_condition
        self.helper = LayerHelper("conditional_block", name=name)

    @contextlib.contextmanager
    def block(self) -> Iterator[Block]:
        with sub_block("a conditional block") as body:
            yield body
        reads, writes = crossings(body)
        self.helper.append_op(
            type="conditional_block",
            inputs={"Cond": self.inputs, "Input": reads},
            outputs={"Out": writes, "Scope": step_scopes()},
            attrs={"sub_block": body, "is_scalar_condition": self.is_scalar_condition},
        )


def _hand_out(value: Any, body: Block) -> Any:
    """Copy a value of the block into a variable outside it. Anything else passes as it is."""
    if not isinstance(value, Value):
        return value
    with around(body):
        outside = declare_like(value)
    return emit("assign", X=value, into={"Out": outside})


def select_input(inputs: Sequence[Value], mask: Value) -> Value:
    """`inputs[mask]`, for an int32 `mask`."""
    check_type(inputs, "inputs", (list, tuple), "select_input")
    check_variable_and_dtype(mask, "mask", ["int32"], "select_input")
    return emit("select_input", X=list(inputs), Mask=mask, into={"Out": declare_like(inputs[0])})


def select_output(input: Value, outputs: Sequence[Value], mask: Value) -> Sequence[Value]:
    """Copy `input` to `outputs[mask]`."""
    check_type(input, "input", Variable, "select_output")
    check_type(outputs, "outputs", (list, tuple), "select_output")
    check_variable_and_dtype(mask, "mask", ["int32"], "select_output")
    for output in outputs:
        output.shape = input.shape
    return emit("select_output", X=input, Mask=mask, into={"Out": outputs})


def _build_branch(predicate: Callable[[], Value], function: Branch | None) -> Any:
    if function is None:
        return None
    with ConditionalBlock([predicate()], is_scalar_condition=True).block() as body:
        return utils.map_structure(lambda value: _hand_out(value, body), function())


def cond(pred: Value, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None) -> Any:
    """`true_fn() if pred else false_fn()`. Both must return values that are nested alike."""
    for function in (true_fn, false_fn):
        if function is not None and not callable(function):
            raise TypeError(f"cond: each branch must be a function or None, got {type(function).__name__}")
    if mode.eager:
        chosen = true_fn if pred else false_fn
        return chosen and chosen()
    check_variable_and_dtype(pred, "pred", ["bool"], "cond")
    check_type(name, "name", (str, type(None)), "cond")
    if_true, if_false = _build_branch(lambda: pred, true_fn), _build_branch(lambda: logical_not(pred), false_fn)
    if if_true is None and if_false is None:
        return None
    if if_true is None or if_false is None:
        raise ValueError(f"cond: only {'false_fn' if if_true is None else 'true_fn'} returns something; both must")
    try:
        utils.assert_same_structure(if_true, if_false, check_types=False)
    except ValueError as error:
        raise ValueError(f"cond: true_fn and false_fn must return values that are nested alike: {error}") from None
    mask = emit("cast", X=pred, in_dtype=pred.dtype, out_dtype=VarType.INT32)

    def merge(*sides: Any) -> Any:
        if all(isinstance(side, Value) for side in sides):
            return select_input(sides, mask)
        if any(isinstance(side, Value) for side in sides) or sides[0] != sides[1]:
            raise TypeError("cond: what the branches return must be Variables, or else equal in both")
        return sides[0]

    return utils.map_structure(merge, if_false, if_true)


def _check_pairs(pairs: Any, key_type: type, default: Any, layer: str) -> None:
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], key_type) and callable(pair[1])):
            raise TypeError(f"{layer}: each branch must be a tuple of a {key_type.__name__} and a function")
    if default is not None and not callable(default):
        raise TypeError(f"{layer}: default must be a function, got {type(default).__name__}")


def case(pred_fn_pairs: Sequence[tuple[Value, Branch]], default: Branch | None = None, name: str | None = None) -> Any:
    """The result of the first function whose predicate holds; else of `default`, or else of the last function."""
    check_type(pred_fn_pairs, "pred_fn_pairs", (list, tuple), "case")
    _check_pairs(pred_fn_pairs, Value, default, "case")
    otherwise = default or pred_fn_pairs[-1][1]
    for predicate, function in reversed(pred_fn_pairs if default else pred_fn_pairs[:-1]):
        otherwise = functools.partial(cond, predicate, function, otherwise)
    return otherwise()


def switch_case(branch_index: Value, branch_fns: Any, default: Branch | None = None, name: str | None = None) -> Any:
    """The result of the function with this index; else of `default`, or else of the one with the greatest index."""
    check_variable_and_dtype(branch_index, "branch_index", ["uint8", "int32", "int64"], "switch_case")
    check_type(branch_fns, "branch_fns", (list, tuple, dict), "switch_case")
    pairs = list(branch_fns.items() if isinstance(branch_fns, dict) else branch_fns)
    pairs = list(enumerate(pairs)) if all(map(callable, pairs)) else pairs
    _check_pairs(pairs, int, default, "switch_case")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"switch_case: each index may appear once, got {[index for index, _ in pairs]}")
    if default is None:
        *pairs, (_, default) = sorted(pairs)
    if branch_index.dtype != VarType.INT64:
        branch_index = emit("cast", X=branch_index, in_dtype=branch_index.dtype, out_dtype=VarType.INT64)
    tests = [(emit("equal", X=branch_index, Y=fill_constant([1], "int64", key)), function) for key, function in pairs]
    return case(tests[::-1], default)


class Switch:
    """Inside `with Switch() as switch:`, runs the first `with switch.case(condition):` block that holds."""

    def __init__(self, name: str | None = None) -> None:
        self.helper = LayerHelper("switch", name=name)
        self.inside_scope = False
        self._none_so_far: Value | None = None

    def __enter__(self) -> Switch:
        self.inside_scope = True
        return self

    def __exit__(self, *exception: Any) -> None:
        self.inside_scope = False

    def case(self, condition: Value) -> contextlib.AbstractContextManager[Any]:
        if not self.inside_scope:
            raise ValueError("Switch.case belongs inside `with Switch() as switch:`")
        check_variable_and_dtype(condition, "condition", ["bool"], "Switch.case")
        earlier, self._none_so_far = self._none_so_far, logical_not(condition)
        if earlier is not None:
            self._none_so_far, condition = logical_and(earlier, self._none_so_far), logical_and(earlier, condition)
        return ConditionalBlock([condition], is_scalar_condition=True).block()

    def default(self) -> contextlib.AbstractContextManager[Any]:
        """The block that runs when no case holds."""
        if self._none_so_far is None:
            raise ValueError("Switch.default needs a case before it")
        return ConditionalBlock([self._none_so_far], is_scalar_condition=True).block()


class IfElse:
    """Sends the rows where `cond` [rows, 1] holds through one block, the others through another, and merges them."""

    def __init__(self, cond: Value, name: str | None = None) -> None:
        check_type(cond, "cond", Variable, "IfElse")
        check_type(name, "name", (str, type(None)), "IfElse")
        self.helper, self.cond = LayerHelper("ifelse", name=name), cond
        self._halves: dict[str, tuple[Value, Value]] = {}
        self._outputs: dict[bool, list[Value]] = {True: [], False: []}
        self._open: tuple[bool, Block] | None = None

    @contextlib.contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        if self._open:
            raise ValueError("IfElse: one block can't be opened inside the other")
        with ConditionalBlock([self.cond]).block() as body:
            self._open = side, body
            yield
        self._open = None
        if not self._outputs[side]:
            raise ValueError("IfElse: each block must call output()")

    def true_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(True)

    def false_block(self) -> contextlib.AbstractContextManager[None]:
        return self._block(False)

    def _inside(self, method: str) -> tuple[bool, Block]:
        if self._open is None:
            raise ValueError(f"IfElse.{method} belongs inside true_block() or false_block()")
        return self._open

    def input(self, x: Value) -> Value:
        """This block's rows of `x`."""
        side, body = self._inside("input")
        if x.name not in self._halves:
            with around(body):
                self._halves[x.name] = split_lod_tensor(x, self.cond)
        return self._halves[x.name][not side]

    def output(self, *outs: Value) -> None:
        side, body = self._inside("output")
        for value in outs:
            check_type(value, "each output", Variable, "IfElse.output")
            self._outputs[side].append(_hand_out(value, body))

    def __call__(self) -> list[Value]:
        """Each output, with its rows back in their order."""
        if_true, if_false = self._outputs[True], self._outputs[False]
        if self._open or not (if_true or if_false):
            raise ValueError("IfElse: call it after its blocks")
        if not (if_true and if_false):
            return if_true or if_false
        if len(if_true) != len(if_false):
            raise ValueError(f"IfElse: the blocks must have as many outputs, got {len(if_true)} and {len(if_false)}")
        return [merge_lod_tensor(true, false, self.cond, self.cond) for true, false in zip(if_true, if_false)]
