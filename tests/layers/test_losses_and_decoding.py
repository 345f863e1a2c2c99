"""What recordings can't show about losses, metrics, decoders and the odd ops: properties, errors, and dygraph mode."""

import itertools

import casebook
import numpy as np
import pytest
import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.ops import metrics
from fluid_on_torch.ops.control_flow import beam_search
from fluid_on_torch.ops.ctr import hash, instag_rank_attention, tdm_tree_conv
from fluid_on_torch.ops.loss import regression_ranking
from fluid_on_torch.ops.schema import Ragged

COVERS = ["get_places", "rank_attention"]

fluid = casebook.load_fluid("1.8")
layers = fluid.layers


@pytest.fixture(autouse=True)
def fresh_programs():
    torch.manual_seed(0)
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        yield


def test_auc_is_the_share_of_pairs_in_order():
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(0, 9, 60) / 8, rng.integers(-1, 2, 60)
    gaps = scores[labels == 1][:, None] - scores[labels == 0]
    assert metrics.area_under_roc(*metrics.score_histograms(scores, labels, 8)) == pytest.approx(
        np.mean((np.sign(gaps) + 1) / 2)
    )


def test_auc_skips_a_filler_batch_and_keeps_its_inputs():
    counts = torch.ones(1, 4, dtype=torch.int64)
    batch = torch.tensor([[0.9]]), torch.tensor([[1]]), counts, counts
    assert metrics.auc(*batch, torch.zeros(1), num_thresholds=3, slide_steps=0)[1].tolist() == [[1, 1, 1, 1]]
    assert metrics.auc(*batch, torch.ones(1), num_thresholds=3, slide_steps=0)[1].tolist() == [[1, 1, 2, 1]]
    assert counts.tolist() == [[1, 1, 1, 1]]


def test_another_curve_warns():
    with pytest.warns(UserWarning, match="ROC"):
        fluid.metrics.Auc("area", curve="PR")


def test_nll_loss_of_ignored_labels_is_zero():
    assert regression_ranking.nll_loss(torch.randn(2, 3), torch.tensor([-100, -100]))[0].tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: regression_ranking.log_loss(torch.rand(3, 1), torch.rand(1, 3), epsilon=0.1),
            r"Labels must have the shape \[3, 1\]",
        ),
        (lambda: regression_ranking.bce_loss(torch.tensor([1.5]), torch.ones(1)), r"\[0, 1\]"),
        (lambda: regression_ranking.bpr_loss(torch.rand(1, 3), torch.tensor([[3]])), r"\[0, 3\), got 3"),
        (lambda: regression_ranking.nll_loss(torch.rand(1, 3), torch.tensor([5])), r"\[0, 3\), got 5"),
        (lambda: regression_ranking.kldiv_loss(torch.rand(2), torch.rand(2), reduction="max"), "'max'"),
        (lambda: metrics.score_histograms(np.array([np.nan]), np.array([1]), 3), r"\[0, 1\]"),
        (lambda: metrics.mean_iou(torch.tensor([0]), torch.tensor([255]), num_classes=3), "got 255"),
        (
            lambda: beam_search.beam_search(
                *torch.ones(3, 1, 1), Ragged(torch.ones(1, 1)), level=0, beam_size=1, end_id=0
            ),
            "LoD",
        ),
        (
            lambda: tdm_tree_conv.tree_conv(
                torch.ones(1, 3, 1), torch.tensor([[[1, 3], [2, 3]]]), torch.ones(1, 3, 1, 1)
            ),
            "parents",
        ),
        (lambda: fluid.metrics.Accuracy().eval(), "no data"),
        (lambda: fluid.metrics.Precision().update([1], np.ones(1)), "preds must be a NumPy array"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_xxhash_of_no_bytes_is_the_published_value():
    nothing, seed = np.empty((1, 0), np.int32), np.zeros(1)
    assert hash.xxhash32(nothing, seed).item() == 0x02CC5D05
    assert hash.xxhash64(nothing, seed).item() == 0xEF46DB3751D8E999


def test_tree_conv_has_the_true_gradient_and_ignores_padding():
    nodes, weight = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(1, 5, 2), (2, 3, 2, 2)])
    edges = torch.tensor([[[1, 2], [1, 3], [0, 0], [0, 0]]])
    padded = tdm_tree_conv.tree_conv(nodes, edges, weight)
    torch.testing.assert_close(padded[:, :3], tdm_tree_conv.tree_conv(nodes[:, :3], edges[:, :2], weight))
    assert not padded[:, 3:].any()
    assert torch.autograd.gradcheck(lambda x, w: tdm_tree_conv.tree_conv(x, edges, w), (nodes, weight))


