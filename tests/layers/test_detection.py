"""Properties of the detection ops against plain loops, their empty cases, and their errors."""

import numpy as np
import pytest
import torch
from cases.detection import draw_boxes

import fluid_on_torch as fluid
from fluid_on_torch import layers
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.core.values import Ragged, lod_from_lengths
from fluid_on_torch.ops.detection import (
    bipartite_match,
    deformable_roi,
    mean_average_precision,
    proposals,
    roi_pool,
    target_assign,
    yolo_focal_loss,
)
from fluid_on_torch.ops.detection.geometry import overlap, rounded
from fluid_on_torch.ops.detection.nms import suppress


def ragged(data, *lengths):
    return Ragged(torch.as_tensor(data), lod_from_lengths([lengths]))


@pytest.mark.parametrize("eta", [1.0, 0.95])
@pytest.mark.parametrize("limit", [-1, 0, 70, 1000])
def test_suppression_is_the_greedy_one(eta, limit):
    rng = np.random.RandomState(0)
    boxes, labels = draw_boxes(rng, (400,), 1), rng.randint(0, 3, 400)
    shares, kept, thresholds = overlap(boxes[:, None], boxes[None], 0), [], [0.65] * 3
    for index, label in enumerate(labels):
        if all(shares[index, other] <= thresholds[label] for other in kept if labels[other] == label):
            kept.append(index)
            thresholds[label] *= eta if thresholds[label] > 0.5 else 1
    assert suppress(boxes, 0.65, eta, 0, limit, labels).tolist() == kept[: limit if limit >= 0 else None]


