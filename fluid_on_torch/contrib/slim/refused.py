"""What is not implemented, but is imported by libraries whose other parts work. Each raises when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from fluid_on_torch.core.errors import UnsupportedError


def _refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{name} is not implemented: {advice}")

    return refuse


ImperativeQuantAware = _refusal("ImperativeQuantAware", "quantize a static Program, or the model after saving it")
Qat2Int8MkldnnPass = _refusal("Qat2Int8MkldnnPass", "it needs Paddle's C++ passes, so run it there on the saved model")
Quant2Int8MkldnnPass = Qat2Int8MkldnnPass
program_desc_tracing_guard = _refusal("program_desc_tracing_guard", "use TracedLayer.trace")
