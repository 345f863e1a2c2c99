"""The ops by which trainers use parameter servers, and the op that is one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core.comm import ps_client
from fluid_on_torch.ops.ctr.split_merge_ids import split_rows
from fluid_on_torch.ops.schema import Ints, Long, Longs, Ragged, SparseRows, Strings, op
from fluid_on_torch.ops.schema.shapes import unchanged

_EFFECT: dict[str, Any] = {"effect": True, "shape": unchanged, "lod": None, "grad": False}
_REMOTE = _EFFECT | {"reaches": "peers"}
GEO_SUFFIX = "@GEO"
"""Marks a geo trainer's copy of a parameter as the servers last gave it."""


def ask_each(trainer: int, requests: Iterable[tuple[str, ps_client.Request]]) -> list[Any]:
    """The answers to (endpoint, request) pairs, in their order, from one exchange with each server."""
    requests, batches = list(requests), defaultdict(list)
    for endpoint, request in requests:
        batches[endpoint].append(request)
    answers = {endpoint: iter(items) for endpoint, items in ps_client.client(trainer).ask(batches).items()}
    return [next(answers[endpoint]) for endpoint, _ in requests]


@op("send", **_REMOTE, ignore=("num", "merge_add", "use_send_handler"))
def send(
    X: list[Any],
    *,
    trainer_id: int = 0,
    epmap: Strings = ("127.0.0.1:6164",),
    sections: Longs = (),
    send_varnames: Strings = (),
    deferred: bool = False,
    operator: Any,
) -> list[Any]:
    """Give each server its gradient: an item of X, or some `sections` of rows of the only one.

    With `deferred` they travel with the next request that needs an answer.
    """
    client, values = ps_client.client(trainer_id), [x.merged() if isinstance(x, SparseRows) else x for x in X]
    values = split_rows(values[0], sections) if sections else values
    for endpoint, name, value in zip(epmap, send_varnames or operator.input("X"), values, strict=True):
        client.post(endpoint, "gradient", name, value)
    if not deferred:
        client.ask({})
    return [None] * len(operator._outputs.get("Out", ()))


@op("send_barrier", **_REMOTE, may_be_unset=("X",), ignore=("half_async",))
def send_barrier(
    X: list[Any],
    *,
    trainer_id: int = 0,
    endpoints: Strings = ("127.0.0.1:6164",),
    deferred: bool = False,
    operator: Any,
) -> list[Any]:
    """End this trainer's step. A synchronous server answers nothing more until it has made the step's update."""
    for endpoint in endpoints:
        ps_client.client(trainer_id).post(endpoint, "barrier")
    if not deferred:
        ps_client.client(trainer_id).ask({})
    return [None] * len(operator._outputs.get("Out", ()))


@op("fetch_barrier", **_REMOTE, may_be_unset=("X",))
def fetch_barrier(
    X: list[Any] | None = None, *, trainer_id: int = 0, endpoints: Strings = ("127.0.0.1:6164",), operator: Any
) -> list[Any]:
    """Make sure that every server has been reached. No update can start before this trainer's next `send_barrier`."""
    client = ps_client.client(trainer_id)
    client.ask({endpoint: [] for endpoint in endpoints if endpoint not in client.links})
    return [None] * len(operator._outputs.get("Out", ()))


@op("recv", **_REMOTE, may_be_unset=("X",), ignore=("with_barrier",), only={"do_not_run": 0})
def recv(
    X: list[Any],
    *,
    epmap: Strings = (),
    trainer_id: int = 0,
    varnames: Strings = (),
    recv_varnames: Strings = (),
    ahead_endpoints: Strings = (),
    ahead_varnames: Strings = (),
    device: torch.device,
    operator: Any,
) -> list[Tensor]:
    """A value from each server of `epmap`; with `recv_varnames`, their rows as one value.

    What the `ahead` lists name comes in the same exchange, and waits for the recv ops that follow.
    """
    fetched = ps_client.client(trainer_id).fetched
    keys = list(zip(epmap, recv_varnames or varnames or operator.output("Out"), strict=True))
    if ahead_varnames or not all(key in fetched for key in keys):
        asked = list(dict.fromkeys([*keys, *zip(ahead_endpoints, ahead_varnames)]))
        fetched.update(zip(asked, ask_each(trainer_id, ((endpoint, ("get", name)) for endpoint, name in asked))))
    values = [fetched.pop(key).to(device) for key in keys]
    return [torch.cat(values)] if recv_varnames else values


def _look_up(
    ids: Sequence[Ragged], column: bool, padding: int | None, find: Callable[[Tensor], Tensor]
) -> list[Ragged]:
    """The rows at each of `ids`. `find` gives those of the distinct ids, which it gets in ascending order."""
    distinct, positions = torch.cat([item.data.flatten() for item in ids]).long().unique(return_inverse=True)
    real = torch.ones_like(distinct, dtype=torch.bool) if padding is None else distinct != padding
    found = find(distinct[real].cpu()).to(distinct.device)
    rows = found.new_zeros(len(distinct), found.shape[1]).index_put_((real,), found)[positions]
    return [
        Ragged(own.view(*(data.shape[:-1] if column else data.shape), found.shape[1]), lod)
        for (data, lod), own in zip(ids, rows.split([item.data.numel() for item in ids]))
    ]