def test_turned_rectangles_overlap_as_boxes_do():
    boxes = draw_boxes(np.random.RandomState(1), (20,), 1).astype("float64")
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    clockwise = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) @ turn
    first, second = clockwise.reshape(-1, 1, 8), clockwise[:, ::-1].reshape(1, -1, 8)
    np.testing.assert_allclose(overlap(first, second, 0), overlap(boxes[:, None], boxes[None], 0), atol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_matching_takes_the_best_free_pair_and_the_first_column_of_equals(seed):
    rng = np.random.RandomState(seed)
    similarity = (rng.randint(0, 4, rng.randint(1, 9, 2)) / 4).astype("float32")
    left, expected = similarity.T.copy(), np.full(similarity.shape[1], -1)
    while left.max() > 0:
        column, row = np.unravel_index(left.argmax(), left.shape)
        expected[column], left[column], left[:, row] = row, 0, 0
    assert bipartite_match.bipartite_match(Ragged(torch.from_numpy(similarity)))[0].tolist() == [expected.tolist()]


def test_halves_round_away_from_zero():
    assert rounded(torch.tensor([-2.5, -0.5, 0.49999997, 0.5, 2.5])).tolist() == [-3, -1, 0, 1, 3]


def test_sampling_is_seeded_without_repeats_and_reaches_every_item():
    samples = [target_assign._sample(np.arange(30), 10, True) for _ in range(60)]
    assert all(len(set(sample)) == 10 for sample in samples)
    assert set(np.concatenate(samples)) == set(range(30))
    torch.manual_seed(0)
    assert target_assign._sample(np.arange(30), 10, True).tolist() == samples[0].tolist()
    assert target_assign._sample(np.arange(30), 10, True, open_slots=3)[3:].tolist() == list(range(3, 10))


def deformable(features, rois, **sizes):
    settings = {"no_trans": True, "spatial_scale": 1.0, "output_dim": 6, "sample_per_part": 2, "trans_std": 0.1}
    return deformable_roi.deformable_psroi_pooling(
        features, rois, rois.data, group_size=[1, 1], part_size=[1, 1], **settings, **sizes
    )[0]


POOLS = {
    "roi_pool": lambda *inputs, **sizes: roi_pool.roi_pool(*inputs, **sizes)[0],
    "roi_align": roi_pool.roi_align,
    "prroi_pool": roi_pool.prroi_pool,
    "psroi_pool": lambda *inputs, **sizes: roi_pool.psroi_pool(*inputs, output_channels=1, **sizes),
    "deformable": deformable,
    "perspective": lambda features, rois, **_: deformable_roi.roi_perspective_transform(
        features, rois._replace(data=rois.data[:, [0, 1, 2, 1, 2, 3, 0, 3]]), transformed_height=2, transformed_width=3
    )[0],
}


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_pooling_takes_any_layout_and_precision_and_no_regions(pool):
    features, sizes = torch.randn(2, 6, 8, 9, requires_grad=True), {"pooled_height": 2, "pooled_width": 3}
    rois = ragged(draw_boxes(np.random.RandomState(0), (3,), 8), 0, 3)
    expected = pool(features, rois, **sizes)
    torch.testing.assert_close(pool(features.to(memory_format=torch.channels_last), rois, **sizes), expected)
    torch.testing.assert_close(pool(features.bfloat16(), rois, **sizes).float(), expected, rtol=0.05, atol=0.05)
    nothing = pool(features, ragged(torch.zeros(0, 4), 0, 0), **sizes)
    assert nothing.shape == (0, *expected.shape[1:])
    assert not torch.autograd.grad(nothing.sum(), features)[0].any()


def test_an_image_without_objects_is_all_background():
    anchors = torch.from_numpy(draw_boxes(np.random.RandomState(0), (6,), 20)).clamp(0, 19)
    objects, zeros = ragged(anchors[:1], 0, 1), ragged(torch.zeros(1, 1, dtype=torch.int32), 0, 1)
    info = torch.tensor([[20.0, 20, 1]] * 2)
    located, scored, labels, _, _ = target_assign.rpn_target_assign(
        anchors, objects, zeros, info, rpn_straddle_thresh=0
    )
    assert (located.lod[0][1], scored.data[:6].tolist(), labels.data[:6].sum()) == (0, list(range(6)), 0)
    assert bipartite_match.bipartite_match(ragged(torch.ones(1, 2), 0, 1))[0].tolist() == [[-1, -1], [0, -1]]
    thresholds = {"fg_fraction": 0.5, "fg_thresh": 0.5, "bg_thresh_hi": 0.5, "bg_thresh_lo": 0}
    labels = target_assign.generate_proposal_labels(
        ragged(anchors, 6, 0),
        zeros,
        zeros,
        objects,
        info,
        batch_size_per_im=4,
        bbox_reg_weights=[1] * 4,
        class_nums=2,
        **thresholds,
    )[1]
    assert (labels.data.tolist(), labels.lod) == ([[0]] * 4, ((0, 4, 4),))


def test_collecting_keeps_an_image_that_has_no_region_left():
    scores = torch.tensor([0.9, 0.1, 0.8])
    result, _ = proposals.collect_fpn_proposals([ragged(torch.rand(3, 4), 1, 1, 1)], [scores], post_nms_topN=2)
    assert result.lod == ((0, 1, 1, 2),)


def test_precision_of_a_batch_where_suppression_found_nothing_is_zero():
    labels = ragged([[1, 0.1, 0.1, 0.5, 0.5]], 1, 0)
    score, counts, _, _ = mean_average_precision.detection_map(ragged([[-1.0]], 1), labels, class_num=2)
    assert (score.tolist(), counts.tolist()) == ([0], [[0], [1]])


def test_focal_loss_still_pulls_up_a_hopeless_positive():
    logits = torch.tensor([[-200.0, 200.0]], requires_grad=True)
    loss = yolo_focal_loss.sigmoid_focal_loss(logits, torch.tensor([[1]]), torch.tensor([0]))
    loss.sum().backward()
    np.testing.assert_allclose(loss.detach(), [[0.25 * 87.3365, 0.75 * 200]], rtol=1e-5)
    np.testing.assert_allclose(logits.grad, [[-0.25, 0.75]])


def test_rectangular_yolo_grids_span_the_image():
    head, size = torch.zeros(1, 6, 1, 2), torch.tensor([[32, 64]])
    boxes, _ = yolo_focal_loss.yolo_box(head, size, class_num=1, anchors=[8, 8], rectangular=True)
    assert boxes.tolist() == [[[12, 12, 20, 20], [44, 12, 52, 20]]]


def test_the_same_calls_work_in_dygraph_mode():
    with fluid.dygraph.guard():
        features = fluid.dygraph.to_variable(np.ones((1, 1, 4, 4), "float32"))
        features.stop_gradient = False
        rois = fluid.dygraph.to_variable(np.array([[0, 0, 3, 3]], "float32"))
        pooled = layers.roi_align(features, rois, 2, 2, rois_lod=fluid.dygraph.to_variable(np.array([0, 1])))
        layers.reduce_sum(pooled).backward()
        assert features.gradient().sum() == pytest.approx(4)
        scores = fluid.dygraph.to_variable(np.array([[[0.0], [0.5]]], "float32"))
        found = layers.multiclass_nms(layers.unsqueeze(rois, [0]), scores, 0.1, 5, 5)
        assert found.numpy().tolist() == [[1, 0.5, 0, 0, 3, 3]]


def test_an_argument_that_paddle_drops_is_reported():
    deltas, logits, priors = fluid.data("d", [None, 5, 4]), fluid.data("l", [None, 5, 3]), fluid.data("p", [5, 4])
    with pytest.warns(UserWarning, match="background_label=2 has no effect"):
        layers.detection_output(deltas, logits, priors, priors, background_label=2)


@pytest.mark.parametrize(
    ("lengths", "value", "message"),
    [(None, 1, "ROIs must have a LoD"), ([[3]], 1, "2 images, got 1"), ([[1, 2]], np.nan, "ROIs must be finite")],
)
def test_bad_regions_are_named(lengths, value, message):
    pooled = layers.roi_align(fluid.data("x", [None, 1, 4, 4]), fluid.data("rois", [None, 4], lod_level=1))
    rois = np.full((3, 4), value, "float32")
    feed = {"x": np.ones((2, 1, 4, 4), "float32")}
    feed["rois"] = fluid.create_lod_tensor(rois, lengths, fluid.CPUPlace()) if lengths else rois
    with pytest.raises(EnforceNotMet, match=message):
        fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[pooled])


@pytest.mark.parametrize(
    ("shape", "center", "message"),
    [((7, 2, 2), 0.5, "for 1 anchors and 1 classes"), ((6, 2, 3), 0.5, "square"), ((6, 2, 2), 30.0, "fractions")],
)
def test_bad_yolo_input_is_named(shape, center, message):
    objects, labels = torch.tensor([[[center, center, 0.5, 0.5]]]), torch.zeros(1, 1)
    with pytest.raises(ValueError, match=message):
        yolo_focal_loss.yolov3_loss(
            torch.zeros(1, *shape), objects, labels, class_num=1, anchors=[9, 9], anchor_mask=[0]
        )


def test_a_match_beyond_its_image_is_named():
    with pytest.raises(ValueError, match="row 1 of image 0"):
        bipartite_match.target_assign(ragged(torch.zeros(3, 1, 1), 1, 2), torch.tensor([[1], [0]]))


@pytest.mark.parametrize(("scores_shape", "rows"), [([None, 5, 9], 9), ([None, 9], -1)])
def test_nms_declares_the_box_count_only_for_dense_scores(scores_shape, rows):
    boxes, scores = fluid.data("boxes", [None, 9, 4]), fluid.data("scores", scores_shape)
    assert layers.multiclass_nms(boxes, scores, 0.5, 400, 200).shape == (rows, 6)
