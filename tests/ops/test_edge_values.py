"""Ties, zeros, infinities and declarations. The expected values are those that Paddle 1.8.5 gave."""

import numpy as np
import pytest
from paddle import fluid
from paddle.fluid import layers


def run(*fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return [np.array(x).tolist() for x in executor.run(feed=feed, fetch_list=list(fetches), return_numpy=False)]


def constant(values):
    return layers.assign(np.float32(values))


def test_top_k_orders_ties_as_paddle_does():
    scores = np.random.RandomState(0).randint(0, 3, (2, 6))
    assert run(layers.topk(constant(scores), 3)[1]) == [[[5, 1, 4], [5, 1, 0]]]


def test_the_cosine_with_zeros_is_zero():
    assert run(layers.cos_sim(constant([[1, 2]]), constant([[0, 0]]))) == [[[0]]]


def test_a_dropped_infinity_is_zero():
    assert run(layers.dropout(constant([np.inf] * 4), 0.5, seed=3)) == [[0, 0, np.inf, np.inf]]


@pytest.mark.parametrize(
    "suppress",
    [
        lambda boxes, scores: layers.multiclass_nms(boxes, scores, 0.1, 10, 7, 0.5, background_label=-1),
        lambda boxes, scores: layers.matrix_nms(boxes, scores, 0.1, 0.1, 10, 7, background_label=-1),
    ],
)
def test_an_inverted_box_can_be_suppressed(suppress):
    kept = suppress(constant([[[0, 0, 1, 1], [0.9, 0.9, 0.1, 0.1]]]), constant([[[0.9, 0.8]]]))
    assert (kept.shape, len(run(kept)[0])) == ((2, 6), 1)


def test_declarations_are_paddles_and_still_usable():
    rows = fluid.data("rows", [None, 2], lod_level=1)
    assert layers.sequence_pad(rows, constant([0]))[0].shape == (-1, 1, 2)
    with fluid.program_guard(fluid.Program()):
        found = layers.has_nan(constant([np.nan]))
        assert found.dtype == fluid.core.VarDesc.VarType.FP32
        assert run(layers.cond(found, lambda: constant([1]), lambda: constant([2]))) == [[1]]


def test_py_func_gets_zeros_for_an_unused_output():
    x, block, seen = constant([1]), fluid.default_main_program().global_block(), []
    x.stop_gradient = False
    used, unused = (block.create_var(dtype="float32", shape=[1]) for _ in range(2))

    def backward(*values):
        seen.append(np.array(values[-1]).tolist())
        return values[-2]

    layers.py_func(lambda value: (value, value), x, [used, unused], backward)
    assert (run(*fluid.gradients(used, x)), seen) == ([[1]], [[0]])


def test_a_grad_op_has_attributes_of_its_own():
    x = constant([-1])
    x.stop_gradient = False
    (gradient,) = fluid.gradients(layers.leaky_relu(x, 0.125), x)
    ops = {op.type: op for op in fluid.default_main_program().global_block().ops}
    ops["leaky_relu_grad"]._set_attr("alpha", 0.25)
    ops["leaky_relu"]._set_attr("alpha", 0.5)
    assert run(gradient) == [[0.25]]


def test_a_persistable_variable_of_an_inner_block_reaches_the_scope():
    def store():
        layers.assign(constant([4]), layers.create_tensor("float32", "kept", persistable=True))

    layers.cond(constant([1]) > 0, store)
    run()
    assert np.array(fluid.global_scope().find_var("kept").get_tensor()).tolist() == [4]


def test_the_predictor_keeps_a_nan(tmp_path):
    out = layers.conv2d(fluid.data("image", [1, 1, 1, 2]), 1, 1, act="relu", param_attr=fluid.initializer.Constant(2))
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(str(tmp_path), ["image"], [out], executor)
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(str(tmp_path)))
    (result,) = predictor.run([fluid.core.PaddleTensor(np.float32([[[[np.nan, 1]]]]))])
    np.testing.assert_array_equal(result.as_ndarray().ravel(), [np.nan, 2])
