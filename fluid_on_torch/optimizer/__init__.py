"""Optimizers and gradient clipping."""

from fluid_on_torch.optimizer.adagrad_rmsprop import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    DecayedAdagradOptimizer,
    FtrlOptimizer,
    RMSPropOptimizer,
)
from fluid_on_torch.optimizer.adam import AdamaxOptimizer, AdamOptimizer, LambOptimizer
from fluid_on_torch.optimizer.averages import ExponentialMovingAverage, ModelAverage
from fluid_on_torch.optimizer.base import Optimizer
from fluid_on_torch.optimizer.dgc import DGCMomentumOptimizer
from fluid_on_torch.optimizer.pipeline import PipelineOptimizer
from fluid_on_torch.optimizer.sgd_momentum import (
    DpsgdOptimizer,
    LarsMomentumOptimizer,
    MomentumOptimizer,
    SGDOptimizer,
)
from fluid_on_torch.optimizer.wrappers import LookaheadOptimizer, RecomputeOptimizer

SGD, Momentum, LarsMomentum, Dpsgd = SGDOptimizer, MomentumOptimizer, LarsMomentumOptimizer, DpsgdOptimizer
Adam, Adamax, Lamb = AdamOptimizer, AdamaxOptimizer, LambOptimizer
Adagrad, DecayedAdagrad, Adadelta = AdagradOptimizer, DecayedAdagradOptimizer, AdadeltaOptimizer
RMSProp, Ftrl = RMSPropOptimizer, FtrlOptimizer
