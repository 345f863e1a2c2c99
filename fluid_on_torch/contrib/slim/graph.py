"""GraphWrapper: a Program with its named inputs and outputs, as compression strategies see it."""

from __future__ import annotations

import math
import os
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from fluid_on_torch.core.names import EMPTY
from fluid_on_torch.core.scope import Scope
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import Operator, Program, Variable, program_guard
from fluid_on_torch.framework.backward.grad_ops import is_grad_op
from fluid_on_torch.framework.graph import IrGraph
from fluid_on_torch.io import files
from fluid_on_torch.io.feeder import DataFeeder
from fluid_on_torch.runtime.executor import Executor
from fluid_on_torch.runtime.parallel.compiled_program import CompiledProgram

__all__ = ["GraphWrapper", "OpWrapper", "SlimGraphExecutor", "VarWrapper"]


class VarWrapper:
    """A variable of a GraphWrapper."""

    def __init__(self, var: Variable, graph: GraphWrapper) -> None:
        self._var, self._graph = var, graph

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VarWrapper) and other.name() == self.name()

    def __hash__(self) -> int:
        return hash(self.name())

    def name(self) -> str:
        return self._var.name

    def shape(self) -> tuple[int, ...]:
        return self._var.shape

    def set_shape(self, shape: Sequence[int]) -> None:
        self._var.shape = shape

    def inputs(self) -> list[OpWrapper]:
        """The ops that have this variable among their inputs."""
        return [op for op in self._graph.ops() if self.name() in op._op.input_arg_names]

    def outputs(self) -> list[OpWrapper]:
        """The ops that have this variable among their outputs."""
        return [op for op in self._graph.ops() if self.name() in op._op.output_arg_names]


class OpWrapper:
    """An op of a GraphWrapper."""

    def __init__(self, op: Operator, graph: GraphWrapper) -> None:
        self._op, self._graph = op, graph

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpWrapper) and other._op is self._op

    def __hash__(self) -> int:
        return hash(self._op)

    def _wrap(self, names: Iterable[str]) -> list[VarWrapper]:
        return [VarWrapper(self._op.block._var_recursive(name), self._graph) for name in names if name != EMPTY]

    def all_inputs(self) -> list[VarWrapper]:
        return self._wrap(self._op.input_arg_names)

    def all_outputs(self) -> list[VarWrapper]:
        return self._wrap(self._op.output_arg_names)

    def inputs(self, name: str) -> list[VarWrapper]:
        return self._wrap(self._op.input(name))

    def outputs(self, name: str) -> list[VarWrapper]:
        return self._wrap(self._op.output(name))

    def idx(self) -> int:
        return self._op.idx

    def type(self) -> str:
        return self._op.type

    def is_bwd_op(self) -> bool:
        return is_grad_op(self._op)

    def is_opt_op(self) -> bool:
        return "ParamOut" in self._op._outputs

    def attr(self, name: str) -> Any:
        return self._op.attr(name)

    def set_attr(self, key: str, value: Any) -> None:
        self._op._set_attr(key, value)


def _flops(op: Operator, only_conv: bool) -> float:
    def shape(slot: str) -> list[int]:
        return [abs(size) for size in op.block._var_recursive((op._inputs | op._outputs)[slot][0]).shape]

    if op.type in ("conv2d", "depthwise_conv2d"):
        per_output = math.prod(shape("Filter")[1:]) / op.attr("groups") + bool(op._inputs.get("Bias"))
        return 2 * math.prod(shape("Output")[2:]) * shape("Filter")[0] * per_output
    if only_conv:
        return 0
    if op.type == "pool2d":
        return math.prod(shape("Out")[1:]) * op.attr("ksize")[0] ** 2
    if op.type == "mul":
        return 2 * math.prod(shape("X")[:2]) * shape("Y")[1]
    return math.prod(shape("X")) if op.type in ("relu", "sigmoid", "batch_norm") else 0


