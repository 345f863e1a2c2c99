"""Properties of the sequence ops against plain loops, their quick paths, and their errors."""

import itertools
import warnings

import numpy as np
import pytest
import torch

import fluid_on_torch as fluid
from fluid_on_torch import layers
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.values import Ragged, lod_from_lengths
from fluid_on_torch.layers.loss.nce_hsigmoid import alias_tables
from fluid_on_torch.ops.loss import class_samplers
from fluid_on_torch.ops.schema import registry
from fluid_on_torch.ops.sequence.lstm import TRUE_GRADIENT_VARIABLE
from fluid_on_torch.ops.utils import gemm, segments

COVERS = ["cudnn_lstm"]  # Paddle has no CPU kernel to record.
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def fresh_programs():
    torch.manual_seed(0)
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.unique_name.guard(),
        fluid.scope_guard(fluid.Scope()),
    ):
        yield


def kernel(op_type, *inputs, **attrs):
    definition = registry.lookup(op_type)
    supplied = {"wanted": frozenset(definition.outputs)} if definition.supplied else {}
    return definition.kernel(*inputs, **attrs, **supplied)


def ragged(data, lengths):
    return Ragged(data, lod_from_lengths([lengths]))


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64).mul_(0.5).requires_grad_()


def run(feed, fetches):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return [np.array(value) for value in executor.run(feed=feed, fetch_list=fetches, return_numpy=False)]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_time_major_order_links_each_row_to_the_step_before(seed, reverse):
    lengths = np.random.RandomState(seed).randint(0, 5, 2 * seed)
    batch = segments.segments(segments.offsets_from(lengths), CPU)
    plan = batch.time_major(reverse)
    states = torch.cat([-1 - plan.order, plan.packed])
    expected = []
    for sequence, (start, end) in enumerate(itertools.pairwise(batch.offsets)):
        rows = list(range(start, end))
        expected += [*rows[1:], -1 - sequence][: len(rows)] if reverse else [-1 - sequence, *rows][:-1]
    assert states[plan.previous][plan.unpacked].tolist() == expected
    assert [row for step in plan.before(states) for row in step.tolist()] == states[plan.previous].tolist()


def test_indices_of_old_batches_are_dropped():
    for length in range(300):
        segments.segments((0, length), CPU)
    assert segments.segments.cache_info().currsize < 100


def test_indices_first_built_for_inference_serve_training():
    x = ragged(doubles(7, 2), [6, 1])
    with torch.inference_mode():
        kernel("sequence_pool", x, pooltype="SUM")
    kernel("sequence_pool", x, pooltype="SUM")[0].data.sum().backward()
    assert (x.data.grad == 1).all()


@pytest.mark.parametrize("kind", ["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"])
def test_pooling_a_batch_of_empty_sequences(kind):
    x = doubles(0, 2)
    pooled = kernel("sequence_pool", ragged(x, [0, 0]), pooltype=kind, pad_value=3.0)[0].data
    assert pooled.tolist() == [[3, 3], [3, 3]]
    assert torch.autograd.grad(pooled.sum(), x)[0].shape == (0, 2)


def test_half_precision_sums_keep_counting():
    assert kernel("sequence_pool", ragged(torch.ones(1024, 1).bfloat16(), [1024]), pooltype="SUM")[0].data == 1024


def test_softmax_of_large_scores():
    assert kernel("sequence_softmax", ragged(torch.tensor([900.0, 900, -900]), [2, 1])).tolist() == [0.5, 0.5, 1]


def test_sequence_conv_gradient_with_a_window_past_short_sequences():
    def convolve(x, weight):
        return kernel("sequence_conv", ragged(x, [3, 1, 4]), weight, contextLength=2, contextStart=2)

    assert torch.autograd.gradcheck(convolve, (doubles(8, 2), doubles(4, 3)), fast_mode=True)


