"""Dygraph mode."""

_BASE = ["dygraph.base", "dygraph.base:BackwardStrategy"]
_JIT = ["dygraph.jit.api", "dygraph.jit.translated_layer:TranslatedLayer", "dygraph.jit.trace:extract_vars"]
_TRANSLATOR = "dygraph.jit.api:ProgramTranslator"
_PARTS = {
    "layers": "dygraph.layer",
    "container": "dygraph.containers",
    "nn": "dygraph.nn",
    "checkpoint": "dygraph.checkpoints",
    "learning_rate_scheduler": "layers.lr.eager_decay",
    "parallel": "dygraph.parallel",
    "tracer": "dygraph.core_ops",
}

ROWS = {
    "paddle": ["dygraph.base:enable_imperative,disable_imperative"],
    "paddle.fluid": [
        "dygraph.base:enable_dygraph,disable_dygraph,enable_imperative,disable_imperative",
        "dygraph.checkpoints:load_dygraph,save_dygraph",
        "dygraph.layer:Layer",
        # Paddle's `fluid` also takes in the names of `dygraph.nn`.
        "dygraph.nn:BCELoss,BatchNorm,BilinearTensorProduct,Conv2D,Conv2DTranspose,Conv3D,Conv3DTranspose,Dropout,"
        "Embedding,GRUUnit,GroupNorm,InstanceNorm,L1Loss,LayerNorm,Linear,MSELoss,NCE,NLLLoss,PRelu,Pool2D,"
        "SpectralNorm,TreeConv",
    ],
    "paddle.fluid.core": [
        "dygraph.base:BackwardStrategy",
        "dygraph.layer:Layer",
        "dygraph.parallel:ParallelStrategy",
        "dygraph.jit.translated_layer:loaded_var_suffix",
        "dygraph.core_ops:Tracer,ops",
    ],
    "paddle.fluid.framework": [
        "dygraph.base:dygraph_not_support,dygraph_only",
        "dygraph.core_ops:_current_expected_place,_dygraph_guard,_dygraph_place_guard,_dygraph_tracer,_var_base_to_np,"
        "_varbase_creator,_test_eager_guard",
    ],
    "paddle.fluid.dygraph_utils": ["dygraph.base:_append_activation_in_dygraph,_append_bias_in_dygraph"],
    "paddle.fluid.dygraph": [
        *_BASE,
        *_PARTS.values(),
        "dygraph.jit.api:ProgramTranslator,TracedLayer,declarative,dygraph_to_static_func",
        "dygraph.jit.translated_layer:StaticModelRunner,TranslatedLayer",
    ],
    **{f"paddle.fluid.dygraph.{module}": [source] for module, source in _PARTS.items()},
    "paddle.fluid.dygraph.backward_strategy": ["dygraph.base:BackwardStrategy"],
    "paddle.fluid.dygraph.base": _BASE,
    "paddle.fluid.dygraph.dygraph_to_static": [_TRANSLATOR],
    "paddle.fluid.dygraph.dygraph_to_static.program_translator": [f"{_TRANSLATOR},StaticFunction"],
    "paddle.fluid.dygraph.io": ["dygraph.jit.translated_layer:TranslatedLayer"],
    "paddle.fluid.dygraph.jit": _JIT,
    "paddle.fluid.dygraph.layer_object_helper": ["dygraph.layer:LayerObjectHelper"],
    "paddle.fluid.dygraph.static_runner": ["dygraph.jit.translated_layer:StaticModelRunner"],
    "paddle.jit": [
        "dygraph.jit.api:ProgramTranslator,TracedLayer,enable_to_static,load,not_to_static,save,to_static",
        "dygraph.jit.translated_layer:TranslatedLayer",
    ],
    "paddle.static": ["dygraph.jit.trace:InputSpec"],
}
