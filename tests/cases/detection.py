"""Object detection: each op, and SSD and Mask R-CNN heads built from the layers."""

import numpy as np
from casebook import Case, Draw, Lod, Scenario, floats, ints


def draw_boxes(rng, shape, extent):
    centers, halves = rng.uniform(0.25, 0.75, (*shape, 2)), rng.uniform(0.05, 0.3, (*shape, 2))
    return (np.concatenate([centers - halves, centers + halves], -1) * extent).astype("float32")


def boxes(*shape, extent=1.0):
    return Draw(lambda rng: draw_boxes(rng, shape, extent), "boxes", shape, extent)


def draw_stars(rng, shape, corners, extent):
    """Simple polygons, mostly not convex, whose corners go round a center."""
    angles = (np.arange(corners) + rng.uniform(0, 0.6, (*shape, corners))) * 2 * np.pi / corners
    spokes = np.stack([np.cos(angles), np.sin(angles)], -1) * rng.uniform(0.1, 0.4, (*shape, corners, 1))
    return ((rng.uniform(0.35, 0.65, (*shape, 1, 2)) + spokes) * extent).reshape(*shape, -1).astype("float32")


def stars(*shape, corners=4, extent=1.0):
    return Draw(lambda rng: draw_stars(rng, shape, corners, extent), "stars", shape, corners, extent)


def chances(*shape):
    return floats(*shape, low=0, high=1)


def f32(*rows):
    return np.array(rows, "float32")


def i32(*rows):
    return np.array(rows, "int32")


def column(*values):
    return i32(*values)[:, None]


