"""Undocumented helpers, and names that scripts take from the Paddle file that merely imports them."""

import importlib
from unittest import mock

import numpy as np
import paddle.fluid as fluid
import pytest


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("io", "Program", "framework"),
        ("layers", "core", "framework"),
        ("layers.nn", "in_dygraph_mode", "framework"),
        ("layers.tensor", "check_type", "data_feeder"),
        ("layers.rnn", "map_structure", "layers.utils"),
        ("layer_helper", "dtype_is_floating", "framework"),
        ("optimizer", "LearningRateDecay", "dygraph.learning_rate_scheduler"),
        ("dygraph.nn", "layers", "dygraph"),
        ("dygraph.parallel", "parallel_helper", "dygraph"),
    ],
)
def test_a_file_has_what_paddles_imports(module, name, home):
    module, home = (importlib.import_module(f"paddle.fluid.{path}") for path in (module, home))
    assert getattr(module, name) is getattr(home, name)


def test_imported_names_stay_out_of_a_star_import():
    assert not {"core", "Program", "numpy", "framework"} & set(fluid.layers.__all__)
    assert fluid.layers.scale is fluid.layers.nn.scale
    names = {}
    exec("from paddle.common_ops_import import *", names)
    assert (names["fluid"], names["numpy"], names["Variable"]) == (fluid, np, fluid.Variable)


def test_values_are_saved_and_loaded_while_a_program_runs(tmp_path):
    tensor = fluid.layers.tensor
    first, second = tensor.fill_constant([2], "float32", 3), tensor.fill_constant([1, 2], "int64", 4)
    tensor.save(first, tmp_path / "one")
    tensor.save_combine([first, second], tmp_path / "both")
    loaded = [tensor.create_tensor(dtype) for dtype in ("float32", "float32", "int64")]
    fluid.layers.load(loaded[0], tmp_path / "one")
    tensor.load_combine(loaded[1:], tmp_path / "both")
    values = fluid.Executor(fluid.CPUPlace()).run(fetch_list=loaded)
    assert [value.tolist() for value in values] == [[3, 3], [3, 3], [[4, 4]]]


def test_a_block_guard_steps_in_and_out():
    program = fluid.default_main_program()
    with pytest.raises(KeyError), fluid.layers.control_flow.BlockGuard(program):
        assert fluid.layers.zeros([1], "float32").block.idx == 1
        raise KeyError
    assert program.current_block().idx == 0


def test_ops_are_found_and_deleted():
    details, block = fluid.transpiler.details, fluid.default_main_program().global_block()
    x = fluid.layers.zeros([1], "float32")
    fluid.layers.assign(fluid.layers.relu(x), x)
    assert details.find_op_by_input_arg(block, x.name) == 1
    assert [details.find_op_by_output_arg(block, x.name, reverse) for reverse in (False, True)] == [0, 2]
    details.delete_ops(block, block.ops[1:])
    assert [op.type for op in block.ops] == ["fill_constant"]
    assert details.find_op_by_input_arg(block, x.name) == -1


def test_facts_about_dtypes():
    assert [fluid.framework.dtype_is_floating(dtype) for dtype in ("float16", np.float64, "int32")] == [1, 1, 0]
    assert fluid.core.size_of_dtype(fluid.core.VarDesc.VarType.INT64) == 8


def test_the_best_loss_on_a_plateau_is_a_tensor_and_survives_a_checkpoint():
    with fluid.dygraph.guard():
        schedule, restored = fluid.dygraph.ReduceLROnPlateau(1.0), fluid.dygraph.ReduceLROnPlateau(1.0)
        for loss in (2, 1, 3):
            schedule.step(fluid.layers.fill_constant([1], "float32", loss))
        assert schedule.best_loss.numpy().tolist() == [1]
        restored.set_dict(schedule.state_dict())
        restored.step(fluid.layers.fill_constant([1], "float32", 1.5))
        assert restored.num_bad_epochs == 2


def test_a_layers_private_settings_can_be_changed_after_it_is_built():
    with fluid.dygraph.guard():
        pool, norm = fluid.dygraph.Pool2D(2), fluid.dygraph.SpectralNorm([2, 2])
        pool._pool_type, pool._pool_stride, norm._power_iters = "avg", [2, 2], 50
        image = fluid.dygraph.to_variable(np.arange(8, dtype="float32").reshape(1, 1, 2, 4))
        assert pool(image).numpy().tolist() == [[[[2.5, 4.5]]]]
        weight = fluid.dygraph.to_variable(np.diag([4, 3]).astype("float32"))
        np.testing.assert_allclose(norm(weight).numpy(), np.diag([1, 0.75]), atol=1e-5)


def test_a_swapped_helper_reaches_the_functions_beside_it():
    utils = importlib.import_module("paddle.fluid.layers.utils")
    original, shapes = utils.is_sequence, [[2, 3], [4]]
    for _ in range(2):
        utils.is_sequence = lambda item: isinstance(item, list) and not isinstance(item[0], int)
        try:
            assert utils.flatten(shapes) == shapes
        finally:
            utils.is_sequence = original
        assert utils.flatten(shapes) == [2, 3, 4]
    with mock.patch.object(utils, "is_sequence", lambda item: False):
        assert utils.flatten(shapes) == [shapes]
    assert utils.flatten(shapes) == [2, 3, 4]
