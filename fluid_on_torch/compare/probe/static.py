"""Recording static Programs. An op's outputs are seen by fetching them, which works alike on both sides."""

from __future__ import annotations

import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import places
from .pinning import RANDOM_OPS
from .session import Session, settings_of
from .summaries import as_array, checksum, summarize
from .training import Training, seed_of

_BACKWARD, _OPTIMIZE, _SCHEDULE, _LOSS = 1, 2, 16, 256  # Bits of `op_role`.
_MAIN_SLOTS = ("Out", "Output", "Y", "Loss")
_MOST_PROGRAMS = 4
"""A script may build a Program per epoch, and a baseline must stay small."""


def _fetch_names(fetch_list: Any) -> list[str | None]:
    """The names in a fetch list, with None for each optimizer op."""
    if isinstance(fetch_list, tuple) and fetch_list and isinstance(fetch_list[0], list):  # As `minimize` returns.
        return _fetch_names(fetch_list[0])
    if isinstance(fetch_list, (list, tuple)):
        return [name for item in fetch_list for name in _fetch_names(item)]
    if fetch_list is None:
        return []
    return [fetch_list if isinstance(fetch_list, str) else getattr(fetch_list, "name", None)]


def _attrs(op: Any) -> dict[str, Any]:
    return {name: op.desc.attr(name) for name in op.desc.attr_names() if "block" not in name and name[:3] != "op_"}


def _role(op: Any) -> int:
    return int(op.attr("op_role")) if op.has_attr("op_role") else 0


def _source(program: Any) -> Any:
    """The Program behind a CompiledProgram, which has none if it was made from a graph."""
    return program if hasattr(program, "blocks") else getattr(program, "_program", None)


def _stored(scope: Any, name: str) -> Any:
    variable = scope.find_var(name)
    return None if variable is None else as_array(variable.get_tensor())


class _Facts(NamedTuple):
    """Of a Program that trains: its loss, its learning rate, its dropouts' seeds, and whether each weight learns."""

    loss: str | None
    rate: str | None
    dropout: list[Any]
    weights: dict[str, bool]


def _facts(program: Any, has_no_seeds: bool) -> _Facts:
    block = program.global_block()
    forward = [op for op in block.ops if not _role(op) & (_BACKWARD | _OPTIMIZE | _SCHEDULE)]
    seeds = [op.output_arg_names[0] for op in block.ops if _role(op) == _BACKWARD | _LOSS]
    updates = [op for op in block.ops if "LearningRate" in op.input_names and op.input("LearningRate")]
    rates = Counter(op.input("LearningRate")[0] for op in updates).most_common(1)
    learned = {name for op in updates for name in op.input("Param")}
    read = [name for op in forward for name in op.input_arg_names if _is_weight(block, name)]
    parameters = {parameter.name for parameter in block.all_parameters()}
    in_order = all(op.type != "dropout" for inner in program.blocks[1:] for op in inner.ops) and not has_no_seeds
    return _Facts(
        seeds[0].split("@GRAD")[0] if seeds else None,
        rates[0][0] if rates and all(op.type != "fetch" for op in block.ops) else None,
        [seed for op in forward if op.type == "dropout" and in_order for seed in seed_of(op.type, _attrs(op))],
        {name: name in learned for name in read if name in parameters},
    )


def _needed(block: Any, fetched: list[str]) -> set[int]:
    """The places of the ops that a fetch or a parameter depends on."""
    names, found = {*fetched, *(parameter.name for parameter in block.all_parameters())}, set()
    for index, op in reversed(list(enumerate(block.ops))):
        if not names.isdisjoint(op.output_arg_names):
            found.add(index)
            names.update(op.input_arg_names)
    return found


