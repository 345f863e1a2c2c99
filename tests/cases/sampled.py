"""Losses that score only some of the classes. Seeded draws are Paddle's."""

import numpy as np
from casebook import Case, Scenario, floats, ints

from cases.sequence import train

NCE = ("Cost", "SampleLogits", "SampleLabels")
SAMPLED = ("SampledLogits", "Samples", "Probabilities", "SampledLabels")
PATHS = {
    "PathTable": np.array([[0, 2, -1], [0, 1, 3], [4, -1, 2]]),
    "PathCode": np.array([[1, 0, 0], [0, 1, 1], [1, 1, 0]]),
}


def nce(label, **arguments):
    return Case("nce", label, NCE, Input=floats(3, 2), Weight=floats(11, 2), num_total_classes=11, **arguments)


def tree(label, nodes, **arguments):
    return Case("hierarchical_sigmoid", label, ("Out", "PreOut"), W=floats(nodes, 2), **arguments)


def language_model(fluid, kind, **options):
    """Weight decay shows which rows a sparse gradient has."""
    x, label = fluid.data("x", [None, 3]), fluid.data("label", [None, 1], "int64")
    feed = {"x": np.random.uniform(-1, 1, (3, 3)).astype("float32"), "label": np.array([[2], [9], [5]])}
    if options.get("is_custom"):
        options = dict(options, path_table=fluid.data("PathTable", [None, 3], "int64"))
        options["path_code"] = fluid.data("PathCode", [None, 3], "int64")
        feed.update(PATHS)
    hidden = fluid.layers.fc(x, 12 if kind.startswith("sampled") else 2)
    cost = getattr(fluid.layers, kind)(hidden, label, **options)
    return train(
        fluid,
        fluid.layers.mean(cost),
        feed,
        [],
        fluid.optimizer.SGD(0.3, regularization=fluid.regularizer.L2Decay(0.2)),
    )


DISTRIBUTION = [weight / 83 for weight in (5, 17, 1, 8, 3, 11, 2, 6, 10, 4, 9, 7)]

CASES = [
    nce("uniform", Label=ints(11, 3, 1), Bias=floats(11, 1), num_neg_samples=120, seed=5),
    nce("log_uniform", Label=ints(11, 3, 2), SampleWeight=floats(3, 1), num_neg_samples=6, sampler=1, seed=9),
    nce("given_classes", Label=ints(11, 3, 1), num_neg_samples=3, custom_neg_classes=[4, 0, 10]),
    tree("complete", 5, X=floats(6, 2), Label=np.arange(6).reshape(6, 1), Bias=floats(5, 1), num_classes=6),
    tree("saturated", 3, X=floats(4, 2, low=-200, high=200), Label=ints(4, 4, 1), num_classes=4),
    tree("custom", 5, X=floats(3, 2), Label=ints(4, 3, 1), Bias=floats(5, 1), num_classes=5, **PATHS),
    Case("sample_logits", "repeats", SAMPLED, Logits=floats(3, 9), Labels=ints(4, 3, 2), num_samples=6, seed=3),
    Case(
        "sample_logits",
        "hits_kept",
        SAMPLED,
        Logits=floats(2, 30),
        Labels=ints(30, 2, 1),
        num_samples=2,
        remove_accidental_hits=False,
        seed=11,
    ),
    Scenario(language_model, "nce", kind="nce", num_total_classes=12, num_neg_samples=2, seed=4, is_sparse=True),
    Scenario(
        language_model,
        "alias",
        kind="nce",
        num_total_classes=12,
        sampler="custom_dist",
        custom_dist=DISTRIBUTION,
        seed=6,
    ),
    Scenario(language_model, "tree", kind="hsigmoid", num_classes=12),
    Scenario(language_model, "custom_tree", kind="hsigmoid", num_classes=7, is_custom=True, is_sparse=True),
    Scenario(language_model, "softmax", kind="sampled_softmax_with_cross_entropy", num_samples=4, seed=2),
]
