"""Writers for the ops that become torch modules, and for the other ops that have weights or windows."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from fluid_on_torch.ops.utils.conv_geometry import is_channels_last
from fluid_on_torch.port.exporting import helpers
from fluid_on_torch.port.exporting.attention import attention
from fluid_on_torch.port.exporting.draft import Member, Site, writes
from fluid_on_torch.port.exporting.naming import call, literal, unless


def _in_layout(site: Site, slot: str, layout: str, function: str, *arguments: Any, **keywords: Any) -> str:
    """A call that needs the channels first."""
    if is_channels_last(site.attr(layout)) and len(site.shape(slot)) > 2:
        return call(function, f"{site[slot]}.movedim(-1, 1)", *arguments, **keywords) + ".movedim(1, -1)"
    return call(function, site[slot], *arguments, **keywords)


def _even_padding(site: Site) -> list[int] | None:
    """The padding of each axis, if it is the same on both sides whatever the input's size."""
    paddings, rank = list(site.attr("paddings")), len(site.attr("strides"))
    if site.attr("padding_algorithm") != "EXPLICIT":
        return [0] * rank if site.attr("padding_algorithm") == "VALID" else None
    if len(paddings) == 2 * rank and paddings[::2] == paddings[1::2]:
        paddings = paddings[::2]
    return paddings if len(paddings) == rank and min(paddings) >= 0 else None


def _overhangs(site: Site, slot: str, window: Any, padding: list[int]) -> bool:
    """Paddle lets a window be larger than the padded input, and torch doesn't."""
    sizes = site.shape(slot)[1:-1] if is_channels_last(site.attr("data_format")) else site.shape(slot)[2:]
    return any(size + 2 * margin < extent for size, extent, margin in zip(sizes, window, padding))


def _convolution_module(site: Site, kind: str, channels: tuple[int, int], **keywords: Any) -> str | None:
    window = site.shape("Filter")[2:]
    keywords = {"stride": unless(1, site.attr("strides")), **keywords}
    keywords |= {"dilation": unless(1, site.attr("dilations")), "groups": unless(1, site.attr("groups"))}

    def make(bias: Member | None) -> str | None:
        settings, arguments = keywords | {"bias": None if bias else False}, (*channels, unless(None, window))
        return site.module(f"{kind}{len(window)}d", arguments, settings, weight=site.member("Filter"), bias=bias)

    module = site.with_bias(-1 if is_channels_last(site.attr("data_format")) else 1, channels[1], make)
    return module and _in_layout(site, "Input", "data_format", module)


