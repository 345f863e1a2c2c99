"""Whole programs: data parallelism, two optimizers in one program, cloning for test."""

import numpy as np
from casebook import Case, Lod, Scenario, floats


def classifier(fluid, sparse=False):
    layers = fluid.layers
    ids, label = fluid.data("ids", [None, 1], "int64"), fluid.data("label", [None, 1], "int64")
    hidden = layers.batch_norm(layers.fc(layers.embedding(ids, [9, 3], is_sparse=sparse), 4), act="relu")
    return layers.mean(layers.softmax_with_cross_entropy(layers.fc(hidden, 3), label)), hidden


def batch(rows):
    return {"ids": np.random.randint(0, 9, (rows, 1)), "label": np.random.randint(0, 3, (rows, 1))}


def state(fluid, *names):
    return {name: fluid.global_scope().find_var(name).get_tensor() for name in names}


def data_parallel(fluid, sparse, scale):
    loss, hidden = classifier(fluid, sparse)
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(fluid.layers.exponential_decay(0.5, 1, 0.5)).minimize(loss)
    executor, places, strategy = fluid.Executor(fluid.CPUPlace()), fluid.cpu_places(3), fluid.BuildStrategy()
    executor.run(fluid.default_startup_program())
    strategy.gradient_scale_strategy = getattr(fluid.BuildStrategy.GradientScaleStrategy, scale)
    train = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, strategy, places=places)
    found = {"losses": [executor.run(train, batch(11), [loss])[0] for _ in range(3)]}
    found["unmerged"] = executor.run(train, [batch(4) for _ in places], [hidden], return_merged=False)[0]
    shared = fluid.CompiledProgram(test).with_data_parallel(share_vars_from=train, places=places)
    found["tested"], found["partial"] = (executor.run(shared, batch(rows), [loss])[0] for rows in (6, 2))
    return dict(found, **state(fluid, "embedding_0.w_0", "batch_norm_0.w_1"))


def two_optimizers(fluid):
    loss, hidden = classifier(fluid)
    other = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(hidden, 2)))
    fluid.optimizer.SGD(0.5).minimize(loss)
    fluid.optimizer.Momentum(0.1, 0.9).minimize(other)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    found = {"losses": [executor.run(feed=batch(6), fetch_list=[loss, other]) for _ in range(3)]}
    return dict(found, **state(fluid, "embedding_0.w_0", "fc_0.w_0"))


def cloned_after_minimize(fluid):
    loss, _ = classifier(fluid)
    fluid.optimizer.Adam(fluid.layers.exponential_decay(0.5, 1, 0.5)).minimize(loss)
    test = fluid.default_main_program().clone(for_test=True)
    return {
        "ops": [op.type for op in test.global_block().ops],
        "pruned": [op.type for op in test._prune(["fc_0.tmp_1"]).global_block().ops],
        "variables": sorted(variable.name for variable in test.list_vars()),
    }


CASES = [
    Case("sum", "dense", X=[floats(3, 2), floats(3, 2), floats(3, 2)]),
    Case("sum", "sequences", X=[Lod(floats(3, 2), [1, 2]), floats(3, 2)]),
    Scenario(data_parallel, "dense", sparse=False, scale="CoeffNumDevice"),
    Scenario(data_parallel, "sparse_unscaled", sparse=True, scale="One"),
    Scenario(two_optimizers),
    Scenario(cloned_after_minimize),
]
