"""`paddle.fluid.incubate`."""

ROWS = {
    "paddle.fluid.incubate.data_generator": ["incubate.data_generator"],
    "paddle.fluid.incubate.fleet.base.fleet_base": ["incubate.fleet.base"],
    "paddle.fluid.incubate.fleet.base.mode": ["incubate.fleet.base: Mode"],
    "paddle.fluid.incubate.fleet.base.role_maker": ["incubate.fleet.roles"],
    "paddle.fluid.incubate.fleet.collective": ["incubate.fleet.collective"],
    "paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler": ["incubate.fleet.parameter_server"],
    "paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler.distributed_strategy": [
        "incubate.fleet.server_strategies"
    ],
    "paddle.fluid.incubate.fleet.parameter_server.pslib": [
        "incubate.fleet.pslib: DistributedOptimizer, MPISymetricRoleMaker, Mode, Program",
        "incubate.fleet.pslib",
    ],
    "paddle.fluid.incubate.fleet.utils.fleet_util": ["incubate.fleet.fleet_util: FleetUtil, HDFSClient"],
    "paddle.fluid.incubate.fleet.utils.hdfs": ["incubate.fleet.hdfs: HDFSClient"],
    "paddle.fluid.incubate.fleet.utils.utils": ["incubate.fleet.program_tools"],
}
