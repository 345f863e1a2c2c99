"""Edits that make a Program a trainer's: gradients go to the servers, and parameters and rows come from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core.dtypes import VarType
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.core.names import GRAD
from fluid_on_torch.framework import Block, Operator, OpRole, Program
from fluid_on_torch.incubate.transpiler.collective import forget
from fluid_on_torch.incubate.transpiler.plan import Declared, Plan, Update
from fluid_on_torch.incubate.transpiler.server import declare
from fluid_on_torch.ops.effects.send_recv import GEO_SUFFIX
from fluid_on_torch.runtime.ps.server import DistributedMode

LOOKUPS = ("lookup_table", "lookup_table_v2")
_ROLE = OpRole.RPC | OpRole.Optimize  # As updates, they run once for all places, and a test Program drops them.


def _insert(
    block: Block, index: int, op_type: str, inputs: Any, outputs: Any, role: int = _ROLE, /, **attrs: Any
) -> int:
    """Insert an op, and return the index after it."""
    block._insert_op(index, op_type, inputs=inputs, outputs=outputs, attrs={"op_role": int(role), **attrs})
    return index + 1


def _after_last_writer(block: Block, name: str) -> int:
    return max(index for index, op in enumerate(block.ops) if name in op._writes()) + 1


class TrainerEdits:
    """Applies a Plan to one trainer's Programs. `splits_late` leaves cutting and joining to the send and recv ops."""

    def __init__(self, plan: Plan, main: Program, startup: Program, trainer: int, splits_late: bool) -> None:
        self.plan, self.main, self.startup, self.splits_late = plan, main, startup, splits_late
        self.block, self.own = main.global_block(), {"trainer_id": trainer}
        self.remote: set[str] = set()
        """The tables that only the servers hold."""

    def apply(self) -> None:
        plan, block = self.plan, self.block
        if plan.mode == DistributedMode.GEO:
            return self._apply_geo()
        moved = {op for update in plan.updates for op in update.ops} | set(
            filter(Operator._is_optimize_op, plan.schedule)
        )
        last = max((op.idx for op in moved), default=len(block.ops))
        later = [op for op in block.ops[last:] if op not in moved]
        for op in moved:
            block._remove_op(op.idx)
        for name in plan.keyed_tables:
            self._use_keyed_table(name)
        for update in plan.updates:
            self._use_remote_table(update)
            self._send(update)
        local = [update for update in plan.updates if update.parameter.name not in self.remote]
        self._receive(block, later[0].idx if later else len(block.ops), local, ends_step=True)
        for program in (self.main, self.startup):
            forget(program, {name for update in plan.updates for name in update.state})
        first = self.startup.global_block()
        for name in sorted(self.remote):
            forget(self.startup, {name})
            table = block.var(name)._copy_to(first)
            _insert(first, len(first.ops), "fake_init", {}, {"Out": table}, OpRole.Forward, shape=list(table.shape))
        self._receive(first, len(first.ops), local)

    def _send(self, update: Update) -> None:
        block, pieces, gradient = self.block, update.pieces, self.block.var(update.gradient)
        index, heights = _after_last_writer(block, gradient.name), [piece.height for piece in pieces]
        sent, attrs = [gradient], {"epmap": [piece.endpoint for piece in pieces], "deferred": True, **self.own}
        parts = [piece.of(gradient, update.parameter) for piece in pieces]
        if len(pieces) > 1 and self.splits_late:
            attrs |= {"sections": heights, "send_varnames": [part.name for part in parts]}
        elif len(pieces) > 1:
            sent, sparse = (
                [declare(block, x, kind=gradient.type) for x in parts],
                gradient.type == VarType.SELECTED_ROWS,
            )
            op_type, key = ("split_selected_rows", "height_sections") if sparse else ("split_byref", "sections")
            index = _insert(block, index, op_type, {"X": gradient}, {"Out": sent}, _ROLE, **{key: heights})
        _insert(block, index, "send", {"X": sent}, {"Out": []}, **attrs)

    def _receive(self, block: Block, index: int, updates: Sequence[Update], ends_step: bool = False) -> None:
        everyone, joins = {"endpoints": self.plan.servers, **self.own}, []
        has_barriers = not ends_step or self.plan.mode == DistributedMode.SYNC
        if ends_step and has_barriers:
            index = _insert(block, index, "send_barrier", {}, {"Out": []}, deferred=True, **everyone)
        ahead: dict[str, Any] = {
            "ahead_endpoints": [piece.endpoint for update in updates for piece in update.pieces],
            "ahead_varnames": [update.parameter.name + piece.suffix for update in updates for piece in update.pieces],
        }
        for update in updates:
            parameter = block.vars.get(update.parameter.name) or update.parameter._copy_to(block)
            parts, received = [piece.of(parameter, parameter) for piece in update.pieces], [parameter]
            attrs, ahead = {"epmap": [piece.endpoint for piece in update.pieces], **ahead, **self.own}, {}
            if len(parts) > 1 and self.splits_late:
                attrs["recv_varnames"] = [part.name for part in parts]
            elif len(parts) > 1:
                received = [declare(block, part) for part in parts]
                joins.append((received, parameter))
            index = _insert(block, index, "recv", {}, {"Out": received}, **attrs)
        if has_barriers or not updates:
            index = _insert(block, index, "fetch_barrier", {}, {"Out": []}, **everyone)
        for received, parameter in joins:
            index = _insert(block, index, "concat", {"X": received}, {"Out": parameter}, axis=0)

    def _lookups_of(self, name: str) -> list[Operator]:
        """The table's look-ups and their grad ops, if nothing else reads it."""
        users = [op for op in self.block.ops if name in op._reads()]
        is_lookup = all(op.type.removesuffix("_grad") in LOOKUPS for op in users)
        return (
            users if is_lookup and all(op.attr("is_distributed") or op.attr("remote_prefetch") for op in users) else []
        )

    def _replace_lookups(self, name: str, users: list[Operator]) -> list[tuple[int, Operator, dict[str, list[str]]]]:
        """Remove the look-ups. Returns, last first, where one op can stand for several: (index, one of them, slots)."""
        block = self.block
        batches: list[tuple[int, Operator, dict[str, list[str]]]] = []
        for op in users:
            index, ids = op.idx, op.input("Ids")
            if op.type not in LOOKUPS:
                inputs, result = {"Ids": ids, "X": op.input("Out" + GRAD)}, op.output("W" + GRAD)
                labels = {"op_role_var": op.attr("op_role_var"), "height": block.var(name).shape[0]}
                _insert(block, index + 1, "rows_of_gradient", inputs, {"Out": result}, OpRole.Backward, **labels)
                block.var(result[0]).type = block.var(name + GRAD).type = VarType.SELECTED_ROWS
            else:
                start, first, slots = batches[-1] if batches else (0, op, {})
                alike = slots and (first.type, first.attr("padding_idx")) == (op.type, op.attr("padding_idx"))
                between = {name for other in block.ops[start:index] for name in other._writes()}
                if not alike or not between.isdisjoint([*ids, *op.output("Out")]):
                    batches.append((index, op, {"Ids": [], "Outputs": []}))
                batches[-1][2]["Ids"] += ids
                batches[-1][2]["Outputs"] += op.output("Out")
            block._remove_op(index)
        self.remote.add(name)
        return batches[::-1]

    def _use_remote_table(self, update: Update) -> None:
        name, pieces = update.parameter.name, update.pieces
        users = self._lookups_of(name)
        for index, op, slots in self._replace_lookups(name, users) if users else ():
            attrs = {
                "table_names": [name + piece.suffix for piece in pieces],
                "height_sections": [piece.height for piece in pieces],
                "endpoints": [piece.endpoint for piece in pieces],
                "lookup_table_version": op.type,
                "padding_idx": op.attr("padding_idx"),
            }
            inputs, outputs = {"Ids": slots["Ids"], "W": name}, {"Outputs": slots["Outputs"]}
            _insert(self.block, index, "distributed_lookup_table", inputs, outputs, OpRole.Forward, **attrs, **self.own)

    def _use_keyed_table(self, name: str) -> None:
        block, users = self.block, self._lookups_of(name)
        paddings = {max(0, op.attr("padding_idx")) for op in users}
        if len(paddings) != 1:
            raise UnsupportedError(f"the table {name} must be read only by distributed embeddings with one padding_idx")
        attrs = {"table": name, "endpoints": self.plan.servers, "padding": paddings.pop(), **self.own}
        trained = [op.input("Ids")[0] for op in users if op.type not in LOOKUPS]
        for index, op, slots in self._replace_lookups(name, users):
            ids, outputs, column = {"Ids": slots["Ids"]}, {"Outputs": slots["Outputs"]}, op.type == LOOKUPS[0]
            _insert(block, index, "pull_keyed_rows", ids, outputs, OpRole.Forward, column=column, **attrs)
        if trained:
            index, inputs = _after_last_writer(block, name + GRAD), {"X": name + GRAD, "Ids": trained}
            scaled = block.var(name).optimize_attr.get("scale_sparse_grad", True)
            _insert(block, index, "push_keyed_rows", inputs, {}, scaled=scaled, **attrs)

    def _apply_geo(self) -> None:
        """The trainer keeps its optimizer and whole tables, and meets the servers only now and then."""
        first, updates = self.startup.global_block(), self.plan.updates
        self._receive(first, len(first.ops), updates)
        for parameter in (update.parameter for update in updates):
            copy = declare(first, Declared(parameter.name + GEO_SUFFIX, parameter.shape, parameter.dtype), True)
            _insert(first, len(first.ops), "assign", {"X": parameter.name}, {"Out": copy})
        rows = [
            (index, piece.endpoint, update.parameter.name + piece.suffix, piece.start, piece.height)
            for index, update in enumerate(updates)
            for piece in update.pieces
        ]
        attrs: Any = dict(zip(("owners", "epmap", "varnames", "starts", "sections"), map(list, zip(*rows))))
        attrs |= {"period": self.plan.period, "trainers": self.plan.trainers, **self.own}
        _insert(self.block, len(self.block.ops), "geo_sync", {"X": [u.parameter for u in updates]}, {}, **attrs)
