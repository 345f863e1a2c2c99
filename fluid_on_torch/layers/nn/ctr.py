"""Odd layers of click and matching models, and `get_places`."""

from __future__ import annotations

from fluid_on_torch.framework import Value, emit
from fluid_on_torch.framework.checks import FLOATS_32_64, INTEGERS, check_type, check_variable_and_dtype
from fluid_on_torch.layers.declared import declared_with_dtype

__all__ = ["filter_by_instag", "hash", "similarity_focus"]


def hash(input: Value, hash_size: int, num_hash: int = 1, name: str | None = None) -> Value:
    """`num_hash` hashes in [0, hash_size) of each row of ids [N, width], as [N, num_hash, 1]."""
    check_variable_and_dtype(input, "input", INTEGERS, "hash")
    check_type(hash_size, "hash_size", int, "hash")
    check_type(num_hash, "num_hash", int, "hash")
    return emit("hash", name=name, stop_gradient=True, X=input, num_hash=num_hash, mod_by=hash_size)


def filter_by_instag(
    ins: Value, ins_tag: Value, filter_tag: Value, is_lod: bool, out_val_if_empty: int = 0
) -> list[Value]:
    """The sequences of `ins`, or its rows, that have one of the tags in `filter_tag`, and a weight of 1 for each.

    If none has, the result is one row of `out_val_if_empty`, with the weight 0.

    Args:
        is_lod: Whether the instances are sequences, and not rows.
    """
    filtered = emit(
        "filter_by_instag",
        outputs=("Out", "LossWeight"),
        Ins=ins,
        Ins_tag=ins_tag,
        Filter_tag=filter_tag,
        is_lod=is_lod,
        out_val_if_empty=out_val_if_empty,
    )
    return [filtered[0], declared_with_dtype(filtered[1], "float64")]


def similarity_focus(input: Value, axis: int, indexes: list[int], name: str | None = None) -> Value:
    """A mask like `input` [N, A, B, C] of the best matches, one to a row and a column, in its slices at `indexes`."""
    check_variable_and_dtype(input, "input", FLOATS_32_64, "similarity_focus")
    check_type(axis, "axis", int, "similarity_focus")
    check_type(indexes, "indexes", list, "similarity_focus")
    if axis not in (1, 2, 3) or not indexes:
        raise ValueError(f"similarity_focus: axis must be 1, 2 or 3, with some indexes; got {axis} and {indexes}")
    return emit("similarity_focus", name=name, X=input, axis=axis, indexes=indexes)


def get_places(device_count: int | None = None, device_type: str | None = None) -> Value:
    """A variable that lists the devices. No op reads it any more: use `cpu_places` or `cuda_places`."""
    return emit("get_places", device_count=device_count, device_type=device_type)
