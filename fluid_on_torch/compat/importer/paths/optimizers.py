"""Optimizers, clips and regularizers, and what wraps an optimizer: mixed precision, sparsity and weight decay."""

_AMP = "contrib.mixed_precision"
_LISTS = f"{_AMP}.lists:AutoMixedPrecisionLists,CustomOpLists"
_CASTS = f"{_AMP}.casting:cast_model_to_fp16,cast_parameters_to_fp16,fp16_guard"
_EAGER_AMP = [f"{_AMP}.autocast:auto_cast as amp_guard,amp_decorate", f"{_AMP}.scaler:AmpScaler,OptimizerState"]
_DECAY = "contrib.weight_decay:extend_with_decoupled_weight_decay"

ROWS = {
    "paddle.fluid.optimizer": [
        "optimizer",
        "optimizer.clip:append_gradient_clip_ops,error_clip_callback",
        "layers.regularizers:append_regularization_ops",
    ],
    "paddle.fluid.clip": ["optimizer.clip"],
    "paddle.fluid.regularizer": ["layers.regularizers"],
    "paddle.fluid.contrib": [_DECAY, f"{_AMP}:decorate,AutoMixedPrecisionLists"],
    "paddle.fluid.contrib.extend_optimizer": [_DECAY],
    "paddle.fluid.contrib.extend_optimizer.extend_optimizer_with_weight_decay": ["contrib.weight_decay"],
    "paddle.fluid.contrib.optimizer": ["contrib.weight_decay:Momentum"],
    "paddle.fluid.contrib.mixed_precision": [f"{_AMP}:decorate", _LISTS, _CASTS],
    "paddle.fluid.contrib.mixed_precision.amp_nn": [f"{_AMP}.scaling"],
    "paddle.fluid.contrib.mixed_precision.decorator": [f"{_AMP}.decorator"],
    "paddle.fluid.contrib.mixed_precision.fp16_lists": [f"{_AMP}.lists"],
    "paddle.fluid.contrib.mixed_precision.fp16_utils": [f"{_AMP}.casting"],
    "paddle.fluid.dygraph": _EAGER_AMP,
    "paddle.fluid.dygraph.amp": _EAGER_AMP,
    "paddle.fluid.dygraph.amp.auto_cast": _EAGER_AMP[:1],
    "paddle.fluid.dygraph.amp.loss_scaler": _EAGER_AMP[1:],
    "paddle.amp": [
        f"{_AMP}.autocast:auto_cast,decorate",
        f"{_AMP}.autocast:is_supported as is_float16_supported,is_supported as is_bfloat16_supported",
        f"{_AMP}.scaler:GradScaler",
        *_EAGER_AMP,
    ],
    "paddle.amp.grad_scaler": [f"{_AMP}.scaler"],
    "paddle.static.amp": [f"{_AMP}.decorator:decorate_either_way as decorate", _LISTS, _CASTS],
}

# 2.4 moved these from fluid.contrib.
ROWS |= {
    f"paddle.static.amp.{name}": ROWS[f"paddle.fluid.contrib.mixed_precision.{name}"]
    for name in ("amp_nn", "decorator", "fp16_lists", "fp16_utils")
}
for _package in ("paddle.fluid.contrib.mixed_precision.bf16", "paddle.static.amp.bf16"):
    ROWS |= {_package + name: [f"{_AMP}.bf16"] for name in ("", ".amp_lists", ".amp_utils", ".decorator")}
for _package in ("paddle.fluid.contrib.sparsity", "paddle.static.sparsity", "paddle.incubate.asp"):
    ROWS[_package], ROWS[f"{_package}.utils"] = ["contrib.sparsity"], ["contrib.sparsity.masks"]
    ROWS |= {f"{_package}.{name}": ["contrib.sparsity.pruning"] for name in ("asp", "supported_layer_list")}
