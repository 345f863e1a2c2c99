"""Loops, branches, tensor arrays and beam search."""

from fluid_on_torch.ops.control_flow import beam_search, block_ops, get_places, lod_rank_table, tensor_array
