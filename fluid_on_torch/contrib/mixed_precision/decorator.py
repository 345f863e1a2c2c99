"""The optimizer that trains a static Program in mixed precision."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from fluid_on_torch import layers
from fluid_on_torch.contrib.mixed_precision import casting
from fluid_on_torch.contrib.mixed_precision.lists import AutoMixedPrecisionLists, low_type
from fluid_on_torch.contrib.mixed_precision.scaling import check_finite_and_unscale, update_loss_scaling
from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.framework import default_main_program, emit, program_guard, unique_name
from fluid_on_torch.optimizer.base import Pairs, static_only

__all__ = ["decorate"]


class Scaling(NamedTuple):
    """How the loss's scale starts and moves."""

    initial: float = 1.0
    dynamic: bool = False
    incr_every_n_steps: int = 1000
    decr_every_n_nan_or_inf: int = 2
    incr_ratio: float = 2.0
    decr_ratio: float = 0.8


def _counter(name: str, value: float, dtype: str) -> Any:
    return layers.create_global_var([1], value, dtype, persistable=True, name=unique_name.generate(name))


class OptimizerWithMixedPrecision:
    """Rewrites the forward pass, scales the loss, and skips the steps whose gradients overflow.

    `level` is "O1" (float32 parameters), "O2" (the pure mode) or "O0" (no rewrite).
    """

    def __init__(
        self,
        optimizer: Any,
        amp_lists: Any,
        scaling: Scaling,
        level: str,
        dtype: str,
        guarded: bool = False,
        promote: bool = False,
    ) -> None:
        static_only(self)
        if scaling.dynamic and not 0 < scaling.decr_ratio < 1 < scaling.incr_ratio:
            raise ValueError(f"decr_ratio must lie in (0, 1) and incr_ratio above 1, got {scaling}")
        self._optimizer, self._amp_lists = optimizer, amp_lists or AutoMixedPrecisionLists()
        self._scaling, self._level, self._low_type = scaling, level, low_type(dtype)
        self._guarded, self._promote = guarded, promote
        self._scales = scaling.dynamic or scaling.initial != 1
        self._train_program: Any = None
        self._loss_scaling: Any = None
        self._scaled_loss: Any = None
        self._to_fp16_var_names: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        if name == "_optimizer":
            raise AttributeError(name)
        return getattr(self._optimizer, name)

    def get_loss_scaling(self) -> Any:
        """The Variable that holds the scale."""
        if self._loss_scaling is None:
            self._loss_scaling = _counter("loss_scaling", self._scaling.initial, "float32")
        return self._loss_scaling

    def get_scaled_loss(self) -> Any:
        """The Variable that was differentiated, or None before `backward`."""
        return self._scaled_loss

    def _rewrite(self, program: Any, sources: set[str] | None = None) -> set[str]:
        if self._level == "O2":
            return casting.cast_model(program, self._amp_lists, self._low_type, self._guarded, self._promote, sources)
        if self._level == "O1":
            casting.rewrite_program(program, self._amp_lists, self._low_type)
        return set()

    def backward(
        self,
        loss: Any,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: list[Any] | None = None,
    ) -> Pairs:
        """The pairs. In 1.8 their gradients have their true size, and in 2.x they are still scaled."""
        program = self._train_program = loss.block.program
        with program_guard(program, startup_program):
            if self._loss_scaling is not None and self._loss_scaling.block.program is not program:
                self._loss_scaling = None
            scale = self.get_loss_scaling()
            self._to_fp16_var_names = self._rewrite(program)
            loss = layers.cast(loss, "float32") if loss.dtype == self._low_type else loss
            self._scaled_loss = loss * scale if self._scales else loss
            pairs = self._optimizer.backward(self._scaled_loss, startup_program, parameter_list, no_grad_set, callbacks)
            if self._scales and pairs and dialect.current().amp_unscales_in_backward:
                with program._optimized_guard([]):
                    grads = emit("check_finite_and_unscale", X=[g for _, g in pairs], Scale=scale, count=len(pairs))
                pairs = [(param, grad) for (param, _), grad in zip(pairs, grads)]
        return pairs

    def _find_overflow(self, grads: list[Any]) -> Any:
        """Unscale the gradients if that is still to do, zero them after an overflow, and move the scale."""
        scaling, scale = self._scaling, self.get_loss_scaling()
        divisor = layers.fill_constant([1], VarType.FP32, 1.0) if dialect.current().amp_unscales_in_backward else scale
        _, found = check_finite_and_unscale(grads, divisor, name="find_infinite_scale")
        good, bad = _counter("num_good_steps", 0, "int32"), _counter("num_bad_steps", 0, "int32")
        extra = int(dialect.current().amp_scale_moves_late)  # 1.8 acts one step after a run has reached its length.
        runs = scaling.incr_every_n_steps + extra, scaling.decr_every_n_nan_or_inf + extra
        ratios = (scaling if scaling.dynamic else Scaling())[-2:]
        update_loss_scaling(grads, found, scale, good, bad, *runs, *ratios, stop_update=not scaling.dynamic)
        return found

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """The inner optimizer's update, which is skipped when a gradient holds inf or nan."""
        grads = [grad for _, grad in params_grads if grad is not None]
        if not self._scales or not grads:
            return self._optimizer.apply_gradients(params_grads)
        with default_main_program()._optimized_guard([]):
            found = self._find_overflow(grads)
        skip_when = getattr(self._optimizer, "_set_auxiliary_var", lambda key, value: None)
        skip_when("found_inf", found)
        try:
            return self._optimizer.apply_gradients(params_grads)
        finally:
            skip_when("found_inf", None)

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """`apply_gradients`, in the Program of `loss`."""
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> tuple[list[Any], Pairs]:
        """`backward` and then `apply_optimize`."""
        inner = type(self._optimizer)
        if getattr(inner, "minimize", None) is not getattr(inner, "_plain_minimize", None):
            message = f"as in Paddle, mixed precision calls backward and apply_gradients, not {inner.__name__}.minimize"
            warnings.warn(message, stacklevel=2)
        pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, pairs), pairs

    def amp_init(
        self,
        place: Any,
        scope: Any = None,
        test_program: Any = None,
        use_fp16_test: bool = False,
        rewrite_master_weight: bool = False,
        use_bf16_test: bool = False,
    ) -> None:
        """After the startup program: round the pure mode's parameters, and rewrite `test_program` to match.

        Master weights always take the values that the parameters have now, such as pretrained ones.
        """
        if self._train_program is None:
            raise AssertionError("amp_init needs the training Program: call minimize first")
        names, masters = self._to_fp16_var_names, getattr(self._optimizer, "_master_weights", {})
        casting.cast_parameters_to_fp16(place, self._train_program, scope, names, self._low_type, True, masters)
        if test_program is not None and (self._level == "O2" or use_fp16_test or use_bf16_test):
            self._rewrite(test_program, names)


