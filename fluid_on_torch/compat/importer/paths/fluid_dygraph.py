"""`paddle.fluid.dygraph`."""

ROWS = {
    "paddle.fluid.dygraph": [
        "dygraph.base",
        "dygraph.layer",
        "dygraph.containers",
        "dygraph.nn",
        "dygraph.checkpoints",
        "layers.lr.eager_decay",
        "dygraph.parallel",
        "dygraph.core_ops",
        "contrib.mixed_precision.autocast: auto_cast as amp_guard, amp_decorate",
        "contrib.mixed_precision.scaler: AmpScaler, OptimizerState",
        "dygraph.base: BackwardStrategy",
        "dygraph.jit.api: ProgramTranslator, TracedLayer, declarative, dygraph_to_static_func",
        "dygraph.jit.translated_layer: StaticModelRunner, TranslatedLayer",
    ],
    "paddle.fluid.dygraph.amp": [
        "contrib.mixed_precision.autocast: auto_cast as amp_guard, amp_decorate",
        "contrib.mixed_precision.scaler: AmpScaler, OptimizerState",
    ],
    "paddle.fluid.dygraph.amp.auto_cast": ["contrib.mixed_precision.autocast: auto_cast as amp_guard, amp_decorate"],
    "paddle.fluid.dygraph.amp.loss_scaler": ["contrib.mixed_precision.scaler: AmpScaler, OptimizerState"],
    "paddle.fluid.dygraph.backward_strategy": ["dygraph.base: BackwardStrategy"],
    "paddle.fluid.dygraph.base": [
        "dygraph.base",
        "contrib.slim.refused: program_desc_tracing_guard",
        "dygraph.base: BackwardStrategy",
    ],
    "paddle.fluid.dygraph.checkpoint": ["dygraph.checkpoints"],
    "paddle.fluid.dygraph.container": ["dygraph.containers"],
    "paddle.fluid.dygraph.dygraph_to_static": [
        "dygraph.jit.api: ProgramTranslator",
        "dygraph.jit.converters.calls: convert_call",
    ],
    "paddle.fluid.dygraph.dygraph_to_static.convert_call_func": ["dygraph.jit.converters.calls: convert_call"],
    "paddle.fluid.dygraph.dygraph_to_static.logging_utils": [
        "dygraph.jit.converters.calls: set_code_level, set_verbosity"
    ],
    "paddle.fluid.dygraph.dygraph_to_static.program_translator": [
        "dygraph.jit.api: ProgramCache, ProgramTranslator, StaticFunction",
        "dygraph.jit.concrete_program: ConcreteProgram",
    ],
    "paddle.fluid.dygraph.dygraph_to_static.utils": ["compat.modules.engines: parse_arg_and_kwargs"],
    "paddle.fluid.dygraph.io": ["dygraph.jit.translated_layer: TranslatedLayer"],
    "paddle.fluid.dygraph.jit": [
        "dygraph.jit.api",
        "dygraph.jit.converters.calls: set_code_level, set_verbosity",
        "dygraph.jit.trace: extract_vars",
        "layers.utils: flatten",
        "dygraph.jit.translated_layer: TranslatedLayer",
    ],
    "paddle.fluid.dygraph.layer_object_helper": ["dygraph.layer: LayerObjectHelper"],
    "paddle.fluid.dygraph.layers": ["dygraph.layer"],
    "paddle.fluid.dygraph.learning_rate_scheduler": ["layers.lr.eager_decay"],
    "paddle.fluid.dygraph.math_op_patch": ["framework.value: monkey_patch_variable as monkey_patch_math_varbase"],
    "paddle.fluid.dygraph.nn": [
        "dygraph.layer: LayerObjectHelper",
        "dygraph.nn",
        "dygraph.nn.sequence: RowConv, SequenceConv",
    ],
    "paddle.fluid.dygraph.parallel": ["dygraph.parallel"],
    "paddle.fluid.dygraph.parallel_helper": ["compat.modules.undocumented: _is_data_parallel_mode"],
    "paddle.fluid.dygraph.static_runner": ["dygraph.jit.translated_layer: StaticModelRunner"],
    "paddle.fluid.dygraph.tracer": ["dygraph.core_ops"],
}

IMPORTS = {
    "paddle.fluid.dygraph": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.base": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.checkpoint": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.container": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.jit": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.layers": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.learning_rate_scheduler": ["paddle.common_ops_import"],
    "paddle.fluid.dygraph.nn": ["paddle.fluid.dygraph", "paddle.common_ops_import"],
    "paddle.fluid.dygraph.parallel": ["paddle.fluid.dygraph", "paddle.common_ops_import"],
}
