"""The optimizers' steps. Each changes a whole group of parameters in place; see `registry.update_op`."""
