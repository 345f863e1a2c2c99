"""Layers of click-through models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, emit, mode, unique_name
from fluid_on_torch.framework.checks import NUMBERS, check_type, check_variable_and_dtype
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = [
    "ctr_metric_bundle",
    "partial_concat",
    "partial_sum",
    "rank_attention",
    "search_pyramid_hash",
    "shuffle_batch",
]


def _partial(op_type: str, input: Any, start_index: int, length: int) -> Value:
    matrices = list(input) if isinstance(input, (list, tuple)) else [input]
    for matrix in matrices:
        check_variable_and_dtype(matrix, "input", NUMBERS, op_type)
    check_type(start_index, "start_index", int, op_type)
    check_type(length, "length", int, op_type)
    return emit(op_type, X=matrices, start_index=start_index, length=length)


def partial_concat(input: Sequence[Value], start_index: int = 0, length: int = -1) -> Value:
    """The same `length` columns of each matrix, side by side. -1 takes the rest."""
    return _partial("partial_concat", input, start_index, length)


def partial_sum(input: Sequence[Value], start_index: int = 0, length: int = -1) -> Value:
    """The sum of the same `length` columns of each matrix. -1 takes the rest."""
    return _partial("partial_sum", input, start_index, length)


def shuffle_batch(x: Value, seed: int | Value | None = None) -> Value:
    """The rows of `x` [..., width] in another order on every run. The default seed is the program's, if any."""
    helper = LayerHelper("shuffle_batch")
    if seed is None:
        seed = helper.main_program.random_seed or int(np.random.randint(-(2**16), 2**16 - 1))
    if isinstance(seed, Value):
        return helper.emit("shuffle_batch", X=x, Seed=seed, into={"SeedOut": seed})
    name = unique_name.generate("shuffle_batch_seed")
    state = None if mode.eager else helper.create_variable(name=name, shape=[1], dtype="int64", persistable=True)
    return helper.emit("shuffle_batch", X=x, Seed=state, startup_seed=seed, into={"SeedOut": state})


def rank_attention(
    input: Value, rank_offset: Value, rank_param_shape: Sequence[int], rank_param_attr: Any, max_rank: int = 3
) -> Value:
    """Attention among the instances [N, features] that were shown together, with a matrix for each pair of ranks."""
    if rank_param_shape[0] != (rows := input.shape[1] * max_rank**2):
        raise AssertionError(f"rank_attention: the parameter must have {rows} rows, got {list(rank_param_shape)}")
    helper = LayerHelper("rank_attention")
    weight = helper.create_parameter(rank_param_attr, rank_param_shape, input.dtype)
    return helper.emit("rank_attention", X=input, RankOffset=rank_offset, RankParam=weight, MaxRank=max_rank)


def search_pyramid_hash(
    input: Value,
    num_emb: int,
    space_len: int,
    pyramid_layer: int,
    rand_len: int,
    drop_out_percent: float,
    is_training: bool,
    use_filter: bool,
    white_list_len: int,
    black_list_len: int,
    seed: int,
    lr: float,
    param_attr: Any = None,
    param_attr_wl: Any = None,
    param_attr_bl: Any = None,
    name: str | None = None,
    distribute_update_vars: list[str] | None = None,
    dtype: DTypeLike = "float32",
) -> Value:
    """A hashed embedding [num_emb] for each n-gram, up to `pyramid_layer` long, of the id sequences `input`.

    Paddle updates the table inside its gradient op, and only if `input` takes a gradient. That is not supported.
    """
    if is_training and lr and not input.stop_gradient:
        raise NotImplementedError(
            "search_pyramid_hash can't train its table: pass lr=0, or set input.stop_gradient, to keep the table fixed"
        )
    known = [attr.name for attr in (param_attr, param_attr_wl, param_attr_bl) if attr]
    if unknown := [key for key in distribute_update_vars or () if key not in known]:
        raise ValueError(f"search_pyramid_hash: distribute_update_vars names {unknown}, but its parameters are {known}")
    helper = LayerHelper("search_pyramid_hash", name=name)

    def table(attr: Any, rows: int) -> Value:
        parameter = helper.create_parameter(attr, [rows, 1], dtype)
        parameter.stop_gradient = True
        return parameter

    return helper.emit(
        "pyramid_hash",
        X=input,
        W=table(param_attr, space_len + rand_len),
        WhiteList=table(param_attr_wl, white_list_len) if white_list_len > 0 else None,
        BlackList=table(param_attr_bl, black_list_len) if black_list_len >= 0 else None,
        num_emb=num_emb,
        space_len=space_len,
        pyramid_layer=pyramid_layer,
        rand_len=rand_len,
        drop_out_percent=float(drop_out_percent),
        is_training=int(is_training),
        use_filter=use_filter,
        white_list_len=white_list_len,
        black_list_len=black_list_len,
        seed=seed,
        lr=float(lr),
        distribute_update_vars=",".join(distribute_update_vars or ()),
    )


def ctr_metric_bundle(input: Value, label: Value) -> tuple[Value, ...]:
    """Persistable sums over all the batches, for predictions and labels [N, 1].

    In order: squared errors, absolute errors, predictions, their sigmoids, labels, and instances.
    """
    if input.shape != label.shape:
        raise AssertionError(f"ctr_metric_bundle: the shapes {list(input.shape)} and {list(label.shape)} must be equal")
    helper = LayerHelper("ctr_metric_bundle")
    absolute, squared, *others = (helper.create_global_variable(True, dtype="float32", shape=[1]) for _ in range(6))
    for _ in range(9):  # Paddle's temporaries use up these names, and later persistable variables are named after them.
        unique_name.generate("_generated_var")
    error, totals = input - label, (squared, absolute, *others)
    ones = layers.fill_constant_batch_size_like(label, [-1, 1], "float32", 1.0)
    for total, x in zip(totals, (layers.square(error), layers.abs(error), input, layers.sigmoid(input), label, ones)):
        helper.set_variable_initializer(total, Constant(0.0))
        helper.emit("elementwise_add", X=total, Y=layers.reduce_sum(x), into={"Out": total})
    return totals
