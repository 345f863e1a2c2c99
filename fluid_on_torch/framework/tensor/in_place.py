"""The in-place forms of the tensor functions, such as `add_`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fluid_on_torch.framework.dispatch import emit, mode
from fluid_on_torch.framework.tensor import gather_scatter, manipulation, math
from fluid_on_torch.framework.tensor.v2_operands import named
from fluid_on_torch.framework.value import Value

_COMPUTING = {
    math: "abs add ceil clip divide exp floor lerp multiply pow reciprocal remainder round rsqrt scale "
    "sqrt subtract tanh",
    gather_scatter: "masked_fill scatter",
}
_RESHAPING = "flatten reshape squeeze unsqueeze"


def in_place(function: Callable[..., Value], reshapes: bool = False) -> Callable[..., Value]:
    """The form of a function that leaves its result in the first argument. In a Program it only returns it."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def changing(x: Any, *arguments: Any, **keywords: Any) -> Value:
        if not mode.eager:
            return function(x, *arguments, **keywords)
        with x._changing_in_place(name):
            # The gradient may need the old values, so the function gets a copy of them.
            result = function(x if reshapes else emit("assign", X=x), *arguments, **keywords)
            if not reshapes and result.shape != x.shape:
                raise ValueError(f"{name}: the result is of shape {result.shape}, and can't be written into {x.shape}")
            x._take(result)
        return x

    return named(changing, name, f"`{function.__name__}`, in place.")


_FORMS = [in_place(getattr(module, name)) for module, names in _COMPUTING.items() for name in names.split()]
_FORMS += [in_place(getattr(manipulation, name), reshapes=True) for name in _RESHAPING.split()]
__all__ = [form.__name__ for form in _FORMS]
globals().update(zip(__all__, _FORMS))
