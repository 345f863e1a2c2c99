"""State dicts on disk, as Paddle's `.pdparams` and `.pdopt` pickles."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from fluid_on_torch.core import dialect
from fluid_on_torch.core.names import NAME_TABLE
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.framework import VarBase
from fluid_on_torch.io import pickles

__all__ = ["load_dygraph", "save_dygraph"]


def save_dygraph(state_dict: Mapping[str, Any], model_path: str | os.PathLike[str]) -> None:
    """Write a Layer's state dict to `<model_path>.pdparams`, or an optimizer's to `<model_path>.pdopt`."""
    model_path = os.fspath(model_path)
    if not os.path.basename(model_path):
        raise AssertionError(f"save_dygraph: the path must end in a file name, got {model_path!r}")
    if not state_dict:
        raise AssertionError("save_dygraph: the state dict is empty")
    tensors = {key: value for key, value in state_dict.items() if isinstance(value, VarBase)}
    saved = {**state_dict, **{key: tensor.numpy() for key, tensor in tensors.items()}}
    saved[NAME_TABLE] = {key: tensor.name for key, tensor in tensors.items()}
    suffix = ".pdparams" if any(tensor.is_parameter for tensor in tensors.values()) else ".pdopt"
    pickles.write(saved, model_path + suffix)


@atomic.consistent
def load_dygraph(model_path: str | os.PathLike[str], keep_name_table: bool = False) -> tuple[Any, Any]:
    """The arrays in `<model_path>.pdparams` and in `<model_path>.pdopt`. Without the latter, the second is None."""
    prefix = os.fspath(model_path).removesuffix(".pdparams").removesuffix(".pdopt")
    paths = prefix + ".pdparams", prefix + ".pdopt"
    parameters, optimizer = (pickles.read(path) if atomic.locate(path).exists() else None for path in paths)
    if parameters is None and (optimizer is None or dialect.current().load_dygraph_needs_parameters):
        raise RuntimeError(f"load_dygraph: there is no file {paths[0]}")
    if parameters is not None and not keep_name_table:
        parameters.pop(NAME_TABLE, None)
    return parameters, optimizer