VARIANCES = [0.1, 0.1, 0.2, 0.2]
INFO = f32([40, 48, 1.5], [44, 36, 0.8])
GRID = {"Input": floats(1, 1, 2, 3), "Image": floats(1, 1, 25, 40), "variances": VARIANCES}
PRIORS = dict(GRID, outputs=("Boxes", "Variances"))
DENSE = dict(PRIORS, densities=[2, 1], fixed_sizes=[7.0, 30.0], fixed_ratios=[1.0, 2.0])
SIZES = dict(PRIORS, min_sizes=[6.0, 9.0], max_sizes=[11.0, 30.0], aspect_ratios=[2.0, 1.0, 0.5])
MATCHES = i32([1, -1, -1, 0, -1, -1], [-1, -1, 2, -1, -1, -1])
MINING = {"outputs": ("NegIndices", "UpdatedMatchIndices"), "ClsLoss": chances(2, 6), "MatchIndices": MATCHES}
PAIRS = ("ColToRowMatchIndices", "ColToRowMatchDist")
TIES = f32([0.5, 0.5, 0, 0.2], [0.5, 0.5, 0.5, 0.2], [0.5, 0, 0, 0], [0, 0, 0, 0])
NMS = {"BBoxes": boxes(2, 12), "Scores": chances(2, 3, 12), "score_threshold": 0.2, "nms_top_k": 8, "keep_top_k": 7}
MANY = dict(NMS, BBoxes=boxes(1, 300), Scores=chances(1, 3, 300), nms_top_k=250, keep_top_k=60)
BY_CLASS = dict(NMS, BBoxes=Lod(boxes(9, 3, extent=20), [5, 4]), Scores=Lod(chances(9, 3), [5, 4]), normalized=False)
INDEXED = ("Out", "Index")
HEAD = {"anchors": [6, 9, 14, 10, 20, 24], "class_num": 2, "downsample_ratio": 8}
YOLO_BOX = dict(HEAD, outputs=("Boxes", "Scores"), X=floats(2, 21, 2, 3), ImgSize=i32([30, 50], [41, 33]))
OBJECTS = f32(
    [[0.3, 0.4, 0.5, 0.4], [0.32, 0.41, 0.55, 0.42], [0.8, 0.7, 0.2, 0.3], [0, 0, 0, 0]],
    [[0.5, 0.5, 0.8, 0.9], [0, 0, 0, 0], [0.1, 0.9, 0.6, 0.4], [0.7, 0.2, 0.9, 0.8]],
)
YOLO = dict(HEAD, outputs=("Loss", "ObjectnessMask", "GTMatchMask"), X=floats(2, 14, 3, 3), GTBox=OBJECTS)
YOLO.update(GTLabel=ints(2, 2, 4, dtype="int32"), anchor_mask=[1, 2], ignore_thresh=0.3)
REGIONS = f32([1, 3, 9.4, 11], [-5, -3, 4.2, 30], [6, 6, 6.4, 6.2], [30, 30, 40, 41], [0.7, 2.2, 15, 9])
POOL = {"X": floats(2, 2, 6, 7), "ROIs": Lod(REGIONS, [2, 3]), "spatial_scale": 0.5}
POOL.update(pooled_height=2, pooled_width=3)
DEFORM = {key: value for key, value in POOL.items() if key != "X"}
DEFORM.update(outputs=("Output", "TopCount"), Input=floats(2, 8, 6, 7), sample_per_part=2, trans_std=0.2)
TRUTH = {"GtBoxes": Lod(boxes(5, extent=36), [3, 2]), "IsCrowd": Lod(column(0, 1, 0, 0, 0), [3, 2]), "ImInfo": INFO}
CLASSES = Lod(column(1, 2, 2, 1, 2), [3, 2])
ANCHOR_TARGETS = ("LocationIndex", "ScoreIndex", "TargetLabel", "TargetBBox", "BBoxInsideWeight")
RPN = dict(TRUTH, outputs=ANCHOR_TARGETS, Anchor=boxes(30, extent=44), rpn_straddle_thresh=0.0, use_random=False)
SAMPLING = dict(TRUTH, RpnRois=Lod(boxes(14, extent=40), [8, 6]), GtClasses=CLASSES, class_nums=3, use_random=False)
SAMPLING.update(fg_fraction=0.5, fg_thresh=0.3, bg_thresh_hi=0.3, bg_thresh_lo=0.0, bbox_reg_weights=VARIANCES)
SAMPLING.update(outputs=("Rois", "LabelsInt32", "BboxTargets", "BboxInsideWeights", "BboxOutsideWeights"))
PROPOSING = {"Scores": chances(2, 2, 3, 3), "BboxDeltas": floats(2, 8, 3, 3), "ImInfo": INFO, "nms_thresh": 0.6}
PROPOSING.update(Anchors=boxes(3, 3, 2, extent=44), Variances=chances(3, 3, 2, 4), min_size=8.0)
PROPOSING.update(outputs=("RpnRois", "RpnRoiProbs", "RpnRoisLod"))
LABELS = f32(
    [1, 0, 0.1, 0.1, 0.4, 0.4],
    [1, 1, 0.6, 0.6, 0.9, 0.9],
    [2, 0, 0.2, 0.5, 0.5, 1],
    [1, 0, 0.3, 0.3, 0.6, 0.7],
    [3, 0, 0.1, 0.1, 0.2, 0.2],
)
FOUND = f32(
    [1, 0.6, 0.1, 0.1, 0.4, 0.45],
    [1, 0.9, 0.12, 0.1, 0.4, 0.4],
    [1, 0.8, 0.6, 0.6, 0.9, 0.8],
    [2, 0.7, 0.2, 0.5, 0.5, 1.9],
    [1, 0.95, 0.7, 0.1, 0.9, 0.2],
    [1, 0.3, 0.3, 0.3, 0.6, 0.6],
    [2, 0.75, 0.3, 0.3, 0.6, 0.7],
)
MAP = {"DetectRes": Lod(FOUND, [4, 3]), "Label": Lod(LABELS, [3, 2]), "class_num": 4}
MAP.update(outputs=("MAP", "AccumPosCount", "AccumTruePos", "AccumFalsePos"))
POINTS = Draw(lambda rng: draw_stars(rng, (6,), 5, 36).reshape(-1, 2), "points")


def feed_ragged(fluid, array, *lengths):
    tensor = fluid.LoDTensor()
    tensor.set(array, fluid.CPUPlace())
    tensor.set_recursive_sequence_lengths([list(level) for level in lengths])
    return tensor


def run(fluid, feed, fetches, steps=1):
    """The fetches of each step, and the forward ops and the names of what was fetched."""
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    results = {"names": [fetch.name for fetch in fetches]}
    results["ops"] = [op.type for op in fluid.default_main_program().global_block().ops if not op.attr("op_role")]
    for step in range(steps):
        for index, tensor in enumerate(executor.run(feed=feed, fetch_list=fetches, return_numpy=False)):
            results[f"{step} {index}"], results[f"{step} {index} lod"] = np.array(tensor), str(tensor.lod())
    return results