class GraphWrapper:
    """`in_nodes` and `out_nodes` map names to show, such as "loss", to the names of variables."""

    def __init__(self, program: Program | None = None, in_nodes: Any = [], out_nodes: Any = []) -> None:
        self._program = Program() if program is None else program
        self.in_nodes, self.out_nodes = OrderedDict(in_nodes or ()), OrderedDict(out_nodes or ())
        self.teacher_persistables: dict[str, Variable] = {}
        self.compiled_graph: CompiledProgram | None = None

    @property
    def program(self) -> Program:
        return self._program

    @program.setter
    def program(self, program: Program) -> None:
        self._program, self.compiled_graph = program, None

    @property
    def persistables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.program.list_vars() if files.is_persistable(variable)}

    def all_parameters(self) -> list[VarWrapper]:
        return [VarWrapper(parameter, self) for parameter in self.program.all_parameters()]

    def is_parameter(self, var: VarWrapper) -> bool:
        return var._var.is_parameter

    def is_persistable(self, var: VarWrapper) -> bool:
        return var._var.persistable

    def ops(self) -> list[OpWrapper]:
        return [OpWrapper(op, self) for block in self.program.blocks for op in block.ops]

    def vars(self) -> list[VarWrapper]:
        return [VarWrapper(variable, self) for variable in self.program.list_vars()]

    def var(self, name: str) -> VarWrapper:
        return VarWrapper(self.program.global_block().var(name), self)

    def pre_ops(self, op: OpWrapper) -> list[OpWrapper]:
        """The ops that write any of the op's inputs."""
        names = set(op._op.input_arg_names) - {EMPTY}
        return [other for other in self.ops() if not names.isdisjoint(other._op.output_arg_names)]

    def next_ops(self, op: OpWrapper) -> list[OpWrapper]:
        """The ops that read any of the op's outputs."""
        names = set(op._op.output_arg_names) - {EMPTY}
        return [other for other in self.ops() if not names.isdisjoint(other._op.input_arg_names)]

    def get_param_by_op(self, op: OpWrapper) -> list[VarWrapper]:
        if not (parameters := list(filter(self.is_parameter, op.all_inputs()))):
            raise AssertionError(f"the {op.type()} op has no parameter")
        return parameters

    def numel_params(self) -> int:
        return sum(math.prod(parameter.shape()) for parameter in self.all_parameters())

    def flops(self, only_conv: bool = False) -> float:
        """Paddle's estimate of the operations for one sample, which pruning targets are shares of."""
        return sum(_flops(op._op, only_conv) for op in self.ops())

    def clone(self, for_test: bool = False) -> GraphWrapper:
        return GraphWrapper(self.program.clone(for_test), self.in_nodes, self.out_nodes)

    def compile(self, for_parallel: bool = True, for_test: bool = False, mem_opt: bool = False) -> None:
        """Make `compiled_graph`, which then runs in place of the Program. `mem_opt` is a hint without effect."""
        self.compiled_graph = CompiledProgram(self.program)
        if for_parallel:
            self.compiled_graph.with_data_parallel(None if for_test else self.out_nodes["loss"])

    def merge(self, graph: GraphWrapper) -> None:
        """Append the ops of a teacher. The two share the variables that have the same name."""
        if graph.program.num_blocks > 1:
            raise NotImplementedError("merge can't take a Program that has control flow")
        block = self.program.global_block()
        self.teacher_persistables |= graph.persistables
        for variable in graph.program.list_vars():
            block._clone_variable(variable, force_persistable=False).stop_gradient = variable.stop_gradient
        for op in graph.program.clone().global_block().ops:
            block.append_op(type=op.type, inputs=op._inputs, outputs=op._outputs, attrs=op._attrs)

    def _minimize(self, optimizer: Any, loss: str, place: Any, scope: Scope, no_grad_set: Any = None) -> None:
        with program_guard(self.program, startup := Program()):
            if isinstance(rate := getattr(optimizer, "_learning_rate", None), Variable):
                optimizer._learning_rate_map[self.program] = rate
            optimizer.minimize(self.var(loss)._var, no_grad_set=no_grad_set)
        Executor(place).run(startup, scope=scope)

    def get_optimize_graph(
        self, optimizer: Any, place: Any, scope: Scope, no_grad_var_names: Sequence[str] = []
    ) -> GraphWrapper | None:
        """A copy that minimizes the output "loss" or "cost", ready to run in `scope`. None if it has neither."""
        loss = self.out_nodes.get("loss", self.out_nodes.get("cost"))
        if loss is None:
            return None
        graph = self.clone()
        graph._minimize(optimizer, loss, place, scope, list(no_grad_var_names))
        return graph

    def _save(self, path: Any, exe: SlimGraphExecutor, fed: Any, outputs: Any, name: str, program_only: bool) -> None:
        if not fed or not outputs:
            raise AssertionError(f"a model needs inputs and outputs to be saved, got {list(fed)} and {list(outputs)}")
        targets = [self.var(output)._var for output in outputs]
        files.save_inference_model(
            path, list(fed), targets, exe.exe, self.program, name, "__params__", True, program_only
        )

    def save_model(self, path: Any, exe: SlimGraphExecutor) -> None:
        """Save an inference model from `in_nodes` to `out_nodes`."""
        self._save(path, exe, self.in_nodes.values(), self.out_nodes.values(), "__model__", False)

    def save_infer_model(self, path: Any, exe: SlimGraphExecutor, in_out: Any, program_only: bool = False) -> None:
        """Save `__model__.infer`, from the variables named in `in_out[0]` to those in `in_out[1]`."""
        self._save(path, exe, in_out[0], in_out[1], "__model__.infer", program_only)

    def _own_persistables(self) -> list[Variable]:
        return [variable for name, variable in self.persistables.items() if name not in self.teacher_persistables]

    def save_persistables(self, path: Any, exe: SlimGraphExecutor) -> None:
        """Save all but a teacher's variables, in a file each."""
        files.save_vars(exe.exe, path, vars=self._own_persistables())

    def load_persistables(self, path: Any, exe: SlimGraphExecutor) -> None:
        """Load the variables that have a file. They may have been pruned: follow with `update_param_shape`."""
        _load_those_saved(exe.exe, path, self._own_persistables())

    def update_param_shape(self, scope: Scope) -> None:
        """Declare the persistable variables with the shapes of their values."""
        for name, variable in self.persistables.items():
            if hasattr(value := scope.value(name), "shape"):
                variable.shape = value.shape

    def _filters(self) -> list[tuple[Operator, Variable]]:
        ops = [op._op for op in self.ops() if op.type().removesuffix("_grad") in ("conv2d", "depthwise_conv2d")]
        return [(op, op.block._var_recursive(op.input("Filter")[0])) for op in ops]

    def update_groups_of_conv(self) -> None:
        """Give each depthwise convolution as many groups as it has filters."""
        for op, weight in self._filters():
            if op.type.startswith("depthwise"):
                op._set_attr("groups", weight.shape[0])

    def infer_shape(self) -> None:
        """Work out the shapes of all the other variables again, from those of the inputs and the parameters."""
        for op in (op._op for op in self.ops() if not op._op._sub_blocks()):
            op.desc.infer_shape(op.block.desc)

    def _optimizer_state(self) -> list[tuple[str, str]]:
        """Each weight's name, paired with that of each variable that its optimizer keeps per element."""
        return [
            (weight.name(), state.name())
            for op in filter(OpWrapper.is_opt_op, self.ops())
            for weight in op.inputs("Param")
            for state in op.all_outputs()
            if state._var.persistable and state.shape() == weight.shape()
        ]

    def _fit(self, scope: Scope) -> None:
        """Follow the values in `scope`, after pruning has changed their shapes."""
        before = [variable.shape for variable in self.persistables.values()]
        depthwise = [
            op
            for op, weight in self._filters()
            if weight.shape[:2] == (op.attr("groups"), 1) and (op.attr("groups") > 1 or "depthwise" in op.type)
        ]
        for weight, name in self._optimizer_state():
            kept, state = scope.value(weight), scope.value(name)
            if hasattr(state, "shape") and state.shape != kept.shape:  # It is new, and the weight was loaded.
                scope.store(name, state[tuple(map(slice, kept.shape))].clone())
        self.update_param_shape(scope)
        if before != [variable.shape for variable in self.persistables.values()]:
            for op in depthwise:  # Its weight may be a quantized copy, which is declared later.
                name = op.input("Filter")[0].removesuffix(".quantized.dequantized")
                op._set_attr("groups", op.block._var_recursive(name).shape[0])
            self.infer_shape()
            self.compiled_graph = None


