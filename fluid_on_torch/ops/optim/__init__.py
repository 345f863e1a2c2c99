"""The optimizers' steps. Each changes a whole group of parameters in place; see `registry.update_op`."""

from fluid_on_torch.ops.optim import adagrad_rmsprop, adam, dgc, loss_scaling, model_average, multi_tensor, sgd_momentum
