"""Collectives among the ranks of a job: gloo for CPU tensors, NCCL for CUDA ones."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from fluid_on_torch.core.comm import agreement, env, rendezvous, serialization
from fluid_on_torch.core.comm.env import Job, PeerError
from fluid_on_torch.core.comm.waiting import at_most
from fluid_on_torch.core.values import SparseRows, describe
from fluid_on_torch.core.values import map_tensors as each_tensor

BUCKET_BYTES = 32 << 20
_REDUCTIONS = {"sum": "SUM", "max": "MAX", "min": "MIN", "prod": "PRODUCT"}
_GLANCE = timedelta(seconds=0.5)
_ROLL_CALL = 3.0


def _buckets(tensors: Sequence[Tensor], limit: int) -> Iterator[list[int]]:
    """The tensors' positions, in runs of one dtype and device, and of at most `limit` bytes."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for position, tensor in enumerate(tensors):
        members, size = filling.get(kind := (tensor.dtype, tensor.device), ([], 0))
        if members and size + tensor.nbytes > limit:
            yield members
            members, size = [], 0
        filling[kind] = [*members, position], size + tensor.nbytes
    yield from (members for members, _ in filling.values())


class Group:
    """Ranks that make the same calls in the same order. Results are new tensors. A group of one opens no socket."""

    def __init__(self, rank: int, names: Sequence[str], store: Any = None, own_address: str = "") -> None:
        self.rank, self.size, self.names = rank, len(names), list(names)
        self.store, self.own_address = store, own_address
        self.bytes_given = 0
        """The size of all that this rank has handed to collectives."""
        self._nccl: Any = None
        self._splits = 0
        self._process, self._busy = os.getpid(), False
        if self.size > 1:
            with self._naming_the_absent():
                if absent := self._absent("joined", env.timeout()):
                    self._linger()
                    raise PeerError(f"{absent} did not join the job {env.waited()}")
                self._gloo = rendezvous.connect(distributed.PrefixStore("gloo", store), rank, self.size, own_address)
            _connected.add(self)
            self.barrier()

    @classmethod
    def meet(cls, name: str, rank: int, names: Sequence[str], master: str, hosts: bool, own: str = "") -> Group:
        """Join the group `name` at the endpoint `master`, which this process serves if it `hosts`."""
        if len(names) == 1:
            return cls(0, names)
        if hosts:
            rendezvous.host(master)
        store, route = rendezvous.reach(master, f"the process at {master}, where the ranks meet,")
        return cls(rank, names, distributed.PrefixStore(name, store), own or route)

    def split(self, ranks: Sequence[int]) -> Group | None:
        """The group of some ranks; None on the others. Every rank must call this."""
        self._splits += 1
        if self.rank not in ranks:
            return None
        store = distributed.PrefixStore(f"split{self._splits}", self.store) if len(ranks) > 1 else None
        return Group(list(ranks).index(self.rank), [self.names[rank] for rank in ranks], store, self.own_address)

    # Finding out who is to blame

    def _absent(self, event: str, seconds: float) -> str:
        def ask(method: str, *arguments: Any) -> Any:
            return at_most(max(seconds, rendezvous.MARGIN), getattr(self.store, method), *arguments)

        keys, verdict = [f"{event}/{rank}" for rank in range(self.size)], f"{event}/absent"
        ask("set", keys[self.rank], "")
        if rendezvous.until(lambda: ask("check", keys) or ask("check", [verdict]), seconds):
            return ask("get", verdict).decode() if ask("check", [verdict]) else ""
        absent = ", ".join(name for name, key in zip(self.names, keys) if not ask("check", [key]))
        ask("set", verdict, absent)
        return absent

    def _linger(self) -> None:
        """The first rank may be serving the store, from which the others have yet to read the verdict."""
        time.sleep(0.5 if self.rank == 0 else 0)

    @contextlib.contextmanager
    def _naming_the_absent(self) -> Iterator[None]:
        """gloo only says that a connection closed. So after a failure, the ranks that are left call the roll."""
        try:
            yield
        except RuntimeError as error:
            try:
                at_most(rendezvous.MARGIN, self.store.set, "alarm", "")
                absent = self._absent("present", _ROLL_CALL)
                self._linger()
            except RuntimeError:
                absent = self.names[0]
            if not absent:
                raise PeerError(f"a collective failed, though every rank is there: {error}") from None
            raise PeerError(f"{absent} has died, or did not reach this collective {env.waited()}") from error

    def _is_alarmed(self) -> bool:
        with contextlib.suppress(RuntimeError):  # The first rank may have finished, and its store with it.
            return bool(at_most(rendezvous.MARGIN, self.store.check, ["alarm"]))
        return False

    def _backend(self, tensor: Tensor) -> Any:
        if tensor.is_cuda and self._nccl is None:
            torch.cuda.set_device(tensor.device)
            store = distributed.PrefixStore("nccl", self.store)
            nccl: Any = distributed.ProcessGroupNCCL  # type: ignore[attr-defined]
            self._nccl = nccl(store, self.rank, self.size, timedelta(seconds=env.timeout()))
        return self._nccl if tensor.is_cuda else self._gloo

    def _run(self, tensor: Tensor, start: Callable[[Any], Any]) -> None:
        self.bytes_given += tensor.nbytes
        with self._naming_the_absent():
            self._busy = True
            work = start(self._backend(tensor))
            while not (tensor.is_cuda or work.is_completed()):
                with contextlib.suppress(RuntimeError):  # Short waits let signals and alarms through.
                    work.wait(_GLANCE)
                if not work.is_completed() and self._is_alarmed():
                    raise RuntimeError("another rank has lost a peer")
            work.wait()
            self._busy = False

    def _close(self) -> None:
        """End gloo's threads, unless one still waits for a lost peer."""
        if self._process == os.getpid() and not self._busy:
            del self._gloo

    # Collectives

    def _reduce_in_place(self, tensor: Tensor, mode: str = "sum") -> Tensor:
        if mode not in _REDUCTIONS:
            raise ValueError(f"the reduction must be one of {', '.join(_REDUCTIONS)}, got {mode!r}")
        if self.size > 1:
            options = distributed.AllreduceOptions()
            options.reduceOp = getattr(distributed.ReduceOp, _REDUCTIONS[mode])
            self._run(tensor, lambda backend: backend.allreduce([tensor], options))
        return tensor

    def _broadcast_in_place(self, tensor: Tensor, root: int) -> Tensor:
        if not 0 <= root < self.size:
            raise ValueError(f"the root must lie in [0, {self.size}), got {root}")
        if self.size > 1:
            options = distributed.BroadcastOptions()
            options.rootRank = root
            self._run(tensor, lambda backend: backend.broadcast([tensor], options))
        return tensor

    def all_reduce(self, tensor: Tensor, mode: str = "sum") -> Tensor:
        return self._reduce_in_place(_copy(tensor), mode)

    def broadcast(self, tensor: Tensor, root: int = 0) -> Tensor:
        return self._broadcast_in_place(_copy(tensor), root)

    def barrier(self) -> None:
        self._reduce_in_place(torch.zeros(1))

    def all_gather(self, tensor: Tensor) -> list[Tensor]:
        """Every rank's tensor. They have one shape."""
        own = _copy(tensor)
        if self.size == 1:
            return [own]
        found = [torch.empty_like(own) for _ in range(self.size)]
        self._run(own, lambda backend: backend.allgather([found], [own]))
        return found

    def exchange(self, items: Sequence[Any]) -> list[Any]:
        """Give rank i the item i, and return what each rank gave this one. Items are what `messages.pack` takes."""
        if len(items) != self.size:
            raise ValueError(f"there must be an item for each of the {self.size} ranks, got {len(items)}")
        packed = [serialization.pack(item) for item in items]
        if self.size > 1:
            given, sizes = torch.cat(packed), [len(item) for item in packed]
            coming = [int(row[self.rank]) for row in self.all_gather(torch.tensor(sizes))]
            taken, options = given.new_empty(sum(coming)), distributed.AllToAllOptions()
            self._run(given, lambda backend: backend.alltoall_base(taken, given, coming, sizes, options))
            packed = list(taken.split(coming))
        return [serialization.unpack(item) for item in packed]

    def gather_items(self, item: Any) -> list[Any]:
        """Every rank's item."""
        return self.exchange([item] * self.size)

    def transfer(self, tensor: Tensor, peer: int, sending: bool) -> None:
        """Send a contiguous tensor to one rank, or fill it from one."""
        if peer == self.rank or not 0 <= peer < self.size:
            raise ValueError(f"the peer must be another rank in [0, {self.size}), got {peer}")
        backend = self._backend(tensor)
        try:
            self._busy = True
            work = (backend.send if sending else backend.recv)([tensor], peer, 0)
            if tensor.is_cuda:  # That only orders this thread's stream.
                work.wait()
            else:
                at_most(None, work.wait)
            self._busy = False
        except RuntimeError as error:
            raise PeerError(f"{self.names[peer]} has died, or did not answer {env.waited()}") from error

    def _in_buckets(self, tensors: Sequence[Tensor], limit: int, call: Callable[[Tensor], Tensor]) -> list[Tensor]:
        results = list(tensors)
        for members in _buckets(tensors, limit):
            flat = call(torch.cat([tensors[position].detach().reshape(-1) for position in members]))
            for position, piece in zip(members, flat.split([tensors[position].numel() for position in members])):
                results[position] = piece.view(tensors[position].shape)
        return results

    def add_up(self, values: Sequence[Any], scale: float = 1.0, limit: int = BUCKET_BYTES) -> list[Any]:
        """Each value times `scale`, summed over the ranks. Tensors travel in buckets; sparse rows stay sparse."""

        def total(flat: Tensor) -> Tensor:
            return self._reduce_in_place(flat if scale == 1 else flat.mul_(scale))

        dense = iter(self._in_buckets([value for value in values if isinstance(value, Tensor)], limit, total))
        own = [value.merged() for value in values if isinstance(value, SparseRows)]
        gathered = iter(zip(*self.gather_items(own)) if own else ())

        def joined(like: SparseRows) -> SparseRows:
            rows, parts, _ = zip(*next(gathered))
            whole = SparseRows(torch.cat(rows).to(like.rows.device), torch.cat(parts).to(like.rows.device), like.height)
            return each_tensor(lambda value: value * scale, whole.merged())  # type: ignore[no-any-return]

        return [next(dense) if isinstance(value, Tensor) else joined(value) for value in values]

    def broadcast_all(self, tensors: Sequence[Tensor], root: int = 0) -> list[Tensor]:
        """The root's tensors, in buckets."""
        return self._in_buckets(tensors, BUCKET_BYTES, lambda flat: self._broadcast_in_place(flat, root))

    def first_ranks_weights(self, weights: Mapping[str, Tensor]) -> list[Tensor]:
        """Rank 0's values of `weights`, in their order. Every rank raises unless all have those names and shapes."""
        first, *others = self.gather_items({name: describe(value) for name, value in weights.items()})
        for rank, other in enumerate(others, 1):
            agreement.require_same(first, other, self.names[0], self.names[rank])
        values = dict(zip(first, self.broadcast_all([weights[name] for name in first])))
        return [values[name] for name in weights]


