"""Programs, variables, the eager tensor, and the backward pass."""
