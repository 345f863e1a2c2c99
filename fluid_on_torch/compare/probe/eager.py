"""Recording dygraph code, whose steps are its calls of `backward`, and what it reads while it evaluates."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import places
from .session import Session, settings_of
from .summaries import as_array, summarize
from .training import Training, seed_of

_MOST_OPS = 5000
"""Per step. They are all held in memory until it ends."""
_MOST_READS = 1000


class _Op(NamedTuple):
    site: dict[str, Any]
    reads: list[dict[str, Any]]
    """The inputs and weights that it was given."""
    used: list[Any]
    """The outputs that something has read since. The rest are a kernel's own business."""
    first_to_read: list[Any]
    parents: list[Any]


class Eager:
    """Wraps the eager tensor and the optimizers, and is told of each op."""

    def __init__(self, session: Session, is_training: Callable[[], bool]) -> None:
        self.session, self._is_training = session, is_training
        self._backwards = self._evaluations = self._reads = 0
        self._weights_seen: set[str] = set()
        self._training = Training(session)
        self._weights: dict[str, Any] = {}
        session.pins.on_dropout = lambda attrs: self._dropout.extend(
            seed_of("dropout", attrs) if session.listening else ()
        )
        self._forget()

    def _forget(self) -> None:
        self._dropout: list[Any] = []
        self._ops: list[_Op] = []
        # By the id of a tensor, which they hold so that the id stays its own.
        self._makers: dict[int, tuple[Any, _Op]] = {}
        self._read: dict[int, Any] = {}

    def attach_tensor(self, tensor: Any) -> None:
        self.session.wrap(tensor, "backward", self._backward)
        self.session.wrap(tensor, "numpy", self._numpy)

    def attach_optimizer(self, optimizer: Any) -> None:
        for name in ("minimize", "apply_gradients", "apply_optimize", "step"):
            if self.session.deep_steps and hasattr(optimizer, name):
                self.session.wrap(optimizer, name, self._update)

    @property
    def wants_ops(self) -> bool:
        session = self.session
        done = self._backwards if self._is_training() else self._evaluations
        return done < max(session.deep_steps, bool(session.weights_path)) and session.listening

    def run_op(
        self, op_type: str, attrs: Mapping[str, Any], inputs: Sequence[Any], run: Callable[[], Sequence[Any]]
    ) -> None:
        """Call `run`, which carries out an op and returns its outputs, and remember the op."""
        if len(self._ops) >= _MOST_OPS:
            self.session.note(f"--deep sees only the first {_MOST_OPS} ops of a dygraph step")
            run()
            return
        with self.session.busy():
            op = _Op({"op": op_type, "attrs": settings_of(attrs), **places.locate(places.stack())}, [], [], [], [])
            for tensor in inputs:
                self._use(tensor, op)
            self._makers.update((id(tensor), (tensor, op)) for tensor in run() if not tensor.persistable)
        self._ops.append(op)

    def _use(self, tensor: Any, reader: _Op | None) -> None:
        is_new, made = id(tensor) not in self._read, self._makers.get(id(tensor))
        if made and not any(tensor is other for other in made[1].used):
            made[1].used.append(tensor)
        if reader is None:
            return
        self._read[id(tensor)] = tensor
        reader.parents.extend(made[1:] if made else ())
        if is_new:
            reader.first_to_read.append(tensor)
        array = _value(tensor) if is_new and not made else None
        if array is not None and tensor.persistable:
            kind = "weight" if tensor.name in self._weights_seen else "initial weight"
            self._weights_seen.add(tensor.name)
            if self.session.deep_steps and self._training.is_new(tensor.name):
                self._weights[tensor.name] = tensor
                nudged = self._training.begins_as(tensor.name, array, not tensor.stop_gradient)
                if nudged is not None:
                    tensor.set_value(nudged)
            self.session.keep_weights({tensor.name: array})
            reader.reads.append({"kind": kind, "name": tensor.name, **summarize(array)})
        elif array is not None:
            reader.reads.append({"kind": "input", "name": "", **summarize(array)})

    def _write(self, kind: str, name: str, site: dict[str, Any], array: Any, step: int, **fields: Any) -> None:
        if array is not None and array.size and self.session.deep_steps:
            self.session.write("detail", step=step, kind=kind, name=name, site=site, **fields, **summarize(array))

    def _write_ops(self, result: Any, **fields: Any) -> None:
        self._use(result, None)
        needed = {id(op) for op in self._makers.get(id(result), ())[1:]}
        for op in reversed(self._ops):
            needed.update(map(id, op.parents) if id(op) in needed else ())
        for op in self._ops:
            more = fields if id(op) in needed else {**fields, "idle": True}
            for tensor in op.used:
                self._write("op", "", op.site, _value(tensor), self.session.steps + 1, reads=op.reads, **more)

    def _backward(self, original: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        self.session.stop_if_done()
        result = original(loss, *args, **kwargs)
        self._training.update(self.session.steps + 1, 0, self._dropout)
        self._write_ops(loss, update=self._training.count)
        for op in reversed(self._ops):  # A tensor's gradient is complete once the first op that read it is reached.
            for tensor in op.first_to_read:
                gradient = None if tensor.stop_gradient else tensor.gradient()
                if gradient is not None and not isinstance(gradient, tuple):  # A tuple is a sparse one.
                    name, site = tensor.name + "@GRAD" if tensor.persistable else "", dict(op.site)
                    site["op"] += "_grad"
                    self._write("gradient", name, site, gradient, self.session.steps + 1, update=self._training.count)
        self._forget()
        self._backwards += 1
        self.session.step([("loss", loss)])
        if not self.session.deep_steps:  # Otherwise the update is still to be seen.
            self.session.stop_if_done()
        return result

    def _numpy(self, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        array = original(tensor, *args, **kwargs)
        outside = itertools.dropwhile(lambda frame: frame[0].startswith(places.PROBE), places.stack())
        if places.is_users(next(outside)[0]):
            if not self._is_training():
                self.session.stop_if_done()
                self._write_ops(tensor)
                self._forget()
                self._evaluations += 1
                self.session.step([("numpy()", array)])
                self.session.stop_if_done()
            elif not self.session.steps and self._reads < _MOST_READS:
                self._reads += 1  # These become the steps if the script turns out to have no others.
                self.session.step([("numpy()", array)], "read")
        return array

    def _update(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        is_detailed = 0 < self._backwards <= self.session.deep_steps
        result = (self._update_in_detail if is_detailed else _plainly)(original, optimizer, *args, **kwargs)
        if self._backwards:
            self._training.is_now({name: _value(tensor) for name, tensor in self._weights.items()})
            rate = optimizer.get_lr() if hasattr(optimizer, "get_lr") else as_array(optimizer._global_learning_rate())
            if rate is not None:
                self._training.rate(float(rate if isinstance(rate, float) else rate.ravel()[0]))
        if not is_detailed:
            self.session.stop_if_done()
        return result

    def _update_in_detail(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        groups = [item["params"] if isinstance(item, dict) else [item] for item in optimizer._parameter_list or ()]
        weights = [item for group in groups for item in group if hasattr(item, "numpy")]
        before = [_value(weight) for weight in weights]
        result = original(optimizer, *args, **kwargs)
        attrs = {name.lstrip("_"): value for name, value in vars(optimizer).items() if isinstance(value, (bool, float))}
        site = {"op": getattr(optimizer, "type", type(optimizer).__name__), "attrs": settings_of(attrs)}
        site.update(places.locate(places.stack()))
        for weight, old in zip(weights, before):
            if old is not None and old.size:
                change = _value(weight).astype("float64") - old
                self._write(
                    "update",
                    weight.name,
                    site,
                    change,
                    self.session.steps,
                    changes=float(abs(old).max()),
                    update=self._training.count,
                )
        return result


def _plainly(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


def _value(tensor: Any) -> Any:
    holder = tensor.value().get_tensor() if str(tensor.type).endswith(".LOD_TENSOR") else None
    return as_array(holder)
