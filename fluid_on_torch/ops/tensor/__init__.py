"""Creating, reshaping, slicing, gathering and sorting tensors."""

from fluid_on_torch.ops.tensor import (
    concat_split,
    creation,
    diagonals,
    gather_scatter,
    pad,
    random,
    reshape,
    sampling,
    search_sort,
    slice,
)