def decorate(
    optimizer: Any,
    amp_lists: Any = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    """Make `optimizer` train in mixed precision. `use_pure_fp16` makes the parameters 16-bit too."""
    runs, ratios = (incr_every_n_steps, decr_every_n_nan_or_inf), (incr_ratio, decr_ratio)
    scaling = Scaling(init_loss_scaling, use_dynamic_loss_scaling, *runs, *ratios)
    level, dtype = "O2" if use_pure_fp16 else "O1", "bfloat16" if use_bf16 else "float16"
    guarded = use_pure_fp16 if use_fp16_guard is None else use_fp16_guard
    return OptimizerWithMixedPrecision(optimizer, amp_lists, scaling, level, dtype, guarded, use_promote)


def _decorate_by_level(
    optimizer: Any,
    amp_lists: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2**16,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    level = level.upper()
    if level not in ("O0", "OD", "O1", "O2"):
        raise ValueError(f"level must be 'O0', 'OD', 'O1' or 'O2', got {level!r}")
    if master_grad:
        raise NotImplementedError("mixed precision: master_grad=True is not implemented")
    if level == "OD":  # Only the white ops.
        amp_lists, level = AutoMixedPrecisionLists(), "O1"
        amp_lists.gray_list = set()
    optimizer._multi_precision = master_weight is not False
    dynamic = dtype == "float16" if use_dynamic_loss_scaling is None else use_dynamic_loss_scaling
    scaling = Scaling(init_loss_scaling, dynamic, incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio)
    return OptimizerWithMixedPrecision(optimizer, amp_lists, scaling, level, dtype, use_amp_guard, use_promote)


def decorate_either_way(*args: Any, **kwargs: Any) -> OptimizerWithMixedPrecision:
    """`paddle.static.amp.decorate`: the arguments of `decorate`, or 2.6's with `level` and `dtype`."""
    by_level = {"level", "dtype", "master_weight", "master_grad", "use_amp_guard"}.intersection(kwargs)
    chosen: Any = _decorate_by_level if by_level or any(isinstance(arg, str) for arg in args) else decorate
    return chosen(*args, **kwargs)
