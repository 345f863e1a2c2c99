"""Creating, reshaping, slicing, gathering and sorting tensors."""

from fluid_on_torch.ops.tensor import concat_split, creation, gather_scatter, pad, random, reshape, search_sort, slice
