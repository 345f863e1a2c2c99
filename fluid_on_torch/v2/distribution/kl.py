"""The Kullback-Leibler divergence, by the pair of classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluid_on_torch.framework import Value
from fluid_on_torch.v2.distribution.base import Distribution, ExponentialFamily
from fluid_on_torch.v2.distribution.continuous import Cauchy, Laplace, LogNormal, Normal, Uniform
from fluid_on_torch.v2.distribution.discrete import Bernoulli, Categorical, Geometric
from fluid_on_torch.v2.distribution.simplex import Beta, Dirichlet

__all__ = ["kl_divergence", "register_kl"]

Rule = Callable[[Any, Any], Value]


def _by_method(p: Distribution, q: Distribution) -> Value:
    return p.kl_divergence(q)


def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Value:
    if type(p) is not type(q):
        raise NotImplementedError(f"there is no kl_divergence of {type(p).__name__} from {type(q).__name__}")
    return q._log_normalizer(*q._natural_parameters) - p._tangent(q._natural_parameters)


_WITH_METHOD = (Bernoulli, Beta, Categorical, Cauchy, Dirichlet, Geometric, Laplace, LogNormal, Normal, Uniform)
_rules: dict[tuple[type, type], Rule] = {(kind, kind): _by_method for kind in _WITH_METHOD}
_rules[ExponentialFamily, ExponentialFamily] = _bregman


def register_kl(cls_p: type, cls_q: type) -> Callable[[Rule], Rule]:
    """A decorator that makes a function of (p, q) the divergence for two classes and their subclasses."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise TypeError(f"register_kl takes subclasses of Distribution, got {cls_p} and {cls_q}")

    def decorate(rule: Rule) -> Rule:
        _rules[cls_p, cls_q] = rule
        return rule

    return decorate


def kl_divergence(p: Distribution, q: Distribution) -> Value:
    """The mean of p.log_prob - q.log_prob over p, by the rule for the nearest classes."""
    for pair in ((first, second) for first in type(p).__mro__ for second in type(q).__mro__):
        if pair in _rules:
            return _rules[pair](p, q)
    raise NotImplementedError(f"there is no kl_divergence of {type(p).__name__} from {type(q).__name__}")
