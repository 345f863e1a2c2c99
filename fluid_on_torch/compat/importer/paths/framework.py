"""Programs, executors and the other parts that every script uses."""

_PLACES = "core.places:cpu_places,cuda_places,cuda_pinned_places,is_compiled_with_cuda"
_PLACE_TYPES = "core.places:CPUPlace,CUDAPlace,CUDAPinnedPlace"
_FLAGS = "core.flags:get_flags,set_flags"
_LABELS = "framework.ir.labels:name_scope,device_guard"
_SCOPES = "core.scope:global_scope,scope_guard"
_TENSORS = "core.tensors:LoDTensor,LoDTensor as Tensor,LoDTensorArray"

ROWS = {
    "paddle.fluid": [
        "framework:Program,Variable,default_main_program,default_startup_program,program_guard,in_dygraph_mode",
        "framework.backward.append:gradients",
        "layers.param_attr:ParamAttr,WeightNormParamAttr",
        "runtime.parallel.compiled_program:BuildStrategy,CompiledProgram,ExecutionStrategy,ParallelExecutor",
        "runtime.executor:Executor",
        "runtime.hints:load_op_library,memory_optimize,release_memory",
        "core.scope:Scope",
        *(_PLACES, _PLACE_TYPES, _FLAGS, _LABELS, _SCOPES, _TENSORS),
    ],
    "paddle.fluid.core": [
        "core.errors:EnforceNotMet,EOFException",
        "core.places:Place,is_compiled_with_cuda,get_cuda_device_count",
        "core.tensors:SelectedRows",
        "framework:VarBase",
        "ops.schema.attributes:AttrType",
        "runtime.profiler:is_profiler_enabled",
        "core.scope:Scope,Scope as _Scope,ScopeVariable as Variable",
        *(_PLACE_TYPES, _TENSORS),
        "compat.modules.core",
    ],
    "paddle.fluid.framework": [
        "framework:Block,Operator,Parameter,ParamBase,Program,Variable,in_dygraph_mode",
        "framework.ir.defaults:default_main_program,default_startup_program,program_guard,_get_var",
        "framework.ir.defaults:switch_main_program,switch_startup_program,_main_program_,_startup_program_",
        "framework.ir.variable:grad_var_name,GRAD as GRAD_VAR_SUFFIX,EMPTY as EMPTY_VAR_NAME",
        "framework.ir.variable:TEMP as TEMP_VAR_NAME,ZERO as ZERO_VAR_SUFFIX",
        "core.dtypes:var_type as convert_np_dtype_to_dtype_",
        "runtime.hints:load_op_library",
        "compat.modules.op_proto:OpProtoHolder,get_all_op_protos",
        "paddle.fluid.core:. as core",
        "paddle.fluid.unique_name:. as unique_name",
        *(_PLACES, _FLAGS, _LABELS),
    ],
    "paddle.fluid.backward": ["framework.backward.append"],
    "paddle.fluid.compiler": ["runtime.parallel.compiled_program"],
    "paddle.fluid.data_feeder": ["framework.checks:check_type,check_dtype,check_variable_and_dtype,convert_dtype"],
    "paddle.fluid.default_scope_funcs": ["compat.modules.default_scope_funcs"],
    "paddle.fluid.executor": [
        "runtime.executor:Executor,_fetch_var",
        "runtime.feeding:as_numpy",
        "core.scope:_switch_scope,g_scope",
        _SCOPES,
    ],
    "paddle.fluid.install_check": ["compat.modules.install_check"],
    "paddle.fluid.layer_helper": ["layers.layer_helper:LayerHelper"],
    "paddle.fluid.layer_helper_base": ["layers.layer_helper:LayerHelperBase"],
    "paddle.fluid.op": ["compat.modules.op"],
    "paddle.fluid.parallel_executor": [
        "runtime.parallel.compiled_program:ParallelExecutor,BuildStrategy,ExecutionStrategy"
    ],
    "paddle.fluid.profiler": ["runtime.profiler"],
    "paddle.fluid.transpiler": ["runtime.hints:memory_optimize,release_memory"],
    "paddle.fluid.transpiler.memory_optimization_transpiler": ["runtime.hints:memory_optimize,release_memory"],
    "paddle.fluid.param_attr": ["layers.param_attr"],
    "paddle.fluid.unique_name": ["framework.unique_name"],
}

# Paddle spreads the layers over these files, and scripts import them, and what they import, from there.
_LAYER_FILES = "nn tensor ops control_flow loss metric_op sequence_lod rnn detection io learning_rate_scheduler device"
ROWS["paddle.fluid.layers"] = [
    "layers",
    "framework:Variable",
    "layers.layer_helper:LayerHelper",
    "layers.param_attr:ParamAttr",
]
ROWS |= {f"paddle.fluid.layers.{name}": ROWS["paddle.fluid.layers"] for name in _LAYER_FILES.split()}

ALIASES = {"paddle.base": "paddle.fluid"}
ROWS["paddle.fluid.layers.control_flow"] = [
    *ROWS["paddle.fluid.layers"],
    "layers.control_flow.tensor_array",
    "layers.control_flow.cond",
]
ROWS["paddle.fluid.layers.learning_rate_scheduler"] = [
    *ROWS["paddle.fluid.layers"],
    "layers.lr.decay:_decay_step_counter",
]
ROWS["paddle.fluid.layers.learning_rate_scheduler"] = [*ROWS["paddle.fluid.layers"], "layers.lr.decay"]
