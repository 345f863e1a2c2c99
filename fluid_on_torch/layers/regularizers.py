"""Weight decay: a term that is added to a parameter's gradient before the update."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.framework import Value, default_main_program, emit, mode
from fluid_on_torch.framework.eager.tensor import wrap
from fluid_on_torch.framework.ir.labels import name_scope

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]


class WeightDecayRegularizer:
    """Called with a parameter, its gradient and the block to append to, it returns the term."""

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(param, grad, block)")


class _ScaledDecay(WeightDecayRegularizer):
    _label: str

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        assert regularization_coeff is not None, "regularization_coeff must be a number, got None"
        self._regularization_coeff = regularization_coeff

    def __str__(self) -> str:
        return f"{self._label}, regularization_coeff={self._regularization_coeff:f}"

    def _term(self, param: Any, block: Any) -> Any:
        return None if mode.eager else block.create_var(dtype=param.dtype, shape=param.shape)

    def _scaled(self, source: Value, term: Any, block: Any) -> Any:
        scale = float(self._regularization_coeff)
        if mode.eager:
            return emit("scale", X=source, scale=scale)
        block.append_op(type="scale", inputs={"X": source}, outputs={"Out": term}, attrs={"scale": scale})
        return term


class L2DecayRegularizer(_ScaledDecay):
    """grad += coeff * param, which is the gradient of coeff / 2 * sum(param ** 2).

    Args:
        regularization_coeff: The strength of the penalty.
    """

    _label = "L2Decay"

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        return self._scaled(param, self._term(param, block), block)


class L1DecayRegularizer(_ScaledDecay):
    """grad += coeff * sign(param), which is the gradient of coeff * sum(abs(param)).

    Args:
        regularization_coeff: The strength of the penalty.
    """

    _label = "L1Decay"

    def __call__(self, param: Any, grad: Any, block: Any) -> Any:
        if mode.eager:
            return self._scaled(emit("sign", X=param), None, block)
        term = self._term(param, block)
        block.append_op(type="sign", inputs={"X": param}, outputs={"Out": term})
        return self._scaled(term, term, block)


L1Decay, L2Decay = L1DecayRegularizer, L2DecayRegularizer


def add_decay(param: Any, grad: Any, regularization: Any = None) -> Any:
    """`grad` plus the term of the parameter's own regularizer, or else of `regularization`. It is dense."""
    regularizer = getattr(param, "regularizer", None) or regularization
    if grad is None or regularizer is None:
        return grad
    if mode.eager and type(regularizer).__call__ in (L1Decay.__call__, L2Decay.__call__):
        weights, gradient = param._data.detach(), grad._data
        gradient = gradient.dense() if isinstance(gradient, SparseRows) else gradient
        weights = weights.sign() if isinstance(regularizer, L1Decay) else weights
        return wrap(gradient.add(weights, alpha=regularizer._regularization_coeff))
    if mode.eager:
        return emit("sum", X=[grad, regularizer(param, grad, default_main_program().global_block())])
    term = regularizer(param, grad, grad.block)
    total = grad
    if grad.type == VarType.SELECTED_ROWS:
        total = grad.block.create_var(name=f"{grad.name}@NEWGRAD@", dtype=param.dtype, shape=param.shape)
    grad.block.append_op(type="sum", inputs={"X": [grad, term]}, outputs={"Out": total})
    return total


def append_regularization_ops(parameters_and_grads: Iterable[Any], regularization: Any = None) -> list[Any]:
    """The (parameter, gradient) pairs, with decay added to each gradient."""
    if mode.eager:
        return [(param, add_decay(param, grad, regularization)) for param, grad in parameters_and_grads]
    pairs = []
    with name_scope("regularization"):
        for param, grad in parameters_and_grads:
            with param.block.program._optimized_guard([param, grad]):
                pairs.append((param, add_decay(param, grad, regularization)))
    return pairs
