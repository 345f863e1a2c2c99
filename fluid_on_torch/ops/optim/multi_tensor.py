"""Splitting a group of parameters into batches that torch's fused and foreach kernels can take.

Those kernels walk raw memory: they need one dtype and identical dense strides, and they don't check. On the CPU, the
fused SGD also drops most of its update in 16 bits. So a batch is always contiguous float32 or float64, and whatever
is not gets a working copy that is written back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.core.values import SparseRows, describe

Tensors = list[Tensor]
Gradients = list[Any]
"""Each is a Tensor or SparseRows. They may alias, and are never written to."""

MASTER = {"MasterParam": "MasterParamOut?"}
"""The state of `multi_precision`: a float32 copy that takes the update, and is then rounded into the parameter."""

_WIDE = ({torch.float32}, {torch.float64})
_dtype, _form = attrgetter("dtype"), attrgetter("dtype", "shape")


class Batch(NamedTuple):
    """The members at `positions` of a group, which have the same `scalars`."""

    params: Tensors
    grads: Tensors
    states: Sequence[Tensors]
    scalars: Sequence[float]
    positions: Sequence[int]


def numbers(tensors: Tensors | None, count: int, default: float = 0.0) -> list[Any]:
    """The value of each one-element tensor, or `default` for each of `count` members if there are none."""
    if tensors is None:
        return [default] * count
    if len({*map(id, tensors)}) == 1:  # A group shares its rate.
        return [tensors[0].item()] * len(tensors)
    if tensors[0].is_cpu or len({tensor.device for tensor in tensors}) > 1:
        return [tensor.item() for tensor in tensors]
    return torch.cat([tensor.reshape(1) for tensor in tensors]).tolist()  # One transfer from the device.


def check_fit(param: Tensor, grad: Any, states: Sequence[Tensor] = ()) -> None:
    """Refuse a gradient or an accumulator that is not the parameter's size."""
    if isinstance(grad, SparseRows):
        fits = grad.height == param.shape[0] and grad.value.shape[1:].numel() == param.shape[1:].numel()
    else:
        fits = isinstance(grad, Tensor) and grad.numel() == param.numel()
    if not fits:
        raise ValueError(f"the parameter is {describe(param)}, but its gradient is {describe(grad)}")
    for state in states:
        if state.numel() != param.numel():
            raise ValueError(f"the parameter is {describe(param)}, but one of its accumulators is {describe(state)}")


def are_alike(params: Tensors, grads: Gradients, states: Sequence[Tensors] = ()) -> bool:
    """Whether all are dense, of their parameter's shape, and of one wide type. The loops are left to C, for speed."""
    if SparseRows in map(type, grads):
        return False
    forms = [*map(_form, params)]
    for others in (grads, *states):
        if [*map(_form, others)] != forms:
            return False
    return {*map(_dtype, params)} in _WIDE


def _fit(params: Tensors, grads: Gradients, states: Sequence[Tensors]) -> bool:
    """Whether a fused kernel can write these as they are."""
    return are_alike(params, grads, states) and all(map(Tensor.is_contiguous, chain(params, *states)))


def _through_copies(
    param: Tensor, grad: Any, master: Tensor | None, states: Tensors, by_row: bool
) -> Iterator[tuple[Tensors, Tensors, list[Tensors]]]:
    """Yield working copies of one member, whole or only the rows that have a gradient, and then write them back."""
    homes = [param if master is None else master, *states]
    check_fit(param, grad, homes)
    rows = None
    if isinstance(grad, SparseRows):
        if not grad.rows.numel():
            return
        rows, grad = grad.merged()[:2] if by_row else (None, grad.dense())
    dtype = torch.promote_types(homes[0].dtype, torch.float32)
    parts = homes if rows is None else [home.index_select(0, rows) for home in homes]
    work = [part.to(dtype).reshape(parts[0].shape).contiguous() for part in parts]
    yield work[:1], [grad.to(dtype).reshape(parts[0].shape).contiguous()], [[state] for state in work[1:]]
    for home, new in [*zip(homes, work), *([] if master is None else [(param, work[0])])]:
        if rows is not None:
            home.index_copy_(0, rows, new.to(home.dtype).reshape(len(rows), *home.shape[1:]))
        elif new.data_ptr() != home.data_ptr():
            home.copy_(new.reshape(home.shape))


def note_unsorted_rows(grads: Gradients) -> None:
    """For the updates whose kernel in Paddle 1.8 searches a sparse gradient's rows as if they were sorted."""
    for grad in grads:
        if isinstance(grad, SparseRows) and grad.rows.is_cpu and departures.is_watched("sparse_unsorted_rows"):
            rows = grad.rows
            if (rows[1:] < rows[:-1]).any() and len(rows.unique()) == len(rows):
                departures.meet("sparse_unsorted_rows")


def batches(
    params: Tensors,
    grads: Gradients,
    states: Sequence[Tensors] = (),
    scalars: Sequence[list[float]] = (),
    masters: Tensors | None = None,
    skips: Tensors | None = None,
    by_row: bool = False,
) -> Iterator[Batch]:
    """The members to update, less those whose flag in `skips` is set or whose sparse gradient has no rows.

    A sparse gradient counts as zero in its absent rows, unless `by_row` leaves those rows alone.
    """
    count = len(params)
    if not masters and not skips and _fit(params, grads, states) and all(x.count(x[0]) == count for x in scalars):
        yield Batch(params, [*map(Tensor.contiguous, grads)], states, [x[0] for x in scalars], range(count))
        return
    skipped = numbers(skips, count)
    ready: dict[Any, list[int]] = {}
    for position, (param, grad, *own) in enumerate(zip(params, grads, *states)):
        if skipped[position]:
            continue
        values = tuple([column[position] for column in scalars])
        if not masters and _fit([param], [grad], [[state] for state in own]):
            ready.setdefault((param.dtype, values), []).append(position)
        else:
            for copies in _through_copies(param, grad, masters[position] if masters else None, own, by_row):
                yield Batch(*copies, values, [position])
    for (_, values), positions in ready.items():
        chosen = [[column[position] for position in positions] for column in (params, grads, *states)]
        yield Batch(chosen[0], [*map(Tensor.contiguous, chosen[1])], chosen[2:], values, positions)


def blend_(averages: Tensors, values: Tensors, decay: float) -> None:
    """average = decay * average + (1 - decay) * value."""
    torch._foreach_mul_(averages, decay)
    torch._foreach_add_(averages, values, alpha=1 - decay)


def blend_squares_(averages: Tensors, values: Tensors, decay: float) -> None:
    """average = decay * average + (1 - decay) * value ** 2."""
    torch._foreach_mul_(averages, decay)
    torch._foreach_addcmul_(averages, values, values, value=1 - decay)


def roots(values: Sequence[Tensor], epsilon: float) -> Tensors:
    """sqrt(value) + epsilon."""
    results = torch._foreach_sqrt(list(values))
    torch._foreach_add_(results, epsilon)
    return list(results)
