"""Program descriptions, model files and the predictor."""

_CHECKPOINTS = "io.files:load,load_program_state,save,set_program_state"
_VARIABLES = "io.files:is_persistable,load,load_program_state,load_vars,save_vars,set_program_state"
_STATIC = (
    "v2.model_files:deserialize_persistables,deserialize_program,load_from_file,load_inference_model,"
    "normalize_program,save,save_inference_model,save_to_file,serialize_persistables,serialize_program"
)
_LISTINGS = "framework.ir.listing:block_to_code,op_to_code,program_to_code,variable_to_code"

ROWS = {
    "paddle.fluid": [_CHECKPOINTS],
    "paddle.fluid.core": [
        "framework.ir.descs:BlockDesc,OpDesc,ProgramDesc,VarDesc",
        "io.predictor:AnalysisConfig,NativeConfig,PaddleBuf,PaddleDType,PaddlePassBuilder,PaddlePlace,PaddleTensor",
        "io.predictor:PaddlePredictor,PaddlePredictor as AnalysisPredictor,PaddlePredictor as NativePaddlePredictor",
        "io.predictor:ZeroCopyTensor,create_paddle_predictor,paddle_dtype_size",
    ],
    "paddle.fluid.debugger": ["framework.ir.listing:draw_block_graphviz,pprint_block_codes,pprint_program_codes"],
    "paddle.fluid.io": ["io.files"],
    "paddle.fluid.proto.framework_pb2": ["framework.proto.schema"],
    "paddle.fluid.transpiler.details": [_LISTINGS],
    "paddle.fluid.transpiler.details.program_utils": [_LISTINGS],
    "paddle.inference": ["v2.inference"],
    "paddle.static": [_STATIC, _VARIABLES],
    "paddle.static.io": [_STATIC, _VARIABLES, "io.files:append_fetch_ops,prepend_feed_ops"],
}
ALIASES = {"paddle.fluid.core_avx": "paddle.fluid.core", "paddle.fluid.core_noavx": "paddle.fluid.core"}
