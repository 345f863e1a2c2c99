"""Names and literals for generated source. Whatever a model file holds gets into code only through these."""

from __future__ import annotations

import builtins
import keyword
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

_RESERVED = ("self", "device", "torch", "nn", "F", "np", "Tensor", "Path", "Model", "load", "load_file")
_IN_PROJECTS = ("math", "json", "bisect", "save_file", "loss_function", "train_step", "schedule")
_WEIGHT_SUFFIX = re.compile(r"[._](w_\d+|weights?|w|scale)$")
_RESULT_SUFFIX = re.compile(r"(_\d+)?(\.\w+\.output\.\d+|\.output\.\d+)?\.tmp_\d+$")


class Names:
    """One namespace, in which each name is given out once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.taken = {*reserved, *keyword.kwlist}

    def exactly(self, name: str, joint: str = "_") -> str:
        """`name`, which must be an identifier, with a number if it is taken."""
        found, number = name, 1
        while found in self.taken:
            number += 1
            found = f"{name}{joint}{number}"
        self.taken.add(found)
        return found

    def after(self, text: str, default: str = "value") -> str:
        """An identifier that resembles any text."""
        name = "_".join(words(text))[-60:].strip("_")
        name = "inputs" if name == "input" else name
        return self.exactly(name if name[:1].isalpha() else f"{default}_{name}".rstrip("_"))

    def keeping(self, text: str, default: str) -> str:
        """`text` itself if it is a plain identifier, and else one that resembles it."""
        return self.exactly(text) if re.fullmatch(r"_?[A-Za-z]\w*", text, re.ASCII) else self.after(text, default)


def words(text: str) -> list[str]:
    """The runs of letters and digits, in lower case."""
    return re.findall(r"[a-z0-9]+", text.lower())


def snake_case(name: str) -> str:
    """`conv_bn_layer` for `ConvBNLayer`."""
    return "_".join(
        words(re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name))
    )


def class_name(text: str) -> str:
    """`ConvBnLayer` for `conv_bn_layer`. A class's name stays as it is."""
    name = "".join(part[0].upper() + part[1:] for part in re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"Block{name}"


def file_names() -> Names:
    """The namespace of a generated file's functions and local variables."""
    return Names([*dir(builtins), *_RESERVED, *_IN_PROJECTS])


def layer_hint(weight_name: str) -> str:
    """`fc_0` for `fc_0.w_0`."""
    return _WEIGHT_SUFFIX.sub("", weight_name)


def result_hint(variable_name: str) -> str:
    """`fc` for `fc_0.tmp_1`."""
    return _RESULT_SUFFIX.sub("", variable_name)


def literal(value: Any) -> str:
    """Source for plain data. Paddle keeps floats in 32 bits, so they get the fewest digits that give those bits."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return f"float({str(value)!r})"
        fits = abs(value) < 1e38 and float(np.float32(value)) == value and not value.is_integer()
        return repr(float(str(np.float32(value))) if fits else float(value))
    if isinstance(value, (list, tuple)):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, frozenset):
        return f"frozenset({literal(sorted(value))})"
    if isinstance(value, int) and not isinstance(value, bool):
        return repr(int(value))
    if value is None or isinstance(value, (bool, torch.dtype)) or type(value) is str:
        return repr(value)
    raise NotImplementedError(f"it needs a {type(value).__name__}")


def call(function: str, *arguments: Any, **keywords: Any) -> str:
    """Source for a call. Strings are source already, and a keyword of None is left out."""
    parts = [item if isinstance(item, str) else literal(item) for item in arguments]
    parts += [f"{key}={x if isinstance(x, str) else literal(x)}" for key, x in keywords.items() if x is not None]
    return f"{function}({', '.join(parts)})"


def unless(default: Any, value: Any) -> Any:
    """`value`, or None if it is the default, for `call`. Equal sizes are written once."""
    if isinstance(value, (list, tuple)) and len(set(value)) == 1:
        value = value[0]
    return None if default is not None and literal(value) == literal(default) else value
