"""Writers for the ops that are one expression of torch: activations, arithmetic, shapes and indexing."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.port.exporting.draft import Site, writes
from fluid_on_torch.port.exporting.naming import call, literal, unless

_FAR = 10**7
"""A slice that ends this far out was meant to run to the end."""
_IN_TORCH = "sigmoid tanh exp sqrt rsqrt reciprocal abs square log log1p sin cos erf floor ceil sign logical_not"
_TEMPLATES = {
    **{name: f"torch.{name}({{X}})" for name in _IN_TORCH.split()},
    **{name: f"F.{name}({{X}})" for name in ("relu", "logsigmoid", "silu", "softsign")},
    "assign": "{X}",
    "rnn_memory_helper": "{X}",
    "tanh_shrink": "F.tanhshrink({X})",
    "elu": "F.elu({X}, {alpha})",
    "brelu": "F.hardtanh({X}, {t_min}, {t_max})",
    "softplus": "F.softplus({X}, {beta}, {threshold})",
    "hard_sigmoid": "({X} * {slope} + {offset}).clamp(0, 1)",
    "softmax": "F.softmax({X}, dim={axis})",
    "log_softmax": "F.log_softmax({X}, dim={axis})",
    "transpose": "{X}.permute{axis}",
    "transpose2": "{X}.permute{axis}",
    "flatten_contiguous_range": "{X}.flatten({start_axis}, {stop_axis})",
    "fill_zeros_like": "torch.zeros_like({X})",
    "pixel_shuffle": "F.pixel_shuffle({X}, {upscale_factor})",
    "relu6": "F.relu6({X})",
    "hard_swish": "F.hardswish({X})",
    "swish": "F.silu({X})",
}
"""Each holds for any value of the attributes that it names, and for the defaults of the others."""
_OPERATORS = {
    **{"elementwise_add": "+", "elementwise_sub": "-", "elementwise_mul": "*", "elementwise_div": "/"},
    **{"less_than": "<", "less_equal": "<=", "greater_than": ">", "greater_equal": ">=", "elementwise_pow": "**"},
    **{"equal": "==", "not_equal": "!=", "elementwise_max": "torch.maximum", "elementwise_min": "torch.minimum"},
}
_REDUCTIONS = {"reduce_sum": "sum", "reduce_mean": "mean", "reduce_max": "amax", "reduce_min": "amin"}


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


@writes(" ".join(_TEMPLATES))
def _by_template(site: Site) -> str | None:
    template, definition = _TEMPLATES[site.step.type], site.step.definition
    assert definition is not None
    if any(f"{{{name}}}" not in template for name in site.step.keywords):
        return None
    if site.step.type == "assign":
        site.numbers = site.term("X").numbers
    return template.format(X=site["X"], **{name: literal(site.attr(name)) for name in definition.attributes})


@writes("leaky_relu")
def _leaky_relu(site: Site) -> str | None:
    return call("F.leaky_relu", site["X"], site.attr("alpha")) if site.attr("alpha") <= 1 else None


@writes("gelu")
def _gelu(site: Site) -> str:
    return call("F.gelu", site["X"], approximate="'tanh'" if site.attr("approximate") else None)


@writes("pow")
def _power(site: Site) -> str | None:
    return f"{site['X']} ** {literal(site.attr('factor'))}" if site.is_float("X") else None


@writes("clip")
def _clip(site: Site) -> str | None:
    bounds = {name: site.attr(name) for name in ("min", "max") if abs(site.attr(name)) < 1e38}
    return call(f"{site['X']}.clamp", **bounds) if bounds and site.is_float("X") else None


@writes("scale")
def _scale(site: Site) -> str:
    factor, bias = (site.attr(name) if site.is_float("X") else int(site.attr(name)) for name in ("scale", "bias"))
    times, plus = (
        f" * {literal(factor)}" * (factor != 1),
        f" {'-' if bias < 0 else '+'} {literal(abs(bias))}" * (bias != 0),
    )
    pattern = "{}" + times + plus if site.attr("bias_after_scale") or not plus else f"({{}}{plus}){times}"
    if numbers := site.term("X").numbers:
        site.numbers = [f"({pattern.format(number)})" for number in numbers]
    return pattern.format(site["X"])


@writes("increment")
def _increment(site: Site) -> str:
    return f"{site['X']} + {literal(site.attr('step') if site.is_float('X') else int(site.attr('step')))}"


@writes("cast")
def _cast(site: Site) -> str:
    dtype = TORCH[site.attr("out_dtype")]
    if not site.is_float("X") and dtype in (torch.int32, torch.int64):
        site.numbers = site.term("X").numbers
    return call(f"{site['X']}.to", dtype)


@writes(" ".join(_OPERATORS), "X Y")
def _binary(site: Site) -> str | None:
    symbol, axis = _OPERATORS[site.step.type], site.attr("axis")
    if (symbol == "/" and not site.is_float("X")) or (symbol in ("==", "!=") and site.is_float("X")):
        return None  # Paddle cuts an integer quotient, and takes floats that are close for equal.
    operands, rank = {}, max(len(site.shape("X")), len(site.shape("Y")))
    for slot in "XY":
        missing = rank - axis - len(site.shape(slot)) if axis != -1 and len(site.shape(slot)) < rank else 0
        if missing < 0:
            return None
        operands[slot] = site[slot] + f"[...{', None' * missing}]" * (missing > 0)
    if symbol.startswith("torch"):
        return call(symbol, *operands.values())
    x, y = site.term("X"), site.term("Y")
    if y.numbers and len(y.numbers) == 1 and x.example.ndim >= y.example.ndim and x.example.dtype == y.example.dtype:
        operands["Y"] = f"({y.numbers[0]})"
        if x.numbers and symbol in ("+", "-", "*"):
            site.numbers = [f"({number} {symbol} {operands['Y']})" for number in x.numbers]
    return f"{operands['X']} {symbol} {operands['Y']}"


@writes("sum")
def _sum(site: Site) -> str | None:
    return " + ".join(site.each("X")) if len(site.nodes("X")) < 100 else None


@writes(" ".join(_REDUCTIONS))
def _reduce(site: Site) -> str | None:
    if site.attr("out_dtype") >= 0 or not site.is_float("X") or not site.shape("X"):
        return None
    rank = len(site.shape("X"))
    axes = sorted({axis % rank for axis in (() if site.attr("reduce_all") else site.attr("dim")) or range(rank)})
    result = call(
        f"{site['X']}.{_REDUCTIONS[site.step.type]}", unless(None, axes), keepdim=site.attr("keep_dim") or None
    )
    return result + ".reshape(1)" * (len(axes) == rank and not site.attr("keep_dim") and not site.attr("zero_dim"))


@writes("mean")
def _mean(site: Site) -> str:
    return f"{site['X']}.mean()" + ".reshape(1)" * (not site.attr("zero_dim"))


@writes("cos_sim", "X Y")
def _cosine(site: Site) -> str | None:
    is_flat = len(site.shape("X")) == len(site.shape("Y")) == 2
    return f"F.cosine_similarity({site['X']}, {site['Y']}, eps=0).unsqueeze(1)" if is_flat else None


@writes("reshape reshape2", "X Shape ShapeTensor")
def _reshape(site: Site) -> str:
    sizes = site.integers("shape", "" if site.nodes("ShapeTensor") else "Shape", "ShapeTensor")
    sizes = [f"{site['X']}.shape[{axis}]" if size == "0" else size for axis, size in enumerate(sizes)]
    return f"{site['X']}.reshape({', '.join(sizes) or '()'})"


@writes("flatten flatten2")
def _flatten(site: Site) -> str | None:
    axis = site.attr("axis")
    if not 0 < axis < len(site.shape("X")):
        return None
    return f"{site['X']}.flatten({axis})" + f".flatten(0, {axis - 1})" * (axis > 1)


@writes("squeeze squeeze2")
def _squeeze(site: Site) -> str:
    axes = sorted({axis % max(len(site.shape("X")), 1) for axis in site.attr("axes")})
    return call(f"{site['X']}.squeeze", *([unless(None, axes)] if axes else []))


@writes("unsqueeze unsqueeze2")
def _unsqueeze(site: Site) -> str:
    return site["X"] + "".join(call(".unsqueeze", axis) for axis in site.attr("axes"))


@writes("expand", "X ExpandTimes expand_times_tensor")
def _expand(site: Site) -> str:
    return call(f"{site['X']}.repeat", *site.integers("expand_times", "ExpandTimes", "expand_times_tensor"))


@writes("expand_v2", "X Shape expand_shapes_tensor")
def _broadcast(site: Site) -> str:
    return f"{site['X']}.expand({_tuple(site.integers('shape', 'Shape', 'expand_shapes_tensor'))})"


@writes("concat stack")
def _join(site: Site) -> str:
    parts = [site.terms[node].numbers for node in site.nodes("X")]
    if site.step.type == "concat" and all(parts) and len(site.shape("X")) == 1:
        site.numbers = [number for part in parts for number in part or ()]
    function = "torch.cat" if site.step.type == "concat" else "torch.stack"
    return call(function, f"[{', '.join(site.each('X'))}]", dim=unless(0, site.attr("axis")))


@writes("split")
def _split(site: Site) -> str | None:
    if site.attr("num"):
        return call(f"{site['X']}.chunk", site.attr("num"), dim=site.attr("axis"))
    sections = site.attr("sections")
    return None if -1 in sections else call(f"{site['X']}.split", sections, dim=site.attr("axis"))


@writes("unstack unbind")
def _unstack(site: Site) -> str:
    return call(f"{site['X']}.unbind", site.attr("axis"))


@writes("slice", "Input StartsTensor EndsTensor StartsTensorList EndsTensorList")
def _slice(site: Site) -> str | None:
    starts = site.integers("starts", "StartsTensor", "StartsTensorList")
    ends = site.integers("ends", "EndsTensor", "EndsTensorList")
    rank, numbers = len(site.shape("Input")), site.term("Input").numbers
    index, dropped = [":"] * rank, {axis % rank for axis in site.attr("decrease_axis")}
    for axis, start, end in zip(site.attr("axes"), starts, ends):
        end = "" if end.isdigit() and int(end) >= _FAR and int(end) >= site.shape("Input")[axis] else end
        index[axis] = start if axis % rank in dropped else f"{'' if start == '0' else start}:{end}"
    while index[-1] == ":" and len(index) > 1:
        index.pop()
    if numbers and rank == 1 and all(bound.lstrip("-").isdigit() for bound in (*starts, *ends)):
        site.numbers = [numbers[int(starts[0])]] if dropped else numbers[int(starts[0]) : int(ends[0])]
    return f"{site['Input']}[{', '.join(index)}]" + ".reshape(1)" * (len(dropped) == rank and not site.attr("zero_dim"))


@writes("gather", "X Index")
def _gather(site: Site) -> str | None:
    is_plain = not site.step.keywords.get("axis") and site.shape("Index")
    return f"{site['X']}.index_select(0, {site['Index']}.flatten())" if is_plain else None


@writes("gather_nd", "X Index")
def _gather_nd(site: Site) -> str | None:
    return f"{site['X']}[{site['Index']}.long().unbind(-1)]" if len(site.shape("Index")) > 1 else None


@writes("pad2d")
def _pad2d(site: Site) -> str | None:
    (top, bottom, left, right), mode = site.attr("paddings"), site.attr("mode")
    if site.attr("data_format") != "NCHW":
        return None
    value = unless(0.0, site.attr("pad_value")) if mode == "constant" else None
    mode = {"constant": None, "reflect": "'reflect'", "edge": "'replicate'"}[mode]
    return call("F.pad", site["X"], (left, right, top, bottom), mode=mode, value=value)


@writes("reverse")
def _reverse(site: Site) -> str | None:
    return call(f"{site['X']}.flip", site.attr("axis")) if site.attr("axis") else None


@writes("arg_max arg_min")
def _position(site: Site) -> str | None:
    if site.step.keywords.keys() - {"axis"} or len(site.shape("X")) < 2:
        return None
    return call(f"{site['X']}.{site.step.type.replace('_', '')}", site.attr("axis"))


@writes("bilinear_interp nearest_interp")
def _resize(site: Site) -> str | None:
    """Only where torch samples at the same places, whatever the input's size."""
    scale, size, corners = site.attr("scale"), (site.attr("out_h"), site.attr("out_w")), site.attr("align_corners")
    if site.attr("data_layout") != "NCHW" or (scale > 0 and not (scale > 1 and scale.is_integer())):
        return None
    target = {"scale_factor": int(scale)} if scale > 0 else {"size": size}
    if site.attr("interp_method") == "nearest":
        return None if corners or scale not in (2, 4, 8) else call("F.interpolate", site["X"], **target)
    if (scale <= 0 and min(size) < 2) or not (corners or site.attr("align_mode") == 0):
        return None
    return call("F.interpolate", site["X"], **target, mode="'bilinear'", align_corners=corners)


