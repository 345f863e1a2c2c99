"""Regression and ranking losses, metrics, and the odd ops of click models."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints


def column(*values, dtype="float32"):
    return np.array(values, dtype)[:, None]


def run(fluid, fetches, feeds):
    executor, found = fluid.Executor(fluid.CPUPlace()), {}
    executor.run(fluid.default_startup_program())
    for step, feed in enumerate(feeds):
        found.update(zip((f"{key} {step}" for key in fetches), executor.run(None, feed, list(fetches.values()))))
    return found


def persistables(fluid):
    return sorted(v.name for v in fluid.default_main_program().list_vars() if v.persistable)


def clicks(count=4, rows=9):
    return [{"p": np.random.rand(rows, 1).astype("f"), "y": np.random.randint(0, 2, (rows, 1))} for _ in range(count)]


def running_measures(fluid):
    p, y = fluid.data("p", [-1, 1]), fluid.data("y", [-1, 1], "int64")
    sums = fluid.contrib.layers.ctr_metric_bundle(p, fluid.layers.cast(y, "float32"))
    fluid.layers.teacher_student_sigmoid_loss(p, p)
    overall, recent, counts = fluid.layers.auc(p, y, num_thresholds=7, slide_steps=2)
    fetches = dict(zip("abcdefghij", [*sums, *counts]), overall=overall, recent=recent)
    names = persistables(fluid)
    return dict(run(fluid, fetches, clicks()), names=names)


def python_metrics(fluid):
    metrics = fluid.metrics
    both, area, accuracy = metrics.CompositeMetric(), metrics.Auc("area", num_thresholds=15), metrics.Accuracy()
    chunks, edits, mean = metrics.ChunkEvaluator(), metrics.EditDistance("edits"), fluid.average.WeightedAverage()
    both.add_metric(metrics.Precision())
    both.add_metric(metrics.Recall())
    for step, batch in enumerate(clicks()):
        p, y = batch["p"], batch["y"]
        both.update(p, y)
        area.update(np.hstack([1 - p, p]), y)
        accuracy.update(p[0], step + 1)
        mean.add(p[1], step + 2)
        chunks.update(np.array([step + 3]), np.array([7]), np.array([step]))
        edits.update(p * y, np.array([len(p)]))
    found = {str(metric): np.hstack([metric.eval()]) for metric in (both, area, accuracy, chunks)}
    return dict(found, mean=mean.eval(), distance=edits.eval()[0], errors=edits.eval()[1])


def evaluators(fluid):
    guess, truth = (fluid.data(name, [-1, 1], "int64", lod_level=1) for name in ("guess", "truth"))
    measures = [fluid.evaluator.ChunkEvaluator(guess, truth, "IOB", 1), fluid.evaluator.EditDistance(guess, truth)]
    executor, found = fluid.Executor(fluid.CPUPlace()), {"names": persistables(fluid)}
    for epoch in range(2):
        for measure in measures:
            measure.reset(executor)
        for _ in range(3):
            tags = np.random.randint(0, 3, (2, 7, 1))
            feed = [fluid.create_lod_tensor(side, [[1, 2, 4]], fluid.CPUPlace()) for side in tags]
            executor.run(feed=dict(zip(("guess", "truth"), feed)))
        found[f"epoch {epoch}"] = np.concatenate([value for measure in measures for value in measure.eval(executor)])
    return found


def composed_losses(fluid):
    layers, x, y = fluid.layers, fluid.data("x", [5, 4]), fluid.data("y", [5, 1], "int64")
    a, b = layers.fc(x, 3), layers.fc(x, 3)
    signs = layers.cast(y, "float32") - 1
    left, right = layers.fc(a, 1), layers.fc(b, 1)
    losses = {
        "dice": layers.dice_loss(layers.softmax(a), y),
        "center": layers.center_loss(a, y, 3, 0.5, fluid.ParamAttr()),
        "npair": layers.npair_loss(a, b, layers.reshape(y, [5]), 0.1),
        "smooth": layers.smooth_l1(a, b, sigma=2.0),
        "huber": layers.huber_loss(left, right, 0.3),
        "margin": layers.margin_rank_loss(signs, left, right),
        "rank": layers.rank_loss(signs * 0.5 + 0.5, left, right),
        "bpr": layers.bpr_loss(b, y),
        "kl": layers.kldiv_loss(a, layers.softmax(x[:, :3]), "batchmean"),
        "log": layers.log_loss(layers.sigmoid(left), signs * 0.5 + 0.5),
    }
    fluid.optimizer.SGD(0.1).minimize(layers.sums([layers.mean(loss) for loss in losses.values()]))
    feeds = [{"x": np.random.randn(5, 4).astype("f"), "y": np.random.randint(0, 3, (5, 1))} for _ in range(3)]
    return run(fluid, losses, feeds)


def distributions(fluid):
    layers, assign = fluid.layers, lambda values: fluid.layers.assign(np.array(values, "f"))
    normal, uniform = layers.Normal([0.5, -1.0], [[1.0], [2.0]]), layers.Uniform([0.0, 1.0], [2.0, 5.0])
    choice, at = layers.Categorical([[0.1, 2.0, -1.0]]), assign([1.5, 3.0])
    first = layers.MultivariateNormalDiag(assign([1, 2]), assign(np.diag([0.5, 3])))
    second = layers.MultivariateNormalDiag(assign([0, 4]), assign(np.diag([2, 1])))
    fetches = {
        "draws": normal.sample([3], seed=5),
        "plain draws": layers.Normal(1.0, 2.0).sample([2, 3], seed=5),
        "normal": normal.log_prob(assign([[1, 2], [3, 4]])),
        "uniform": uniform.log_prob(at),
        "normal kl": normal.kl_divergence(layers.Normal([[0.0, 1.0], [1.0, 0.0]], 3.0)),
        "choice kl": choice.kl_divergence(layers.Categorical([[1.0, 0.0, 0.5]])),
        "diagonal kl": first.kl_divergence(second),
    }
    fetches.update((type(each).__name__, each.entropy()) for each in (normal, uniform, choice, first))
    return run(fluid, fetches, [{}])


def pyramid(fluid, training):
    x = fluid.data("x", [-1, 1], "int32", lod_level=1)
    out = fluid.contrib.search_pyramid_hash(x, 8, 50, 5, 4, 0.4, training, False, 1, 1, 3, 0.0)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    ids = fluid.create_lod_tensor(np.random.randint(0, 99, (9, 1), "int32"), [[2, 1, 6]], fluid.CPUPlace())
    (value,) = executor.run(feed={"x": ids}, fetch_list=[out], return_numpy=False)
    return {"out": value, "lod": str(value.lod())}


def tree_layers(fluid):
    def table(rows):
        return fluid.ParamAttr(initializer=fluid.initializer.NumpyArrayInitializer(np.array(rows, "int32")))

    contrib, x = fluid.contrib.layers, fluid.data("x", [-1, 1], "int32")
    nodes, labels, masks = contrib.tdm_sampler(x, [1, 2], [2, 4], 4, table(TRAVEL), table(NODES), seed=4)
    children, items = contrib.tdm_child(x, 7, 2, table(TREE))
    features = contrib.tree_conv(fluid.data("v", [2, 6, 2]), fluid.data("e", [2, 5, 2], "int32"), 2, 2)
    fetches = dict(zip("abcdef", nodes + labels + masks), children=children, items=items, features=features)
    feed = {"x": column(0, 3, 1, dtype="int32"), "v": np.random.rand(2, 6, 2).astype("f"), "e": EDGES}
    return run(fluid, fetches, [feed])


def memory_estimate(fluid):
    fluid.layers.mean(fluid.layers.fc(fluid.data("x", [-1, 30]), 20, act="relu"))
    low, high, unit = fluid.contrib.memory_usage(fluid.default_main_program(), 10)
    return {"range": [low, high], "unit": unit}


BITS = column(0, 1, 1, 0, 1)
EDGES = np.array([[[1, 2], [1, 3], [3, 6], [1, 4], [3, 5]], [[2, 1], [1, 3], [3, 4], [2, 6], [6, 5]]], "int32")
TRAVEL, NODES = np.array([[1, 3], [1, 4], [2, 5], [2, 0]], "int32"), column(1, 2, 3, 4, 5, 6, dtype="int32")
TREE = np.array([[0, 0, 0, 1, 2], [0, 1, 0, 3, 4], [0, 1, 0, 5, 0], *[[n, 2, 1, 0, 0] for n in (7, 0, 8, 9)]], "int32")
TAGGED = {"Ins_tag": Lod(column(1, 2, 5, 3, 1, dtype="int64"), [2, 1, 2]), "outputs": ("Out", "LossWeight", "IndexMap")}
PACKED = np.hstack([np.array([[-1, 2], [0, 5], [3, 4]], "f"), np.arange(40, 64, dtype="uint8").view("f").reshape(3, 2)])
TOTALS = {"AccumulatePositivePair": floats(1), "AccumulateNegativePair": floats(1), "AccumulateNeutralPair": floats(1)}
MEASURES = ("BatchMetrics", "AccumMetrics", "AccumStatesInfo")
GUESSES = {"MaxProbs": floats(9, 1), "Indices": ints(3, 9, 1, dtype="int32"), "Labels": ints(4, 9, 1, dtype="int32")}

CASES = [
    Case("log_loss", "plain", "Loss", Predicted=floats(5, 1, low=0), Labels=BITS, epsilon=1e-3),
    Case("bce_loss", "edges", X=column(0, 1, 0.3, 0.9, 0.5), Label=column(0.5, 0.2, 1, 0, 0.4)),
    Case("bce_loss", "any_label", X=floats(2, 3, low=0), Label=floats(2, 3, low=-2, high=2)),
    Case("hinge_loss", "plain", "Loss", Logits=floats(5, 1, low=-3, high=3), Labels=BITS),
    Case("modified_huber_loss", "plain", ("Out", "IntermediateVal"), X=column(3, -2, 0.5, 0.2, 4), Y=BITS),
    Case("huber_loss", "plain", ("Out", "Residual"), X=floats(4, 2), Y=floats(4, 2), delta=0.5),
    Case("smooth_l1_loss", "plain", ("Out", "Diff"), X=floats(3, 2, 2), Y=floats(3, 2, 2), sigma=1.5),
    Case("smooth_l1_loss", "weighted", **{slot: floats(3, 4) for slot in ("X", "Y", "InsideWeight", "OutsideWeight")}),
    Case("smooth_l1_loss", "lone_weight", X=floats(3, 4), Y=floats(3, 4), OutsideWeight=floats(3, 4)),
    Case("rank_loss", "mixed_ranks", Label=BITS, Left=floats(5), Right=floats(5, 1)),
    Case("margin_rank_loss", "plain", ("Out", "Activated"), X1=floats(5, 1), X2=floats(5, 1), Label=2 * BITS - 1),
    Case("bpr_loss", "plain", "Y", X=floats(4, 5), Label=ints(5, 4, 1)),
    Case(
        "teacher_student_sigmoid_loss",
        "bounded",
        "Y",
        X=column(0.5, -1, 2, 0.3, 5, -4),
        Label=column(-2, -1, 0.3, 1.6, 0.2, -1),
        soft_max_up_bound=3.0,
        soft_max_lower_bound=-3.0,
    ),
    *(
        Case("kldiv_loss", how, "Loss", X=floats(3, 4), Target=floats(3, 4), reduction=how)
        for how in ("none", "mean", "batchmean", "sum")
    ),
    *(
        Case("nll_loss", how, ("Out", "Total_weight"), X=floats(2, 3, 2, 2), Label=ints(3, 2, 2, 2), **more)
        for how, more in (
            ("none", {"reduction": "none", "Weight": floats(3, low=0)}),
            ("mean", {"Weight": floats(3, low=0), "ignore_index": 1}),
            ("sum", {"reduction": "sum"}),
        )
    ),
    Case(
        "center_loss",
        "updating",
        ("Loss", "CentersOut", "SampleCenterDiff"),
        X=floats(5, 2),
        Label=ints(3, 5, 1),
        Centers=floats(4, 2),
        CenterUpdateRate=floats(1),
        cluster_num=4,
        need_update=True,
    ),
    Case("cvm", "kept", "Y", X=Lod(floats(5, 4, low=0), [2, 3]), CVM=floats(2, 2)),
    Case("cvm", "dropped", "Y", X=floats(3, 4, low=0), CVM=floats(3, 2), use_cvm=False),
    Case(
        "mean_iou",
        "carried",
        ("OutMeanIou", "OutWrong", "OutCorrect"),
        Predictions=ints(3, 4, 3),
        Labels=ints(3, 4, 3),
        InWrongs=[np.array([1, 0, 2, 0], "int32")],
        InMeanIou=[floats(1)],
        num_classes=4,
    ),
    Case("precision_recall", "plain", MEASURES, class_number=5, **GUESSES),
    Case(
        "precision_recall",
        "carried",
        MEASURES,
        Weights=floats(9, 1, low=0),
        StatesInfo=floats(4, 4, low=0),
        class_number=4,
        **GUESSES,
    ),
    Case(
        "positive_negative_pair",
        "ties",
        ("PositivePair", "NegativePair", "NeutralPair"),
        Score=np.array([[0, 1], [0, 1], [0, 3], [5, 2], [1, 0], [2, 4]], "float32"),
        Label=column(1, 2, 3, 1, 0, 1),
        QueryID=column(7, 7, 2, 7, 2, 7, dtype="int64"),
        Weight=floats(6, 1),
        column=-1,
        **TOTALS,
    ),
    *(
        Case("hash", f"{width}_{dtype}", X=ints(2**31, 3, width, dtype=dtype), num_hash=2, mod_by=10**9 + 7)
        for dtype, width in (("int32", 1), ("int32", 3), ("int32", 11), ("int64", 1), ("int64", 4), ("int64", 9))
    ),
    Case("filter_by_instag", "lod", Ins=Lod(floats(6, 2), [1, 2, 3]), Filter_tag=np.array([1]), is_lod=True, **TAGGED),
    Case("filter_by_instag", "rows", Ins=floats(3, 2), Filter_tag=np.array([5, 3]), is_lod=False, **TAGGED),
    Case(
        "filter_by_instag",
        "none",
        Ins=floats(3, 2),
        Filter_tag=np.array([9]),
        is_lod=False,
        out_val_if_empty=2,
        **TAGGED,
    ),
    *(Case("similarity_focus", f"axis{axis}", X=floats(2, 3, 4, 3), axis=axis, indexes=[0, 2]) for axis in (1, 2, 3)),
    Case("lookup_table_dequant", "padded", Ids=column(2, 1, 0, dtype="int64"), W=PACKED, padding_idx=1),
    # With more than one output, Paddle's gradient for the nodes mixes up the filter's axes.
    Case("tree_conv", "deep", NodesVector=floats(2, 6, 2), EdgeSet=EDGES, Filter=floats(2, 3, 1, 1), max_depth=3),
    Case("tdm_child", "plain", ("Child", "LeafMask"), X=ints(7, 4, 2), TreeInfo=TREE, child_nums=2, dtype=3),
    Case(
        "tdm_sampler",
        "negatives_only",
        ("Out", "Labels", "Mask"),
        X=ints(4, 6, 1),
        Travel=TRAVEL,
        Layer=NODES,
        neg_samples_num_list=[1, 3],
        layer_offset_lod=[0, 2, 6],
        output_positive=False,
        seed=9,
    ),
    Scenario(running_measures, covers=("auc",)),
    Scenario(pyramid, "training", covers=("pyramid_hash",), training=True),
    Scenario(pyramid, "inference", training=False),
    *map(Scenario, (python_metrics, evaluators, composed_losses, distributions, tree_layers, memory_estimate)),
]
