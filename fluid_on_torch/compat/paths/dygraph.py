"""Dygraph mode."""

ROWS = {
    "paddle.fluid": ["dygraph.base:enable_dygraph,disable_dygraph"],
    "paddle.fluid.dygraph": ["dygraph.base"],
    "paddle.fluid.dygraph.base": ["dygraph.base"],
}
