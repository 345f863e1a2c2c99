"""Embeddings, dropout, cross entropies and `fluid.nets`."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

PROBABILITIES, BOTH = floats(4, 3, low=0.1), {"outputs": ("Loss", "Softmax")}
LABELS, SEEDED = np.int64([[2], [0], [1], [2]]), {"outputs": ("Out", "Mask"), "fix_seed": True, "seed": 5}
FAR_APART = np.float32([[0, 500, 500], [-90, 0, 1], [0, 1, 2], [1e9, 0, 0]])


def run(fluid, loss, feed, fetches=()):
    program, executor = fluid.default_main_program(), fluid.Executor(fluid.CPUPlace())
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor.run(fluid.default_startup_program())
    steps = [np.concatenate(executor.run(program, feed, [loss, *fetches])) for _ in range(3)]
    parameters = program.global_block().all_parameters()
    return dict({p.name: fluid.global_scope().find_var(p.name).get_tensor() for p in parameters}, steps=steps)


def padded_embedding(fluid, sparse):
    ids = fluid.data("ids", [None, 2], "int64")
    rows = fluid.embedding(ids, [4, 2], is_sparse=sparse, padding_idx=-1)
    return run(fluid, fluid.layers.mse_loss(rows, fluid.layers.ones_like(rows)), {"ids": np.int64([[3, 1], [1, 0]])})


def image_classifier(fluid):
    x, label = fluid.data("x", [None, 1, 8, 8]), fluid.data("label", [None, 1], "int64")
    x = fluid.nets.simple_img_conv_pool(x, 2, 3, 2, 1, act="relu")
    x = fluid.nets.img_conv_group(x, [2, 2], 2, 1, 3, "relu", None, [True, False], 0.3, 2)
    scores = fluid.layers.fc(x, 3, act="softmax")
    loss, accuracy = (
        fluid.layers.mean(fluid.layers.cross_entropy(scores, label)),
        fluid.layers.accuracy(scores, label, 2),
    )
    names = sorted(fluid.default_main_program().global_block().vars)
    return dict(
        run(fluid, loss, {"x": np.random.rand(4, 1, 8, 8).astype("f"), "label": LABELS}, [accuracy]), names=names
    )


def attention(fluid, heads):
    x = fluid.layers.fc(fluid.data("x", [None, 3, 2]), 4, 2)
    out = fluid.nets.glu(fluid.nets.scaled_dot_product_attention(x, x, x, heads, 0.2))
    return run(fluid, fluid.layers.mean(out), {"x": np.random.rand(2, 3, 2).astype("f")})


CASES = [
    Case("lookup_table", "sequences", W=floats(5, 2), Ids=Lod(ints(5, 4, 1), [3, 1])),
    Case("lookup_table", "padding", W=floats(3, 2), Ids=LABELS, padding_idx=2),
    Case("lookup_table_v2", "matrix", W=floats(5, 2), Ids=ints(5, 2, 3)),
    Case("lookup_table_v2", "padding_beyond_the_table", W=floats(2, 2), Ids=LABELS, padding_idx=2),
    Case(
        "fc",
        "relu",
        Input=floats(2, 3, 2, 2),
        W=floats(4, 3),
        Bias=floats(1, 3),
        in_num_col_dims=2,
        activation_type="relu",
    ),
    Case("dropout", "seeded", X=floats(4, 5), dropout_prob=0.3, **SEEDED),
    Case("dropout", "upscaled", X=floats(3, 3), dropout_implementation="upscale_in_train", **SEEDED),
    Case("dropout", "all", X=floats(2, 3), dropout_prob=1.0, dropout_implementation="upscale_in_train", **SEEDED),
    Case("dropout", "seed_tensor", X=floats(4, 5), Seed=np.int32([9])),
    Case("dropout", "testing", grad_of=(), X=floats(2, 3), dropout_prob=0.3, is_test=True),
    Case("cross_entropy", "hard", "Y", X=PROBABILITIES, Label=LABELS, ignore_index=0),
    Case("cross_entropy", "soft", "Y", X=PROBABILITIES, Label=floats(4, 3, low=0), soft_label=True),
    Case("cross_entropy2", "ignored", ("Y", "MatchX"), X=PROBABILITIES, Label=LABELS, ignore_index=2),
    Case("cross_entropy2", "flat_labels", "Y", X=floats(2, 2, 3, low=0.1), Label=ints(3, 2, 2)),
    Case("cross_entropy2", "impossible", "Y", X=np.eye(4, 3, dtype="float32"), Label=LABELS),
    Case("softmax_with_cross_entropy", "hard", Logits=floats(4, 3), Label=LABELS, **BOTH),
    Case("softmax_with_cross_entropy", "axis", Logits=floats(2, 3, 4), Label=ints(3, 2, 1, 4), axis=1, **BOTH),
    Case("softmax_with_cross_entropy", "ignored", "Loss", (), Logits=floats(4, 3), Label=LABELS, ignore_index=2),
    Case(
        "softmax_with_cross_entropy",
        "ignored_gradient",
        Logits=floats(4, 3),
        Label=LABELS,
        ignore_index=2,
        api="2.6",
        **BOTH,
    ),
    Case(
        "softmax_with_cross_entropy",
        "unnormalized",
        Logits=floats(4, 3),
        Label=floats(4, 3, low=0),
        soft_label=True,
        **BOTH,
    ),
    Case("softmax_with_cross_entropy", "far_apart", Logits=FAR_APART, Label=np.int64([[0], [0], [0], [1]]), **BOTH),
    Case(
        "softmax_with_cross_entropy",
        "far_apart_soft",
        Logits=FAR_APART,
        Label=floats(4, 3, low=0),
        soft_label=True,
        **BOTH,
    ),
    Case(
        "softmax_with_cross_entropy",
        "probabilities",
        Logits=PROBABILITIES,
        Label=LABELS,
        use_softmax=False,
        api="2.6",
        **BOTH,
    ),
    Case("sigmoid_cross_entropy_with_logits", "soft", X=floats(3, 2, low=-9, high=9), Label=floats(3, 2, low=0)),
    Case(
        "sigmoid_cross_entropy_with_logits",
        "ignored",
        X=floats(1, 4),
        Label=np.float32([[1, -1, 0, 1]]),
        ignore_index=-1,
        normalize=True,
    ),
    Case(
        "sigmoid_cross_entropy_with_logits",
        "weighted",
        X=floats(3, 2),
        Label=floats(3, 2, low=0),
        pos_weight=floats(3, 2, low=1, high=3),
        api="2.6",
    ),
    Case("label_smooth", "uniform", X=floats(4, 5), epsilon=0.1),
    Case("label_smooth", "prior", X=floats(2, 3, 5), PriorDist=floats(1, 5), epsilon=0.3),
    Case(
        "accuracy", "top_two", ("Accuracy", "Correct", "Total"), Out=floats(4, 2), Indices=ints(3, 4, 2), Label=LABELS
    ),
    *(Scenario(padded_embedding, str(sparse), sparse=sparse) for sparse in (False, True)),
    Scenario(image_classifier),
    *(Scenario(attention, str(heads), heads=heads) for heads in (1, 2)),
]
