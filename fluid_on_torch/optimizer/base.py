"""What all optimizers share: the backward pass, clipping, decay, learning rates and accumulators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from fluid_on_torch import layers
from fluid_on_torch.core import departures, dialect
from fluid_on_torch.core.dtypes import TORCH, VarType, var_type
from fluid_on_torch.core.places import CPU
from fluid_on_torch.framework import Value, VarBase, default_main_program, emit, mode, program_guard, unique_name
from fluid_on_torch.framework.backward.append import _names, append_backward
from fluid_on_torch.framework.ir.labels import device_guard, name_scope
from fluid_on_torch.layers.initializers import ConstantInitializer
from fluid_on_torch.layers.layer_helper import LayerHelper
from fluid_on_torch.layers.regularizers import append_regularization_ops
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.optimizer.clip import GradientClipBase, append_gradient_clip_ops, error_clip_callback
from fluid_on_torch.optimizer.eager import stored_value, update_now

Pairs = list[tuple[Any, Any]]
"""Parameters, each with its gradient."""

HALVES = (VarType.FP16, VarType.BF16)


class Accumulator(NamedTuple):
    """State that is kept for each parameter: a tensor of its shape, or else one number."""

    name: str
    fill: float = 0.0
    scalar: bool = False


def require(error: type[Exception] = AssertionError, /, **arguments: Any) -> None:
    """Refuse the arguments that are None."""
    if missing := [name for name, value in arguments.items() if value is None]:
        raise error(f"the optimizer needs a value for {', '.join(missing)}, got None")


def static_only(owner: object) -> None:
    """Refuse dygraph mode."""
    if mode.eager:
        raise NotImplementedError(f"{type(owner).__name__} works on static Programs only, not in dygraph mode")


def _dygraph_only(method: str) -> None:
    if not mode.eager:
        raise AssertionError(f"Optimizer.{method} works in dygraph mode only: call it under fluid.dygraph.guard()")


def _is_schedule(learning_rate: Any) -> bool:
    return callable(learning_rate) and hasattr(learning_rate, "state_dict")


def _is_scheduler(learning_rate: Any) -> bool:
    """Whether it is a schedule of 2.x, which the script moves on, and which serves a Program too."""
    return _is_schedule(learning_rate) and hasattr(learning_rate, "last_epoch")


class Optimizer:
    """Turns gradients into updates, by appending ops or, in dygraph mode, at once.

    A subclass names its op in `type` and describes it with `_state`, `_settings` and `_settings_for`. It may instead
    override `_create_accumulators`, `_append_optimize_op` and `_finish_update`, as subclasses of Paddle's do.
    """

    type: str
    _multi_precision = False
    """Whether 16-bit parameters are updated through float32 master weights."""

    def __init__(
        self,
        learning_rate: Any,
        parameter_list: Iterable[Any] | None = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        self._check_learning_rate(learning_rate)
        if mode.eager and parameter_list is None:
            raise AttributeError("in dygraph mode an optimizer needs a parameter_list, such as model.parameters()")
        if grad_clip is not None and not isinstance(grad_clip, GradientClipBase):
            raise TypeError(f"grad_clip must be one of fluid.clip's GradientClip classes, got {grad_clip!r}")
        self._parameter_list: Any = None if parameter_list is None or parameter_list is False else list(parameter_list)
        self._learning_rate, self.regularization, self._grad_clip = learning_rate, regularization, grad_clip
        self._name = name
        self._dtype: Any = None
        self.helper: Any = None
        self._learning_rate_map: dict[Any, Any] = {}
        if isinstance(learning_rate, Value):
            self._learning_rate_map[default_main_program()] = learning_rate
        self._accumulators: dict[str, dict[str, Any]] = defaultdict(dict)
        self._accumulators_holder: dict[str, Any] = {}
        self._master_weights: dict[str, Any] = {}
        self._auxiliary_vars: dict[str, Any] = {}
        self._opti_name_list: list[str] = []
        self._param_device_map: dict[str, str] = {}
        self._prepared: set[str] = set()

    # What a subclass describes

    def _state(self) -> dict[str, Accumulator]:
        """The accumulators, by the op's input slot."""
        return {}

    def _settings(self) -> dict[str, Any]:
        """The op's attributes, and the inputs that all parameters share."""
        return {}

    def _settings_for(self, param: Any) -> dict[str, Any]:
        """The attributes that depend on the parameter."""
        return {}

    def _uses_learning_rate(self) -> bool:
        return True

    # Learning rates

    def _check_learning_rate(self, learning_rate: Any) -> None:
        fits = _is_schedule(learning_rate) if mode.eager else isinstance(learning_rate, Value)
        if not (fits or isinstance(learning_rate, float) or _is_scheduler(learning_rate)):
            other = "LearningRateDecay" if mode.eager else "Variable"
            raise TypeError(f"learning_rate must be a float or a {other}, got {type(learning_rate).__name__}")

    def _new_learning_rate(self, value: float) -> Any:
        dtype = VarType.FP64 if self._dtype == VarType.FP64 else VarType.FP32
        if mode.eager:
            return VarBase(torch.full([1], float(np.float32(value)), dtype=TORCH[dtype]))  # As an attribute is rounded.
        return layers.create_global_var([1], value, dtype, persistable=True, name=unique_name.generate("learning_rate"))

    def _create_global_learning_rate(self) -> None:
        """Make sure that the default Program has its rate. In dygraph mode a schedule moves on by one step."""
        program, rate = default_main_program(), self._learning_rate
        if mode.eager and _is_schedule(rate):
            rate = rate()
            self._learning_rate_map[program] = rate if isinstance(rate, Value) else self._new_learning_rate(float(rate))
        elif program not in self._learning_rate_map and _is_scheduler(rate):
            variable = self._learning_rate_map[program] = self._new_learning_rate(float(rate()))
            program._scheduled = {**program._scheduled, variable.name: rate}
        elif program not in self._learning_rate_map:
            if not isinstance(rate, float):
                raise TypeError("the learning rate is a Variable of another Program than the one being optimized")
            self._learning_rate_map[program] = self._new_learning_rate(rate)

    def _global_learning_rate(self, program: Any = None) -> Any:
        return self._learning_rate_map.get(program or default_main_program())

    def _create_param_lr(self, param_and_grad: Any) -> Any:
        """The global rate times the parameter's own factor."""
        factor = _rate_factor(param_and_grad[0])
        if isinstance(factor, Value):
            return factor
        if factor == 1:
            return self._global_learning_rate()
        with default_main_program()._lr_schedule_guard(is_with_opt=True), name_scope("scale_with_param_lr"):
            return self._global_learning_rate() * factor

    def current_step_lr(self) -> Any:
        """The rate of the last step, or before any step the first one."""
        _dygraph_only("current_step_lr")
        rate = self._global_learning_rate()
        if rate is None:
            rate = self._learning_rate
            if _is_schedule(rate):
                rate = rate.step() if hasattr(rate, "step_num") else rate()
        return rate.numpy().ravel()[0] if isinstance(rate, VarBase) else rate

    def set_lr(self, value: Any) -> None:
        """Use this rate from now on."""
        _dygraph_only("set_lr")
        if not isinstance(value, (float, VarBase)):
            raise TypeError(f"set_lr takes a float or a tensor, got {type(value).__name__}")
        if _is_schedule(self._learning_rate):
            raise RuntimeError("set_lr can't override a learning-rate schedule")
        if isinstance(value, float):
            self._learning_rate, value = value, self._new_learning_rate(value)
        self._learning_rate_map[default_main_program()] = value

    # Accumulators

    def _table_name(self, name: str) -> str:
        return name if self._name is None else f"{self._name}_{name}"

    def _new_state(self, prefix: str, shape: Any, dtype: Any, fill: float, device: Any = None) -> Any:
        """`device` is a torch device in dygraph mode, and else a name for `device_guard`."""
        name = unique_name.generate(prefix)
        self._opti_name_list.append(name)
        if mode.eager:
            data = torch.full(list(shape), fill, dtype=TORCH[var_type(dtype)], device=device or mode.device)
            variable = VarBase(
                stored_value(self._accumulators_holder, name, data) if self._accumulators_holder else data
            )
            variable.name, variable.persistable = name, True
            return variable
        declared = {"name": name, "dtype": dtype, "shape": shape, "belong_to_optimizer": True}
        variable = self.helper.create_global_variable(persistable=True, **declared)
        with device_guard(device):
            self.helper.set_variable_initializer(variable, ConstantInitializer(fill))
        return variable

    def _add_accumulator(
        self,
        name: str,
        param: Any,
        dtype: Any = None,
        fill_value: float = 0.0,
        shape: Any = None,
        type: Any = None,
        device: str | None = None,
    ) -> Any:
        """A persistable tensor called `<parameter>_<name>_<n>`, by default with the parameter's shape and dtype."""
        name = self._table_name(name)
        table = self._accumulators[name]
        if param.name not in table:
            shape = param.shape if shape is None else shape
            home: Any = device or self._param_device_map.get(param.name)
            if mode.eager:
                home = CPU if device == "cpu" else param._value().device
            dtype = param.dtype if dtype is None else dtype
            table[param.name] = self._new_state(f"{param.name}_{name}", shape, dtype, float(fill_value), home)
        elif not mode.eager:
            raise ValueError(f"{param.name} already has the accumulator {name}: use one optimizer for each minimize")
        return table[param.name]

    def _get_accumulator(self, name: str, param: Any) -> Any:
        owner = self._master_weights.get(param.name, param)
        found = self._accumulators.get(self._table_name(name), {}).get(owner.name)
        if found is None:
            raise ValueError(f"{param.name} has no accumulator {name}")
        return found

    def _create_master_weight(self, param: Any) -> Any:
        """The float32 copy of a 16-bit parameter."""
        if param.name not in self._master_weights:
            name = unique_name.generate(f"{param.name}_fp32_master")
            if mode.eager:
                data, stored = param._data.detach().float(), self._accumulators_holder.get("master_weights", {})
                master: Any = VarBase(stored_value(stored, param.name, data) if stored else data)
                master.name, master.persistable = name, True
            else:
                master = layers.create_global_var(param.shape, 0.0, "float32", persistable=True, name=name)
                master.belong_to_optimizer = True
                startup, dtypes = self.helper.startup_program, {"in_dtype": param.dtype, "out_dtype": VarType.FP32}
                startup.global_block().append_op("cast", inputs={"X": param}, outputs={"Out": master}, attrs=dtypes)
            self._master_weights[param.name] = master
        return self._master_weights[param.name]

    def _create_accumulators(self, block: Any, parameters: list[Any]) -> None:
        has_masters = self._multi_precision and "MasterParam" in registry.lookup(self.type).inputs
        for param in parameters:
            owner = self._create_master_weight(param) if has_masters and param.dtype in HALVES else param
            for name, fill, scalar in self._state().values():
                dtype = VarType.FP32 if scalar and owner.dtype in HALVES else None
                on_host = "cpu" if scalar and mode.eager else None  # It is read as a number on every step.
                self._add_accumulator(name, owner, dtype, fill, [1] if scalar else None, device=on_host)

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the accumulators."""
        return self._opti_name_list

    def _set_auxiliary_var(self, key: str, val: Any) -> None:
        """Under the key "found_inf", a boolean tensor that skips the step when it is true."""
        self._auxiliary_vars[key] = val

    def _get_auxiliary_var(self, key: str) -> Any:
        return self._auxiliary_vars.get(key)

    # Updates

    def _shared_settings(self, has_master: bool) -> dict[str, Any]:
        settings = self._settings() | {"SkipUpdate": self._auxiliary_vars.get("found_inf")}
        return settings | {"multi_precision": True} if has_master else settings

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> Any:
        if not hasattr(self, "type"):
            raise NotImplementedError(f"{type(self).__name__} must define _append_optimize_op")
        if mode.eager:
            return self._update_now([param_and_grad])
        param, grad = param_and_grad
        definition, master = registry.lookup(self.type), self._master_weights.get(param.name)
        given = {slot: self._get_accumulator(state.name, param) for slot, state in self._state().items()}
        given |= {"Param": param, "Grad": grad, "MasterParam": master}
        given["LearningRate"] = self._create_param_lr(param_and_grad) if self._uses_learning_rate() else None
        given |= self._shared_settings(master is not None) | self._settings_for(param)
        given = {key: value for key, value in given.items() if value is not None}
        inputs = {slot: given.pop(slot) for slot in definition.inputs if slot in given}
        outputs = {output: inputs[slot] for slot, output in definition.state.items() if slot in inputs}
        return block.append_op(type=self.type, inputs=inputs, outputs=outputs, attrs=given, stop_gradient=True)

    def _update_now(self, pairs: Pairs) -> None:
        """One call for all the parameters that have the same attributes."""
        groups: dict[Any, Pairs] = defaultdict(list)
        turns: dict[str, int] = {}
        for pair in pairs:
            param = pair[0]
            turn = turns[param.name] = turns.get(param.name, 0) + 1  # One that is listed twice is updated twice.
            key = (turn, param.name in self._master_weights, *self._settings_for(param).items())
            groups[key].append(pair)
        rate = self._global_learning_rate()._data
        for (_, has_master, *own), members in groups.items():
            params = [param for param, _ in members]
            owners = [self._master_weights[param.name] for param in params] if has_master else params
            slots = {"Grad": [grad._data for _, grad in members]}
            if has_master:
                slots["MasterParam"] = [master._data for master in owners]
            if self._uses_learning_rate():
                slots["LearningRate"] = [
                    factor._data if isinstance(factor, VarBase) else rate if factor == 1 else rate * factor
                    for factor in map(_rate_factor, params)
                ]
            for slot, state in self._state().items():
                slots[slot] = self._state_tensors(state.name, owners)
            update_now(self.type, params, slots, self._shared_settings(has_master) | dict(own))

    def _state_tensors(self, name: str, owners: list[Any]) -> list[torch.Tensor]:
        table = self._accumulators[self._table_name(name)]
        return [table[owner.name]._data for owner in owners]

    def _finish_update(self, block: Any, parameters_and_grads: Pairs) -> None:
        """Whatever follows the updates of all the parameters."""

    def _multiply_state(self, state: Any, factor: Any) -> None:
        """state *= factor, unless the step is skipped."""
        skipped = self._auxiliary_vars.get("found_inf")
        if skipped is not None:
            taken = emit("cast", X=emit("logical_not", X=skipped), in_dtype=VarType.BOOL, out_dtype=state.dtype)
            factor = taken * factor + (1 - taken)
        if isinstance(factor, Value):
            emit("elementwise_mul", X=state, Y=factor, into={"Out": state})
        else:
            emit("scale", X=state, scale=float(factor), into={"Out": state})

    def _create_optimization_pass(self, parameters_and_grads: Pairs) -> list[Any]:
        """Update every trainable parameter that has a gradient, and return the ops that do so."""
        block = default_main_program().current_block()
        start, eager = len(block.ops), mode.eager
        pairs = [(param, grad) for param, grad in parameters_and_grads if grad is not None and param.trainable]
        fresh = [param for param, _ in pairs if not eager or param.name not in self._prepared]
        if fresh:
            self.helper = LayerHelper(type(self).__name__)
            for op in reversed(block.ops):
                self._param_device_map.update(dict.fromkeys(op.input_arg_names, op._attrs.get("op_device", "")))
            self._create_accumulators(block, fresh)
            self._prepared.update(param.name for param in fresh)
        self._create_global_learning_rate()
        if eager and type(self)._append_optimize_op is Optimizer._append_optimize_op and hasattr(self, "type"):
            self._update_now(pairs)
        else:
            for pair in pairs:
                device = self._param_device_map.get(pair[0].name)
                with block.program._optimized_guard(pair), name_scope("optimizer"), device_guard(device):
                    self._append_optimize_op(block, pair)
        self._finish_update(block, parameters_and_grads)
        return block.ops[start:]

    def _update_distributed_tables(self, pairs: Pairs) -> tuple[Pairs, list[Any]]:
        """A table that is spread over parameter servers takes plain SGD. Returns the other pairs, and those ops."""
        block = default_main_program().global_block()
        lookups = [op for op in block.ops if op.type == "lookup_table" and op._attrs.get("is_distributed")]
        tables, ops = {op.input("W")[0] for op in lookups}, []
        for param, grad in pairs:
            if param.name in tables:
                with block.program._optimized_guard([param, grad]), name_scope("optimizer"):
                    self._create_global_learning_rate()
                    inputs = {"Param": param, "Grad": grad, "LearningRate": self._create_param_lr((param, grad))}
                    ops.append(block.append_op(type="sgd", inputs=inputs, outputs={"ParamOut": param}))
        return [pair for pair in pairs if pair[0].name not in tables], ops

    def append_regularization_ops(self, parameters_and_grads: Pairs, regularization: Any = None) -> Pairs:
        """The pairs, with weight decay added to the gradients."""
        return append_regularization_ops(parameters_and_grads, regularization)

    def backward(
        self,
        loss: Any,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: list[Any] | None = None,
    ) -> Pairs:
        """Append the backward pass and return the pairs. In dygraph mode, collect what `loss.backward()` left."""
        self._dtype = loss.dtype
        if mode.eager:
            params = self._eager_parameters(parameter_list)
            return [(param, grad) for param in params if param.trainable and (grad := param._grad_ivar()) is not None]
        blocked = self._get_no_grad_set(loss, no_grad_set)
        if tuple(loss.shape) not in ((1,), ()):
            raise AssertionError(f"the loss must have the shape [1], got {list(loss.shape)}: take its mean first")
        if callbacks is not None and not isinstance(callbacks, list):
            raise AssertionError(f"callbacks must be a list, got {type(callbacks).__name__}")
        with program_guard(loss.block.program, startup_program):
            callbacks = [error_clip_callback] if callbacks is None else callbacks
            return append_backward(loss, parameter_list or self._parameter_list, blocked, callbacks)

    def _eager_parameters(self, given: Any) -> list[Any]:
        if given is None or given is self._parameter_list or not (given := list(given)):
            return self._parameter_list
        if dialect.current().minimize_takes_parameters:
            return given
        differs = set(map(id, given)) != set(map(id, self._parameter_list))
        return given if differs and not departures.meet("minimize_parameter_list") else self._parameter_list

    def _get_no_grad_set(self, loss: Any, no_grad_set: Any = None) -> set[str]:
        frozen = {param.name for param in loss.block.program.global_block().iter_parameters() if not param.trainable}
        return frozen.union(() if no_grad_set is None else _names(no_grad_set, "no_grad_set"))

    def apply_gradients(self, params_grads: Pairs) -> list[Any]:
        """Clip the gradients, add weight decay and update the parameters. Returns the ops of the update."""
        table_ops: list[Any] = []
        if not mode.eager:
            params_grads, table_ops = self._update_distributed_tables(sorted(params_grads, key=lambda x: x[0].name))
        with torch.no_grad():
            if self._grad_clip is not None:
                params_grads = self._grad_clip(params_grads)
            elif not mode.eager:
                params_grads = append_gradient_clip_ops(params_grads)
            params_grads = self.append_regularization_ops(params_grads, self.regularization)
            return self._create_optimization_pass(params_grads) + table_ops

    def apply_optimize(self, loss: Any, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """`apply_gradients`, in the Program of `loss`."""
        if mode.eager:
            return Optimizer.apply_gradients(self, params_grads)
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> tuple[list[Any], Pairs]:
        """`backward` and then `apply_optimize`. Returns the ops of the update, and the pairs."""
        if not isinstance(loss, Value):
            raise AssertionError(f"the loss must be a Variable, got {type(loss).__name__}")
        pairs = self.backward(
            loss, startup_program=startup_program, parameter_list=parameter_list, no_grad_set=no_grad_set
        )
        return self.apply_optimize(loss, startup_program=startup_program, params_grads=pairs), pairs

    _plain_minimize: Any = minimize
    """A `minimize` that does nothing else. A wrapper that skips any other one warns."""

    # Dygraph mode

    def clear_gradients(self) -> None:
        """Set the gradients of the parameters to zero."""
        _dygraph_only("clear_gradients")
        for param in self._parameter_list:
            if param.trainable:
                param.clear_gradient()

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, with any master weights and the state of the schedule."""
        _dygraph_only("state_dict")
        state: dict[str, Any] = {x.name: x for table in self._accumulators.values() for x in table.values()}
        if self._master_weights:
            state["master_weights"] = dict(self._master_weights)
        if _is_schedule(self._learning_rate):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
            if hasattr(self._learning_rate, "step_num"):
                state["global_step"] = VarBase(np.array([self._learning_rate.step_num], "int32"), name="global_step")
        return state

    def set_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up a `state_dict`. Accumulators that don't exist yet get their values when they are made."""
        _dygraph_only("set_dict")
        targets = [variable for table in self._accumulators.values() for variable in table.values()]
        loaded = [(variable, stored_value(state_dict, variable.name, variable._data)) for variable in targets]
        if stored := state_dict.get("master_weights"):
            loaded += [(x, stored_value(stored, name, x._data)) for name, x in self._master_weights.items()]
        if _is_schedule(self._learning_rate):
            _restore_schedule(self._learning_rate, state_dict)
        for variable, value in loaded:
            variable._data = value
        self._accumulators_holder = dict(state_dict)

    set_state_dict = set_dict


def _rate_factor(param: Any) -> Any:
    attributes = getattr(param, "optimize_attr", None)
    return attributes.get("learning_rate", 1.0) if attributes else 1.0


def _restore_schedule(schedule: Any, state_dict: dict[str, Any]) -> None:
    """A schedule that counts steps needs only `global_step`, which is all that older checkpoints have."""
    counts_steps, step = hasattr(schedule, "step_num"), state_dict.get("global_step")
    if counts_steps:
        if step is None:
            raise AssertionError("the optimizer's state has no global_step, which its learning-rate schedule needs")
        if not isinstance(step, (VarBase, np.ndarray)):
            raise RuntimeError(f"global_step must be a tensor or an array, got {type(step).__name__}")
        step = step.numpy() if isinstance(step, VarBase) else step
        if step.size != 1:
            raise AssertionError(f"global_step must hold one number, got the shape {list(step.shape)}")
    if "LR_Scheduler" in state_dict or not counts_steps:
        schedule.set_dict(state_dict["LR_Scheduler"])
    if counts_steps and step is not None:
        schedule.step_num = int(step.item())
