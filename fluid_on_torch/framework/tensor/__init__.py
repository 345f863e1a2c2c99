"""The tensor functions that are also methods of every tensor, under Paddle 2's names."""
