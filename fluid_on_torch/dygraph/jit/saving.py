"""`paddle.jit.save` and `paddle.jit.load`."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Sequence
from typing import Any

from fluid_on_torch.dygraph.base import dygraph_only
from fluid_on_torch.dygraph.jit.concrete_program import ConcreteProgram, bind, build
from fluid_on_torch.dygraph.jit.static_function import Arguments, StaticFunction, named_specs
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.dygraph.jit.translated_layer import TranslatedLayer
from fluid_on_torch.dygraph.layer import Layer
from fluid_on_torch.dygraph.parallel import DataParallel
from fluid_on_torch.framework import Value
from fluid_on_torch.io import pickles
from fluid_on_torch.layers.utils import flatten

MODEL_SUFFIX, PARAMETERS_SUFFIX, NOTES_SUFFIX = ".pdmodel", ".pdiparams", ".pdiparams.info"


def _completed(function: StaticFunction, given: Sequence[Any]) -> Arguments:
    """An `input_spec` may leave out inputs that the saved outputs don't need. The code still takes them."""
    known, keywords = function._known_inputs() or ((), {})
    pairs = zip(given, known) if function._input_spec is not None else ()
    arguments = [old | new if isinstance(new, dict) and isinstance(old, dict) else new for new, old in pairs]
    arguments += given[len(arguments) :]
    try:
        bind(function.dygraph_function, arguments, {})
    except TypeError:
        return [*arguments, *known[len(given) :]], keywords
    return arguments, {}


def _chosen_outputs(function: StaticFunction, output_spec: Sequence[Any]) -> list[int]:
    last = [reference() for reference in function.program_cache.last_outputs]
    positions = []
    for wanted in output_spec:
        is_variable = isinstance(wanted, Value) and hasattr(wanted, "op")
        found = [index for index, x in enumerate(function.outputs if is_variable else last) if x is wanted]
        if not found:
            raise ValueError("jit.save: output_spec must hold results of the last call of the decorated code")
        positions.append(found[0])
    return positions


def _build(
    called: Any, function: StaticFunction, input_spec: Sequence[Any] | None
) -> tuple[ConcreteProgram, list[int]]:
    """The Program to save, and the positions of the inputs that it is to be fed."""
    plain = function.dygraph_function
    known = function._inputs() if input_spec is None else _completed(function, list(input_spec))
    concrete = build(called, *named_specs(plain, *known))
    if carried := concrete.carried_tensors():
        warnings.warn(f"the saved model keeps {', '.join(carried)} fixed, though the code replaces it", stacklevel=4)
    fed = range(len(concrete.inputs))
    if input_spec is not None and _count(named_specs(plain, input_spec, {})) < len(fed):
        names = {spec.name for spec in flatten(named_specs(plain, input_spec, {})) if isinstance(spec, InputSpec)}
        return concrete, [index for index in fed if concrete.inputs[index].name in names]
    return concrete, list(fed)


def _count(specs: Any) -> int:
    return sum(isinstance(spec, InputSpec) for spec in flatten(specs))


def _check_fed(concrete: ConcreteProgram, fed: list[int], fetched: list[int] | None) -> None:
    outputs = concrete.outputs if fetched is None else [concrete.outputs[index] for index in fetched]
    if not outputs:
        raise ValueError("jit.save: the code returns no tensor, so there is no model to save")
    if left_out := [variable.name for index, variable in enumerate(concrete.inputs) if index not in fed]:
        block = concrete.main_program._prune(outputs).global_block()
        if needed := [name for name in left_out if block.has_var(name)]:
            raise ValueError(f"jit.save: the outputs need {', '.join(needed)}, which input_spec leaves out")


def _other_methods(layer: Layer) -> dict[str, StaticFunction]:
    """The decorated methods, beside `forward`, whose inputs are known."""
    members = {
        name: member for owner in (*reversed(type(layer).__mro__), layer) for name, member in vars(owner).items()
    }
    found = {name: getattr(layer, name) for name, member in members.items() if isinstance(member, StaticFunction)}
    return {name: method for name, method in found.items() if name != "forward" and method._known_inputs()}


