"""What Paddle let scripts get away with, and the private names that they lean on."""

import random
import signal
import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import fluid
from paddle.fluid.contrib.slim.quantization import quantization_pass
from paddle.fluid.proto import framework_pb2

from fluid_on_torch.compat.modules import version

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


def test_a_script_may_pose_as_another_version(monkeypatch):
    monkeypatch.setitem(vars(version), "minor", "4")
    fluid.require_version("1.4", "1.5")


def test_asking_for_the_headers_only_warns():
    with pytest.warns(UserWarning, match="can't be built"):
        assert paddle.sysconfig.get_include().endswith("include")


def test_page_view_batching_is_refused_when_it_would_begin():
    dataset = fluid.DatasetFactory().create_dataset("BoxPSDataset")
    dataset.set_rank_offset("offsets")
    dataset.set_enable_pv_merge(True)
    with pytest.raises(NotImplementedError, match="page-view batching"):
        dataset.preprocess_instance()


def test_a_scope_holds_lists_of_tensors():
    fluid.core.set_feed_variable(scope := fluid.Scope(), tensor := fluid.LoDTensor(), "feed", 1)
    assert fluid.core.get_fetch_variable(scope, "feed", 1) is tensor
    with pytest.raises(ValueError, match="no item 0 under fetch"):
        fluid.core.get_fetch_variable(scope, "fetch", 0)


def test_an_op_is_described_from_its_schema():
    desc = fluid.op.OpDescCreationMethod(fluid.op.Operator.get_op_info("scale"))(X="a", Out="b", bias=0.5)
    assert (desc.inputs[0].arguments, [(x.name, x.f) for x in desc.attrs]) == (["a"], [("bias", 0.5)])


def test_a_signal_runs_a_registered_cleanup_once():
    calls, before = [], signal.getsignal(signal.SIGTERM)
    fluid.reader.CleanupFuncRegistrar.register(lambda: calls.append(1), [signal.SIGTERM])
    handler = signal.signal(signal.SIGTERM, before)
    for _ in range(2):
        with pytest.raises(SystemExit):
            handler(signal.SIGTERM, None)
    assert calls == [1]


def test_colour_jitter_draws_as_paddle_does():
    np.random.seed(0)
    random.seed(0)
    jitter = paddle.incubate.hapi.vision.transforms.ColorJitter(0.4, 0.4, 0.4, 0.4)
    assert jitter(np.array([[[10, 200, 90], [250, 30, 60]]], "uint8")).tolist() == [[[0, 245, 46], [255, 24, 116]]]


def test_a_bad_reader_matters_only_when_it_is_read():
    loader = fluid.io.DataLoader.from_generator(fluid.data("x", [None, 2]), capacity=2)
    loader.set_sample_list_generator(None, fluid.CPUPlace())
    with pytest.raises(fluid.core.EnforceNotMet, match="a reader must be a function"):
        list(loader)


def test_no_import_of_ours_draws_from_random():
    code = """if True:
        import random
        state = random.getstate()
        import fluid_on_torch as fluid
        fluid.contrib.summary(fluid.Program())
        assert random.getstate() == state
    """
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: L.exponential_decay("1e-3", 10, "0.5"), [1e-3]),
        (lambda x: L.reduce_max([x]), [1]),
        (lambda x: L.pad2d(x, [0, 0, 1, 0], pad_value=None), [0, 1]),
        (lambda x: L.label_smooth(x, prior_dist=False), [1]),
        (lambda x: L.ops._scale(x=x, scale=3.0), [3]),
    ],
)
def test_loose_arguments(build, expected):
    result, executor = build(L.ones([1, 1, 1, 1], "float32")), fluid.Executor()
    executor.run(fluid.default_startup_program())
    np.testing.assert_allclose(executor.run(fetch_list=[result])[0].ravel(), expected, rtol=1e-6)


def test_an_op_in_dygraph_mode_fills_as_many_outputs_as_it_is_given():
    with fluid.dygraph.guard():
        block, ids = fluid.default_main_program().global_block(), fluid.dygraph.to_variable(np.arange(5))
        parts = [block.create_var(dtype="int64") for _ in range(2)]
        block.append_op("split_ids", inputs={"Ids": [ids]}, outputs={"Out": parts})
        assert [part.numpy().ravel().tolist() for part in parts] == [[0, 2, 4], [1, 3]]
