"""Momentum with deep gradient compression. The formulas are with its ops, in `ops/optim/dgc.py`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import OpRole, default_main_program
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.regularizers import L1DecayRegularizer, L2DecayRegularizer
from fluid_on_torch.optimizer.base import Accumulator, Optimizer, Pairs, require, static_only
from fluid_on_torch.optimizer.clip import GradientClipByNorm, append_gradient_clip_ops

_SMALLEST_COMPRESSED = 16384
_COUNTER = "__g_dgc_counter__"


def _is_compressed(param: Any, grad: Any) -> bool:
    is_dense = VarType.SELECTED_ROWS not in (param.type, grad.type)
    return is_dense and param.dtype == VarType.FP32 and math.prod(param.shape) >= _SMALLEST_COMPRESSED


def _decay(regularizer: Any) -> dict[str, Any]:
    if regularizer is None:
        return {}
    if not isinstance(regularizer, (L1DecayRegularizer, L2DecayRegularizer)):
        raise AssertionError(f"DGCMomentumOptimizer takes L1Decay or L2Decay, got {type(regularizer).__name__}")
    kind = 1 if isinstance(regularizer, L1DecayRegularizer) else 2
    return {"regular_type": kind, "regular_coeff": float(regularizer._regularization_coeff)}


class DGCMomentumOptimizer(Optimizer):
    """Momentum in which each rank holds back the small entries of its gradient until they have added up.

    It applies to float32 parameters of 16,384 entries or more. The others take plain momentum. The ranks exchange
    dense tensors, so training follows the algorithm but saves no traffic.

    Args:
        learning_rate: The rate: a number, a tensor or a schedule.
        momentum: The share of the last step that the next one keeps.
        rampup_begin_step: The first step that is compressed, counting from 0.
        rampup_step: How many steps it takes to go through `sparsity`.
        sparsity: The shares of entries that are held back, in turn. The last one stays.
        parameter_list: The parameters to update.
        use_nesterov: Steps along grad + momentum · velocity.
        num_trainers: The number of ranks, which `grad_clip` needs.
        regularization: An L1Decay or L2Decay, for the parameters that have none of their own.
        grad_clip: A GradientClipByNorm. A rank's share of a compressed gradient is cut to its norm / √num_trainers.
    """

    type = "momentum"
    _u_velocity_acc_str, _v_velocity_acc_str = "_dgc_u_", "_dgc_v_"

    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        rampup_begin_step: int,
        rampup_step: int = 1,
        sparsity: Sequence[float] = (0.999,),
        parameter_list: Iterable[Any] | None = None,
        use_nesterov: bool = False,
        num_trainers: int | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        static_only(self)
        require(learning_rate=learning_rate, momentum=momentum)
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        if rampup_begin_step < 0:
            raise AssertionError(f"DGCMomentumOptimizer: rampup_begin_step can't be negative, got {rampup_begin_step}")
        if not sparsity or not all(0 < share <= 1 for share in sparsity):
            raise ValueError(f"DGCMomentumOptimizer: each sparsity must lie in (0, 1], got {sparsity}")
        self._momentum, self._use_nesterov = momentum, bool(use_nesterov)
        self._rampup_begin_step, self._rampup_step, self._sparsity = rampup_begin_step, rampup_step, sparsity
        self._max_norm = 0.0
        if grad_clip is not None:
            if not isinstance(grad_clip, GradientClipByNorm):
                raise TypeError(f"DGCMomentumOptimizer clips with GradientClipByNorm, got {type(grad_clip).__name__}")
            if not isinstance(num_trainers, int) or num_trainers < 1:
                raise AssertionError(f"DGCMomentumOptimizer: grad_clip needs num_trainers, got {num_trainers!r}")
            # A rank's gradient is `num_trainers` times its share, since we divide when the ranks exchange them.
            self._max_norm = grad_clip.clip_norm * math.sqrt(num_trainers)
        self._step: Any = None

    def _state(self) -> dict[str, Accumulator]:
        return {"Velocity": Accumulator(self._u_velocity_acc_str)}

    def _settings(self) -> dict[str, Any]:
        return {"mu": self._momentum, "use_nesterov": self._use_nesterov}

    def _create_accumulators(self, block: Any, parameters: list[Any]) -> None:
        compressed = self._accumulators[self._table_name(self._v_velocity_acc_str)]
        super()._create_accumulators(block, [param for param in parameters if param.name not in compressed])

    def _compress(self, param: Any, grad: Any) -> None:
        """The op is part of the backward pass, so that the ranks exchange its result."""
        u, v = (self._add_accumulator(name, param) for name in (self._u_velocity_acc_str, self._v_velocity_acc_str))
        default_main_program().current_block().append_op(
            "dgc",
            inputs={"U": u, "V": v, "Grad": grad, "Param": param, "current_step": self._step},
            outputs={"U_out": u, "V_out": v, "Grad_out": grad},
            attrs={
                "m": self._momentum,
                "use_nesterov": self._use_nesterov,
                "sparsity": [float(share) for share in self._sparsity],
                "rampup_begin_step": float(self._rampup_begin_step),
                "rampup_step": float(max(self._rampup_step, 1)),
                "max_norm": self._max_norm,
                **_decay(param.regularizer or self.regularization),
                "op_role": int(OpRole.Backward),
                "op_role_var": [param.name, grad.name],
            },
        )

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> Any:
        if not _is_compressed(*param_and_grad):
            return super()._append_optimize_op(block, param_and_grad)
        param, grad = param_and_grad
        velocity, rate = self._get_accumulator(self._u_velocity_acc_str, param), self._create_param_lr(param_and_grad)
        return block.append_op(
            "dgc_momentum",
            inputs={
                "Param": param,
                "Grad": grad,
                "Velocity": velocity,
                "LearningRate": rate,
                "current_step": self._step,
            },
            outputs={"ParamOut": param, "VelocityOut": velocity, "Grad_out": grad},
            attrs=self._settings() | {"rampup_begin_step": float(self._rampup_begin_step)},
        )

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """Compress the large gradients, clip and decay the others, and update the parameters."""
        program, self.helper = default_main_program(), LayerHelper(type(self).__name__)
        pairs, table_ops = self._update_distributed_tables(sorted(params_grads, key=lambda pair: pair[0].name))
        large = [pair for pair in pairs if pair[1] is not None and _is_compressed(*pair)]
        small = [pair for pair in pairs if pair[1] is None or not _is_compressed(*pair)]
        with program._backward_role_guard():
            if not program.global_block().has_var(_COUNTER):
                layers.increment(layers.create_global_var([1], -1.0, "float32", persistable=True, name=_COUNTER))
            self._step = program.global_block().var(_COUNTER)
            for pair in large:
                self._compress(*pair)
        program._enable_dgc = True
        small = append_gradient_clip_ops(small) if self._grad_clip is None else self._grad_clip(small)
        pairs = self.append_regularization_ops(small, self.regularization) + large
        return self._create_optimization_pass(sorted(pairs, key=lambda pair: pair[0].name)) + table_ops
