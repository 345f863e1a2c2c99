"""How an op is declared: the registry, attribute types and shape rules. Kernels import their tools from here."""

from fluid_on_torch.core.values import LoD, Ragged, SparseRows, TensorArray
from fluid_on_torch.ops.schema.attributes import Bools, Floats, Ints, Long, Longs, Strings
from fluid_on_torch.ops.schema.registry import op, rows, update_op
from fluid_on_torch.ops.schema.shapes import Meta, Shape, agree, axis_of, broadcast, like, product, unchanged
