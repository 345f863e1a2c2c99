"""`if`, `while`, `for` and the logical operators: Python's own, or blocks of the Program where a tensor decides."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fluid_on_torch.core.dtypes import DIFFERENTIABLE, VarType
from fluid_on_torch.dygraph.jit.converters import lists, merging, numbers
from fluid_on_torch.dygraph.jit.converters.conversion import current, is_symbolic, refuse
from fluid_on_torch.dygraph.jit.converters.kinds import TensorKind
from fluid_on_torch.dygraph.jit.converters.sequences import Turns, range_, turns_of
from fluid_on_torch.dygraph.jit.rewriting.functions import cells_of
from fluid_on_torch.dygraph.jit.rewriting.jumps import RESULT
from fluid_on_torch.dygraph.jit.state import Place, Snapshot, copy_nest, leaves
from fluid_on_torch.framework import default_main_program, emit
from fluid_on_torch.layers.control_flow.cond import ConditionalBlock
from fluid_on_torch.layers.control_flow.sub_blocks import crossings
from fluid_on_torch.layers.control_flow.while_loop import While

Code = Callable[[], Any]
MOST_UNROLLED = 1000
"""How many turns of a Python loop may follow a `break` that depends on a tensor."""
_MOST_ATTEMPTS = 12


def truth(value: Any) -> Any:
    """`bool(value)`, as a Number if it depends on a tensor."""
    array = lists.array_in(value)
    return numbers.truth(value) if array is None else array.length() > 0


def _condition(value: Any) -> Any:
    """A truth as a new variable of one bool."""
    tensor = numbers.as_tensor(value, VarType.BOOL)
    if any(size not in (1, -1) for size in tensor.shape):
        refuse(f"a condition must be a tensor of one element, and this one has the shape {list(tensor.shape)}")
    return emit("assign", X=tensor) if numbers.is_single(tensor) else emit("reshape2", X=tensor, shape=[1])


def _places_of(temporaries: Sequence[str], *functions: Any) -> set[Place]:
    return {Place(cell) for function in functions for name, cell in cells_of(function).items() if name in temporaries}


def _needed_changes(before: Snapshot, unneeded: set[Place]) -> dict[Place, Any]:
    return {place: value for place, value in before.restore().items() if place not in unneeded}


def _assign(values: merging.ByPlace) -> None:
    for place, value in values.items():
        place.write(copy_nest(value))


def _branch(holds: Any, then: Code, otherwise: Code, roots: Iterable[Any], unneeded: set[Place]) -> None:
    """Build both branches from the same state, and then give what they changed variables that both write."""
    program, condition = default_main_program(), _condition(holds)
    outer, sides = program.current_block(), []
    with current().watching(*roots) as before:
        for predicate, code in ((condition, then), (emit("logical_not", X=condition), otherwise)):
            with ConditionalBlock([predicate], is_scalar_condition=True).block() as block:
                code()
            sides.append((outer.ops[-1], block, _needed_changes(before, unneeded)))
        unchanged = {place: copy_nest(place.read()) for _, _, changes in sides for place in changes}
        ends = [unchanged | changes for _, _, changes in sides]
        patterns = {place: merging.join(place, ends[0][place], ends[1][place]) for place in unchanged}
    end, start = len(outer.ops), sides[0][0].idx
    targets = merging.declare(patterns)
    outer.ops[start:] = outer.ops[end:] + outer.ops[start:end]  # An array is emptied before the branches fill it.
    for (op, block, _), values in zip(sides, ends):
        program.current_block_idx = block.idx
        merging.fill(patterns, targets, values)
        program.current_block_idx = outer.idx
        reads, writes = crossings(block)
        op._set_input("Input", reads)
        op._set_output("Out", writes)
        if not block.ops:
            outer._remove_op(op.idx)
    _assign(targets)


def if_(test: Any, then: Code, otherwise: Code, temporaries: Sequence[str] = ()) -> None:
    if is_symbolic(holds := truth(test)):
        _branch(holds, then, otherwise, (then, otherwise), _places_of(temporaries, then, otherwise))
    else:
        then() if holds else otherwise()


def if_expression(test: Any, then: Code, otherwise: Code) -> Any:
    if not is_symbolic(holds := truth(test)):
        return then() if holds else otherwise()
    found: dict[str, Any] = {}
    sides = lambda: found.update({RESULT: then()}), lambda: found.update({RESULT: otherwise()})
    _branch(holds, *sides, (then, otherwise, found), set())
    return found[RESULT]


def _is_mask(value: Any) -> bool:
    """Python refuses `and` between tensors of several elements, and Paddle combines them one by one."""
    return is_symbolic(value) and any(size not in (1, -1) for size in value.shape)


def and_(first: Any, second: Code) -> Any:
    if _is_mask(first):
        return numbers.logical("logical_and", first, second())
    return if_expression(first, second, lambda: first)


def or_(first: Any, second: Code) -> Any:
    if _is_mask(first):
        return numbers.logical("logical_or", first, second())
    return if_expression(first, lambda: first, second)


def not_(value: Any) -> Any:
    return numbers.logical("logical_not", holds) if is_symbolic(holds := truth(value)) else not holds


def assert_(test: Any) -> bool:
    """Whether Python's `assert` passes. One that depends on a tensor is checked when the Program runs."""
    if not is_symbolic(holds := truth(test)):
        return holds
    emit("assert", Cond=_condition(holds), outputs=())
    return True


def raises_if(test: Any, raising: bool) -> bool:
    """The test of an `if` that raises when the test is `raising`. Where a tensor decides, that is an `assert`."""
    if not is_symbolic(holds := truth(test)):
        return holds
    assert_(not_(holds) if raising else holds)
    return not raising


