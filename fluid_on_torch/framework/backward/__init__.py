"""The backward pass of a Program."""

from fluid_on_torch.framework.backward.append import append_backward, calc_gradient, gradients
