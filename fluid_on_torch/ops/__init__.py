"""One pure torch kernel per Paddle op type, a file per family. Nothing here knows a Program."""

from fluid_on_torch.core.values import LoD, Ragged, SparseRows, TensorArray
from fluid_on_torch.ops.attributes import Bools, Floats, Ints, Long, Longs, Strings
from fluid_on_torch.ops.registry import op, rows, update_op
from fluid_on_torch.ops.shapes import Meta, Shape, agree, axis_of, broadcast, like, product, unchanged
