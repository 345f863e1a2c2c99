"""Ops that pool, rearrange or slide over sequences, and their layers."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

LENGTHS = [3, 1, 4]
GAPS = [0, 3, 0, 1, 4, 0]
POOLS = ["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"]


def rows(*item, lengths=LENGTHS):
    return Lod(floats(sum(lengths), *item), lengths)


def column(*values, dtype="int64"):
    return np.array(values, dtype).reshape(-1, 1)


def ragged(fluid, data, *lengths):
    return fluid.create_lod_tensor(data, list(lengths), fluid.CPUPlace())


def train(fluid, loss, feed, fetches=(), optimizer=None, steps=3):
    """The losses of a few steps, then the fetches, the parameters, and the forward ops and names that were built."""
    main = fluid.default_main_program()
    results = {"ops": [op.type for op in main.global_block().ops], "names": [v.name for v in fetches]}
    (optimizer or fluid.optimizer.SGD(0.3)).minimize(loss)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    runs = [executor.run(main, feed, [loss, *fetches], return_numpy=False) for _ in range(steps)]
    results["losses"] = [np.array(run[0]) for run in runs]
    for index, (variable, value) in enumerate(zip(fetches, runs[-1][1:])):
        results[f"fetch {index}"], results[f"lod {index}"] = np.array(value), str(value.lod())
        results[f"width {index}"] = variable.shape[-1] if len(variable.shape) > 1 else 0
    for parameter in main.global_block().all_parameters():
        results[parameter.name] = np.array(fluid.global_scope().find_var(parameter.name).get_tensor())
    return results


def text_model(fluid):
    layers = fluid.layers
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    words = layers.embedding(ids, [9, 4])
    convolved = layers.row_conv(layers.sequence_conv(words, 4, filter_size=4, act="tanh"), 2, act="sigmoid")
    query = layers.sequence_expand_as(layers.sequence_last_step(convolved), words)
    attention = layers.sequence_softmax(layers.fc(words * query, 1))
    joined = layers.sequence_concat([layers.elementwise_mul(words, attention, axis=0), layers.sequence_reverse(words)])
    halves = layers.sequence_reshape(joined, 2)
    padded, lengths = layers.sequence_pad(halves, layers.fill_constant([1], "float32", 0.5), maxlen=17)
    mask = layers.sequence_mask(lengths, 17, "float32")
    back = layers.sequence_unpad(layers.elementwise_mul(padded * padded, mask, axis=0), lengths)
    spread = layers.sequence_expand(layers.sequence_first_step(back), back)
    loss = layers.mean(layers.sequence_pool(back + spread, "sqrt"))
    fetches = [convolved, attention, halves, padded, mask, spread, layers.sequence_enumerate(ids, 2, 7)]
    return train(fluid, loss, {"ids": ragged(fluid, np.random.randint(0, 9, (8, 1)), LENGTHS)}, fetches)


def nested_pooling(fluid):
    layers = fluid.layers
    images = fluid.data("images", [None, 2, 3, 4])
    patches = layers.fc(layers.im2sequence(images, [3, 2], stride=[1, 2], padding=[0, 1]), 3)
    nested = layers.lod_append(layers.lod_reset(patches, target_lod=[0, 2, 6]), [0, 1, 2, 3, 4, 5, 6])
    pooled = layers.sequence_pool(layers.sequence_pool(nested, "max"), "average")
    feed = {"images": np.random.rand(2, 2, 3, 4).astype("float32")}
    return train(fluid, layers.mean(pooled * pooled), feed, [patches, nested, pooled])


def matching_model(fluid):
    contrib = fluid.contrib.layers
    x, y = (fluid.data(name, [None, 3], lod_level=1) for name in "xy")
    x.stop_gradient = y.stop_gradient = False  # Paddle crashes without their gradients.
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    grids, _ = contrib.match_matrix_tensor(x, y, 2, act="tanh")
    convolved = contrib.var_conv_2d(grids, x, y, 2, 3, [3, 2], act="sigmoid")
    best = contrib.sequence_topk_avg_pooling(convolved, x, y, [1, 3], 3)
    bags = contrib.fused_embedding_seq_pool(ids, [7, 6], is_sparse=True, padding_idx=-2)
    feed = {
        "x": ragged(fluid, np.random.rand(5, 3).astype("float32"), [2, 3]),
        "y": ragged(fluid, np.random.rand(6, 3).astype("float32"), [4, 2]),
        "ids": ragged(fluid, column(1, 5, 1, 6), [3, 1]),
    }
    return train(
        fluid,
        fluid.layers.mean(fluid.layers.sequence_pool(fluid.layers.lod_reset(best, x), "sum") * bags),
        feed,
        [grids, best, bags],
    )


GRID = {"ROW": rows(1, lengths=[2, 3]), "COLUMN": rows(1, lengths=[4, 2]), "X": rows(1, lengths=[16, 12])}
TIES = np.array([[1, 2], [1, 0], [0, 2], [5, 5], [5, 5]], "float32")
TRAINABLE = {"paddingTrainable": True, "X": rows(2), "Filter": floats(6, 3), "contextLength": 3}

CASES = [
    *(Case("sequence_pool", kind, X=rows(2, 2), pooltype=kind) for kind in POOLS),
    *(Case("sequence_pool", kind + "_empty", X=rows(2, lengths=GAPS), pooltype=kind, pad_value=2.5) for kind in POOLS),
    Case("sequence_pool", "nested", X=Lod(floats(8, 2), [2, 1], LENGTHS), pooltype="SQRT"),
    Case("sequence_pool", "ties", ("Out", "MaxIndex"), X=Lod(TIES, [3, 0, 2]), pooltype="MAX"),
    Case("sequence_softmax", "column", X=rows(1, lengths=GAPS)),
    Case("sequence_softmax", "nested", X=Lod(floats(8, 1), [2, 1], LENGTHS)),
    Case("fused_embedding_seq_pool", "sum", W=floats(6, 3), Ids=Lod(ints(6, 8, 2, 1), LENGTHS), padding_idx=2),
    Case("sequence_concat", "three", X=[rows(2), rows(2, lengths=[0, 2, 1]), rows(2, lengths=[1, 1, 0])]),
    Case("sequence_expand", "rows", X=floats(3, 2), Y=rows(1, lengths=[2, 0, 3])),
    Case("sequence_expand", "sequences", X=rows(2), Y=rows(1, lengths=[2, 0, 3])),
    Case("sequence_expand", "outer", X=rows(2, lengths=[1, 2]), Y=Lod(floats(8, 1), [2, 1], LENGTHS), ref_level=0),
    Case("sequence_expand_as", "rows", X=floats(6, 2), Y=rows(1, lengths=GAPS)),
    Case("sequence_pad", "longest", ("Out", "Length"), X=rows(2, lengths=GAPS), PadValue=floats(1)),
    Case("sequence_pad", "row", ("Out", "Length"), X=rows(2, 2), PadValue=floats(2, 2), padded_length=5),
    Case("sequence_unpad", "vectors", X=floats(3, 4, 2), Length=np.array([2, 0, 4])),
    Case("sequence_unpad", "scalars", X=floats(2, 4), Length=np.array([3, 1])),
    Case("sequence_mask", "longest", "Y", X=ints(5, 2, 3), out_dtype=5),
    Case("sequence_mask", "cut", "Y", X=ints(6, 4), out_dtype=3, maxlen=3),
    Case("sequence_mask", "tensor", "Y", X=ints(6, 4), MaxLenTensor=np.array([7], "int32"), out_dtype=0),
    Case("sequence_reshape", "wider", X=rows(2, lengths=[3, 0, 6]), new_dim=3),
    Case("sequence_reverse", "rows", "Y", X=rows(2, lengths=GAPS)),
    Case("sequence_scatter", "repeats", X=floats(3, 3), Ids=Lod(ints(3, 8, 1), LENGTHS), Updates=rows(1)),
    Case("sequence_slice", "runs", X=rows(2), Offset=column(1, 0, 2), Length=column(2, 0, 1)),
    Case("sequence_erase", "nested", X=Lod(column(1, 2, 5, 2, 3, 5, 4, 1), [2, 1], LENGTHS), tokens=[2, 5]),
    Case("sequence_enumerate", "three", X=Lod(ints(9, 8, 1), GAPS), win_size=3, pad_value=-4),
    Case("lod_reset", "offsets", X=rows(2), target_lod=[0, 5, 5, 8]),
    Case("lod_reset", "values", X=rows(2), Y=np.array([0, 2, 8], "int32")),
    Case("lod_reset", "lod", X=rows(2), Y=Lod(floats(8, 1), [1, 1], [6, 2])),
    Case("lod_reset", "append", X=rows(2), target_lod=list(range(9)), append=True),
    Case("sequence_conv", "centred", X=rows(2, lengths=GAPS), Filter=floats(6, 3), contextLength=3, contextStart=-1),
    Case("sequence_conv", "behind", X=rows(2), Filter=floats(4, 3), contextLength=2, contextStart=-1),
    Case("sequence_conv", "ahead", X=rows(2, lengths=[3, 5]), Filter=floats(4, 3), contextLength=2, contextStart=2),
    Case("sequence_conv", "trained_padding", PaddingData=floats(2, 2), contextStart=-1, **TRAINABLE),
    Case("sequence_conv", "trained_padding_ahead", PaddingData=floats(4, 2), contextStart=2, **TRAINABLE),
    Case("row_conv", "sequences", X=rows(2), Filter=floats(3, 2)),
    Case("row_conv", "padded", X=floats(2, 4, 3), Filter=floats(2, 3), probe_lod=False),
    Case("im2sequence", "padded", X=floats(2, 2, 4, 5), kernels=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 1]),
    Case(
        "im2sequence",
        "real_sizes",
        X=floats(2, 1, 4, 5),
        Y=np.array([[7, 6], [4, 13]], "float32"),
        kernels=[2, 2],
        out_stride=[2, 2],
        grad_of=(),  # Paddle's gradient disregards Y.
    ),
    Case(
        "match_matrix_tensor",
        "two",
        ("Out", "Tmp"),
        X=rows(3),
        Y=rows(3, lengths=[2, 3, 1]),
        W=floats(3, 2, 3),
        dim_t=2,
    ),
    Case(
        "var_conv_2d",
        "strided",
        ("Out", "Col"),
        W=floats(3, 12),
        InputChannel=2,
        OutputChannel=3,
        KernelH=2,
        KernelW=3,
        StrideH=2,
        **GRID,
    ),
    Case("sequence_topk_avg_pooling", "short_lines", ("Out", "pos"), topks=[1, 3, 5], channel_num=2, **GRID),
    Scenario(text_model),
    Scenario(nested_pooling),
    Scenario(matching_model),
]
