"""Distributed training."""

_FLEET = "paddle.fluid.incubate.fleet"
_TRANSPILING = f"{_FLEET}.parameter_server.distribute_transpiler"
_ROLES = "incubate.fleet.roles"
_CHOSEN_ROLES = f"{_ROLES}:PaddleCloudRoleMaker,Role,UserDefinedRoleMaker"
_STRATEGY = "incubate.fleet.strategy:DistributedStrategy"
_TRANSPILER = "incubate.transpiler:DistributeTranspiler,DistributeTranspilerConfig"
_DISPATCHERS = "incubate.transpiler:HashName,PSDispatcher,RoundRobin"
_MODES = "runtime.ps.server:DistributedMode"
_COLLECTIVES = (
    "incubate.communication:ReduceOp,all_gather,all_gather_object,all_reduce,alltoall,barrier,broadcast,get_rank,"
    "get_world_size,init_parallel_env,new_group,recv,reduce,scatter,send,wait"
)
_UNIFIED = (
    "incubate.fleet.unified:Fleet,UtilBase,barrier_worker,distributed_model,distributed_optimizer,fleet,init,"
    "init_server,init_worker,is_first_worker,is_server,is_worker,minimize,nranks,rank,run_server,save_inference_model,"
    "save_persistables,server_endpoints,server_index,server_num,stop_worker,util,worker_endpoints,worker_index,"
    "worker_num,world_size"
)

ROWS = {
    "paddle.distributed": [_COLLECTIVES, "dygraph.parallel:ParallelEnv", "incubate.launch:spawn"],
    "paddle.distributed.collective": [_COLLECTIVES],
    "paddle.distributed.fleet": [_UNIFIED, _STRATEGY, _CHOSEN_ROLES],
    "paddle.distributed.fleet.base.distributed_strategy": [_STRATEGY],
    "paddle.distributed.fleet.base.role_maker": [_ROLES],
    "paddle.distributed.fleet.launch": ["incubate.launch:main as launch"],
    "paddle.distributed.fs_wrapper": ["incubate.fleet.file_system:LocalFS"],
    "paddle.distributed.launch": ["incubate.launch:main as launch"],
    "paddle.distributed.launch_ps": ["incubate.launch:main_with_servers as launch"],
    "paddle.distributed.parallel": [
        "dygraph.parallel",
        "incubate.communication:get_rank,get_world_size,init_parallel_env",
    ],
    "paddle.fluid": [_TRANSPILER],
    "paddle.fluid.communicator": [_MODES, "incubate.fleet.server_strategies:Communicator"],
    "paddle.fluid.layers.collective": ["incubate.communication"],
    "paddle.fluid.optimizer": ["incubate.fleet.strategy:GradientMergeOptimizer"],
    "paddle.fluid.transpiler": [_TRANSPILER, _DISPATCHERS],
    "paddle.fluid.transpiler.distribute_transpiler": ["incubate.transpiler"],
    "paddle.fluid.transpiler.ps_dispatcher": [_DISPATCHERS],
    f"{_FLEET}.base.fleet_base": ["incubate.fleet.base"],
    f"{_FLEET}.base.mode": ["incubate.fleet.base:Mode"],
    f"{_FLEET}.base.role_maker": [_ROLES],
    f"{_FLEET}.collective": ["incubate.fleet.collective"],
    f"{_FLEET}.parameter_server.pslib": ["incubate.fleet.pslib"],
    _TRANSPILING: ["incubate.fleet.parameter_server"],
    f"{_TRANSPILING}.distributed_strategy": ["incubate.fleet.server_strategies"],
}

MAINS = {
    "paddle.distributed.fleet.launch": "incubate.launch:main",
    "paddle.distributed.launch": "incubate.launch:main",
    "paddle.distributed.launch_ps": "incubate.launch:main_with_servers",
}
