"""Ops over trees: tree-based convolution, and the look-ups and samples of tree-based recommenders (TDM)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor

from fluid_on_torch.core import departures
from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.ops.loss import class_samplers
from fluid_on_torch.ops.schema import Ints, Meta, Shape, agree, op
from fluid_on_torch.ops.utils.segments import check_range, host_integers


def _family(edges: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in use, each node's parent (or -1), and its place among its siblings from 0 to 1.

    Nodes are numbered through the batch, `width` to a tree. A tree's edges end at the first that has a 0.
    """
    used = np.logical_and.accumulate((edges != 0).all(2), 1)
    if used.any() and (edges[used].min() < 1 or max(edges[used].max(), used.sum(1).max() + 1) > width):
        raise ValueError(f"the edges must form a tree over the nodes 1 to {width}")
    parents, children = (edges - 1 + width * np.arange(len(edges))[:, None, None])[used].T
    if len(np.unique(children)) < len(children):
        raise ValueError("the edges must form a tree, but a node has two parents")
    order = parents.argsort(kind="stable")
    parents, children = parents[order], children[order]
    first, last = parents.searchsorted(parents), parents.searchsorted(parents, "right") - 1
    parent_of, place = np.full(len(edges) * width, -1), np.zeros(len(edges) * width)
    parent_of[children] = parents
    place[children] = np.where(first == last, 0.5, (np.arange(len(parents)) - first) / np.maximum(last - first, 1))
    return np.flatnonzero(np.arange(width) <= used.sum(1)[:, None]), parent_of, place


def _tree_conv_shape(NodesVector: Meta, EdgeSet: Meta, Filter: Meta) -> Shape:
    nodes, edges, weight = NodesVector.shape, EdgeSet.shape, Filter.shape
    if len(nodes) != 3 or not agree(edges, (nodes[0], -1, 2)) or not agree(weight, (nodes[2], 3, -1, -1)):
        expected = "nodes [batch, n, features], edges [batch, m, 2] and a filter [features, 3, size, filters]"
        raise ValueError(f"expected {expected}, got {list(nodes)}, {list(edges)} and {list(weight)}")
    return (*nodes[:2], *weight[2:])


@op("tree_conv", shape=_tree_conv_shape, lod=None, grad=("NodesVector", "Filter"))
def tree_conv(NodesVector: Tensor, EdgeSet: Tensor, Filter: Tensor, *, max_depth: int = 2) -> Tensor:
    """TBCNN: each node sums `max_depth` levels of its subtree, through a left, a right and a top filter."""
    shape = _tree_conv_shape(Meta(NodesVector.shape), Meta(EdgeSet.shape), Meta(Filter.shape))
    if NodesVector.requires_grad or Filter.requires_grad:
        departures.meet("tree_conv_gradient")
    nodes, parent_of, place = _family(host_integers(EdgeSet).reshape(EdgeSet.shape), shape[1])
    features, roots = NodesVector.flatten(0, 1), nodes
    patches = features.new_zeros(*features.shape, 3)
    for level in range(max_depth):
        depth = level / max_depth
        left = depth * place[nodes]
        shares = torch.from_numpy(np.stack([left, depth * (1 - left), np.full_like(left, 1 - depth)], 1)).to(features)
        sources, targets = torch.from_numpy(np.stack([nodes, roots])).to(features.device)
        patches = patches.index_add(0, targets, features[sources, :, None] * shares[:, None])
        roots = parent_of[roots]
        nodes, roots = nodes[roots >= 0], roots[roots >= 0]
    return (patches.flatten(1) @ Filter.flatten(2).flatten(0, 1)).reshape(shape)


def _children_shape(X: Meta, child_nums: int, dtype: int) -> dict[str, Meta]:
    return dict.fromkeys(("Child", "LeafMask"), Meta((*X.shape, child_nums), TORCH[dtype]))


@op("tdm_child", outputs=("Child", "LeafMask"), shape=_children_shape, lod={"Child": "X", "LeafMask": "X"}, grad=False)
def tdm_child(X: Tensor, TreeInfo: Tensor, *, child_nums: int, dtype: int = 2) -> tuple[Tensor, Tensor]:
    """Each node's children, and which of them are items. A row of TreeInfo is (item, layer, parent, children...)."""
    check_range(X, len(TreeInfo), "X")
    children = TreeInfo[X.long()][..., 3 : 3 + child_nums].long()
    has_children = (X[..., None] != 0) & (children[..., :1] != 0)
    children = children * has_children
    check_range(children, len(TreeInfo), "the children in TreeInfo")
    return children.to(TORCH[dtype]), (has_children & (TreeInfo[children, 0] != 0)).to(TORCH[dtype])


def _draws(choices: Sequence[int], seed: int) -> Iterator[int]:
    """Uniform draws from `choices`, without end."""
    made = 0
    while True:
        more = class_samplers.uniform(len(choices), 2 * made + 256, seed, torch.device("cpu"))[made:].tolist()
        made += len(more)
        yield from (choices[index] for index in more)


def _distinct(draws: Iterator[int], excluded: int) -> Iterator[int]:
    seen = {excluded}
    for draw in draws:
        if draw not in seen:
            seen.add(draw)
            yield draw


_SAMPLES = ("Out", "Labels", "Mask")


def _samples_shape(X: Meta, output_positive: bool, neg_samples_num_list: Ints, dtype: int) -> dict[str, Meta]:
    width = sum(count + output_positive for count in neg_samples_num_list)
    return dict.fromkeys(_SAMPLES, Meta((X.shape[0], width), TORCH[dtype]))


@op("tdm_sampler", outputs=("Out", "Labels?", "Mask"), shape=_samples_shape, lod=None, grad=False)
def tdm_sampler(
    X: Tensor,
    Travel: Tensor,
    Layer: Tensor,
    *,
    output_positive: bool = True,
    neg_samples_num_list: Ints = (),
    layer_offset_lod: Ints = (),
    seed: int = 0,
    dtype: int = 2,
) -> tuple[Tensor, Tensor, Tensor]:
    """Layer by layer, each item's ancestor (from Travel) and then other nodes of that layer. Mask is 0 for padding."""
    check_range(X, len(Travel), "X")
    paths = Travel.reshape(-1, len(neg_samples_num_list))[X.reshape(-1).long()].T.tolist()
    nodes, skipped, blocks = host_integers(Layer), int(not output_positive), []
    for count, (start, end), ancestors in zip(neg_samples_num_list, pairwise(layer_offset_lod), paths):
        if count >= (size := len(np.unique(nodes[start:end]))):
            raise ValueError(f"a layer of {size} different nodes can't give {count} negative samples")
        draws = _draws(nodes[start:end].tolist(), seed)
        rows = [[node, *islice(_distinct(draws, node), count)] if node else [0] * (count + 1) for node in ancestors]
        samples = np.array(rows, np.int64).reshape(-1, count + 1)
        mask = np.broadcast_to(samples[:, :1] != 0, samples.shape)
        blocks.append(np.stack([samples, mask & (np.arange(count + 1) == 0), mask])[..., skipped:])
    out, labels, masks = torch.from_numpy(np.concatenate(blocks, 2)).to(X.device, TORCH[dtype])
    return out, labels, masks
