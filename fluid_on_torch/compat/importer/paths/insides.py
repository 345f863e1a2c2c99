"""Paddle 2's private modules and names that projects rely on."""

_FUNCTION_FILES = "activation common extension input loss norm pooling vision"
_LAYER_FILES = "activation common container distance pooling vision"
_SHARDING = "paddle.distributed.fleet.meta_optimizers.dygraph_optimizer.dygraph_sharding_optimizer"

ROWS = {
    "paddle._C_ops": ["v2.c_ops"],
    "paddle._legacy_C_ops": ["v2.c_ops"],
    "paddle.distributed.fleet.recompute": ["incubate.fleet.recompute: recompute, recompute_sequential"],
    "paddle.distributed.fleet.utils": ["incubate.fleet.recompute: recompute"],
    "paddle.distributed.fleet.utils.hybrid_parallel_util": ["incubate.fleet.topology: fused_allreduce_gradients"],
    _SHARDING: ["incubate.fleet.topology: DygraphShardingOptimizer"],
    "paddle.nn.clip": ["paddle.nn"],
    "paddle.nn.functional.conv": ["paddle.nn.functional", "v2.nn.functional.convolution: _conv_nd, _update_padding_nd"],
    **{f"paddle.nn.functional.{name}": ["paddle.nn.functional"] for name in _FUNCTION_FILES.split()},
    "paddle.nn.layer": ["paddle.nn"],
    "paddle.nn.layer.norm": ["paddle.nn", "v2.nn.normalization: _BatchNormBase, _InstanceNormBase"],
    "paddle.nn.layer.transformer": [
        "paddle.nn",
        "v2.nn.transformer: _convert_attention_mask, _convert_param_attr_to_list",
    ],
    "paddle.nn.layer.rnn": ["paddle.nn", "v2.nn.recurrent: RNNBase"],
    **{f"paddle.nn.layer.{name}": ["paddle.nn"] for name in _LAYER_FILES.split()},
}
