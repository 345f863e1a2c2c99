"""Values and settings: dtypes, places, the dialect, flags, LoD tensors and sparse rows."""
