"""The text of a project's `training.py`."""

from __future__ import annotations

import ast
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fluid_on_torch.port.exporting.bundling import Bundle
from fluid_on_torch.port.exporting.naming import call, literal
from fluid_on_torch.port.exporting.tidying import laid_out
from fluid_on_torch.port.project import formulas, optimizing
from fluid_on_torch.port.project.optimizing import Plan
from fluid_on_torch.port.project.recipe import Rule
from fluid_on_torch.port.project.schedules import Schedule

RESERVED = ("model", "optimizer", "scheduler", "group", "parameter", "select", "resume", "save", "make_optimizer")
"""The names that this file uses, besides those that every generated file does."""

_SELECT = '''\
def select(model: nn.Module, *patterns: str) -> list[nn.Parameter]:
    """The trainable parameters whose names match a pattern."""
    named = model.named_parameters()
    return [x for name, x in named if x.requires_grad and any(fnmatchcase(name, pattern) for pattern in patterns)]'''
_GROUPS = """\
    groups, taken = [], set()
    for patterns, settings in GROUPS:
        groups.append({"params": [x for x in select(model, *patterns) if x not in taken], **settings})
        taken.update(groups[-1]["params"])"""
_EPSILON = '''\
def move_epsilon(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Paddle 1.8 adds epsilon before Adam's bias correction and PyTorch after it, so this makes up for that."""
    for group in optimizer.param_groups:
        step = float(optimizer.state[group["params"][0]].get("step", 0)) + 1
        group["eps"] = optimizer.defaults["eps"] / math.sqrt(1 - group["betas"][1] ** step)'''
_SCHEDULER = '''\
def make_scheduler(optimizer: torch.optim.Optimizer, step: int = 0) -> LambdaLR:
    """The schedule, from this step on."""
    for group in optimizer.param_groups:
        group.setdefault("initial_lr", group["lr"])
    return LambdaLR(optimizer, schedule, last_epoch=step - 1)'''
_CHECKPOINTS = '''\
def resume(path: str | Path = CHECKPOINT, device: str = "cpu") -> tuple[Model, torch.optim.Optimizer, LambdaLR]:
    """All that `train_step` needs, from a file that `save` or `convert --like` wrote."""
    stored, model = load_file(path), Model().to(device)
    model.load_state_dict({key.removeprefix("model/"): x for key, x in stored.items() if key.startswith("model/")})
    optimizer, parameters = make_optimizer(model), dict(model.named_parameters())
    for key, value in stored.items():
        if key.startswith("optimizer/"):
            _, name, part = key.split("/")
            optimizer.state[parameters[name]][part] = value.to("cpu" if part == "step" else device, copy=True)
    return model, optimizer, make_scheduler(optimizer, int(stored["step"]))


def save(path: str | Path, model: Model, optimizer: torch.optim.Optimizer, scheduler: LambdaLR) -> None:
    """Write what `resume` reads."""
    stored = {f"model/{key}": value for key, value in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        stored |= {f"optimizer/{name}/{part}": value for part, value in state.items() if value is not None}
    save_file(stored | {"step": torch.tensor(scheduler.last_epoch)}, path)'''
IMPORTS = {
    "fnmatchcase": "from fnmatch import fnmatchcase",
    "LambdaLR": "from torch.optim.lr_scheduler import LambdaLR",
}


class Wiring(NamedTuple):
    """The variables of `train_step`."""

    parameters: list[str]
    inputs: list[str]
    outputs: list[str]
    loss_arguments: list[str] | None
    """None if the model gives the loss."""
    loss: str
    extras: list[str]


def _settings(settings: Mapping[str, Any]) -> dict[str, str]:
    sources = {key: literal(value) for key, value in settings.items()}
    if "lr" in settings:
        sources["lr"] = "LEARNING_RATE" + f" * {sources['lr']}" * (settings["lr"] != 1)
    return sources


def _optimizer(plan: Plan, keys: Mapping[str, str], bundle: Bundle) -> tuple[str, str]:
    """The table of groups, if one is needed, and `make_optimizer`."""
    groups = optimizing.groups({keys[name]: settings for name, settings in plan.settings.items()})
    usual, is_torchs = groups[-1][1], isinstance(plan.optimizer, str)
    foreign = [key for key in ("l1_decay", "l2_decay", "sparse_in_paddle") if key in usual and is_torchs]
    unsaid = [key for key in ("weight_decay", "initial_accumulator_value") if usual.get(key) == 0 and is_torchs]
    defaults = {
        key: x for key, x in usual.items() if key not in foreign and (key not in unsaid or plan.optimizer == "AdamW")
    }
    function = f"torch.optim.{plan.optimizer}" if is_torchs else bundle.add(plan.optimizer)
    lines, table = ["def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:"], ""
    if len(groups) > 1 or foreign:
        rows = []
        for patterns, settings in groups:
            own = _settings({key: x for key, x in settings.items() if x != usual[key] or key in foreign})
            rows.append(
                f"    ({patterns!r}, {{{', '.join(f'{key!r}: {x}' for key, x in own.items())}}}),".replace("'", '"')
            )
        table = "\n".join(
            ["# A parameter is in the first group that has a pattern for its name.", "GROUPS = [", *rows, "]"]
        )
        lines.append(_GROUPS)
    made = call(function, "groups" if table else 'select(model, "*")', **_settings(defaults))
    if plan.moves_epsilon:
        lines += [
            f"    optimizer = {made}",
            "    optimizer.register_step_pre_hook(move_epsilon)",
            "    return optimizer",
        ]
    else:
        lines.append(f"    return {made}")
    return table, "\n".join(lines)


