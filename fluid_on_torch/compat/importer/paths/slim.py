"""Graphs, quantization, and the rest of model compression."""

_SLIM = "paddle.fluid.contrib.slim"
_QUANTIZATION = "contrib.slim.quantization"
_TRANSPILER = f"{_QUANTIZATION}.transpilers:QuantizeTranspiler"
_REFUSED = "contrib.slim.refused:ImperativeQuantAware,Qat2Int8MkldnnPass,Quant2Int8MkldnnPass"

ROWS = {
    "paddle.fluid.dygraph.base": ["contrib.slim.refused:program_desc_tracing_guard"],
    "paddle.fluid.core": [
        "framework.graph:Graph,Node,build_adjacency_list,graph_num,graph_safe_remove_nodes,has_circle,topology_sort"
    ],
    "paddle.fluid.framework": ["framework.graph:IrGraph,IrNode,IrOpNode,IrVarNode"],
    "paddle.fluid.contrib": [_TRANSPILER],
    "paddle.fluid.contrib.quantize": [_TRANSPILER],
    "paddle.fluid.contrib.quantize.quantize_transpiler": [f"{_TRANSPILER},_original_var_name"],
    f"{_SLIM}.quantization.quantize_transpiler_v2": [f"{_QUANTIZATION}.transpilers:QuantizeTranspilerV2"],
}

_FILES = (
    "quantization_pass quantization_strategy post_training_quantization qat_int8_mkldnn_pass quant_int8_mkldnn_pass"
)
for _package in (f"{_SLIM}.quantization", "paddle.static.quantization"):
    ROWS |= {name: [_QUANTIZATION, _REFUSED] for name in (_package, *(f"{_package}.{file}" for file in _FILES.split()))}

_CORE = [
    "contrib.slim.compressor:Compressor",
    "contrib.slim.config:ConfigFactory",
    "contrib.slim.context:Context,Strategy",
]
_PARTS = {
    "core": ("compressor config strategy", _CORE),
    "distillation": ("distillation_strategy distiller", ["contrib.slim.distillation"]),
    "graph": ("executor graph_wrapper", ["contrib.slim.graph"]),
    "prune": ("auto_prune_strategy prune_strategy pruner", ["contrib.slim.pruning"]),
    "searcher": ("controller", ["contrib.slim.search"]),
}
for _part, (_files, _sources) in _PARTS.items():
    ROWS |= dict.fromkeys((f"{_SLIM}.{_part}", *(f"{_SLIM}.{_part}.{file}" for file in _files.split())), _sources)
ROWS[_SLIM] = _CORE[:1]
ROWS["paddle.fluid.contrib"] += _CORE[:1]
ROWS["paddle.fluid.io"] = ["contrib.slim.graph:_save_persistable_nodes,_load_persistable_nodes"]
