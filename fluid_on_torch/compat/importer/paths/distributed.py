"""`paddle.distributed`."""

ROWS = {
    "paddle.distributed": [
        "dygraph.parallel: ParallelEnv",
        "incubate.communication: ReduceOp, all_gather, all_gather_object, all_reduce, alltoall, barrier, broadcast",
        "incubate.communication: get_rank, get_world_size, init_parallel_env, new_group, recv, reduce, scatter, send",
        "incubate.communication: wait",
        "incubate.launch: spawn",
        "v2.slot_datasets: InMemoryDataset, QueueDataset",
    ],
    "paddle.distributed.collective": [
        "incubate.communication: ReduceOp, all_gather, all_gather_object, all_reduce, alltoall, barrier, broadcast",
        "incubate.communication: get_rank, get_world_size, init_parallel_env, new_group, recv, reduce, scatter, send",
        "incubate.communication: wait",
    ],
    "paddle.distributed.fleet": [
        "incubate.data_generator: MultiSlotDataGenerator, MultiSlotStringDataGenerator",
        "incubate.fleet.roles: PaddleCloudRoleMaker, Role, UserDefinedRoleMaker",
        "incubate.fleet.strategy: DistributedStrategy",
        "incubate.fleet.unified: Fleet, UtilBase, barrier_worker, distributed_model, distributed_optimizer, fleet",
        "incubate.fleet.unified: init, init_server, init_worker, is_first_worker, is_server, is_worker, minimize",
        "incubate.fleet.unified: nranks, rank, run_server, save_inference_model, save_persistables, server_endpoints",
        "incubate.fleet.unified: server_index, server_num, stop_worker, util, worker_endpoints, worker_index",
        "incubate.fleet.unified: worker_num, world_size, distributed_scaler, get_hybrid_communicate_group",
        "incubate.fleet.topology: HybridCommunicateGroup",
        "v2.slot_datasets: InMemoryDataset, QueueDataset, DatasetBase",
    ],
    "paddle.distributed.fleet.base.distributed_strategy": ["incubate.fleet.strategy: DistributedStrategy"],
    "paddle.distributed.fleet.base.role_maker": ["incubate.fleet.roles"],
    "paddle.distributed.fleet.data_generator": ["incubate.data_generator"],
    "paddle.distributed.fleet.dataset": ["v2.slot_datasets"],
    "paddle.distributed.fleet.launch": ["incubate.launch: main as launch"],
    "paddle.distributed.fs_wrapper": ["incubate.fleet.file_system: LocalFS"],
    "paddle.distributed.launch": ["incubate.launch: main as launch"],
    "paddle.distributed.launch_ps": ["incubate.launch: main_with_servers as launch"],
    "paddle.distributed.parallel": [
        "dygraph.parallel",
        "incubate.communication: get_rank, get_world_size, init_parallel_env",
    ],
}

MAINS = {
    "paddle.distributed.fleet.launch": "incubate.launch:main",
    "paddle.distributed.launch": "incubate.launch:main",
    "paddle.distributed.launch_ps": "incubate.launch:main_with_servers",
}
