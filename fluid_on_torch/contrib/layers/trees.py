"""Layers over trees: tree-based convolution, and those of tree-based recommenders (TDM)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from fluid_on_torch import layers
from fluid_on_torch.core.dtypes import DTypeLike, var_type
from fluid_on_torch.framework import Value
from fluid_on_torch.framework.checks import INTEGERS, check_dtype, check_type
from fluid_on_torch.layers.initializers import Constant
from fluid_on_torch.layers.layer_helper import LayerHelper

__all__ = ["tdm_child", "tdm_sampler", "tree_conv"]


def tree_conv(
    nodes_vector: Value,
    edge_set: Value,
    output_size: int,
    num_filters: int = 1,
    max_depth: int = 2,
    act: str | None = "tanh",
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Value:
    """Convolve nodes [batch, n, features] over their subtrees, into [batch, n, output_size, num_filters].

    `edge_set` [batch, m, 2] holds (parent, child), counted from 1 and padded with zeros.
    """
    check_type(nodes_vector, "nodes_vector", Value, "tree_conv")
    check_type(edge_set, "edge_set", Value, "tree_conv")
    helper = LayerHelper("tree_conv", name=name, bias_attr=bias_attr, act=act)
    shape = [nodes_vector.shape[2], 3, output_size, num_filters]
    weight = helper.create_parameter(param_attr, shape, nodes_vector.dtype)
    out = helper.emit("tree_conv", NodesVector=nodes_vector, EdgeSet=edge_set, Filter=weight, max_depth=max_depth)
    return helper.append_activation(helper.append_bias_op(out))


def _table(helper: LayerHelper, attr: Any, shape: list[int], dtype: DTypeLike) -> Value:
    check_dtype(dtype, "the tree", INTEGERS, helper.layer_type)
    table = helper.create_parameter(attr, shape, dtype, default_initializer=Constant(0))
    table.stop_gradient = True
    return table


def tdm_child(
    x: Value, node_nums: int, child_nums: int, param_attr: Any = None, dtype: DTypeLike = "int32"
) -> tuple[Value, Value]:
    """The children of the nodes `x`, and which of them are items. `param_attr` supplies the tree.

    That is a table [node_nums, 3 + child_nums] of (item or 0, layer, parent, children padded with zeros).
    """
    helper = LayerHelper("tdm_child")
    tree = _table(helper, param_attr, [node_nums, 3 + child_nums], dtype)
    attrs = {"child_nums": child_nums, "dtype": var_type(dtype)}
    return helper.emit("tdm_child", outputs=("Child", "LeafMask"), stop_gradient=True, X=x, TreeInfo=tree, **attrs)


def tdm_sampler(
    x: Value,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: Any = None,
    tree_layer_attr: Any = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: DTypeLike = "int32",
    dtype: DTypeLike = "int32",
) -> tuple[Any, ...]:
    """For the items `x`, each layer's ancestor and some other nodes: (nodes, labels, mask).

    Each is [N, samples], or with `output_list` a list of [N, samples, 1] by layer. `tree_travel_attr` supplies every
    item's ancestors, and `tree_layer_attr` the nodes in order of layers.
    """
    helper = LayerHelper("tdm_sampler")
    check_dtype(dtype, "dtype", INTEGERS, "tdm_sampler")
    counts, sizes = list(neg_samples_num_list), list(layer_node_num_list)
    if len(counts) != len(sizes) or any(count >= size for count, size in zip(counts, sizes)):
        raise ValueError(f"tdm_sampler: each layer needs fewer negative samples than nodes, got {counts} and {sizes}")
    if leaf_node_num is None or leaf_node_num >= sum(sizes):
        raise AssertionError(f"tdm_sampler: leaf_node_num must be below the {sum(sizes)} nodes, got {leaf_node_num}")
    results = helper.emit(
        "tdm_sampler",
        outputs=("Out", "Labels", "Mask"),
        stop_gradient=True,
        X=x,
        Travel=_table(helper, tree_travel_attr, [leaf_node_num, len(sizes)], tree_dtype),
        Layer=_table(helper, tree_layer_attr, [sum(sizes), 1], tree_dtype),
        neg_samples_num_list=counts,
        output_positive=output_positive,
        layer_offset_lod=list(accumulate(sizes, initial=0)),
        seed=seed,
        dtype=var_type(dtype),
    )

    def columns(whole: Value, start: int, end: int) -> Value:
        part = layers.reshape(layers.slice(whole, [1], [start], [end]), [-1, end - start, 1])
        part.stop_gradient = True
        return part

    spans = pairwise(accumulate((count + bool(output_positive) for count in counts), initial=0))
    if not output_list:
        return results
    return tuple(map(list, zip(*([columns(whole, *span) for whole in results] for span in spans))))
