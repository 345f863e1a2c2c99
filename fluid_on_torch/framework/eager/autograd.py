"""Paddle's rules for gradients, over torch.autograd.

=========================================  ==========  ==========  =============================
                                           1.8         2.3         2.6
=========================================  ==========  ==========  =============================
A second backward, on a leaf               replaces    adds        adds
An op's output has a gradient              yes         yes         only after `retain_grads()`
`stop_gradient` set after a tensor's use   zeros       zeros       only affects later uses
=========================================  ==========  ==========  =============================

torch knows nothing of a VarBase, so a GradHook on its tensor hands the gradient over. A leaf has one from the start. An
op's output gets one only if the script still holds it at a `backward`, which few are.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fluid_on_torch.core import dialect, heap, torch_private
from fluid_on_torch.core.errors import InvalidArgumentError
from fluid_on_torch.core.flags import FLAGS
from fluid_on_torch.core.values import SparseRows

if TYPE_CHECKING:
    from fluid_on_torch.framework.eager.tensor import VarBase

recent: list[weakref.ref[VarBase]] = []
"""The differentiable outputs since the last backward."""
SWEEP_EVERY = 1 << 13
_survivors: list[weakref.ref[VarBase]] = []
_collecting = False
watchers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""Objects whose `_before_backward()` is called at each backward, and returns what to call after it."""


def _retains_all() -> bool:
    return dialect.current().retains_all_gradients or FLAGS["FLAGS_retain_grad_for_all_tensor"]


def as_value(gradient: Tensor) -> Any:
    """A gradient as kernels take it."""
    if gradient.is_sparse:
        return SparseRows(gradient._indices()[0], gradient._values(), len(gradient))
    return gradient


class GradHook:
    """The hook on a torch tensor that serves its VarBase. It lives as long as the tensor's part of the graph."""

    __slots__ = ("detached", "owner")

    def __init__(self, owner: VarBase, tensor: Tensor) -> None:
        self.owner = weakref.ref(owner)
        self.detached: Tensor | None = None
        """While the gradient is stopped, the detached tensor that later ops get."""
        if tensor.grad_fn is None:
            tensor.register_post_accumulate_grad_hook(self._at_leaf)
        else:
            tensor.register_hook(self._on_the_way)

    def _listener(self) -> VarBase | None:
        owner = self.owner() if _collecting else None
        return owner if owner is not None and owner._hook is self else None

    def _at_leaf(self, tensor: Tensor) -> None:
        if (owner := self._listener()) is not None and (gradient := tensor.grad) is not None:
            tensor.grad = None
            if self.detached is None or not dialect.current().late_stop_gradient_cuts:
                owner._receive(as_value(gradient), dialect.current().accumulates_gradients)
            elif owner._grad is None:
                owner._receive(torch.zeros_like(self.detached), False)

    def _on_the_way(self, gradient: Tensor | None) -> Tensor | None:
        cut = self.detached is not None and gradient is not None and dialect.current().late_stop_gradient_cuts
        zeros = torch.zeros_like(gradient) if cut else None  # type: ignore[arg-type]
        if (owner := self._listener()) is not None and (owner._retains or _retains_all()):
            # None arrives for an output that nothing used, beside one that was used.
            found = zeros if cut else torch.zeros_like(owner._data) if gradient is None else as_value(gradient)
            owner._receive(found, False)
        return zeros


Port = GradHook  # Its name in an earlier release.


def sweep() -> None:
    """Forget the outputs that have died, so that a loop with no backward stays flat in memory."""
    alive = [reference for reference in recent if reference() is not None]
    recent.clear()
    before = len(_survivors)
    _survivors.extend(alive)
    if len(_survivors).bit_length() > before.bit_length():
        _survivors[:] = [reference for reference in _survivors if reference() is not None]


