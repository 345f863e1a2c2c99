"""Fully connected layers, embeddings and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import DTypeLike
from fluid_on_torch.framework import Value, default_main_program, emit, mode
from fluid_on_torch.framework.checks import FLOATS, INTEGERS, check_dtype, check_type, check_variable_and_dtype
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["dropout", "embedding", "fc"]


def fc(
    input: Value | Sequence[Value],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Value:
    """act(sum of input @ W, plus b). Each input is flattened from `num_flatten_dims` on and has a W [in, size].

    Args:
        input: A tensor, or a list of them that each get a weight.
        size: The number of output features.
        param_attr: The weight's ParamAttr, or just its name or its initializer.
        bias_attr: The bias's ParamAttr. False leaves the bias out.
        act: The name of an activation to apply to the result, such as "relu".

    Example:
        >>> fluid.layers.fc(fluid.data("x", [None, 3, 4]), 5, act="relu").shape
        (-1, 5)
    """
    helper = LayerHelper("fc", input=input, param_attr=param_attr, bias_attr=bias_attr, act=act, name=name)
    for item in input if isinstance(input, (list, tuple)) else [input]:
        check_type(item, "input", Value, "fc")
    dtype, products = helper.input_dtype(), []
    check_dtype(dtype, "input", FLOATS, "fc")
    for x, attr in helper.iter_inputs_and_params():
        if num_flatten_dims == -1:
            num_flatten_dims = len(x.shape) - 1
        features = x.shape[num_flatten_dims:]
        if min(features, default=1) < 0:
            raise ValueError(f"fc: the sizes from axis {num_flatten_dims} on must be known, got {list(x.shape)}")
        weight = helper.create_parameter(attr, [math.prod(features), size], dtype)
        products.append(helper.emit("mul", X=x, Y=weight, x_num_col_dims=num_flatten_dims, y_num_col_dims=1))
    total = products[0] if len(products) == 1 else helper.emit("sum", X=products)
    return helper.append_activation(helper.append_bias_op(total, dim_start=num_flatten_dims))


def _embed(
    op_type: str,
    ids: Value,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: Any,
    dtype: DTypeLike,
) -> Value:
    helper = LayerHelper("embedding")
    check_variable_and_dtype(
        ids, "input", INTEGERS if dialect.current().embedding_takes_int32 else ("int64",), "embedding"
    )
    check_dtype(dtype, "dtype", FLOATS, "embedding")
    return helper.emit(
        op_type,
        W=helper.create_parameter(param_attr, size, dtype),
        Ids=ids,
        is_sparse=is_sparse,
        is_distributed=is_distributed,
        remote_prefetch=is_sparse and not is_distributed,
        padding_idx=-1 if padding_idx is None else padding_idx + size[0] * (padding_idx < 0),
    )


def embedding(
    input: Value,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: DTypeLike = "float32",
) -> Value:
    """Look up ids [..., 1] in a table of `size` [vocabulary, width], giving [..., width]; zeros at `padding_idx`.

    Args:
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
        is_distributed: Keeps the table on the parameter servers.
        param_attr: The weight's ParamAttr, or just its name or its initializer.

    Example:
        >>> fluid.layers.embedding(fluid.data("ids", [None, 1], "int64"), [100, 8]).shape
        (-1, 8)
    """
    return _embed("lookup_table", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)


def embedding_v2(
    input: Value,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: DTypeLike = "float32",
) -> Value:
    """`fluid.embedding`: look up ids of any shape, giving [*ids.shape, width].

    Args:
        is_sparse: Makes the table's gradient a SelectedRows, so that a step touches only the rows that were used.
        is_distributed: Keeps the table on the parameter servers.
        padding_idx: An id whose row reads as zeros and gets no gradient. A negative one counts from the end.
        param_attr: The weight's ParamAttr, or just its name or its initializer.

    Example:
        >>> fluid.embedding(fluid.data("ids", [None, 20], "int64"), [100, 8]).shape
        (-1, 20, 8)
    """
    return _embed("lookup_table_v2", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype)


def dropout(
    x: Value,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Value:
    """Zero values at random in training. By default nothing is scaled then, and testing multiplies by 1 - p.

    With a seed, its own or the Program's, it drops the same positions on every run.

    Args:
        dropout_prob: The chance that an element is zeroed.
        is_test: Builds the op for inference. `Program.clone(for_test=True)` sets it too.
        seed: Any value but 0 makes the draws repeat, with Paddle's own stream on a CPU.
        dropout_implementation: "downgrade_in_infer", or "upscale_in_train", which divides by 1 - p in training and
            leaves testing alone.

    Example:
        >>> fluid.layers.dropout(fluid.data("x", [None, 4]), 0.1, dropout_implementation="upscale_in_train").shape
        (-1, 4)
    """
    check_variable_and_dtype(x, "x", FLOATS, "dropout")
    if not seed and default_main_program().random_seed:
        seed = default_main_program().random_seed
    if mode.eager or mode.tracer:  # Paddle 1.8 goes by train() and eval() alone here.
        is_test = not mode.training or (is_test and dialect.current().dropout_reads_is_test)
    return emit(
        "dropout",
        name=name,
        X=x,
        dropout_prob=dropout_prob,
        is_test=is_test,
        fix_seed=seed is not None,
        seed=seed or 0,
        dropout_implementation=dropout_implementation,
    )
