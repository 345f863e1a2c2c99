"""Ops of click-through and recommendation models."""

from fluid_on_torch.ops.ctr import hash, instag_rank_attention, split_merge_ids, tdm_tree_conv