@writes("conv2d depthwise_conv2d conv3d", "Input Filter")
def _convolution(site: Site) -> str | None:
    (count, channels, *window), padding = site.shape("Filter"), _even_padding(site)
    if site.attr("padding_algorithm") == "SAME" and {*site.attr("strides"), *site.attr("dilations")} == {1}:
        padding = [size // 2 for size in window] if all(size % 2 for size in window) else None
    extent = [(size - 1) * spread + 1 for size, spread in zip(window, site.attr("dilations"))]
    if padding is None or _overhangs(site, "Input", extent, padding):
        return None
    if site.step.keywords.get("fuse_relu_before_depthwise_conv"):
        return None
    return _convolution_module(site, "Conv", (channels * site.attr("groups"), count), padding=unless(0, padding))


@writes("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", "Input Filter")
def _transposed_convolution(site: Site) -> str | None:
    (channels, count, *window), padding = site.shape("Filter"), _even_padding(site)
    if padding is None:
        return None
    extra = list(site.attr("output_padding"))
    if site.attr("output_size"):
        # The op's sizes are fixed, so they hold only for an input of the example's size.
        sizes = site.shape("Input")[1:-1] if is_channels_last(site.attr("data_format")) else site.shape("Input")[2:]
        axes = zip(site.attr("output_size"), sizes, window, site.attr("strides"), site.attr("dilations"), padding)
        extra = [wanted - (n - 1) * step - (k - 1) * spread - 1 + 2 * p for wanted, n, k, step, spread, p in axes]
    settings = {"padding": unless(0, padding), "output_padding": unless(0, extra or 0)}
    return _convolution_module(site, "ConvTranspose", (channels, count * site.attr("groups")), **settings)


@writes("pool2d pool3d")
def _pool(site: Site) -> str | None:
    window, strides, kind = site.attr("ksize"), site.attr("strides"), site.attr("pooling_type")
    function = f"{kind}_pool{len(window)}d"
    if site.attr("global_pooling") != site.attr("adaptive"):
        bins = 1 if site.attr("global_pooling") else unless(None, window)
        return _in_layout(site, "X", "data_format", f"F.adaptive_{function}", bins)
    padding, ceil_mode = _even_padding(site), site.attr("ceil_mode")
    if padding is None or site.attr("adaptive") or _overhangs(site, "X", window, padding):
        return None
    # Rounding up, torch drops a last window that begins in the padding, and Paddle keeps it.
    if any(p > k // 2 or (ceil_mode and p + step > k) for k, step, p in zip(window, strides, padding)):
        return None
    keywords = {"stride": unless(None, strides), "padding": unless(0, padding), "ceil_mode": ceil_mode or None}
    if kind == "avg" and site.attr("exclusive"):
        keywords["count_include_pad"] = False if any(padding) else None
    elif kind == "avg" and ceil_mode and not site.attr("clip_divisor"):
        keywords["divisor_override"] = math.prod(window)
    return _in_layout(site, "X", "data_format", f"F.{function}", unless(None, window), **keywords)


def _linear(site: Site, x: str, slot: str) -> str | None:
    features, size = site.shape(slot)
    weight = site.member(slot, Tensor.t, ".t()")

    def make(bias: Member | None) -> str | None:
        return site.module("Linear", (features, size), {"bias": None if bias else False}, weight=weight, bias=bias)

    module = site.with_bias(-1, size, make)
    return module and f"{module}({x})"


@writes("mul", "X Y")
def _mul(site: Site) -> str | None:
    if len(site.shape("Y")) != 2:
        return None
    axis = site.attr("x_num_col_dims")
    x = site["X"] if len(site.shape("X")) == axis + 1 else f"{site['X']}.flatten({axis})"
    return _linear(site, x, "Y") or f"{x} @ {site['Y']}"


@writes("matmul matmul_v2", "X Y")
def _matmul(site: Site) -> str | None:
    is_old, given = site.step.type == "matmul", site.step.keywords
    if min(len(site.shape("X")), len(site.shape("Y"))) < 2 or given.get("head_number", 1) != 1:
        return None
    if fused := attention(site):
        return fused
    swap_x, swap_y = map(site.attr, ("transpose_X", "transpose_Y") if is_old else ("trans_x", "trans_y"))
    x, alpha = site["X"] + ".mT" * swap_x, given.get("alpha", 1)
    linear = _linear(site, x, "Y") if len(site.shape("Y")) == 2 and not swap_y and alpha == 1 else None
    return linear or f"{x} @ {site['Y']}{'.mT' * swap_y}" + f" * {literal(alpha)}" * (alpha != 1)


@writes("lookup_table lookup_table_v2", "W Ids")
def _embedding(site: Site) -> str | None:
    ids, padding = site["Ids"] + ".squeeze(-1)" * (site.step.type == "lookup_table"), site.attr("padding_idx")
    if not -1 <= padding < site.shape("W")[0]:
        return None
    module = site.module("Embedding", site.shape("W"), {}, weight=site.member("W"))
    found = f"{module}({ids})" if module else f"F.embedding({ids}, {site['W']})"
    # torch's padding_idx would return that row as it is stored, and Paddle returns zeros.
    return found if padding == -1 else f"{found} * ({ids} != {padding:d}).unsqueeze(-1)"


@writes("batch_norm sync_batch_norm", "X Scale Bias Mean Variance")
def _batch_norm(site: Site) -> str | None:
    rank, epsilon = len(site.shape("X")), unless(1e-5, site.attr("epsilon"))
    if site.attr("trainable_statistics") or not (site.nodes("Scale") and site.nodes("Bias")):
        return None
    if site.follows_mode and not site.attr("use_global_stats"):
        slots = {"weight": "Scale", "bias": "Bias", "running_mean": "Mean", "running_var": "Variance"}
        settings = {"eps": epsilon, "momentum": unless(0.1, round(1 - float(literal(site.attr("momentum"))), 8))}
        members = {part: site.member(slot) for part, slot in slots.items()}
        if module := site.module(f"BatchNorm{max(rank - 2, 1)}d", site.shape("Mean"), settings, **members):
            return _in_layout(site, "X", "data_layout", module)
    weights = [site[slot] for slot in ("Mean", "Variance", "Scale", "Bias")]
    return _in_layout(site, "X", "data_layout", "F.batch_norm", *weights, eps=epsilon)


@writes("layer_norm", "X Scale Bias")
def _layer_norm(site: Site) -> str | None:
    axis, epsilon = site.attr("begin_norm_axis"), unless(1e-5, site.attr("epsilon"))
    shape = site.shape("X")[axis:]
    if not site.nodes("Scale"):
        return (
            None if site.nodes("Bias") else call("F.layer_norm", site["X"], f"{site['X']}.shape[{axis}:]", eps=epsilon)
        )
    weight, bias = (site.member(slot, lambda x: x.reshape(shape), ".flatten()") for slot in ("Scale", "Bias"))
    settings = {"eps": epsilon, "bias": None if bias else False}
    module = site.module("LayerNorm", [shape[0] if len(shape) == 1 else shape], settings, weight=weight, bias=bias)
    return module and f"{module}({site['X']})"


@writes("group_norm instance_norm", "X Scale Bias")
def _group_norm(site: Site) -> str | None:
    given, rank = site.step.keywords, len(site.shape("X"))
    if not (site.nodes("Scale") and site.nodes("Bias")) or is_channels_last(given.get("data_layout", "NCHW")):
        return None
    (channels,), settings = site.shape("Scale"), {"eps": unless(1e-5, site.attr("epsilon"))}
    members = {"weight": site.member("Scale"), "bias": site.member("Bias")}
    if "groups" not in given and rank > 2 and math.prod(site.shape("X")[2:]) > 1:
        module = site.module(f"InstanceNorm{rank - 2}d", [channels], settings | {"affine": True}, **members)
    elif channels % given.get("groups", channels):
        return None
    else:
        module = site.module("GroupNorm", [given.get("groups", channels), channels], settings, **members)
    return module and f"{module}({site['X']})"


@writes("prelu", "X Alpha")
def _prelu(site: Site) -> str | None:
    if site.attr("mode") == "element" or not site.attr("data_format").startswith("NC"):
        return None
    weight = site.member("Alpha", Tensor.flatten, f".reshape({literal(site.shape('Alpha'))})")
    module = site.module("PReLU", [math.prod(site.shape("Alpha"))], {}, weight=weight)
    return module and f"{module}({site['X']})"


@writes("dropout", "X Seed")
def _dropout(site: Site) -> str | None:
    """nn.Dropout scales up in training. Times 1 - p, it is Paddle's default in both modes."""
    share = float(literal(site.attr("dropout_prob")))
    if site.attr("axis"):
        return None
    kept = f"{site.module('Dropout', [share], {})}({site['X']})" if share and site.follows_mode else site["X"]
    scales_down = share and site.attr("dropout_implementation") == "downgrade_in_infer"
    return f"{kept} * {round(1 - share, 8)}" if scales_down else kept


@writes("sequence_pool")
def _sequence_pool(site: Site) -> str | None:
    if len(site.lengths("X")) != 1 or not site.is_float("X"):
        return None
    kind, empty = literal(site.attr("pooltype").lower()), unless(0.0, site.attr("pad_value"))
    return call(site.helper(helpers.pool_sequences), site["X"], *site.lengths("X"), kind, empty=empty)


@writes("sequence_reverse")
def _sequence_reverse(site: Site) -> str | None:
    lengths = site.lengths("X")
    return call(site.helper(helpers.reverse_sequences), site["X"], *lengths) if len(lengths) == 1 else None


@writes("sequence_conv", "X Filter")
def _sequence_conv(site: Site) -> str | None:
    window, start, size = site.attr("contextLength"), site.attr("contextStart"), site.shape("Filter")[1]
    if len(site.lengths("X")) != 1 or not -window < start <= 0:
        return None
    restore = ".permute(2, 1, 0).flatten(0, 1)"
    weight = site.member("Filter", lambda x: x.reshape(window, -1, size).permute(2, 1, 0), restore)

    def make(bias: Member | None) -> str | None:
        arguments = site.shape("X")[1], size, window
        return site.module("Conv1d", arguments, {"bias": None if bias else False}, weight=weight, bias=bias)

    module, margins = site.with_bias(1, size, make), (-start, start + window - 1)
    return module and call(site.helper(helpers.convolve_sequences), module, site["X"], *site.lengths("X"), margins)


def _has_usual_activations(site: Site) -> bool:
    return not any(key.endswith("activation") for key in site.step.keywords)


@writes("lstm", "Input Weight Bias H0 C0", "Hidden Cell")
def _lstm(site: Site) -> str | None:
    if len(site.lengths("Input")) != 1 or not _has_usual_activations(site):
        return None
    arguments = site["Input"], *site.lengths("Input"), site["Weight"], site["Bias"]
    keywords = {"hidden": site.get("H0"), "cell": site.get("C0"), "reverse": site.attr("is_reverse") or None}
    return call(site.helper(helpers.lstm_sequences), *arguments, **keywords)


@writes("gru", "Input Weight Bias H0", "Hidden")
def _gru(site: Site) -> str | None:
    if len(site.lengths("Input")) != 1 or not _has_usual_activations(site):
        return None
    arguments = site["Input"], *site.lengths("Input"), site["Weight"], site.get("Bias")
    keywords = {"reverse": site.attr("is_reverse") or None, "origin_mode": site.attr("origin_mode") or None}
    return call(site.helper(helpers.gru_sequences), *arguments, hidden=site.get("H0"), **keywords)


@writes("gru_unit", "Input HiddenPrev Weight Bias", "Hidden")
def _gru_unit(site: Site) -> str | None:
    if not _has_usual_activations(site):
        return None
    arguments = site["Input"], site["HiddenPrev"], site["Weight"], site.get("Bias")
    return call(site.helper(helpers.gru_step), *arguments, origin_mode=site.attr("origin_mode") or None)
