"""Automatic sparsity (ASP): in each group of m weights, n are zero and stay so."""

from fluid_on_torch.contrib.sparsity.masks import *
from fluid_on_torch.contrib.sparsity.pruning import *
