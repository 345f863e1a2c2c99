"""Inputs, initializers and the helpers for nests."""

ROWS = {
    "paddle.fluid": ["layers.tensor.variables:checked_data as data", "layers.tensor.search_sort:one_hot_v2 as one_hot"],
    "paddle.fluid.input": ["layers.tensor.search_sort:one_hot_v2 as one_hot"],
    "paddle.fluid.data": ["layers.tensor.variables:checked_data as data"],
    "paddle.fluid.initializer": ["layers.initializers"],
    "paddle.fluid.layers.utils": ["layers.utils"],
}