def _run(roots: Sequence[Tensor], seeds: Sequence[Tensor], keep: bool, again: bool, inputs: Sequence[Tensor]) -> Any:
    try:
        with torch_private.autocast_suspended():  # Scripts may call this inside `auto_cast`.
            return torch_private.run_backward(tuple(roots), tuple(seeds), keep, again, tuple(inputs), True, not inputs)
    except RuntimeError as error:
        if "modified by an inplace operation" in str(error):
            raise RuntimeError(
                "a tensor that the gradient needs was changed in place after its use: "
                f"change a clone() of it instead, or change it after backward(). {str(error).partition(' Hint')[0]}"
            ) from None
        if "a second time" not in str(error):
            raise
        raise InvalidArgumentError(
            "an earlier backward() or grad() has freed part of this graph: pass retain_graph=True to that one, "
            "or detach() what is carried from one step to the next"
        ) from None


def _seed(of: Tensor, given: VarBase | None) -> Tensor:
    if given is None:
        return torch.ones_like(of)
    if given._data.shape != of.shape or given._data.dtype != of.dtype:
        raise InvalidArgumentError(
            f"a starting gradient must be like its tensor, {of.dtype} {list(of.shape)}, "
            f"got {given._data.dtype} {given.shape}"
        )
    return given._data.to(of.device)


def backward(losses: Sequence[VarBase], seeds: Sequence[VarBase | None], retain_graph: bool) -> None:
    """Give every tensor that the losses depend on its gradient. A seed of None means ones."""
    global _collecting
    heap.check()
    pairs = []
    for loss, seed in zip(losses, seeds):
        root = loss._tracked if dialect.current().late_stop_gradient_cuts and loss._is_cut() else loss._value()
        if root.requires_grad and not (
            dialect.current().backward_skips_leaves and (root.grad_fn is None or loss._differentiated is root)
        ):
            pairs.append((root, _seed(root, seed)))
            if not retain_graph:
                loss._differentiated = root  # Paddle ignores another backward from here.
    for reference in _survivors + recent if _retains_all() else ():
        if (output := reference()) is not None:
            output._connect()
    recent.clear()
    _survivors.clear()
    finishers = [watcher._before_backward() for watcher in watchers.values()] if watchers else ()
    before, _collecting = _collecting, True
    try:
        if pairs:
            _run([root for root, _ in pairs], [seed for _, seed in pairs], retain_graph, False, ())
    finally:
        _collecting = before
    for finish in finishers:
        finish()


@contextlib.contextmanager
def _blocked(tensors: Sequence[Tensor]) -> Iterator[None]:
    with contextlib.ExitStack() as hooks:
        for tensor in tensors:
            if tensor.requires_grad:
                hooks.enter_context(tensor.register_hook(lambda g: None if g is None else torch.zeros_like(g)))
        yield


def partial_gradients(
    outputs: Sequence[VarBase],
    seeds: Sequence[VarBase | None],
    inputs: Sequence[VarBase],
    blocked: Sequence[VarBase],
    retain_graph: bool,
    create_graph: bool,
    allow_unused: bool,
) -> list[Any]:
    """The gradients of `inputs`, or None where none arrives. Nothing flows through `blocked`, and nothing is stored."""
    pairs = [(y._data, _seed(y._data, seed)) for y, seed in zip(outputs, seeds) if not y.stop_gradient]
    wanted = [x._data for x in inputs if x._value().requires_grad]
    roots, starts = [y for y, _ in pairs], [seed for _, seed in pairs]
    with _blocked([x._data for x in blocked]):
        found = iter(_run(roots, starts, retain_graph, create_graph, wanted) if roots and wanted else ())
    gradients = [next(found, None) if x._data.requires_grad else None for x in inputs]
    for index, gradient in enumerate(gradients):
        if gradient is None and not allow_unused:
            raise InvalidArgumentError(
                f"grad: no gradient reaches input {index}, which is unused or has stop_gradient set. "
                "Pass allow_unused=True to get None for it"
            )
    return [None if gradient is None else as_value(gradient) for gradient in gradients]


def watch(tensor: Any) -> None:
    """Let this output keep its gradient, if the script still holds it at `backward`."""
    recent.append(weakref.ref(tensor))
    if len(recent) > SWEEP_EVERY:
        sweep()
