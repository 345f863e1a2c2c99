"""Paddle 2.x's spellings."""

_PLACES = "core.places:CPUPlace,CUDAPlace,CUDAPinnedPlace"
_OTHER_PLACES = "v2.settings:" + ",".join(
    f"OtherPlace as {kind}Place" for kind in ("Custom", "IPU", "MLU", "NPU", "XPU")
)
_MODE = "framework.mode:in_dygraph_mode as in_dynamic_mode"
_NOT_STATIC = "framework.mode:in_dygraph_mode as _non_static_mode"
_PIR = [
    "compat.modules.engines:in_pir_mode,in_pir_mode as use_pir_api",
    "framework.mode:in_dygraph_mode as in_dynamic_or_pir_mode",
]
_DEFAULT_DTYPE = "v2.settings:get_default_dtype,set_default_dtype"
_OTHER_DEVICES = ",".join(
    f"is_compiled_with_other_device as is_compiled_with_{kind}"
    for kind in ("cinn", "custom_device", "ipu", "mlu", "npu", "rocm", "xpu")
)
_DEVICES = ["core.places:is_compiled_with_cuda", f"v2.settings:get_device,set_device,{_OTHER_DEVICES}"]
_GRADIENTS = ["dygraph.base:grad,no_grad", "v2.settings:enable_grad,is_grad_enabled,set_grad_enabled"]
_COMMON = [
    "dygraph.parallel:DataParallel",
    "layers.param_attr:ParamAttr",
    "layers.tensor.variables:create_parameter",
    "v2.checkpoints:load,save",
    "v2.settings:seed",
    *(_PLACES, _OTHER_PLACES, _MODE, _DEFAULT_DTYPE, *_GRADIENTS),
]
_TENSOR_FILES = "creation linalg logic manipulation math search stat"
_STATIC_LAYERS = (
    "batch_norm,bilinear_tensor_product,case,conv2d,conv2d_transpose,conv3d,conv3d_transpose,create_parameter,"
    "crf_decoding,data_norm,group_norm,instance_norm,layer_norm,nce,py_func,row_conv,sequence_concat,sequence_conv,"
    "sequence_enumerate,sequence_expand,sequence_expand_as,sequence_first_step,sequence_last_step,sequence_pad,"
    "sequence_pool,sequence_reshape,sequence_reverse,sequence_scatter,sequence_slice,sequence_softmax,sequence_unpad,"
    "spectral_norm,switch_case,while_loop,StaticRNN"
)

ROWS = {
    "paddle": [
        "core.flags:get_flags,set_flags",
        "framework:VarBase as Tensor",
        "v2.dtypes:dtype,bool,uint8,int8,int16,int32,int64,float16,bfloat16,float32,float64,complex64,complex128",
        "v2.settings:disable_static,enable_static,finfo,iinfo",
        "layers:crop_tensor as crop,is_empty,multiplex,shard_index",
        "v2.tensor",
        *_COMMON,
        *_DEVICES,
    ],
    "paddle.device": _DEVICES,
    "paddle.device.cuda": ["core.places:get_cuda_device_count as device_count"],
    "paddle.fluid": [_NOT_STATIC, _OTHER_PLACES],
    "paddle.fluid.core": ["runtime.parallel.strategies:DeviceType", _OTHER_PLACES],
    "paddle.fluid.dygraph.dygraph_to_static.utils": ["compat.modules.engines:parse_arg_and_kwargs"],
    "paddle.fluid.framework": [
        "compat.modules.engines:_disable_legacy_dygraph,_enable_legacy_dygraph,_in_eager_without_dygraph_check,_in_legacy_dygraph,"
        "_test_eager_guard",
        *(_NOT_STATIC, *_PIR),
    ],
    "paddle.framework.random": ["v2.settings:_manual_program_seed,seed"],
    "paddle.framework": [
        "core.flags:get_flags,set_flags",
        "core.dtypes:var_type as convert_np_dtype_to_dtype_",
        "framework:Block,Parameter,Program,in_dygraph_mode",
        "layers.layer_helper:LayerHelper",
        "paddle.fluid.core:. as core",
        "v2.settings:disable_static,enable_static",
        *(*_COMMON, *_PIR),
    ],
    "paddle.incubate.optimizer": ["optimizer:LarsMomentumOptimizer,PipelineOptimizer,RecomputeOptimizer"],
    "paddle.io": ["v2.io"],
    "paddle.io.dataloader": ["v2.io"],
    "paddle.io.dataloader.collate": ["v2.io:default_collate_fn"],
    "paddle.fluid.dataloader.collate": ["v2.io:default_collate_fn"],
    "paddle.linalg": ["v2.tensor:cholesky,det,inverse as inv,matmul,matrix_power,norm"],
    "paddle.metric": ["v2.metric"],
    "paddle.nn": [
        "dygraph.containers:LayerList,ParameterList,Sequential",
        "dygraph.layer:Layer",
        "dygraph.nn:BatchNorm,SpectralNorm",
        "optimizer.clip:GradientClipByNorm as ClipGradByNorm,GradientClipByValue as ClipGradByValue",
        "v2.optimizer.base:ClipGradByGlobalNorm",
        "v2.nn",
    ],
    "paddle.nn.functional": ["v2.nn.functional"],
    "paddle.nn.initializer": ["v2.nn.initializer"],
    **dict.fromkeys(("paddle.nn.loss", "paddle.nn.layer.loss", "paddle.nn.layer.conv"), ("paddle.nn",)),
    "paddle.tensor": ["v2.tensor"],
    **{f"paddle.tensor.{part}": ["v2.tensor"] for part in _TENSOR_FILES.split()},
    "paddle.tensor.random": ["v2.tensor", "v2.tensor.creation:gaussian"],
    "paddle.optimizer": ["v2.optimizer.optimizers"],
    "paddle.optimizer.lr": ["v2.optimizer.lr"],
    "paddle.optimizer.optimizer": ["v2.optimizer.base:Optimizer"],
    "paddle.regularizer": ["layers.regularizers:WeightDecayRegularizer", "v2.regularizer:L1Decay,L2Decay"],
    "paddle.static": [
        "paddle.fluid:BuildStrategy,CompiledProgram,ExecutionStrategy,Executor,ParallelExecutor,Program,Scope,Variable,"
        "WeightNormParamAttr,cpu_places,cuda_places,default_main_program,default_startup_program,device_guard,"
        "global_scope,gradients,name_scope,program_guard,scope_guard",
        "framework.backward.append:append_backward",
        "layers:accuracy,auc,create_global_var,create_parameter,py_func",
        "optimizer:ExponentialMovingAverage",
        "v2.static:Print,data",
    ],
    "paddle.static.nn": [
        f"layers:{_STATIC_LAYERS}",
        "layers.nn.fc_embedding_dropout:embedding_v2 as embedding",
        "v2.static:cond,deform_conv2d,fc,prelu",
    ],
    "paddle.utils.unique_name": ["framework.unique_name"],
}
