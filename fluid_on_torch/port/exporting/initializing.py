"""The body of `reset_parameters`: the script's initializers and frozen weights, as a rule for each kind of layer."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from fluid_on_torch.port.exporting.draft import Attribute
from fluid_on_torch.port.exporting.naming import call, unless
from fluid_on_torch.port.exporting.outline import Initializer

_ZEROS, _ONES, _FREEZE = "nn.init.zeros_({})", "nn.init.ones_({})", "{}.requires_grad_(False)"
_FEWEST_FOR_A_RULE = 3


class _Target(NamedTuple):
    kind: str
    part: str
    path: str
    action: str


def _short(value: float) -> float:
    return float(f"{value:.7g}")


def _by_fans(tensor: Tensor, variance: float, distribution: str) -> str | None:
    """The name that torch has for this variance, so that one rule serves every size."""
    if tensor.ndim < 2 or not tensor.numel():
        return None
    fan_in, fan_out = tensor[0].numel(), tensor[:, 0].numel()
    named = {f"xavier_{distribution}_({{}})": 2 / (fan_in + fan_out), f"kaiming_{distribution}_({{}})": 2 / fan_in}
    named[f"kaiming_{distribution}_({{}}, a=5**0.5)"] = 1 / (3 * fan_in)
    return next((f"nn.init.{name}" for name, x in named.items() if math.isclose(x, variance, rel_tol=1e-5)), None)


def _action(initializer: Initializer, tensor: Tensor) -> str | None:
    op_type, attrs = initializer
    if op_type == "fill_constant":
        value = float(attrs.get("str_value") or attrs.get("value", 0))
        return {0.0: _ZEROS, 1.0: _ONES}.get(value) or call("nn.init.constant_", "{}", value)
    if op_type == "uniform_random" and not attrs.get("diag_num"):
        low, high = float(attrs["min"]), float(attrs["max"])
        named = _by_fans(tensor, high**2 / 3, "uniform") if low == -high else None
        return named or call("nn.init.uniform_", "{}", _short(low), _short(high))
    mean, std = _short(attrs.get("mean", 0)), _short(attrs.get("std", 1))
    if op_type == "gaussian_random":
        named = None if mean else _by_fans(tensor, std**2, "normal")
        return named or call("nn.init.normal_", "{}", mean=unless(0.0, mean), std=std)
    if op_type == "truncated_gaussian_random":
        bounds = {"a": _short(mean - 2 * std), "b": _short(mean + 2 * std)}
        return call("nn.init.trunc_normal_", "{}", mean=unless(0.0, mean), std=std, **bounds)
    return None


def _torchs_own(kind: str, part: str) -> str | None:
    if "Norm" in kind:
        return _ONES if part in ("weight", "running_var") else _ZEROS
    return None if part else _ZEROS


def _paddles_default(kind: str, part: str, name: str, tensor: Tensor) -> str | None:
    if "Norm" in kind or "PReLU" in kind:
        return ""
    if part == "bias" or tensor.ndim < 2 or re.search(r"[._](b_\d+|b|bias)$", name):
        return _ZEROS
    return "nn.init.kaiming_normal_({})" if "Conv" in kind else "nn.init.xavier_uniform_({})"


def _lines(targets: list[_Target], can_override: bool) -> list[str]:
    """A loop with what most layers of a kind get, and a line for each that gets something else."""
    groups: dict[tuple[str, str], list[_Target]] = defaultdict(list)
    for target in targets:
        groups[target.kind, target.part].append(target)
    rules: dict[tuple[str, str], list[str]] = defaultdict(list)
    singles = []
    for (kind, part), group in groups.items():
        action, count = Counter(target.action for target in group).most_common(1)[0]
        is_whole = all(target.action for target in group) if can_override else count == len(group)
        if part and action and count >= _FEWEST_FOR_A_RULE and is_whole:
            rules[part, action].append(kind)
            group = [target for target in group if target.action != action]
        singles += [target.action.format(target.path) for target in group if target.action]
    lines = ["for module in self.modules():"] * bool(rules)
    for (part, action), kinds in rules.items():
        test = f"isinstance(module, {kinds[0] if len(kinds) == 1 else '(' + ', '.join(kinds) + ')'})"
        lines.append(f"    if {test}{' and module.bias is not None' * (part == 'bias')}:")
        lines.append(f"        {action.format(f'module.{part}')}")
    return lines + singles


def reset_lines(
    attributes: Mapping[str, Attribute], initializers: Mapping[str, Initializer], frozen: set[str]
) -> tuple[list[str], list[str]]:
    """The lines, for attributes by their paths; and the weights whose first values are data, which no line gives."""
    fills, freezes, from_data = [], [], []
    for path, attribute in attributes.items():
        kind, is_buffer = attribute.constructor.function, attribute.constructor.wrapper == "nn.Buffer"
        for part, (name, tensor) in attribute.parts.items():
            if name in initializers:
                action = _action(initializers[name], tensor)
            else:
                action = None if is_buffer else _paddles_default(kind, part, name, tensor)
            from_data += [name] * (action is None)
            target = _Target(kind, part, f"{path}.{part}" if part else path, action or "")
            fills.append(target._replace(action="") if action == _torchs_own(kind, part) else target)
            if part in ("weight", "bias"):
                freezes.append(target._replace(action=_FREEZE * (name in frozen)))
    return [*_lines(fills, True), *_lines(freezes, False)], from_data