@pytest.mark.parametrize("op_type", ["lstm", "gru"])
def test_quick_float32_recurrence_agrees_with_float64(op_type, monkeypatch):
    monkeypatch.setattr(gemm, "use_onednn", torch.backends.mkldnn.is_available())
    size, lengths = 128, np.random.RandomState(0).randint(9, 14, 48).tolist()
    gates, biases, output, attrs = (4, 7, 0, {"true_gradient": True}) if op_type == "lstm" else (3, 3, -1, {})
    values = [
        torch.randn(sum(lengths), gates * size),
        torch.randn(size, gates * size) / 12,
        torch.randn(1, biases * size),
    ]
    weights, results = torch.randn(sum(lengths), size), []
    for dtype in torch.float32, torch.float64:
        x, *parameters = inputs = [value.to(dtype, copy=True).requires_grad_() for value in values]
        hidden = kernel(op_type, ragged(x, lengths), *parameters, **attrs)[output]
        results.append([value.float() for value in (hidden, *torch.autograd.grad((hidden * weights).sum(), inputs))])
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("true_gradient", [False, True])
def test_paddles_faulty_lstm_gradient_warns_and_can_be_turned_off(true_gradient, monkeypatch):
    monkeypatch.setenv(TRUE_GRADIENT_VARIABLE, str(int(true_gradient)))
    hidden, _ = layers.dynamic_lstm(fluid.data("x", [None, 32], lod_level=1), 32)
    fluid.backward.append_backward(layers.mean(hidden))
    feed = {"x": fluid.create_lod_tensor(torch.randn(5, 32).numpy(), [[2, 3]], fluid.CPUPlace())}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (gradient,) = run(feed, ["lstm_0.w_0@GRAD"])
    assert gradient.reshape(8, 4, 8).any((0, 2)).tolist() == [true_gradient] * 3 + [True]
    assert any(TRUE_GRADIENT_VARIABLE in str(warning.message) for warning in caught) != true_gradient


def test_gru_unit_says_that_it_keeps_paddles_activations():
    with pytest.warns(UserWarning, match="activation='relu' has no effect"):
        layers.gru_unit(fluid.data("x", [None, 6]), fluid.data("h", [None, 2]), 6, activation="relu")


def test_lstm_layer_is_torchs_with_cudnns_weight_layout():
    reference = torch.nn.LSTM(3, 2, 2, bidirectional=True)
    named = sorted(reference.named_parameters(), key=lambda pair: pair[0].startswith("bias"))
    initializer = fluid.initializer.NumpyArrayInitializer(torch.cat([p.detach().flatten() for _, p in named]).numpy())
    x, h, c = torch.randn(5, 2, 3), torch.randn(4, 2, 2), torch.randn(4, 2, 2)
    feed = {"x": x.numpy(), "h": h.numpy(), "c": c.numpy()}
    inputs = [fluid.data(name, value.shape) for name, value in feed.items()]
    outputs = layers.lstm(*inputs, 5, 2, 2, 0.5, is_bidirec=True, is_test=True, default_initializer=initializer)
    fluid.backward.append_backward(layers.mean(outputs[0]))
    out, states = reference(x, (h, c))
    out.mean().backward()
    expected = [out, *states, torch.cat([parameter.grad.flatten() for _, parameter in named])]
    for actual, value in zip(run(feed, [*outputs, "cudnn_lstm_0.w_0@GRAD"]), expected):
        np.testing.assert_allclose(actual, value.detach(), atol=1e-6)


def test_rnn_gradient_in_both_directions_with_lengths():
    def stack(x, state, *weights):
        attrs = {"mode": "GRU", "hidden_size": 2, "is_bidirec": True}
        out, (last,) = kernel("rnn", x, [state], list(weights), torch.tensor([3, 0, 2]), **attrs)
        return out, last

    inputs = doubles(4, 3, 2), doubles(2, 3, 2), *(doubles(6, 2) for _ in range(4)), *(doubles(6) for _ in range(4))
    assert torch.autograd.gradcheck(stack, inputs, fast_mode=True)


def test_crf_against_every_path():
    emission, transition = torch.randn(4, 3, dtype=torch.float64) * 3, torch.randn(5, 3, dtype=torch.float64) * 3
    paths = torch.tensor(list(itertools.product(range(3), repeat=4)))
    losses = kernel("linear_chain_crf", emission.repeat(81, 1), transition, ragged(paths.reshape(-1, 1), [4] * 81))[-1]
    assert float(losses.neg().exp().sum()) == pytest.approx(1)
    assert (
        kernel("crf_decoding", ragged(emission, [4]), transition).flatten().tolist() == paths[losses.argmin()].tolist()
    )


def test_edit_distance_of_a_decoding_that_is_all_blank():
    decoded, _ = kernel("ctc_align", ragged(torch.zeros(3, 1, dtype=torch.int64), [1, 2]))
    assert kernel("edit_distance", decoded, ragged(torch.ones(5, 1, dtype=torch.int64), [2, 3]))[1].tolist() == [
        [2],
        [3],
    ]


