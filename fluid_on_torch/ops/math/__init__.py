"""Arithmetic, reductions and linear algebra."""

from fluid_on_torch.ops.math import elementwise, linalg, matmul, reduce, scale_cast_clip, sum