def ssd(fluid):
    layers, rng = fluid.layers, np.random.RandomState(0)
    image = fluid.data("image", [None, 3, 32, 32])
    objects, labels = fluid.data("objects", [None, 4], lod_level=1), fluid.data("labels", [None, 1], "int32", 1)
    maps = [layers.conv2d(image, 4, 3, stride=stride, act="tanh") for stride in (6, 11, 16)]
    head = layers.multi_box_head(maps, image, 32, 3, [[2.0], [2.0, 3.0], 2.0], min_ratio=30, max_ratio=80)
    loss = layers.ssd_loss(head[0], head[1], objects, labels, head[2], head[3], loc_loss_weight=0.7)
    found, index = layers.detection_output(*head, keep_top_k=6, return_index=True)
    truth = layers.concat([layers.cast(labels, "float32"), objects], 1)
    truth.stop_gradient = True
    precision = layers.detection.detection_map(found, truth, 3, overlap_threshold=0.1)
    fluid.optimizer.SGD(0.1).minimize(layers.reduce_sum(loss))
    feed = {"image": rng.randn(2, 3, 32, 32).astype("float32"), "labels": feed_ragged(fluid, column(1, 2, 1), [2, 1])}
    feed["objects"] = feed_ragged(fluid, draw_boxes(rng, (3,), 1), [2, 1])
    return run(fluid, feed, [loss, found, index, precision], steps=3)


def mask_rcnn(fluid):
    layers, rng = fluid.layers, np.random.RandomState(0)
    image, info = fluid.data("image", [None, 3, 48, 48]), fluid.data("info", [None, 3])
    objects, points = fluid.data("objects", [None, 4], lod_level=1), fluid.data("points", [None, 2], lod_level=3)
    classes, crowd = (fluid.data(name, [None, 1], "int32", 1) for name in ("classes", "crowd"))
    features = layers.conv2d(image, 3, 8, stride=8, act="tanh")
    anchors, variances = layers.anchor_generator(features, [12, 24], [0.5, 2], stride=[8, 8])
    scores, deltas = layers.conv2d(features, 4, 1), layers.conv2d(features, 16, 1)
    flat = [layers.transpose(part, [0, 2, 3, 1]) for part in (deltas, scores)]
    flat += [layers.reshape(part, [-1, 4]) for part in (anchors, variances)]
    logits, moves, _, wanted, weights = layers.rpn_target_assign(*flat, objects, crowd, info, 16, use_random=False)
    regions, chance = layers.generate_proposals(scores, deltas, info, anchors, variances, 40, 12)
    regions = layers.collect_fpn_proposals([regions], [chance], 2, 2, 20)
    regions, labels = layers.generate_proposal_labels(
        regions, classes, crowd, objects, info, 6, 0.5, class_nums=3, use_random=False
    )[:2]
    masks = layers.generate_mask_labels(info, classes, crowd, points, regions, labels, 3, 3)[2]
    (small, large), restore = layers.distribute_fpn_proposals(regions, 2, 3, 3, 18)
    pooled = [layers.roi_align(features, small, 2, 2, 0.125), layers.roi_pool(features, large, 2, 2, 0.125)]
    restore.stop_gradient = True
    pooled = layers.gather(layers.concat(pooled), restore)
    loss = layers.mean(layers.square(pooled)) + layers.mean(logits) + layers.mean(layers.abs(moves - wanted) * weights)
    fluid.optimizer.SGD(0.1).minimize(loss)
    feed = {"image": rng.randn(2, 3, 48, 48).astype("float32"), "info": f32([48, 48, 1.2], [48, 44, 1])}
    ragged = {"objects": draw_boxes(rng, (3,), 40), "classes": column(1, 2, 1), "crowd": column(0, 0, 0)}
    feed.update({name: feed_ragged(fluid, array, [2, 1]) for name, array in ragged.items()})
    feed["points"] = feed_ragged(fluid, draw_stars(rng, (3,), 5, 40).reshape(-1, 2), [2, 1], [1, 1, 1], [5, 5, 5])
    return run(fluid, feed, [loss, layers.box_clip(regions, info), labels, masks], steps=2)


