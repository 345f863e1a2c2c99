"""Recording plain PyTorch code through torch's own hooks. A step is a call of `backward`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from fluid_on_torch.compare.plain.calls import Calls, summary_of
from fluid_on_torch.compare.plain.dropout import dropout_masks
from fluid_on_torch.compare.plain.sites import Site, Sites, is_called_by_script
from fluid_on_torch.compare.probe import places
from fluid_on_torch.compare.recording import Summary

ENGINE = f"PyTorch {torch.__version__}"
_OWN_MASKS = "the port's dropout draws its own masks, so its losses can't be the baseline's: {why}"
_VARIANCE = (
    "the port evaluates a batch norm after training it, and PyTorch's running variance is n / (n - 1) times Paddle's "
    "for n values in a channel, so the results differ by a little"
)


@dataclass
class _Weight:
    name: str
    tensor: Tensor
    site: Site
    initial: Summary
    before: Tensor | None = None
    final: Tensor | None = None


def _both_ways(tensor: Tensor) -> Summary:
    """Paddle keeps a matrix the other way round."""
    return summary_of(tensor) | ({"transposed": summary_of(tensor.detach().T)} if tensor.ndim == 2 else {})


class Watcher:
    """Sends the probe's events to `write`, and each loss to `on_step`.

    Args:
        dropout: For each step, the seed and the rate of each of the baseline's dropouts. None if they aren't known.
        last_update: The step after which the weights are kept, or else the last one.
    """

    def __init__(
        self,
        write: Callable[..., None],
        on_step: Callable[[Tensor], None],
        deep_steps: int,
        dropout: Sequence[Sequence[Sequence[float]]] | None = None,
        last_update: int | None = None,
    ) -> None:
        self._write, self._on_step, self._deep_steps = write, on_step, deep_steps
        self._dropout, self._last_update = dropout, last_update
        self.steps = self._masks = self._kept_at = 0
        self._stack = contextlib.ExitStack()
        self._sites, self._calls = Sites(self._hook_modules), Calls(self._site)
        self._is_hooked = self._sees_calls = False
        self._running: list[nn.Module] = []
        self._paths: dict[int, str] = {}
        self._weights: dict[int, _Weight] = {}
        self._variances: dict[int, Tensor] = {}
        self._excess: dict[int, Tensor] = {}
        """How much larger each running variance is than Paddle's biased one."""
        self._names: Counter[str] = Counter()
        self._said: set[str] = set()

    @contextlib.contextmanager
    def watching(self, at_once: bool) -> Iterator[Watcher]:
        """Without `at_once`, modules are hooked only when the script makes one, since fluid code needs none of that."""
        original = torch.autograd.backward
        with self._stack as stack:
            stack.enter_context(self._sites.noting())
            stack.enter_context(dropout_masks(self._next_mask))
            stack.enter_context(
                mock.patch("torch.autograd.backward", lambda *x, **y: self._backward(original, *x, **y))
            )
            stack.enter_context(register_optimizer_step_pre_hook(self._before_update))
            stack.enter_context(register_optimizer_step_post_hook(self._after_update))
            if at_once:
                self._hook_modules()
            yield self

    def _hook_modules(self) -> None:
        if not self._is_hooked:
            self._is_hooked = True
            self._stack.enter_context(modules.register_module_forward_pre_hook(self._enter))
            self._stack.enter_context(modules.register_module_forward_hook(self._leave, always_call=True))

    def _note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._write("note", text=text)

    def _next_mask(self, x: Tensor) -> Tensor | None:
        from fluid_on_torch.ops.utils import minstd

        if not is_called_by_script():
            return None
        known = self._dropout[min(self.steps, len(self._dropout) - 1)] if self._dropout else None
        self._masks += 1
        if known is None or self._masks > len(known):
            why = "the baseline has no seeds to replay them from" if known is None else "it has more dropout"
            self._note(_OWN_MASKS.format(why=why))
            return None
        seed, rate = known[self._masks - 1]
        return minstd.uniform(int(seed), x.numel(), torch.float32) >= rate

    def _title(self, module: nn.Module) -> str:
        path = self._paths.get(id(module))
        return f"{type(module).__name__}({module.extra_repr()})" + (f", the module {path}" if path else "")

    def _site(self, function: str) -> Site:
        module = self._running[-1] if self._running else None
        if module is not None and type(module).__module__.startswith("torch."):
            return self._sites.of(module, self._title(module))
        return {"op": function, "attrs": {}, **places.locate(places.stack())}

    def _keep(self, name: str, tensor: Tensor, site: Site) -> None:
        if id(tensor) not in self._weights and tensor.is_floating_point() and tensor.numel() and not self.steps > 1:
            self._names[name] += 1
            name += f" ({self._names[name]})" * (self._names[name] > 1)
            self._weights[id(tensor)] = _Weight(name, tensor, site, _both_ways(tensor), tensor.detach().clone())

    def _enter(self, module: nn.Module, _: Any) -> None:
        if not self._running and self._deep_steps and not self.steps and is_called_by_script():
            if not self._sees_calls:
                self._sees_calls = bool(self._stack.enter_context(self._calls))
            for path, inner in module.named_modules():
                self._paths.setdefault(id(inner), path)
                path = path or type(inner).__name__
                for name, tensor in (*inner.named_parameters(path, False), *inner.named_buffers(path, False)):
                    if not nn.parameter.is_lazy(tensor):
                        self._keep(name, tensor, self._sites.of(inner, self._title(inner)))
        self._running.append(module)
        if (variance := module._buffers.get("running_var")) is not None:
            if module.training:
                self._variances[id(module)] = variance.clone()
            elif id(variance) in self._excess:
                self._note(_VARIANCE)

    def _leave(self, module: Any, inputs: Any, _: Any) -> None:
        del self._running[-1:]
        if (before := self._variances.pop(id(module), None)) is not None and getattr(module, "momentum", None):
            kept, variance = 1 - module.momentum, module.running_var
            added = (variance - kept * before) * variance.numel() / inputs[0].numel()
            self._excess[id(variance)] = kept * self._excess.get(id(variance), 0) + added

    def _backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_called_by_script():
            return original(tensors, *args, **kwargs)
        loss = tensors if isinstance(tensors, Tensor) else tensors[0]
        if not self.steps:
            self._write("about", engine=ENGINE, is_plain=True)
        self._calls.is_on = False
        self._on_step(loss.detach())
        self.steps, self._masks = self.steps + 1, 0
        result = original(tensors, *args, **kwargs)
        self._write("update", number=self.steps, step=self.steps, loss=0)
        if self.steps <= self._deep_steps:
            for detail in self._calls.take(loss):
                self._write("detail", step=self.steps, **detail)
            for weight in reversed(self._weights.values()):
                if weight.tensor.requires_grad and weight.tensor.grad is not None:
                    self._detail("gradient", weight, weight.site, _both_ways(weight.tensor.grad))
        self._calls.is_on = self.steps < self._deep_steps
        return result

    def _detail(self, kind: str, weight: _Weight, site: Site, summary: Summary) -> None:
        self._write("detail", step=self.steps, kind=kind, name=weight.name, site=site, **summary)

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._deep_steps and self.steps:
            site = self._sites.of(optimizer, type(optimizer).__name__)
            for tensor in (x for group in optimizer.param_groups for x in group["params"]):
                self._keep(f"parameter {len(self._weights) + 1}", tensor, site)
            rates = sorted({float(group["lr"]) for group in optimizer.param_groups if "lr" in group})
            self._write("update", number=self.steps, rates=rates)

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if not (self._deep_steps and self.steps):
            return
        site = self._sites.of(optimizer, type(optimizer).__name__)
        if self.steps == 1:
            self._write("update", number=1, site=self._sites.schedule or site)
        own = {id(x) for group in optimizer.param_groups for x in group["params"]}
        for key, weight in self._weights.items():
            now = weight.tensor.detach()
            if (
                self.steps <= self._deep_steps
                and weight.before is not None
                and (key in own or not weight.tensor.requires_grad)
            ):
                biased = now - self._excess.get(key, 0)
                change = _both_ways(biased.double() - weight.before.double())
                self._detail("update", weight, site if key in own else weight.site, change)
                weight.before = biased.clone() if self.steps < self._deep_steps else None
            if self.steps == self._last_update or self._last_update is None:
                weight.final, self._kept_at = now - self._excess.get(key, 0), self.steps

    def finish(self) -> None:
        """Write the weights, as they were at the start and at the end."""
        self._calls.is_on = False
        for weight in self._weights.values():
            final = {} if weight.final is None else {"final": _both_ways(weight.final), "update": self._kept_at}
            self._write("stored", name=weight.name, site=weight.site, initial=weight.initial, **final)
        self._weights.clear()
