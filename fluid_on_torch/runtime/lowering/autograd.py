"""The two kernels behind every grad op: one op's vector-Jacobian product, and a fused segment of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.torch_private import run_backward
from fluid_on_torch.core.values import Ragged, SparseRows, map_tensors, tensors_in
from fluid_on_torch.runtime.lowering import primitives


def _alike(output: Tensor, cotangent: Tensor) -> bool:
    return output.dtype is cotangent.dtype and output.is_cpu is cotangent.is_cpu


def _pairs(output: Any, cotangent: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor of `output` that autograd knows, with its part of `cotangent`."""
    output, cotangent = (value.data if isinstance(value, Ragged) else value for value in (output, cotangent))
    if isinstance(cotangent, SparseRows):
        cotangent = cotangent.dense()
    if isinstance(output, Tensor) and isinstance(cotangent, Tensor):
        if output.requires_grad:
            if cotangent.shape != output.shape:
                cotangent = cotangent.reshape(() if cotangent.numel() == 1 else output.shape).expand(output.shape)
            yield output, cotangent if _alike(output, cotangent) else cotangent.to(output)
    elif isinstance(output, (list, tuple)) and cotangent is not None:
        for item, part in zip(output, cotangent):
            yield from _pairs(item, part)


def finish_gradient(gradient: Tensor | None, of: Tensor, sparse: bool) -> Any:
    """What autograd gave for a tensor, as the value of its gradient variable."""
    if gradient is None:
        return (
            SparseRows(of.new_zeros(0, dtype=torch.int64), of.detach()[:0], len(of)) if sparse else torch.zeros_like(of)
        )
    if not gradient.is_sparse:
        return gradient
    return SparseRows(gradient._indices()[0], gradient._values(), of.shape[0]) if sparse else gradient.to_dense()


def _is_plain(output: Any, cotangent: Any, inputs: Sequence[Any]) -> bool:
    """Whether autograd can take these as they are, as it can a loss and its weights."""
    if type(output) is not Tensor or type(cotangent) is not Tensor or not inputs:
        return False
    for value in inputs:
        if type(value) is not Tensor or not value.requires_grad:
            return False
    return output.requires_grad and _alike(output, cotangent) and output.is_same_size(cotangent)


def backpropagate(
    outputs: Sequence[Any],
    cotangents: Sequence[Any],
    inputs: Sequence[Any],
    *,
    sparse: Collection[int],
    keep: bool = False,
    optional: Collection[int] = (),
) -> list[Any]:
    """The gradients of `inputs`: zeros where nothing arrives, and SparseRows at the positions in `sparse`.

    With `keep`, they can be differentiated in turn. The positions in `optional` get None instead of zeros.
    """
    if len(outputs) == 1 and not (sparse or optional) and _is_plain(outputs[0], cotangents[0], inputs):
        gradients = run_backward((outputs[0],), (cotangents[0],), keep, keep, tuple(inputs), True, False)
        return [finish_gradient(gradient, x, False) for gradient, x in zip(gradients, inputs)]
    pairs = [pair for output, cotangent in zip(outputs, cotangents) for pair in _pairs(output, cotangent)]
    plain = all(isinstance(value, Tensor) for value in inputs)
    leaves = tuple([tensor for tensor in (inputs if plain else tensors_in(list(inputs))) if tensor.requires_grad])
    roots, seeds = zip(*pairs) if pairs else ((), ())
    found = iter(run_backward(roots, seeds, keep, keep, leaves, True, False) if roots and leaves else ())

    def take(position: int, tensor: Tensor) -> Any:
        gradient = next(found, None) if tensor.requires_grad else None
        return (
            None if gradient is None and position in optional else finish_gradient(gradient, tensor, position in sparse)
        )

    if plain:
        return [take(position, tensor) for position, tensor in enumerate(inputs)]
    return [map_tensors(functools.partial(take, position), value) for position, value in enumerate(inputs)]


@dataclass(eq=False)
class VectorJacobianProduct:
    """Runs a forward kernel again, under autograd.

    It takes the kernel's inputs, a cotangent for each of its outputs, and the generator's state at the forward step.
    It returns a gradient for each input, filled in at the `targets`, which are (input, position in a list or None).
    """

    kernel: Callable[..., Any]
    inputs: int
    targets: list[tuple[int, int | None]]
    sparse: list[int]
    device: torch.device

    def __call__(self, *values: Any, **supplied: Any) -> Any:
        operands = [list(value) if isinstance(value, list) else value for value in values[: self.inputs]]
        *cotangents, state = values[self.inputs :]
        nested = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(values))

        def watch(tensor: Tensor) -> Tensor:
            return tensor.view_as(tensor) if tensor.requires_grad else primitives.track(tensor)

        with torch.enable_grad():
            watched = []
            for index, position in self.targets:
                holder, key = (operands, index) if position is None else (operands[index], position)
                holder[key] = value = map_tensors(watch, holder[key])
                watched.append(value.data if isinstance(value, Ragged) else value)
            outputs = self._replay(operands, state, supplied)
            outputs = outputs if len(cotangents) > 1 else [outputs]
            found = backpropagate(outputs, cotangents, watched, sparse=self.sparse, keep=nested)
        gradients: list[Any] = [[None] * len(value) if isinstance(value, list) else None for value in operands]
        for (index, position), gradient in zip(self.targets, found):
            holder, key = (gradients, index) if position is None else (gradients[index], position)
            holder[key] = gradient
        return tuple(gradients) if self.inputs > 1 else gradients[0]

    def _replay(self, operands: list[Any], state: Tensor | None, supplied: dict[str, Any]) -> Any:
        if state is None:
            return self.kernel(*operands, **supplied)
        present = primitives.random_state(device=self.device)
        primitives.set_random_state(state, self.device)
        try:
            return self.kernel(*operands, **supplied)
        finally:
            primitives.set_random_state(present, self.device)