def nothing_found(fluid):
    shapes = fluid.data("shapes", [None, 3, 4])
    scores = fluid.data("scores", [None, 1, 3])
    fetches = [
        fluid.layers.multiclass_nms(shapes, scores, 0.5, 3, 3, background_label=-1),
        fluid.layers.locality_aware_nms(shapes, scores, 0.5, 3, 3),
        fluid.layers.matrix_nms(shapes, scores, 0.5, 0.0, 3, 3, background_label=-1),
        fluid.contrib.layers.multiclass_nms2(shapes, scores, 0.5, 3, 3, background_label=-1),
    ]
    feed = {"shapes": draw_boxes(np.random, (2, 3), 1), "scores": np.full((2, 1, 3), 0.1, "float32")}
    # Paddle's empty fetches have neither their shape nor their dtype.
    return {key: np.ravel(value).tolist() for key, value in run(fluid, feed, fetches).items()}


def bits_of_priors(fluid):
    """Ties between priors turn on their last bit, which recordings of floats don't keep."""
    image, features = fluid.data("image", [1, 1, 300, 290]), fluid.data("features", [1, 1, 1, 3])
    priors = [
        fluid.layers.prior_box(
            features, image, [21, 45.5, 99, 153], [45.0, 99.0, 153.0, 207.0], [2, 3, 1.3], flip=True
        )[0],
        fluid.layers.density_prior_box(features, image, [2, 1], [21, 99], [1, 2, 3, 1.3])[0],
        fluid.layers.anchor_generator(features, [21, 99], [0.5, 3, 1.3], stride=[7, 9])[0],
    ]
    feed = {"image": np.zeros((1, 1, 300, 290), "float32"), "features": np.zeros((1, 1, 1, 3), "float32")}
    values = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=priors)
    return {str(index): value.view("int32") for index, value in enumerate(values)}