class Static:
    """Wraps the Executor. `api` gives `default_main_program`, `global_scope` and `as_numpy`."""

    def __init__(self, session: Session, api: Any, origin: Callable[[Any], Iterable[tuple[str, int]]]) -> None:
        self.session, self.api, self.origin = session, api, origin
        self._pinned: Any = weakref.WeakKeyDictionary()
        self._detailed: Any = weakref.WeakKeyDictionary()
        self._detailed_runs = 0
        self._weights_seen: set[str] = set()
        self._training = Training(session)
        self._facts: Any = weakref.WeakKeyDictionary()

    def attach(self, executor: Any) -> None:
        self._signature = inspect.signature(executor.run)
        self.session.wrap(executor, "run", self._run)
        for name in ("train_from_dataset", "infer_from_dataset"):
            self.session.wrap(executor, name, self._run_dataset)

    def attach_compiled(self, compiled_program: Any) -> None:
        """A CompiledProgram copies its Program, which must be pinned by then."""

        def create(original: Any, compiled: Any, program_or_graph: Any, *args: Any, **kwargs: Any) -> None:
            self._pin(_source(program_or_graph))
            original(compiled, program_or_graph, *args, **kwargs)

        self.session.wrap(compiled_program, "__init__", create)

    def _pin(self, program: Any) -> None:
        size = sum(len(block.ops) for block in program.blocks) if program is not None else 0
        if size and self._pinned.get(program) != size:
            self._pinned[program] = size
            for op in (op for block in program.blocks for op in block.ops if op.type in RANDOM_OPS):
                for name, value in self.session.pins.changes(op.type, _attrs(op)).items():
                    op._set_attr(name, value)

    def _run_dataset(
        self,
        original: Any,
        executor: Any,
        program: Any = None,
        dataset: Any = None,
        scope: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        source = _source(program or self.api.default_main_program())
        self._pin(source)
        if ((args[0] if args else kwargs.get("thread")) or getattr(dataset, "thread_num", 1)) > 1:
            self.session.unpinned(original.__name__, "its threads race each other; use one thread")
        if self.session.deep_steps:
            self.session.note(f"--deep doesn't see inside {original.__name__}")
        result = original(executor, program, dataset, scope, *args, **kwargs)
        names = sorted(parameter.name for parameter in source.global_block().all_parameters())
        if names and original.__name__ == "train_from_dataset":
            self.session.step((name, _stored(scope or self.api.global_scope(), name)) for name in names)
            self.session.stop_if_done()
        return result

    def _run(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        session, given = self.session, self._signature.bind(*args, **kwargs).arguments
        program = _source(given.get("program") or self.api.default_main_program())
        scope, fetched = given.get("scope") or self.api.global_scope(), _fetch_names(given.get("fetch_list"))
        names = [name for name in fetched if name is not None]
        self._pin(program)
        if session.weights_path and program is not None:
            block = program.global_block()
            read = {name for op in block.ops if not _role(op) & _OPTIMIZE for name in op.input_arg_names}
            kept = sorted(read - self._weights_seen) if names or self._trains(program) else []
            session.keep_weights({name: _stored(scope, name) for name in kept if _is_weight(block, name)})
        feeds: Any = {"feeds": session.named(self._feeds(given.get("feed")))} if session.deep_steps and names else {}
        facts, is_plain = self._facts_of(program), not given.get("use_prune") and None not in fetched
        rate = [facts.rate] if facts and facts.rate and session.deep_steps and is_plain else []
        if facts:
            place = names.index(facts.loss) if facts.loss in names else None
            self._training.update(session.steps + 1 if names else None, place, facts.dropout)
            self._begin_weights(facts, scope, given["self"].place)
        added = [name for name in rate if name not in names]
        if self._wants_details(program, given, fetched):
            update = {"update": self._training.count} if facts else {}
            results = self._run_in_detail(original, dict(given), program, scope, names, added, update)
        elif added:
            changed = {**given, "fetch_list": names + added}
            results = original(changed.pop("self"), **changed)
        else:
            results = original(*args, **kwargs)
        if rate:
            value = results[(names + added).index(rate[0])]
            self._training.rate(float(as_array(value[0] if isinstance(value, list) else value).ravel()[0]))  # type: ignore[union-attr]
            results = results[: len(names)]
        if facts and session.deep_steps:
            self._training.is_now({name: _stored(scope, name) for name in self._training.names})
        if names and results:
            session.step(zip(names, results), **feeds)
            session.stop_if_done()
        return results

    def _facts_of(self, program: Any) -> _Facts | None:
        """None for a Program that doesn't train."""
        if program is None:
            return None
        size = len(program.global_block().ops)
        if self._facts.get(program, (None,))[0] != size:
            self._facts[program] = (
                size,
                _facts(program, self.session.pins.global_stream) if self._trains(program) else None,
            )
        return self._facts[program][1]

    def _begin_weights(self, facts: _Facts, scope: Any, place: Any) -> None:
        for name, learns in facts.weights.items() if self.session.deep_steps else ():
            nudged = (
                self._training.begins_as(name, _stored(scope, name), learns) if self._training.is_new(name) else None
            )
            if nudged is not None:
                scope.find_var(name).get_tensor().set(nudged, place)

    def _feeds(self, feed: Any) -> Iterator[tuple[str, Any]]:
        for part in feed if isinstance(feed, (list, tuple)) else [feed]:
            for name in sorted(part) if isinstance(part, dict) else ():
                if hasattr(part[name], "__array__") and as_array(part[name]) is not None:
                    yield name, part[name]

    def _trains(self, program: Any) -> bool:
        return any(op.type.endswith("_grad") for op in program.global_block().ops)

    def _wants_details(self, program: Any, given: Any, fetched: list[str | None]) -> bool:
        session = self.session
        if not session.deep_steps or self._detailed_runs >= session.deep_steps * _MOST_PROGRAMS:
            return False
        if program is None or given.get("use_prune") or None in fetched:
            session.note("--deep doesn't see inside a run that is pruned, or compiled from a graph")
            return False
        return self._detailed.get(program, 0) < session.deep_steps and (bool(fetched) or self._trains(program))

    def _run_in_detail(
        self,
        original: Any,
        given: dict[str, Any],
        program: Any,
        scope: Any,
        fetched: list[str],
        added: list[str],
        fields: Any,
    ) -> Any:
        block, outputs, names = program.global_block(), _outputs(program.global_block(), fetched), fetched + added
        read = {name for op in block.ops for name in op.input_arg_names if _is_dense(block, name)}
        written = {name for op in block.ops if op.type not in ("feed", "read") for name in op.output_arg_names}
        before = {name: _stored(scope, name) for name in read if block.var(name).persistable}
        fed = {name for name, _ in self._feeds(given.get("feed"))}
        fed.update(name for op in block.ops if op.type == "read" for name in op.output_arg_names)
        inputs = sorted((read & fed) - written - set(before))
        extra = [name for name in [*inputs, *outputs] if name not in names and not block.var(name).persistable]
        if any(op.type == "fetch" for op in block.ops):  # A loaded model, which would refuse other fetches.
            given["program"] = program.clone()
            for index in reversed([index for index, op in enumerate(block.ops) if op.type == "fetch"]):
                given["program"].global_block()._remove_op(index)
        as_numpy = given.get("return_numpy", True)
        given.update(fetch_list=names + extra, return_numpy=False, use_program_cache=False)
        results = list(original(given.pop("self"), **given))
        self._detailed[program] = self._detailed.get(program, 0) + 1
        self._detailed_runs += 1
        values = {
            name: value[0] if isinstance(value, list) and value else value
            for name, value in zip(names + extra, results)
        }
        sources = {name: _input(name, values[name]) for name in inputs}
        for name, array in before.items():
            if array is not None:
                kind = "weight" if name in self._weights_seen else "initial weight"
                sources[name] = {"kind": kind, "name": name, **summarize(array)}
        self._weights_seen.update(before)
        after = {
            name: _stored(scope, name) if block.var(name).persistable else as_array(values[name]) for name in outputs
        }
        self._write_details(block, outputs, after, before, sources, _needed(block, fetched), fields)
        return self.api.as_numpy(results[: len(names)]) if as_numpy else results[: len(names)]

    def _write_details(
        self, block: Any, outputs: dict[str, int], after: Any, before: Any, sources: Any, needed: set[int], fields: Any
    ) -> None:
        where: dict[str, dict[str, Any]] = {}
        for op in block.ops:
            # Some of Paddle's grad ops have no stack of their own, and get that of the op which they differentiate.
            graded = [name.split("@GRAD")[0] for name in op.input_arg_names if "@GRAD" in name]
            place = places.locate(self.origin(op)) or next((where[name] for name in graded if name in where), {})
            where.update(dict.fromkeys(op.output_arg_names, place))
        for name, index in outputs.items():
            op, array, old = block.ops[index], after[name], before.get(name)
            if array is None or not array.size:
                continue
            if _role(op) & _SCHEDULE:  # The two sides build schedules from different ops. The rate shows in an update.
                sources[name] = {"kind": "initial weight", "name": name, **summarize(array)}
                continue
            kind = "gradient" if _role(op) & _BACKWARD or "@GRAD" in name else "op"
            kind = "update" if _role(op) & _OPTIMIZE and kind == "op" else kind
            reads = [sources[item] for item in op.input_arg_names if item in sources and kind != "gradient"]
            detail: dict[str, Any] = {
                "kind": kind,
                "name": name,
                **fields,
                **({} if index in needed else {"idle": True}),
            }
            if old is not None and old.shape == array.shape and old.dtype.kind == "f":
                detail.update(kind="update", changes=float(abs(old).max()))
                # Of what an optimizer reads, only the learning rate has not been seen already.
                rates = op.input("LearningRate") if "LearningRate" in op.input_names else ()
                array, reads = array.astype("float64") - old, [item for item in reads if item["name"] in rates]
            site = {"op": op.type, "attrs": settings_of(_attrs(op)), **where[name]}
            self.session.write(
                "detail", step=self.session.steps + 1, site=site, reads=reads, **detail, **summarize(array)
            )


def _input(name: str, tensor: Any) -> dict[str, Any]:
    lod = {"lod": checksum([offset for level in tensor.lod() for offset in level])} if tensor.lod() else {}
    return {"kind": "input", "name": name, **lod, **summarize(as_array(tensor))}  # type: ignore[arg-type]


def _is_dense(block: Any, name: str) -> bool:
    return block.has_var(name) and str(block.var(name).type).endswith(".LOD_TENSOR")


def _is_weight(block: Any, name: str) -> bool:
    return _is_dense(block, name) and block.var(name).persistable


def _outputs(block: Any, fetched: list[str]) -> dict[str, int]:
    """The variables worth seeing, in order, each with the index of the last op that writes it.

    Those that only a grad op reads are left out, since they are a kernel's own business. So is an optimizer's state,
    which shows in the next update.
    """
    used = {name for op in block.ops if not op.type.endswith("_grad") for name in op.input_arg_names}.union(fetched)
    found: dict[str, int] = {}
    for index, op in enumerate(block.ops):
        slots = ["ParamOut"] if "ParamOut" in op.output_names else sorted(op.output_names)
        for slot in slots if op.type not in ("feed", "fetch", "read") else ():
            for name in op.output(slot):
                if _is_dense(block, name) and (name in used or slot in _MAIN_SLOTS or slot.endswith("@GRAD")):
                    found.pop(name, None)
                    found[name] = index
    return found