@writes("sequence_mask", "X MaxLenTensor")
def _length_mask(site: Site) -> str | None:
    numbers = site.term("MaxLenTensor").numbers if site.nodes("MaxLenTensor") else [literal(site.attr("maxlen"))]
    if not numbers or numbers[0].startswith("-") or site.is_float("X"):
        return None
    mask = f"(torch.arange({numbers[0]}, device=device) < {site['X']}.unsqueeze(-1))"
    return call(f"{mask}.to", site.terms[site.result].example.dtype)


@writes("shape", "Input")
def _shape(site: Site) -> str:
    site.numbers = [f"{site['Input']}.shape[{axis}]" for axis in range(len(site.shape("Input")))]
    return f"torch.tensor({site['Input']}.shape, dtype=torch.int32, device=device)"


def _filled(site: Site, sizes: list[str]) -> str:
    example, text = site.terms[site.result].example, site.attr("str_value")
    value = literal(example.flatten()[0].item() if example.numel() else float(text or site.attr("value")))
    if sizes in ([], ["1"]) and example.dtype is not torch.bool:
        site.numbers = [value]
    settings = {"dtype": example.dtype, "device": "device"}
    if value in ("0", "0.0"):
        return call("torch.zeros", _tuple(sizes), **settings)
    return call("torch.full", _tuple(sizes), value, **settings)


@writes("fill_constant", "ShapeTensor ShapeTensorList")
def _fill(site: Site) -> str:
    return _filled(site, site.integers("shape", "ShapeTensor", "ShapeTensorList"))


@writes("fill_constant_batch_size_like", "Input")
def _fill_like_batch(site: Site) -> str:
    sizes, axis, lengths = list(map(literal, site.attr("shape"))), site.attr("input_dim_idx"), site.lengths("Input")
    sizes[site.attr("output_dim_idx")] = (
        f"len({lengths[-1]})" if lengths and not axis else f"{site['Input']}.shape[{axis}]"
    )
    return _filled(site, sizes)