CASES = [
    Scenario(ssd),
    Scenario(mask_rcnn),
    Scenario(nothing_found),
    Scenario(bits_of_priors),
    Case("prior_box", "defaults", **SIZES),
    Case("prior_box", "caffe", **SIZES, min_max_aspect_ratios_order=True, clip=False, step_w=9.0, step_h=8.0),
    Case("density_prior_box", "defaults", **DENSE),
    Case("density_prior_box", "flat", **DENSE, flatten_to_2d=True, clip=False, offset=0.2),
    Case(
        "anchor_generator",
        "strides",
        ("Anchors", "Variances"),
        Input=floats(1, 1, 2, 3),
        variances=VARIANCES,
        anchor_sizes=[16.0, 40.0],
        aspect_ratios=[0.5, 2.0],
        stride=[7.0, 9.0],
    ),
    Case("iou_similarity", "normalized", X=boxes(3), Y=boxes(4)),
    Case("iou_similarity", "pixels", X=boxes(3, extent=9), Y=boxes(4, extent=9), box_normalized=False),
    Case("box_coder", "encode", "OutputBox", TargetBox=boxes(2), PriorBox=boxes(3), PriorBoxVar=chances(3, 4)),
    Case(
        "box_coder",
        "encode_pixels",
        "OutputBox",
        TargetBox=boxes(2, extent=9),
        PriorBox=boxes(3, extent=9),
        box_normalized=False,
        variance=VARIANCES,
    ),
    Case(
        "box_coder", "decode", "OutputBox", TargetBox=floats(2, 3, 4), PriorBox=boxes(3), code_type="decode_center_size"
    ),
    Case(
        "box_coder",
        "decode_rows",
        "OutputBox",
        PriorBox=boxes(2, extent=9),
        TargetBox=floats(2, 3, 4),
        axis=1,
        code_type="decode_center_size",
        PriorBoxVar=chances(2, 4),
        box_normalized=False,
    ),
    Case("box_clip", "by_class", "Output", Input=Lod(boxes(3, 2, extent=60), [2, 1]), ImInfo=INFO),
    Case(
        "box_decoder_and_assign",
        "clipped",
        ("DecodeBox", "OutputAssignBox"),
        PriorBox=boxes(3, extent=20),
        PriorBoxVar=chances(4),
        TargetBox=floats(3, 12),
        BoxScore=chances(3, 3),
        box_clip=0.1,
    ),
    Case("polygon_box_transform", "offsets", "Output", Input=floats(2, 4, 2, 3)),
    Case("bipartite_match", "ties", PAIRS, DistMat=TIES),
    Case("bipartite_match", "per_prediction", PAIRS, DistMat=Lod(chances(7, 6), [2, 5]), match_type="per_prediction"),
    Case("target_assign", "boxes", ("Out", "OutWeight"), X=Lod(floats(5, 6, 4), [2, 3]), MatchIndices=MATCHES),
    Case(
        "target_assign",
        "labels",
        ("Out", "OutWeight"),
        X=Lod(ints(5, 5, 1, 1, dtype="int32"), [2, 3]),
        MatchIndices=MATCHES,
        NegIndices=Lod(column(1, 3, 5), [2, 1]),
        mismatch_value=7,
    ),
    Case(
        "mine_hard_examples", "negatives", **MINING, MatchDist=chances(2, 6), neg_pos_ratio=1.5, neg_dist_threshold=0.8
    ),
    Case(
        "mine_hard_examples",
        "all",
        **MINING,
        MatchDist=chances(2, 6),
        LocLoss=chances(2, 6),
        sample_size=3,
        mining_type="hard_example",
    ),
    Case("multiclass_nms", "shared", **NMS),
    Case("multiclass_nms", "unlimited", **dict(NMS, nms_top_k=-1, keep_top_k=-1), background_label=-1),
    Case("multiclass_nms", "many", **MANY),
    Case("multiclass_nms", "adaptive", **MANY, nms_threshold=0.7, nms_eta=0.9),
    Case("multiclass_nms", "polygons", **dict(NMS, BBoxes=stars(2, 12, corners=8)), nms_threshold=0.25),
    Case("multiclass_nms2", "shared", INDEXED, **NMS),
    Case("multiclass_nms2", "by_class", INDEXED, **BY_CLASS),
    Case("multiclass_nms3", "counts", "NmsRoisNum", **NMS, api="2.6"),
    Case("locality_aware_nms", "boxes", **dict(NMS, Scores=chances(2, 1, 12))),
    Case("locality_aware_nms", "quadrilaterals", **dict(NMS, BBoxes=stars(2, 12), Scores=chances(2, 1, 12))),
    Case("matrix_nms", "linear", INDEXED, **NMS, post_threshold=0.3),
    Case("matrix_nms", "gaussian", INDEXED, **dict(NMS, keep_top_k=-1), use_gaussian=True, normalized=False),
    Case(
        "retinanet_detection_output",
        "levels",
        BBoxes=[floats(2, 6, 4), floats(2, 2, 4)],
        ImInfo=INFO,
        Scores=[chances(2, 6, 2), chances(2, 2, 2)],
        Anchors=[boxes(6, extent=40), boxes(2, extent=40)],
        score_threshold=0.7,
        nms_top_k=5,
        keep_top_k=6,
        nms_threshold=0.3,
        nms_eta=1.0,
    ),
    Case("detection_map", "integral", **MAP),
    Case("detection_map", "easy_11_points", **MAP, evaluate_difficult=False, ap_type="11point"),
    Case(
        "detection_map",
        "state",
        **MAP,
        HasState=i32(1),
        PosCount=column(0, 2, 1, 0),
        TruePos=Lod(f32([0.85, 1], [0.2, 0], [0.5, 1]), [0, 2, 1, 0]),
        FalsePos=Lod(f32([0.85, 0], [0.2, 1], [0.5, 0]), [0, 2, 1, 0]),
    ),
    Case("yolo_box", "clipped", **YOLO_BOX, conf_thresh=0.4),
    Case("yolo_box", "stretched", **YOLO_BOX, clip_bbox=False, scale_x_y=1.2),
    Case("yolov3_loss", "shared_cell", **YOLO),
    Case("yolov3_loss", "scores", **YOLO, GTScore=chances(2, 4), use_label_smooth=False, scale_x_y=1.2),
    Case("yolov3_loss", "no_object", **dict(YOLO, GTBox=OBJECTS * 0)),
    Case(
        "sigmoid_focal_loss",
        "labels",
        X=floats(4, 3, low=-4, high=4),
        Label=column(0, -1, 3, 1),
        FgNum=i32(2),
        gamma=1.5,
    ),
    Case("roi_pool", "edges", ("Out", "Argmax"), **POOL),
    Case("roi_pool", "offsets", **dict(POOL, ROIs=REGIONS), RoisLod=np.array([0, 2, 5])),
    Case("roi_align", "adaptive", **POOL),
    Case("roi_align", "two_samples", **POOL, sampling_ratio=2),
    Case("roi_align", "aligned", **dict(POOL, ROIs=REGIONS[[0, 1, 3, 4]]), RoisNum=i32(1, 3), aligned=True, api="2.6"),
    Case("psroi_pool", "edges", **dict(POOL, X=floats(2, 12, 3, 4)), output_channels=2),
    Case("prroi_pool", "edges", **POOL),
    Case("prroi_pool", "counts", **dict(POOL, ROIs=boxes(3, extent=12)), BatchRoINums=np.array([1, 2])),
    Case(
        "deformable_psroi_pooling",
        "groups",
        **DEFORM,
        Trans=floats(5, 4, 2, 2),
        no_trans=False,
        output_dim=2,
        group_size=[2, 2],
        part_size=[2, 2],
    ),
    Case(
        "deformable_psroi_pooling",
        "still",
        **dict(DEFORM, Input=floats(2, 2, 6, 7)),
        Trans=floats(5, 2, 2, 3),
        no_trans=True,
        output_dim=2,
        group_size=[1, 1],
        part_size=[2, 3],
    ),
    Case(
        "roi_perspective_transform",
        "quadrilaterals",
        ("Out", "Mask", "TransformMatrix"),
        X=floats(2, 2, 6, 7),
        ROIs=Lod(f32([1, 2, 9, 1, 10, 8, 2, 9], [-3, 0, 8, 1, 7, 14, 0, 9], [2, 2, 6, 2, 6, 9, 2, 9]), [2, 1]),
        spatial_scale=0.5,
        transformed_height=3,
        transformed_width=5,
    ),
    Case("rpn_target_assign", "sampled", **RPN, rpn_batch_size_per_im=8),
    Case("rpn_target_assign", "stand_ins", **dict(RPN, rpn_straddle_thresh=-1.0), rpn_negative_overlap=0.6),
    Case(
        "retinanet_target_assign",
        "classes",
        (*ANCHOR_TARGETS, "ForegroundNumber"),
        Anchor=boxes(20, extent=44),
        GtLabels=CLASSES,
        **TRUTH,
    ),
    Case("generate_proposals", "limited", **PROPOSING, pre_nms_topN=12, post_nms_topN=5, eta=1.0),
    Case("generate_proposals", "adaptive", **PROPOSING, pre_nms_topN=-1, post_nms_topN=-1, eta=0.7),
    Case("generate_proposal_labels", "sampled", **SAMPLING, batch_size_per_im=6),
    Case(
        "generate_proposal_labels",
        "cascade",
        **SAMPLING,
        batch_size_per_im=8,
        is_cascade_rcnn=True,
        is_cls_agnostic=True,
    ),
    Case(
        "generate_mask_labels",
        "polygons",
        ("MaskRois", "RoiHasMaskInt32", "MaskInt32"),
        ImInfo=INFO,
        GtClasses=CLASSES,
        IsCrowd=TRUTH["IsCrowd"],
        GtSegms=Lod(POINTS, [3, 2], [2, 1, 1, 1, 1], [5] * 6),
        num_classes=3,
        resolution=9,
        Rois=Lod(boxes(6, extent=50), [4, 2]),
        LabelsInt32=Lod(column(1, 0, 2, 1, 0, 0), [4, 2]),
    ),
    Case(
        "distribute_fpn_proposals",
        "levels",
        {"MultiFpnRois": 3, "RestoreIndex": None},
        FpnRois=Lod(boxes(9, extent=200), [5, 4]),
        min_level=2,
        max_level=4,
        refer_level=3,
        refer_scale=45,
    ),
    Case(
        "collect_fpn_proposals",
        "ties",
        "FpnRois",
        MultiLevelRois=[Lod(boxes(4), [3, 1]), Lod(boxes(3), [1, 2])],
        MultiLevelScores=[Lod(f32([0.5], [0.9], [0.1], [0.5]), [3, 1]), Lod(f32([0.5], [0.7], [0.2]), [1, 2])],
        post_nms_topN=5,
    ),
]
