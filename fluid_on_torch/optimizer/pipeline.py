"""Pipeline training on one device: the sections of a batch run one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.framework import Program, Value, emit, program_guard, unique_name
from fluid_on_torch.optimizer.base import Pairs, static_only

_DECAY_COUNTER = "@LR_DECAY_COUNTER@"


class PipelineOptimizer:
    """Trains as `optimizer` does, on the mean gradient of `num_microbatches` batches.

    One `Executor.run` takes that many batches from the Program's reader, updates once, moves any schedule on by one
    step, and fetches from the last batch. The other arguments only spread the work, and have no effect.
    """

    def __init__(
        self,
        optimizer: Any,
        cut_list: Sequence[Sequence[Value]] | None = None,
        place_list: Any = None,
        concurrency_list: Any = None,
        queue_size: int = 30,
        sync_steps: int = 1,
        start_cpu_core_id: int = 0,
        num_microbatches: int = 1,
    ) -> None:
        static_only(self)
        count = cut_list if isinstance(cut_list, int) else num_microbatches  # 2.x has it in second place.
        if not isinstance(count, int) or count < 1:
            raise AssertionError(f"PipelineOptimizer: num_microbatches must be a positive integer, got {count!r}")
        self._optimizer, self._num_microbatches = optimizer, count

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        """Append the backward pass and the update. Returns the ops of the update, and the pairs."""
        if self._num_microbatches == 1:
            return self._optimizer.minimize(loss, startup_program, parameter_list, no_grad_set)
        program, count = loss.block.program, self._num_microbatches
        pairs = self._optimizer.backward(loss, startup_program, parameter_list, no_grad_set)
        with program_guard(program, startup_program), program._optimized_guard([]):
            done = layers.create_global_var([1], 0, "int64", True, name=unique_name.generate("microbatches_done"))
            _schedule_by_update(program, done)
            means = _running_means(pairs, done, count)
            with layers.Switch() as switch, switch.case(layers.increment(done) == count):
                updates = self._optimizer.apply_gradients([(param, layers.assign(mean)) for param, mean in means])
                layers.fill_constant([1], "int64", 0, out=done)
        program._pipeline_opt = {"num_microbatches": count, "counter": done.name}
        return updates, pairs


def _running_means(pairs: Pairs, done: Any, count: int) -> Pairs:
    """Each parameter with the sum of its gradients since the last update, over `count`."""
    means = [
        (param, layers.create_global_var(param.shape, 0.0, grad.dtype, True, name=f"{param.name}@GRAD@MERGED"))
        for param, grad in pairs
    ]
    with layers.Switch() as switch, switch.case(done == 0):
        for _, mean in means:
            emit("fill_zeros_like", X=mean, into={"Out": mean})
    for (_, grad), (_, mean) in zip(pairs, means):
        emit("sum", X=[mean, layers.scale(grad, 1 / count)], into={"Out": mean})
    return means


def _schedule_by_update(program: Program, done: Any) -> None:
    """Make the counter of the learning-rate schedules move on at an update's first batch only."""
    block = program.global_block()
    for op in [op for op in block.ops if op.type == "increment" and op.input("X") == [_DECAY_COUNTER]]:
        counter, role = block.var(_DECAY_COUNTER), {"op_role": op.attr("op_role")}
        is_later, undone = block.create_var(dtype="bool", shape=[1]), block.create_var(dtype=counter.dtype, shape=[1])
        for offset, (op_type, inputs, result, attrs) in enumerate(
            [
                ("cast", {"X": done}, is_later, {"in_dtype": done.dtype, "out_dtype": is_later.dtype}),
                ("cast", {"X": is_later}, undone, {"in_dtype": is_later.dtype, "out_dtype": counter.dtype}),
                ("elementwise_sub", {"X": counter, "Y": undone}, counter, {}),
            ],
            op.idx + 1,
        ):
            block._insert_op(offset, type=op_type, inputs=inputs, outputs={"Out": result}, attrs=attrs | role)