def _clipping(rules: Mapping[str, Rule], keys: Mapping[str, str]) -> list[str]:
    members: dict[Any, list[str]] = defaultdict(list)
    for name, rule in rules.items():
        members[rule.clip].append(keys[name])
    lines = []
    for (kind, _, *limits), clipped in ((clip, found) for clip, found in members.items() if clip):
        others = [key for found in members.values() if found is not clipped for key in found]
        chosen = (
            call("select", "model", *map(repr, optimizing.patterns(clipped, others)))
            if others
            else "model.parameters()"
        )
        if kind == "global norm":
            lines.append(call("nn.utils.clip_grad_norm_", chosen, *limits))
        elif kind == "norm":
            lines += [f"for parameter in {chosen}:", "    " + call("nn.utils.clip_grad_norm_", "parameter", *limits)]
        elif limits[0] == -limits[1]:
            lines.append(call("nn.utils.clip_grad_value_", chosen, limits[1]))
        else:
            lines += [f"for parameter in {chosen}:", "    if parameter.grad is not None:"]
            lines.append("        " + call("parameter.grad.clamp_", *limits))
    return lines


def _train_step(wiring: Wiring, plan: Plan, clipping: Sequence[str], follows_steps: bool) -> str:
    returned = "".join(f", {name}" for name in wiring.extras)
    lines = [f'"""One update. Returns the loss{", and then " + ", ".join(wiring.extras) if returned else ""}."""']
    lines += ["model.train()", f"{', '.join(wiring.outputs)} = {call('model', *wiring.inputs)}"]
    if wiring.loss_arguments is not None:
        lines.append(f"{wiring.loss} = {call('loss_function', *wiring.loss_arguments)}")
    lines += ["optimizer.zero_grad()", f"{wiring.loss}.backward()", *clipping]
    terms = {"l1_decay": "parameter.detach().sign()", "l2_decay": "parameter.detach()"}
    if decays := [key for key in terms if key in next(iter(plan.settings.values()))]:
        lines += ["for group in optimizer.param_groups:", '    for parameter in group["params"]:']
        lines += ["        if parameter.grad is not None:"]
        lines += [f'            parameter.grad.add_({terms[key]}, alpha=group["{key}"])' for key in decays]
    lines += ["optimizer.step()", *["scheduler.step()"] * follows_steps, f"return {wiring.loss}.detach(){returned}"]
    parameters = ["model: Model", "optimizer: torch.optim.Optimizer", "scheduler: LambdaLR", *wiring.parameters]
    heading = f"def train_step({', '.join(parameters)}) -> {'tuple' if returned else 'Tensor'}:\n"
    return heading + textwrap.indent("\n".join(lines), "    ")


def base_rate(schedule: Schedule) -> float:
    """The project's LEARNING_RATE."""
    return float(f"{formulas.scale_of(schedule.rate):.7g}")


def training_parts(
    plan: Plan,
    rules: Mapping[str, Rule],
    schedule: Schedule,
    keys: Mapping[str, str],
    wiring: Wiring,
    loss: str,
    bundle: Bundle,
) -> list[str]:
    """The file's definitions. `loss` is the text of `loss_function`, and `keys` has the model's key for each weight."""
    base, (table, make_optimizer) = base_rate(schedule), _optimizer(plan, keys, bundle)
    constants = [f"LEARNING_RATE = {base!r}", 'CHECKPOINT = Path(__file__).with_name("checkpoint.safetensors")', table]
    about = (
        "steps"
        if schedule.follows_steps
        else "calls of `scheduler.step()`, which the script makes itself, as after an epoch"
    )
    body = formulas.as_statements(formulas.divided(schedule.rate, base) if base else 1)
    lines = ["def schedule(step: int) -> float:", f'"""The share of LEARNING_RATE after this many {about}."""', *body]
    step = _train_step(wiring, plan, _clipping(rules, keys), schedule.follows_steps)
    parts = ["\n".join(filter(None, constants)), "\n    ".join(lines), loss, _SELECT, _EPSILON * plan.moves_epsilon]
    parts += [make_optimizer, _SCHEDULER, step, _CHECKPOINTS]
    assert all(ast.parse(part) for part in parts)
    return [laid_out(part) for part in parts]
