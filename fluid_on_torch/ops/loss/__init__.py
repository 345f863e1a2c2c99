"""Losses."""

from fluid_on_torch.ops.loss import class_samplers, cross_entropy, nce_hsigmoid, regression_ranking
