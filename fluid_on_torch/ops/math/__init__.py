"""Arithmetic, reductions and linear algebra."""

from fluid_on_torch.ops.math import (
    complex_numbers,
    decompositions,
    elementwise,
    linalg,
    matmul,
    reduce,
    scale_cast_clip,
    special,
    spectral,
    statistics,
    sum,
)
