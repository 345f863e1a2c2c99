"""The script's rules as a torch optimizer: its class, its groups, and the names of its state."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.port.exporting import naming
from fluid_on_torch.port.project import optimizers
from fluid_on_torch.port.project.recipe import Rule

_OWN: dict[str, type[optimizers.Stepwise]] = {
    **{"rmsprop": optimizers.RMSProp, "decayed_adagrad": optimizers.DecayedAdagrad, "adadelta": optimizers.Adadelta},
    **{"adamax": optimizers.Adamax, "lamb": optimizers.Lamb, "lars_momentum": optimizers.LarsMomentum},
    "ftrl": optimizers.Ftrl,
}
_UNUSED = ("multi_precision", "use_global_beta_pow", "lazy_mode", "coeff", "lr_ratio", "with_decay")
_TORCH_STATE = {"Velocity": "momentum_buffer", "Moment1": "exp_avg", "Moment2": "exp_avg_sq", "Moment": "sum"}


class Plan(NamedTuple):
    """The optimizer, which is the name of one in `torch.optim` or a class of ours, and each parameter's settings."""

    optimizer: Any
    settings: dict[str, dict[str, Any]]
    """By fluid's names. `lr` is a factor, and `l1_decay` and `l2_decay` are for `train_step` to add."""
    state: dict[str, str]
    """The key in the optimizer's state for each of the op's slots."""
    moves_epsilon: bool


def attribute(rule: Rule, name: str) -> Any:
    """A setting of the rule, or its op's default."""
    declared = registry.lookup(rule.type).attributes.get(name)
    return rule.settings.get(name, declared.default if declared else None)


def is_ahead(rule: Rule) -> bool:
    """Paddle's Adam corrects the bias of a sparse gradient's moments as if it were a step further."""
    return rule.type in ("adam", "adamw") and rule.is_sparse and not attribute(rule, "use_global_beta_pow")


def _decoupled(rule: Rule) -> float:
    own = attribute(rule, "coeff") if rule.type == "adamw" and attribute(rule, "with_decay") else 0.0
    return own + (rule.decoupled / rule.factor if rule.decoupled else 0.0)


def _for_torch(rule: Rule, is_decoupled: bool, initial: float) -> dict[str, Any]:
    if rule.type == "sgd":
        return {"weight_decay": rule.l2 + _decoupled(rule)}
    if rule.type == "momentum":
        if attribute(rule, "rescale_grad") != 1:
            raise UnsupportedError("Momentum's rescale_grad can't be ported: scale the loss instead")
        nesterov = {"nesterov": True} if attribute(rule, "use_nesterov") else {}
        return {"momentum": attribute(rule, "mu"), **nesterov, "weight_decay": rule.l2}
    if rule.type == "adagrad":
        return {"eps": attribute(rule, "epsilon"), "initial_accumulator_value": initial, "weight_decay": rule.l2}
    found = {"betas": (attribute(rule, "beta1"), attribute(rule, "beta2")), "eps": attribute(rule, "epsilon")}
    found |= {"weight_decay": _decoupled(rule), "l2_decay": rule.l2} if is_decoupled else {"weight_decay": rule.l2}
    return found | {"sparse_in_paddle": is_ahead(rule)}


def plan(rules: Mapping[str, Rule], initial_sum: float) -> Plan:
    """`initial_sum` is what Adagrad's sums begin with."""
    first = next(iter(rules.values()))
    is_adam, is_decoupled = first.type in ("adam", "adamw"), any(map(_decoupled, rules.values()))
    is_lazy = is_adam and any(rule.is_sparse and attribute(rule, "lazy_mode") for rule in rules.values())
    own = optimizers.LazyAdam if is_lazy else _OWN.get(first.type)
    names = {"sgd": "SGD", "momentum": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "Adam"}
    if not own and first.type not in names:
        raise UnsupportedError(f"the optimizer {first.type} can't be ported")
    if is_decoupled and (own or first.type in ("momentum", "adagrad")):
        raise UnsupportedError(
            f"weight decay outside the update can be ported for SGD and Adam, and not for {first.type}"
        )
    is_corrected = first.type == "adamw" or attribute(first, "epsilon_after_correction")
    settings = {}
    for name, rule in rules.items():
        if own:
            found = {key: attribute(rule, key) for key in registry.lookup(rule.type).attributes if key not in _UNUSED}
            found |= {"l2_decay": rule.l2} | (
                {"lazy": rule.is_sparse, "epsilon_after_correction": is_corrected} if is_lazy else {}
            )
        else:
            found = _for_torch(rule, is_decoupled, initial_sum)
        settings[name] = {"lr": rule.factor * (attribute(rule, "lr_ratio") or 1), **found, "l1_decay": rule.l1}
    for key in ("l1_decay", "l2_decay", "sparse_in_paddle"):
        if not any(each.get(key) for each in settings.values()):
            settings = {name: {x: y for x, y in each.items() if x != key} for name, each in settings.items()}
    settings = {name: {key: _rounded(value) for key, value in each.items()} for name, each in settings.items()}
    if own:
        return Plan(own, settings, {x: key for x in first.state if (key := naming.snake_case(x)) in own.STATE}, False)
    optimizer = "AdamW" if is_adam and (is_decoupled or first.type == "adamw") else names[first.type]
    state = {slot: _TORCH_STATE[slot] for slot in first.state if slot in _TORCH_STATE}
    return Plan(optimizer, settings, state, is_adam and not is_corrected)


def _rounded(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _candidates(key: str) -> list[str]:
    parts = key.split(".")
    endings = ["*" + ".".join(["", *parts[start:]]) for start in range(len(parts) - 1, 0, -1)]
    endings += [f"*{parts[-2].rpartition('_')[2]}.{parts[-1]}"] if len(parts) > 1 else []
    return [key, *endings, *(".".join([*parts[:end], "*"]) for end in range(1, len(parts))), re.sub(r"\d+", "*", key)]


def patterns(wanted: Collection[str], others: Collection[str]) -> list[str]:
    """A few shell patterns that match all the wanted keys, and none of the others."""
    candidates = dict.fromkeys(pattern for key in wanted for pattern in _candidates(key))
    matched = {x: set(fnmatch.filter(wanted, x)) for x in candidates if not fnmatch.filter(others, x)}
    left, found = set(wanted), []
    while left:
        found.append(max(matched, key=lambda pattern: len(matched[pattern] & left)))
        left -= matched[found[-1]]
    return found


def groups(settings: Mapping[str, Mapping[str, Any]]) -> list[tuple[list[str], dict[str, Any]]]:
    """For settings by the model's keys: patterns and their settings. A key goes to the first that matches."""
    members: dict[Any, list[str]] = defaultdict(list)
    for key, each in settings.items():
        members[tuple(each.items())].append(key)

    def needed(keys: list[str]) -> int:
        return len(patterns(keys, [key for key in settings if key not in set(keys)]))

    ordered = sorted(members.items(), key=lambda item: (needed(item[1]), len(item[1])))
    found = []
    for position, (each, keys) in enumerate(ordered):
        later = [key for _, more in ordered[position + 1 :] for key in more]
        found.append((patterns(keys, later) if later else ["*"], dict(each)))
    return found