@dygraph_only
def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    output_spec: Sequence[Any] | None = None,
    with_hook: bool = True,
    clip_extra: bool = True,
) -> None:
    """Write a Layer or a function as `<path>.pdmodel`, `.pdiparams` and `.pdiparams.info`, for inference.

    Each other decorated method of a Layer goes to `<path>.<method>.pdmodel`.

    Args:
        input_spec: InputSpecs or tensors, by argument. By default the decorator's, else those of the last call.
        output_spec: The results of the last call that the model is to return. By default all of them.
        with_hook: Whether the Layer's own forward hooks are saved.
        clip_extra: Only makes Paddle's file smaller, and has no effect.
    """
    folder, prefix = os.path.split(os.fspath(path))
    if not prefix:
        raise ValueError(f"jit.save: the path must end in a file prefix, got {path!r}")
    if not callable(layer):
        raise TypeError(f"jit.save takes a Layer or a function, got {type(layer).__name__}")
    layer = layer._layers if isinstance(layer, DataParallel) else layer
    forward = layer.forward if isinstance(layer, Layer) else layer
    function = forward if isinstance(forward, StaticFunction) else StaticFunction(forward)
    if input_spec is None and isinstance(layer, TranslatedLayer):
        input_spec = layer._input_spec()
    methods = _other_methods(layer) if isinstance(layer, Layer) else {}
    models = {f"{prefix}.{name}": _build(method, method, None) for name, method in methods.items()}
    fetched = {prefix: None if output_spec is None else _chosen_outputs(function, output_spec)}
    if not methods or getattr(forward, "__func__", None) is not Layer.forward:
        models[prefix] = _build(layer if with_hook else forward, function, input_spec)
    for name, (concrete, fed) in models.items():
        _check_fed(concrete, fed, fetched.get(name))
    for name, (concrete, fed) in models.items():
        files = {"model_filename": name + MODEL_SUFFIX, "params_filename": name + PARAMETERS_SUFFIX}
        concrete.save(folder or ".", fed, fetched.get(name), **files)
    keys = {id(tensor): key for key, tensor in layer.state_dict().items()} if isinstance(layer, Layer) else {}
    notes = {
        tensor.name: {
            "structured_name": keys.get(id(tensor), tensor.name),
            "stop_gradient": tensor.stop_gradient,
            "trainable": getattr(tensor, "trainable", False),
        }
        for concrete, _ in models.values()
        for tensor in concrete.parameters
    }
    if notes:
        pickles.write(notes, os.fspath(path) + NOTES_SUFFIX)


@dygraph_only
def load(
    path: str | os.PathLike[str], model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """The model that `save` wrote under a prefix, or that `io.save_inference_model` wrote in a folder."""
    path = os.fspath(path)
    folder, prefix = os.path.split(path)
    # A model that was saved under a longer prefix has notes of its own, and a method has none.
    stems = (file.removesuffix(MODEL_SUFFIX) for file in sorted(glob.glob(f"{glob.escape(path)}.*{MODEL_SUFFIX}")))
    names = [stem[len(path) + 1 :] for stem in stems if not os.path.exists(stem + NOTES_SUFFIX)]
    methods = [name for name in names if name.isidentifier()]
    has_forward = os.path.exists(path + MODEL_SUFFIX)
    if not has_forward and not methods:
        if not os.path.isdir(path):
            raise ValueError(f"jit.load: there is neither a file {path}{MODEL_SUFFIX} nor a folder {path}")
        return TranslatedLayer(path, model_filename, params_filename, {})
    notes = pickles.read(path + NOTES_SUFFIX) if os.path.exists(path + NOTES_SUFFIX) else {}
    first = prefix if has_forward else f"{prefix}.{methods[0]}"
    layer = TranslatedLayer(folder or ".", first + MODEL_SUFFIX, first + PARAMETERS_SUFFIX, notes)
    for name in (name for name in methods if not hasattr(layer, name)):
        layer._add_method(name, folder or ".", f"{prefix}.{name}{MODEL_SUFFIX}", f"{prefix}.{name}{PARAMETERS_SUFFIX}")
    return layer