_connected: weakref.WeakSet[Group] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A gloo thread that frees its last tensor while Python is shutting down aborts the process."""
    for group in list(_connected):
        group._close()


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class Summed(torch.autograd.Function):
    """The sum over a group. Every rank's loss depends on it, so its gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return group.all_reduce(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.group.all_reduce(gradient), None


_declared: Job | None = None
_worlds: dict[Job, Group] = {}
rings: dict[int, Group] = {}
"""Groups of some ranks, by the `ring_id` of the ops that use them. Any other id means all ranks."""


def declare(described: Job) -> None:
    """Let a role maker or a transpiler, rather than the environment, say who the ranks are."""
    global _declared
    launched = env.from_environment() if env.under_torchrun() else None
    _declared = launched if launched and launched[:2] == described[:2] else described


def current_job() -> Job:
    return _declared or env.from_environment()


def world() -> Group:
    """All the ranks. The first call waits for them."""
    if (current := current_job()) not in _worlds:
        rank, size, endpoints, master = current
        if size > 1 and not master:
            raise ValueError(f"the job has {size} trainers, but PADDLE_TRAINER_ENDPOINTS does not list them")
        if endpoints[:1] == (master,):
            names, own = [f"rank {i} ({item})" for i, item in enumerate(endpoints)], env.address(endpoints[rank])[0]
        else:
            names, own = [f"rank {i}" for i in range(size)], ""
        hosts = rank == 0 and (bool(own) or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True")
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        _worlds[current] = Group.meet(f"world{attempt}", rank, names, master, hosts, own)
    return _worlds[current]


def ring(ring_id: int) -> Group:
    """The group that a collective op names."""
    return rings.get(ring_id) or world()