class SlimGraphExecutor:
    """Runs a GraphWrapper."""

    def __init__(self, place: Any) -> None:
        self.place, self.exe = place, Executor(place)

    def run(self, graph: GraphWrapper, scope: Scope, data: Any = None) -> list[Any]:
        """Fetch the `out_nodes`. `data` is a list of samples, or of feed dicts; None if the Program has a reader."""
        if data is not None and not isinstance(data[0], dict):
            data = DataFeeder(list(graph.in_nodes.values()), self.place, graph.program).feed(data)
        return self.exe.run(graph.compiled_graph or graph.program, data, list(graph.out_nodes.values()), scope=scope)


def _load_those_saved(executor: Executor, folder: Any, variables: Sequence[Variable]) -> None:
    block = Program().global_block()
    saved = [v for v in variables if atomic.locate(os.path.join(folder, v.name)).exists()]
    if missing := [variable.name for variable in variables if not any(variable is other for other in saved)]:
        warnings.warn(f"{folder} has no file for {', '.join(missing)}, so they keep their values", stacklevel=3)
    shapeless = [Variable(block, v.type, v.name, dtype=v.dtype, persistable=True) for v in saved]
    files.load_vars(executor, folder, vars=shapeless)


def _save_persistable_nodes(executor: Executor, dirname: Any, graph: IrGraph) -> None:
    """Save the persistable variables of an IrGraph, in a file each."""
    files.save_persistables(executor, dirname, graph.to_program())


def _load_persistable_nodes(executor: Executor, dirname: Any, graph: IrGraph) -> None:
    """Load those persistable variables of an IrGraph that have a file."""
    _load_those_saved(executor, dirname, files.get_program_persistable_vars(graph.to_program()))