def _is_cut(kind: TensorKind, target: Any) -> bool:
    return target.stop_gradient and kind.dtype in DIFFERENTIABLE and not kind.is_number


def _loop(holds: Any, test: Code, turn: Code, roots: Iterable[Any], unneeded: set[Place]) -> None:
    """Build a `while` block.

    A turn shows what the loop changes, and so must be a variable. It is built again until it shows nothing new.
    """
    conversion = current()
    patterns: dict[Place, Any] = {}
    with conversion.watching(*roots) as before:
        for _ in range(_MOST_ATTEMPTS):
            undo, targets = conversion.checkpoint(), merging.declare(patterns)
            merging.fill(patterns, targets, {place: place.read() for place in patterns})
            _assign(targets)
            with While(going := _condition(holds)).block():
                turn()
                again = _condition(truth(test()))
                ends = {place: copy_nest(place.read()) for place in patterns} | _needed_changes(before, unneeded)
                starts = {place: copy_nest(place.read()) for place in ends} | patterns
                joined = {place: merging.join(place, starts[place], ends[place]) for place in ends}
                if settled := merging.alike(patterns, joined):
                    merging.overwrite(patterns, targets, ends)
                    emit("assign", X=again, into={"Out": going})
            if settled:
                carried = zip(leaves([*patterns.values()]), leaves([*targets.values()]))
                if any(isinstance(kind, TensorKind) and _is_cut(kind, target) for kind, target in carried):
                    conversion.differs("it sets stop_gradient on a tensor that a loop carries: use detach()")
                return _assign(targets)
            undo()
            patterns = joined
        refuse("the number of turns depends on a tensor, and each turn gives a variable another form")


def while_(test: Code, turn: Code, temporaries: Sequence[str] = ()) -> None:
    while not is_symbolic(holds := truth(test())):
        if not holds:
            return
        turn()
    _loop(holds, test, turn, (test, turn), _places_of(temporaries, turn))


def _counted_loop(
    turns: Turns, turn: Callable[[Any], Any], stopped: Code, roots: Sequence[Any], unneeded: set[Place]
) -> None:
    count, counter = turns.count(), {"index": numbers.as_number(0, VarType.INT32)}

    def test() -> Any:
        more, stop = counter["index"] < count, stopped()
        return more if stop is False else numbers.logical("logical_and", more, not_(stop))

    def step() -> None:
        turn(turns.item(counter["index"]))
        counter["index"] += 1

    _loop(test(), test, step, (*roots, counter), unneeded)


def _tries_loop(turns: Turns, *arguments: Any) -> bool:
    """Build a `while` block if the body allows it. One that needs a Python number doesn't, and may be unrolled."""
    undo = current().checkpoint()
    try:
        _counted_loop(turns, *arguments)
    except Exception:
        if turns.known_count is None or turns.known_count > MOST_UNROLLED:
            raise
        undo()
        return False
    return True


def _rest_of(values: Any, done: int) -> Turns | None:
    """What is left of a `range` or an `itertools.count`."""
    if isinstance(values, range):
        rest = values[done:]
        return Turns(lambda: min(len(rest), 2**31 - 1), lambda index: rest.start + index * rest.step, len(rest))
    if isinstance(values, itertools.count):
        first, second = next(values), next(values)
        return Turns(lambda: 2**31 - 1, lambda index: first + index * (second - first))
    return None


def _for(values: Any, turn: Callable[[Any], Any], stopped: Code, roots: Sequence[Any], unneeded: set[Place]) -> None:
    turns = turns_of(values)
    if turns is not None and _tries_loop(turns, turn, stopped, roots, unneeded):
        return
    remaining, done = iter(turns or values), 0
    for done, item in enumerate(remaining, 1):  # noqa: B007
        turn(item)
        if stopped() is not False:
            break
    if not is_symbolic(stopped()):
        return
    if (rest := _rest_of(values, done)) is not None and _tries_loop(rest, turn, stopped, roots, unneeded):
        return
    for extra, item in enumerate(remaining):
        if extra == MOST_UNROLLED:
            refuse(f"a `break` depends on a tensor, in a loop over more than {MOST_UNROLLED} Python objects")
        _branch(not_(stopped()), lambda: turn(item), lambda: None, roots, unneeded)  # noqa: B023


def for_(values: Any, turn: Callable[[Any], Any], stopped: Code = bool, temporaries: Sequence[str] = ()) -> None:
    _for(values, turn, stopped, (turn, stopped, values), _places_of(temporaries, turn))


def repeat(count: Any, turn: Callable[[Any], Any], carried: dict[Any, Any]) -> None:
    """`for index in range(count): turn(index)`, for code of our own, which keeps what it changes in `carried`."""
    _for(range_(count), turn, bool, (carried,), set())


def comprehension(element: Callable[[Any], Any], values: Any) -> list[Any]:
    """`[element(item) for item in values]`."""
    turns = turns_of(values)
    if turns is None or turns.known_count is not None:
        return [element(item) for item in turns or values]
    found: list[Any] = []
    _for(turns, lambda item: lists.items(found).append(element(item)), bool, (element, found), set())
    return found


def total(values: Any, start: Any = 0) -> Any:
    """`sum(values, start)`."""
    if (turns := turns_of(values)) is None:
        return sum(values, start)
    found = {RESULT: start}
    _for(turns, lambda item: found.update({RESULT: found[RESULT] + item}), bool, (found,), set())
    return found[RESULT]
