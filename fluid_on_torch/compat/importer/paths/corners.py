"""Undocumented helpers, and the names that Paddle's files have only because they import them."""

_COMMON = "paddle.common_ops_import"
_SURGERY = "compat.modules.undocumented:delete_ops,find_op_by_input_arg,find_op_by_output_arg"
_LAYER_FILES = (
    "control_flow detection device distributions io layer_function_generator learning_rate_scheduler loss "
    "math_op_patch metric_op nn ops rnn sequence_lod tensor utils"
)
_FILES = (
    "backward clip compiler data_feeder dataset evaluator executor framework initializer input io layer_helper "
    "layer_helper_base layers lod_tensor metrics nets optimizer parallel_executor param_attr profiler reader "
    "regularizer contrib.layers.nn contrib.layers.rnn_impl dygraph dygraph.base dygraph.checkpoint dygraph.container "
    "dygraph.jit dygraph.layers dygraph.learning_rate_scheduler dygraph.nn dygraph.parallel"
)

ROWS = {
    _COMMON: [
        "compat.modules.undocumented:numpy,reduce,warnings,dtype_is_floating",
        "paddle:fluid",
        "paddle.compat:. as cpt",
        "paddle.fluid:core,dygraph_utils,framework,layers,unique_name",
        "paddle.fluid:CompiledProgram,DataFeeder,Executor,ParamAttr,WeightNormParamAttr,global_scope,scope_guard",
        "paddle.fluid.backward:append_backward",
        "paddle.fluid.core:VarDesc",
        "paddle.fluid.data_feeder:check_dtype,check_type,check_variable_and_dtype,convert_dtype",
        "paddle.fluid.framework:Block,OpProtoHolder,Operator,ParamBase,Parameter,Program,Variable,"
        "convert_np_dtype_to_dtype_,cpu_places,default_main_program,default_startup_program,device_guard,dygraph_only,"
        "in_dygraph_mode,name_scope,program_guard,_current_expected_place,_dygraph_tracer,_varbase_creator",
        "paddle.fluid.initializer:Constant,Initializer,Normal,NumpyArrayInitializer,Xavier",
        "paddle.fluid.layer_helper:LayerHelper",
        "paddle.fluid.layers:control_flow,fill_constant,nn,ops,scale,tensor,utils",
        "paddle.fluid.layers.layer_function_generator:autodoc,templatedoc",
        "paddle.fluid.log_helper:get_logger",
        "paddle.fluid.wrapped_decorator:signature_safe_contextmanager,wrap_decorator",
    ],
    "paddle.fluid.contrib": ["contrib.statistics:summary"],
    "paddle.fluid.core": [
        "compat.modules.undocumented:size_of_dtype,start_library as init_devices,start_library as init_glog",
        "runtime.hints:load_op_library",
    ],
    "paddle.fluid.dygraph.parallel_helper": ["compat.modules.undocumented:_is_data_parallel_mode"],
    "paddle.fluid.framework": ["core.places:cpu_count as _cpu_num", "paddle.fluid.proto:framework_pb2"],
    "paddle.fluid.layers.control_flow": ["compat.modules.undocumented:BlockGuard"],
    "paddle.fluid.layers.tensor": ["layers.io.save_load:load_combine,save,save_combine"],
    "paddle.fluid.transpiler.details": [_SURGERY],
    "paddle.fluid.transpiler.details.program_utils": [_SURGERY],
}

IMPORTS = {f"paddle.fluid.{name}": [_COMMON] for name in _FILES.split()}
IMPORTS |= {f"paddle.fluid.layers.{name}": [_COMMON, "paddle.fluid.layers.utils"] for name in _LAYER_FILES.split()}
IMPORTS["paddle.fluid.optimizer"] += ["paddle.fluid.clip", "paddle.fluid.dygraph.learning_rate_scheduler"]
for _name in ("nn", "parallel"):  # In these two, `layers` is the dygraph module of that name.
    IMPORTS[f"paddle.fluid.dygraph.{_name}"].insert(0, "paddle.fluid.dygraph")