@pytest.mark.parametrize("seed", [0, 3])
def test_samplers_follow_their_distributions(seed):
    def shares(draws):
        return (draws.bincount(minlength=6) / len(draws)).tolist()

    given = [weight / 21 for weight in (5, 1, 6, 2, 4, 3)]
    _, aliases, stays = map(torch.from_numpy, alias_tables(given).values())
    zipf = class_samplers.log_uniform_probability(torch.arange(6), 6).tolist()
    assert shares(class_samplers.uniform(6, 20000, seed, CPU)) == pytest.approx([1 / 6] * 6, abs=0.015)
    assert shares(class_samplers.log_uniform(6, 20000, seed, CPU)) == pytest.approx(zipf, abs=0.015)
    assert shares(class_samplers.by_alias(aliases, stays, 20000, seed)) == pytest.approx(given, abs=0.015)
    assert sorted(class_samplers.distinct_log_uniform(6, 6, seed, CPU)[0].tolist()) == list(range(6))


def test_unseeded_nce_differentiates_the_classes_that_it_drew():
    cost = layers.nce(fluid.data("x", [None, 2]), fluid.data("y", [None, 1], "int64"), 1000, num_neg_samples=4)
    fluid.backward.append_backward(layers.mean(cost))
    drawn, gradient = run({"x": np.ones((1, 2), "float32"), "y": np.array([[7]])}, ["nce_0.tmp_2", "nce_0.b_0@GRAD"])
    assert set(np.flatnonzero(gradient)) == set(drawn.ravel())


def test_a_missing_lod_is_reported_with_the_users_line():
    pooled = layers.sequence_pool(fluid.data("x", [None, 2], lod_level=1), "sum")
    with pytest.raises(EnforceNotMet, match=r"(?s)sequence_pool: X must have a LoD.*test_sequences\.py"):
        run({"x": np.ones((3, 2), "float32")}, [pooled])


X = ragged(torch.ones(5, 4), [2, 3])
IDS = ragged(torch.tensor([[0], [1], [2], [9], [1]]), [2, 3])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("sequence_pool", [X], {"pooltype": "MEDIAN"}, "pool_type must be .* got 'MEDIAN'"),
        ("sequence_pool", [X._replace(data=X.data[:4])], {}, "covers 5 rows, but it has 4"),
        ("sequence_reverse", [X._replace(lod=((0, 2), *X.lod))], {}, "one level of LoD, got 2"),
        ("sequence_pad", [X, torch.zeros(1)], {"padded_length": 2}, "length 3 does not fit the padded length 2"),
        ("sequence_unpad", [X.data, torch.tensor([1, 2, 3, 4, 5])], {}, "length 5 does not fit"),
        ("sequence_expand", [X, ragged(X.data, [5])], {}, "each of the 2 items of X, got 1"),
        ("sequence_slice", [X, torch.tensor([0, 2]), torch.tensor([1, 2])], {}, "outside sequence 1, of length 3"),
        ("sequence_reshape", [X], {"new_dim": 5}, "must divide the size of every sequence"),
        ("sequence_scatter", [X.data, IDS, torch.ones(5, 1)], {}, r"Ids must lie in \[0, 4\), got 9"),
        ("lod_reset", [X], {"target_lod": [2, 3]}, "offsets that rise from 0, not lengths"),
        ("lstm", [X, torch.ones(1, 4), torch.ones(1, 4)], {}, r"Bias must have the shape \[1, 7\]"),
        ("lstm", [X, torch.ones(1, 4), torch.ones(1, 7), torch.ones(3, 1)], {}, "H0 must have a row for each sequence"),
        ("lstm", [X, torch.ones(1, 4), torch.ones(1, 7)], {"gate_activation": "elu"}, "one of .* got 'elu'"),
        ("linear_chain_crf", [X.data, torch.ones(6, 4), IDS], {}, r"Label must lie in \[0, 4\), got 9"),
        ("warpctc", [X, IDS], {}, r"Label must lie in \[0, 4\), got 9"),
        ("edit_distance", [IDS, ragged(IDS.data, [5, 0])], {"normalized": True}, "1 is empty"),
        ("chunk_eval", [IDS, IDS], {"num_chunk_types": 2}, r"must lie in \[0, 5\), got 9"),
        ("hierarchical_sigmoid", [X.data, torch.ones(3, 4), IDS.data], {"num_classes": 4}, "Label must lie in"),
        ("sample_logits", [X.data, IDS.data], {"num_samples": 5}, r"num_samples must lie in \[1, 4\]"),
    ],
)
def test_bad_input_is_named(op_type, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        kernel(op_type, *inputs, **attrs)


def test_a_blank_among_ctc_labels_is_reported():
    logits, labels = Ragged(torch.zeros(3, 2), ((0, 3),)), Ragged(torch.tensor([[1], [0]]), ((0, 2),))
    with pytest.warns(UserWarning, match="The blank is 0"):
        registry.lookup("warpctc").kernel(logits, labels)


def test_a_shuffled_batch_keeps_its_declared_shape():
    assert fluid.contrib.layers.shuffle_batch(fluid.data("x", [None, 4])).shape == (-1, 4)
