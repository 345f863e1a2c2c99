"""Where an op runs, by one rule for Programs and for dygraph mode.

As in Paddle, operands move to the op's device. There are three exceptions:

- The slots in `OpDef.host_slots` stay where they are, since the kernel only reads their numbers or their shapes.
- An op whose other operands are all small and on the host runs there. So shapes, counters, conditions and rates are
  worked out and read with no wait for the device.
- An op that needs float64 on a device that has none runs on the host.

A process with nothing but the CPU calls the bare kernels, and pays nothing for this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from fluid_on_torch.core import numerics
from fluid_on_torch.core.places import CPU, has_accelerator
from fluid_on_torch.core.transfers import has_float64, is_small, moved, to_device
from fluid_on_torch.core.values import tensors_in
from fluid_on_torch.ops.schema.registry import OpDef


class Placed:
    """A kernel that first gathers its operands on one device.

    `device` gives the op's device, and `unmoved` are the positions of the operands that stay where they are.
    """

    def __init__(
        self,
        kernel: Callable[..., Any],
        device: Callable[[], torch.device],
        unmoved: Collection[int] = (),
        may_run_on_host: bool = True,
    ) -> None:
        self.kernel, self.device, self.unmoved, self.may_run_on_host = kernel, device, unmoved, may_run_on_host
        self.__name__ = getattr(kernel, "__name__", "kernel")

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        device, unmoved = self.device(), self.unmoved
        tensors: list[Tensor] = []
        for position, operand in enumerate(operands):
            if operand is not None and position not in unmoved:
                tensors += (operand,) if type(operand) is Tensor else tensors_in(operand)
        if self.may_run_on_host and all(tensor.is_cpu and is_small(tensor.shape) for tensor in tensors):
            result = self.kernel(*operands, **keywords)
            return to_device(result, device) if type(result) is Tensor and not is_small(result.shape) else result
        if not has_float64(device):
            return self._without_float64(device, tensors, operands, keywords)
        if any(tensor.device != device for tensor in tensors):
            return self._run_on(device, operands, keywords)
        return self.kernel(*operands, **keywords)

    def _run_on(self, device: torch.device, operands: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        gathered = [x if position in self.unmoved else moved(x, device) for position, x in enumerate(operands)]
        return self.kernel(*gathered, **keywords)

    def _without_float64(
        self, device: torch.device, tensors: list[Tensor], operands: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if not any(tensor.dtype in (torch.float64, torch.complex128) for tensor in tensors):
            try:
                return self._run_on(device, operands, keywords)
            except TypeError as error:  # Torch raises it on the host, when the kernel asks for such a tensor.
                if "float64" not in str(error):
                    raise
        return self.kernel(*moved(list(operands), CPU), **keywords | ({"device": CPU} if "device" in keywords else {}))


def placed(definition: OpDef, device: Callable[[], torch.device]) -> Callable[..., Any]:
    """An op's kernel, to be called with operands from anywhere."""
    if not has_accelerator():
        return definition.kernel
    numerics.configure()
    unmoved = {position for position, slot in enumerate(definition.inputs) if slot in definition.host_slots}
    # Draws are replayed from the device's generator, and all ranks of a collective must use the same backend.
    is_bound = definition.random or definition.effect or definition.update_group or "device" in definition.supplied
    return Placed(definition.kernel, device, frozenset(unmoved), may_run_on_host=not is_bound)


@functools.cache
def placed_update(definition: OpDef) -> Callable[..., None]:
    """An optimizer's step for a group. It writes in place, so it runs where the parameters are."""
    update = definition.update_group
    assert update is not None
    if not has_accelerator():
        return update
    params = next(iter(definition.state))

    def run(*operands: Any, **keywords: Any) -> None:
        slots = dict(zip(definition.inputs, operands)) | keywords
        homes = [tensors_in(param)[0].device for param in slots[params]]
        for slot in definition.inputs.keys() - definition.state.keys() - definition.host_slots:
            if slots.get(slot):
                slots[slot] = list(map(moved, slots[slot], homes))
        for home in dict.fromkeys(homes):
            own = [position for position, device in enumerate(homes) if device == home]
            chosen = {slot: [slots[slot][k] for k in own] for slot in definition.inputs if slots.get(slot)}
            update(**slots | chosen)

    return run