def test_rank_attention_uses_the_matrix_of_each_pair_of_ranks():
    x, weight = torch.randn(3, 2), torch.randn(2, 2, 2, 4)
    table = torch.tensor([[1, 1, 0, 2, 1], [2, 1, 0, -1, -1], [-1, -1, -1, -1, -1]])
    expected = torch.stack([x[0] @ weight[0, 0] + x[1] @ weight[0, 1], x[0] @ weight[1, 0], torch.zeros(4)])
    torch.testing.assert_close(
        instag_rank_attention.rank_attention(x, table, weight.reshape(8, 4), MaxRank=2), expected
    )


def test_get_places_declares_a_list_of_places():
    assert layers.device.get_places(2, "CPU").type == fluid.core.VarDesc.VarType.PLACE_LIST


def test_pyramid_hash_refuses_to_train_its_table():
    ids = fluid.data("ids", [-1, 1], "int32", 1)
    ids.stop_gradient = False
    with pytest.raises(NotImplementedError, match="can't train"):
        fluid.contrib.search_pyramid_hash(ids, 8, 50, 3, 4, 0.1, True, False, 1, 1, 3, 0.1)


def test_uniform_draws_stay_within_their_own_bounds():
    low = fluid.data("low", [-1, 2])
    fetches = [layers.Uniform(low, low + 1).sample([50]), layers.Uniform(2.0, 3.0).sample([50])]
    bounds = np.arange(6, dtype="float32").reshape(3, 2) * 10
    batched, plain = fluid.Executor(fluid.CPUPlace()).run(feed={"low": bounds}, fetch_list=fetches)
    np.testing.assert_array_equal(np.floor(batched), np.broadcast_to(bounds, (50, 3, 2)))
    np.testing.assert_array_equal(np.floor(plain), np.full(50, 2))


def test_rnn_in_dygraph_mode_stops_each_sequence_at_its_length():
    with fluid.dygraph.guard():
        cells, x = (layers.LSTMCell(3), layers.GRUCell(3)), fluid.dygraph.to_variable(torch.randn(2, 4, 2).numpy())
        outputs, states = layers.birnn(*cells, x, sequence_length=fluid.dygraph.to_variable(np.array([4, 2])))
        short_outputs, short_states = layers.birnn(*cells, x[1:, :2])
        np.testing.assert_allclose(outputs.numpy()[1:, :2], short_outputs.numpy(), atol=1e-6)
        for whole, short in zip(*map(layers.utils.flatten, (states, short_states))):
            np.testing.assert_allclose(whole.numpy()[1:], short.numpy(), atol=1e-6)


@pytest.mark.parametrize("api", ["1.8", "2.3"])
def test_a_wide_beam_finds_the_likeliest_sentence_in_dygraph_mode(api, monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[api])
    follows = torch.randn(4, 4).index_fill(1, torch.tensor(3), -30).log_softmax(1).numpy()  # The end is unlikely.
    best = max(itertools.product(range(3), repeat=3), key=lambda words: follows[(0, *words[:-1]), words].sum())
    with fluid.dygraph.guard():
        table = fluid.dygraph.to_variable(follows)
        decoder = layers.BeamSearchDecoder(lambda ids, state: (layers.gather(table, ids), state), 0, 3, 9)
        sentences, _ = layers.dynamic_decode(decoder, layers.zeros([1, 1], "float32"), max_step_num=2)
        assert tuple(sentences.numpy()[0, :, 0]) == best


def test_program_statistics(capsys):
    layers.fc(layers.conv2d(fluid.data("x", [-1, 2, 5, 5]), 3, 3, act="relu"), 4, act="relu")
    singles, pairs = fluid.contrib.op_freq_statistic(fluid.default_main_program())
    assert dict(singles) == {"conv2d": 1, "mul": 1, "elementwise_add": 2, "relu": 2}
    assert pairs[0] == ("elementwise_add->relu", 2)
    fluid.contrib.model_stat.summary(fluid.default_main_program())
    assert f"Total FLOPs: {2 * 27 * 18 + 27 + 27 * 4 + 4}(" in capsys.readouterr().out
