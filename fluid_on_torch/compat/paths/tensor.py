"""Inputs, initializers and the helpers for nests."""

ROWS = {
    "paddle.fluid": ["layers.variables:checked_data as data", "layers.searching:one_hot_v2 as one_hot"],
    "paddle.fluid.input": ["layers.searching:one_hot_v2 as one_hot"],
    "paddle.fluid.data": ["layers.variables:checked_data as data"],
    "paddle.fluid.initializer": ["layers.initializers"],
    "paddle.fluid.layers.utils": ["layers.utils"],
}
