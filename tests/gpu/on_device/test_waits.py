"""A training step reads from the device only what the script fetches. The simulator counts."""

import os
from unittest import mock

import numpy as np
import paddle
import paddle.fluid as fluid
import pytest
import simulated_gpu
import torch
from paddle.fluid import dygraph, layers

pytestmark = pytest.mark.skipif(os.environ["TEST_DEVICE"] != "simulated", reason="only the simulator counts waits")
PLACE = fluid.CUDAPlace(0)
IDS = np.arange(24).reshape(24, 1) % 5


def reads_in(step):
    step()
    with simulated_gpu.counting() as counts:
        step()
    assert counts.kernels.total(), "the step must run on the device"
    return list(counts.reads.elements())


def stepper(loss, **feed):
    executor = fluid.Executor(PLACE)
    executor.run(fluid.default_startup_program())
    return lambda: executor.run(feed=feed, fetch_list=[loss])


def classifier():
    ids = fluid.data("ids", [None, 1], "int64")
    rate = fluid.ParamAttr(learning_rate=2.0)
    logits = layers.fc(layers.batch_norm(layers.embedding(ids, [5, 8])), 5, bias_attr=rate)
    return layers.mean(layers.softmax_with_cross_entropy(logits, ids))


RATES = {
    "constant": lambda: 0.1,
    "piecewise": lambda: layers.piecewise_decay([1, 5], [0.1, 0.01, 0.001]),
    "noam": lambda: layers.noam_decay(8, 10),
    "warm-up": lambda: layers.linear_lr_warmup(layers.polynomial_decay(0.1, 9), 3, 0.0, 0.1),
}


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "Adamax", "RMSProp"])
def test_ids_rates_and_powers_stay_on_the_host(optimizer, rate):
    clip = fluid.clip.GradientClipByGlobalNorm(1.0)
    loss = classifier()
    getattr(fluid.optimizer, optimizer)(RATES[rate](), grad_clip=clip).minimize(loss)
    assert len(reads := reads_in(stepper(loss, ids=IDS))) == 1, reads


def test_they_return_to_the_host_after_a_checkpoint(tmp_path):
    loss = classifier()
    fluid.optimizer.Adam(RATES["noam"]()).minimize(loss)
    step, executor = stepper(loss, ids=IDS), fluid.Executor(PLACE)
    fluid.io.save_persistables(executor, str(tmp_path))
    fluid.io.load_persistables(executor, str(tmp_path))
    assert len(reads := reads_in(step)) == 1, reads


def test_loss_scaling_reads_one_flag():
    loss = classifier()
    fluid.contrib.mixed_precision.decorate(fluid.optimizer.Adam(0.1), init_loss_scaling=8.0).minimize(loss)
    assert len(reads := reads_in(stepper(loss, ids=IDS))) == 2, reads


def test_a_dynamic_rnn_counts_its_steps_on_the_host():
    rnn, words = layers.DynamicRNN(), layers.embedding(fluid.data("ids", [None, 1], "int64", lod_level=1), [5, 8])
    with rnn.block():
        word, state = rnn.step_input(words), rnn.memory(shape=[16])
        rnn.update_memory(state, hidden := layers.fc([word, state], 16, act="tanh"))
        rnn.output(hidden)
    fluid.optimizer.SGD(0.1).minimize(loss := layers.mean(layers.sequence_last_step(rnn())))
    step = stepper(loss, ids=fluid.create_lod_tensor(IDS, [[14, 3, 7]], PLACE))
    assert len(reads := reads_in(step)) == 1, reads


def test_batch_norm_and_stacked_rnns_make_the_calls_that_lead_to_cudnn(use_dialect, monkeypatch):
    use_dialect("2.6")
    monkeypatch.setattr(torch, "_batch_norm_impl_index", choose := mock.Mock(wraps=torch._batch_norm_impl_index))
    with dygraph.guard(PLACE), simulated_gpu.counting() as counts:
        paddle.nn.LSTM(4, 8, num_layers=2)(paddle.nn.BatchNorm1D(5)(paddle.rand([3, 5, 4])))
    assert choose.call_count == counts.kernels["lstm.input"] == 1


def test_eager_shapes_and_ranges_need_no_read(use_dialect):
    use_dialect("2.6")
    with dygraph.guard(PLACE):
        x = paddle.ones([3, 20])
        assert reads_in(lambda: x.reshape([paddle.shape(x)[0], -1]) + paddle.arange(20, dtype="float32")) == []


@pytest.mark.parametrize("scaled", [False, True])
def test_an_eager_step_reads_only_the_overflow_flag(scaled, use_dialect):
    use_dialect("2.6")
    with dygraph.guard(PLACE):
        model = paddle.nn.Sequential(paddle.nn.Embedding(5, 8), paddle.nn.Flatten(), paddle.nn.Linear(8, 5))
        optimizer = paddle.optimizer.AdamW(paddle.optimizer.lr.NoamDecay(8, 10), parameters=model.parameters())
        scaler = paddle.amp.GradScaler(scaled, 8.0)

        def step():
            with paddle.amp.auto_cast(scaled):
                loss = paddle.nn.functional.cross_entropy(model(ids := paddle.to_tensor(IDS)), ids)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()

        assert len(reads := reads_in(step)) == scaled, reads