@op("distributed_lookup_table", outputs="Outputs", **_REMOTE, may_be_unset=("W",), ignore=("dtype",))
def distributed_lookup_table(
    Ids: list[Ragged],
    W: Any = None,
    *,
    table_names: Strings = ("",),
    height_sections: Longs = (),
    endpoints: Strings = ("127.0.0.1:6164",),
    trainer_id: int = 0,
    lookup_table_version: str = "lookup_table",
    padding_idx: Long = -1,
) -> list[Ragged]:
    """`lookup_table` for each of Ids, in a table whose runs of `height_sections` rows are on servers."""

    def find(ids: Tensor) -> Tensor:
        if len(outside := ids[(ids < 0) | (ids >= sum(height_sections))]):
            raise ValueError(f"every id must lie in [0, {sum(height_sections)}), the table's rows, got {outside[0]}")
        shares = [
            ids[(ids >= start) & (ids < end)] - start for start, end in pairwise([0, *accumulate(height_sections)])
        ]
        requests = [("rows", name, share) for name, share in zip(table_names, shares)]
        return torch.cat(ask_each(trainer_id, zip(endpoints, requests)))

    return _look_up(Ids, lookup_table_version == "lookup_table", None if padding_idx == -1 else padding_idx, find)


@op("pull_keyed_rows", outputs="Outputs", **_REMOTE)
def pull_keyed_rows(
    Ids: list[Ragged], *, table: str, endpoints: Strings, trainer_id: int = 0, column: bool = True, padding: Long = 0
) -> list[Ragged]:
    """The rows of any keys. A key lives on the server whose index is its remainder by their number."""

    def find(keys: Tensor) -> Tensor:
        homes = keys % len(endpoints)
        requests = [("table", table, "pull", keys[homes == index]) for index in range(len(endpoints))]
        return torch.cat(ask_each(trainer_id, zip(endpoints, requests)))[homes.argsort(stable=True).argsort()]

    return _look_up(Ids, column, padding, find)


@op("push_keyed_rows", outputs=(), **_REMOTE)
def push_keyed_rows(
    X: Any, Ids: list[Ragged], *, table: str, endpoints: Strings, trainer_id: int = 0, padding: Long = 0, scaled: bool
) -> None:
    """Queue the sparse gradient X of a keyed table. `scaled` undoes the loss's mean over the batch."""
    keys, gradients, _ = X.merged()
    used = torch.cat([item.data.flatten() for item in Ids]).long()
    uses = torch.bincount(torch.searchsorted(keys, used[torch.isin(used, keys)]), minlength=len(keys)).float()
    samples = len(Ids[0].lod[0]) - 1 if Ids[0].lod else len(Ids[0].data)
    for index, endpoint in enumerate(endpoints):
        own = (keys % len(endpoints) == index) & (keys != padding)
        arguments = keys[own], gradients[own], uses[own], samples if scaled else 1
        ps_client.client(trainer_id).post(endpoint, "table", table, "push", *arguments)


@op("geo_sync", outputs=(), **_REMOTE)
def geo_sync(
    X: list[Tensor],
    *,
    period: int,
    trainers: int,
    trainer_id: int = 0,
    owners: Ints,
    epmap: Strings,
    varnames: Strings,
    starts: Longs,
    sections: Longs,
    scope: Any,
    operator: Any,
) -> None:
    """Every `period` steps, give the servers this trainer's share of how X has changed, and take their values.

    Each list has an item for each piece: `sections` rows of X[`owners`] from `starts`. Only rows that changed move.
    """
    counter = scope.persistent(f"@STEPS{GEO_SUFFIX}")
    counter.set_int((counter.get_int() or 0) + 1)
    if counter.get_int() % period:
        return
    names, pieces, requests = operator.input("X"), [], []
    for owner, name, start, height in zip(owners, varnames, starts, sections):
        new, old = (torch.atleast_1d(scope.value(names[owner] + end))[start:][:height] for end in ("", GEO_SUFFIX))
        rows = (new != old).reshape(height, -1).any(1).nonzero().flatten()
        pieces.append((new, old))
        requests.append(("change", name, rows, (new[rows] - old[rows]) / trainers))
    for copies, (rows, values) in zip(pieces, ask_each(trainer_id, zip(epmap, requests))):
        for copy in copies:
            copy.index_copy_(0, rows.to(copy.device), values.to(copy.device))


@op("lookup_sparse_table", **_EFFECT, may_be_unset=("W",), ignore=("padding_idx",))
def lookup_sparse_table(
    W: Any, Ids: Tensor, *, auto_grown_table: bool = True, is_test: bool = False, scope: Any, operator: Any
) -> Tensor:
    """The rows of the SelectedRows W at Ids. A new id takes the next free row, or with `is_test` gives zeros."""
    table = scope.find_var(operator.input("W")[0]).get_selected_rows()
    values, positions = table.get_tensor().data, {key: position for position, key in enumerate(table.rows())}
    ids = Ids.flatten().tolist()
    if not is_test:
        fresh = [key for key in dict.fromkeys(ids) if key not in positions]
        if fresh and (not auto_grown_table or len(positions) + len(fresh) > len(values)):
            raise ValueError(f"the table has no row for the id {fresh[-1]}, and can't grow past {len(positions)} rows")
        positions |= {key: position for position, key in enumerate(fresh, len(positions))}
        table.set_rows(list(positions))
    found = torch.tensor([positions.get(key, -1) for key in ids], dtype=torch.int64, device=values.device)
    return values[found].masked_fill(found[:, None] < 0, 0)  # type: ignore[no-any-return]
