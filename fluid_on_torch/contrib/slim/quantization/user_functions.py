"""Splicing a user's function of one variable, such as PACT's learned clipping, into a finished Program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluid_on_torch.contrib.slim.quantization.editor import Editor
from fluid_on_torch.core.names import EMPTY, GRAD
from fluid_on_torch.framework import Operator, OpRole, Program, Variable, emit, program_guard, unique_name
from fluid_on_torch.runtime.executor import Executor


class Splice:
    """`function(source)`, built in a Program of its own. Its forward ops go in now, and the others in `train`."""

    def __init__(self, editor: Editor, function: Callable[..., Any], source: Variable, optimizer: Any) -> None:
        self.editor, self.source = editor, source
        if not editor.is_test and optimizer is None:
            raise AssertionError("a quantize or preprocess function in a training graph needs optimizer_func")
        program, self.startup = Program(), Program()
        block = program.global_block()
        with program_guard(program, self.startup), unique_name.guard(f"{source.name}_"):
            self.argument = Variable(block, name=f"{source.name}_tmp_input", shape=source.shape, dtype=source.dtype)
            result = function(self.argument)
            if not isinstance(result, Variable):
                raise TypeError(f"{function!r} must return a Variable, got {type(result).__name__}")
            forward = list(block.ops)
            if not editor.is_test:
                optimizer().minimize(emit("mean", X=result))
        # The mean, the seed of its gradient, and its grad op stand for the rest of the network.
        rest = block.ops[len(forward) + 1 :]
        stand_ins = [op for op in rest if op._is_backward_op()][:2]
        self.rest = [op for op in rest if op not in stand_ins]
        for variable in list(block.vars.values()):
            if variable is not self.argument:
                variable._copy_to(editor.block.program.global_block() if variable.persistable else editor.block)
        for op in forward:
            self._adopt(op)
        self.result = source if result is self.argument else editor.block._var_recursive(result.name)
        self.has_gradient = block.has_var(self.argument.grad_name)

    def _adopt(self, op: Operator) -> None:
        copy = Operator(self.editor.block)
        copy._copy_from(op)
        copy._rename_input(self.argument.name, self.source.name)
        self.editor.place_op(copy)

    def initialize(self, executor: Executor | None) -> None:
        (executor or Executor(self.editor.place)).run(self.startup, scope=self.editor.scope)

    def train(self, ends: list[tuple[Operator, str]]) -> list[tuple[Operator, str]]:
        """Pass through the function the gradients that `ends` give, each an op and its output slot.
        Return the one end that then gives the gradient of `source`."""
        if self.result is self.source or not ends:
            return ends
        editor, role = self.editor, {"op_role": OpRole.Backward}
        ends = sorted(ends, key=lambda end: end[0].idx)
        targets = [name for op, slot in ends for name in op._outputs.get(slot, ()) if name != EMPTY]
        parts = []
        for index, (op, slot) in enumerate(ends):
            editor.move_after(op)
            for name in set(op._outputs.get(slot, ())) & set(targets[:-1]):
                editor.insert("fill_zeros_like", {"X": self.source}, {"Out": name}, **role)
            parts.append(editor.temporary(f"{self.result.name}{GRAD}@PART@{index}", self.result))
            op._set_output(slot, parts[-1])
            op._set_attr("op_role_var", [])
        editor.insert("sum", {"X": parts}, {"Out": self.result.grad_name}, **role)
        for op in self.rest:
            if not op._is_optimize_op():
                self._adopt(op)
        origin = self.argument.grad_name if self.has_gradient else self.source.name
        target = targets[-1] if targets else editor.temporary(f"{self.argument.grad_name}@UNUSED", self.source).name
        last = editor.insert(
            "assign" if self.has_gradient else "fill_zeros_like", {"X": origin}, {"Out": target}, **role
        )
        if self.source.persistable and target == self.source.grad_name:
            last._set_attr("op_role_var", [self.source.name, target])
        editor.anchor = None
        for op in self.rest:
            if op._is_optimize_op():
                self._adopt(op)
        return [(last, "Out")]
