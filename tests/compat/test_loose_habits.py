"""What Paddle let scripts get away with, and the private names that they lean on."""

import pytest
from paddle import fluid
from paddle.fluid.contrib.slim.quantization import quantization_pass
from paddle.fluid.proto import framework_pb2

L = fluid.layers


def test_a_scope_guard_takes_anything_until_something_runs():
    with fluid.scope_guard("encoder"):
        L.fc(fluid.data("x", [None, 2]), 3)
        with pytest.raises(TypeError, match="was given 'encoder'"):
            fluid.Executor().run(fluid.default_startup_program())


def test_a_program_can_list_the_releases_that_its_ops_need():
    L.hard_swish(L.relu(fluid.data("x", [2])))
    fluid.core.save_op_compatible_info(desc := fluid.default_main_program().desc)
    listed = framework_pb2.ProgramDesc.FromString(desc.serialize_to_string()).op_compatible_map
    assert [(pair.op_name, pair.compatible_info.version) for pair in listed.pair] == [("hard_swish", "1.6.0")]


def test_the_quantization_passes_list_their_ops():
    slots = quantization_pass._op_real_in_out_name
    assert (len(slots), len(quantization_pass._out_scale_op_list)) == (38, 20)
    assert (slots["conv2d"], slots["batch_norm"]) == ([["Input", "Filter"], ["Output"]], [["X"], ["Y"]])
    assert "fake_channel_wise_quantize_abs_max" in quantization_pass._fake_quant_op_list
    L.fc(fluid.data("x", [None, 2]), 3)
    assert quantization_pass._get_op_input_var_names(fluid.default_main_program().block(0).ops[0]) == ["x", "fc_0.w_0"]
