"""Creation, random draws, reshaping, joining, slicing, gathering and searching."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints


def i32(*values):
    return np.array(values, "int32")


def i64(*values):
    return np.array(values, "int64")


def f32(*values):
    return np.array(values, "float32")


def new(op, label, *outputs, **arguments):
    return Case(op, label, *outputs, api="2.6", **arguments)


X = floats(2, 3, 4)
PAIR = ("Out", "Indices")
SEQUENCES = Lod(floats(5, 2), [2, 3])
TIED = np.array([[1, 3, 3, 0], [2, 2, 2, 2]], "float32")
MASK = np.array([[True, False, True], [False, False, True]])

CREATION = [
    Case("fill_constant", "plain", shape=[2, 3], value=1.5),
    Case("fill_constant", "long", shape=[1], dtype=3, value=1.0, str_value=str(2**53 + 1)),
    Case("fill_constant", "double", shape=[1], dtype=6, value=0.1, str_value="0.1", rtol=1e-12, atol=0),
    Case("fill_constant", "tensors", ValueTensor=f32(2.5), ShapeTensorList=[i32(2), i32(1)], shape=[-1, 1]),
    Case("fill_constant", "shape_tensor", ShapeTensor=i32(3), dtype=0, value=1.0),
    Case("fill_constant_batch_size_like", "dense", Input=X, shape=[5, 1], input_dim_idx=1, output_dim_idx=1, value=2.0),
    Case("fill_constant_batch_size_like", "sequences", Input=SEQUENCES, shape=[-1, 3], dtype=3, value=7.0),
    Case("fill_any_like", "retyped", X=X, value=3.0, dtype=2),
    Case("fill_zeros_like", "plain", X=X),
    Case("fill_zeros_like2", "plain", X=X),
    Case("fill", "plain", value=[1.0, 2.0, 3.0, 4.0], shape=[2, 2], dtype=6),
    Case("assign_value", "long", shape=[2], dtype=3, int64_values=[2**40, -1]),
    Case("assign_value", "bool", shape=[1, 2], dtype=0, bool_values=[1, 0]),
    Case("assign", "plain", X=X),
    Case("eye", "wide", num_rows=2, num_columns=3, dtype=2),
    Case("diag", "plain", Diagonal=floats(3)),
    Case("diag_embed", "moved", Input=floats(2, 3), offset=-1, dim1=2, dim2=0),
    Case("range", "tenths", Start=f32(0), End=f32(0.3), Step=f32(0.1)),
    Case("range", "down", Start=i64(7), End=i64(-2), Step=i64(-3)),
    Case("linspace", "plain", Start=f32(1), Stop=f32(-2), Num=i32(5)),
    Case("shape", "plain", Input=X),
    Case("size", "plain", Input=X),
    Case("is_empty", "plain", X=X),
    new("share_data", "plain", X=X, grad_of=()),
    new("empty", "no_elements", shape=[2, 0]),
    new("diag_v2", "from_vector", X=floats(3), offset=1, padding_value=2.0),
    new("diag_v2", "from_matrix", X=floats(3, 4), offset=-1),
]

RANDOM = [
    Case("uniform_random", "seeded", shape=[3, 7], min=-0.3, max=2.0, seed=11, rtol=1e-6, atol=0),
    Case("uniform_random", "double", shape=[9], seed=-5, dtype=6, rtol=1e-12, atol=0),
    Case("uniform_random", "diagonal", shape=[3, 3], seed=2, diag_num=2, diag_step=3, diag_val=5.0),
    Case("uniform_random_batch_size_like", "seeded", Input=SEQUENCES, shape=[-1, 2], seed=4),
    Case("gaussian_random", "seeded", shape=[41], mean=1.0, std=0.5, seed=90, rtol=1e-6, atol=1e-6),
    Case("gaussian_random", "double", shape=[7], seed=3, dtype=6, rtol=1e-11, atol=0),
    Case("gaussian_random_batch_size_like", "seeded", Input=X, shape=[-1, 2], seed=4),
    Case("truncated_gaussian_random", "seeded", shape=[30], mean=0.5, std=2.0, seed=8),
    Case("randint", "seeded", shape=[12], low=-3, high=1000, seed=5),
    Case("randint", "wide", shape=[12], low=0, high=1200000000, seed=5, dtype=2),
    Case("randperm", "seeded", n=12, seed=9),
    Case("seed", "given", seed=123),
    Case("sampling_id", "seeded", X=floats(12, 4, low=0, high=0.5), seed=77777),
    Case("random_crop", "seeded", ("Out", "SeedOut"), X=floats(3, 4, 5), Seed=i64(12345), shape=[2, 3]),
    Case("shuffle_batch", "seeded", ("Out", "ShuffleIdx", "SeedOut"), X=floats(7, 2), Seed=i64(98765)),
    new("bernoulli", "certain", X=f32(0, 1, 1, 0), grad_of=()),
    new("multinomial", "certain", X=np.array([[0, 2, 0], [5, 0, 0]], "float32"), num_samples=2, replacement=True),
]

RESHAPING = [
    *(Case(op, "keep_and_infer", X=X, shape=[0, -1, 2]) for op in ("reshape", "reshape2")),
    Case("reshape2", "new_rows", X=X, shape=[6, 4]),
    Case("reshape2", "tensors", X=X, ShapeTensor=[i32(4), i32(-1)], shape=[-1, -1], probe_lod=False),
    *(Case(op, "cycle", X=X, axis=[1, 2, 0]) for op in ("transpose", "transpose2")),
    *(Case(op, "named", X=floats(2, 1, 3, 1), axes=[-1]) for op in ("squeeze", "squeeze2")),
    Case("squeeze2", "all", X=floats(2, 1, 3, 1)),
    *(Case(op, "in_turn", X=floats(2, 3), axes=[1, -1, 2]) for op in ("unsqueeze", "unsqueeze2")),
    *(Case(op, "middle", X=X, axis=2) for op in ("flatten", "flatten2")),
    Case("flatten2", "one_row", X=X, axis=0),
    Case("expand", "plain", X=floats(2, 1, 2), expand_times=[1, 3, 2]),
    Case("expand", "tensor", X=floats(2, 2), ExpandTimes=i32(2, 1), probe_lod=False),
    Case("expand_as", "plain", X=floats(1, 2), target_tensor=floats(3, 4)),
    new("flatten_contiguous_range", "tail", X=X, start_axis=1, stop_axis=-1),
    new("squeeze2", "not_one", X=floats(2, 3, 1), axes=[1, 2]),
    new("tile", "more_axes", X=floats(2, 2), repeat_times=[2, 1, 3]),
    new("expand_v2", "more_axes", X=floats(2, 1), shape=[3, -1, 2]),
    new("expand_as_v2", "plain", X=floats(1, 2), target_shape=[3, 2]),
]

JOINING = [
    Case("concat", "last", X=[floats(2, 1), floats(2, 3)], axis=-1),
    Case("concat", "sequences", X=[SEQUENCES, Lod(floats(3, 2), [1, 2])], axis=0),
    Case("concat", "axis_tensor", X=[floats(2, 1), floats(2, 3)], AxisTensor=i32(1)),
    Case("split", "equal", {"Out": 2}, X=X, num=2, axis=2),
    Case("split", "sections", {"Out": 3}, X=floats(6, 2), sections=[1, -1, 2]),
    Case("stack", "last", "Y", X=[floats(2, 3), floats(2, 3)], axis=-1),
    Case("unstack", "middle", {"Y": 3}, X=X, axis=1, num=3),
    Case("unstack", "vector", {"Y": 2}, X=floats(2), num=2, grad_of=()),
    Case("unbind", "middle", {"Out": 3}, X=X, axis=1),
    Case("partial_concat", "tail", X=[floats(2, 4), floats(2, 4)], start_index=-3, length=2),
    Case("partial_sum", "rest", X=[floats(2, 4), floats(2, 4)], start_index=1),
    Case("meshgrid", "plain", {"Out": 2}, X=[floats(2), floats(3)]),
    new("broadcast_tensors", "plain", {"Out": 2}, X=[floats(2, 1), floats(1, 3)]),
]

SLICING = [
    Case("slice", "clamped", Input=X, axes=[1, 2], starts=[-2, 1], ends=[100, -1]),
    Case("slice", "dropped", Input=X, axes=[0, 2], starts=[1, 0], ends=[2, 2], decrease_axis=[0]),
    Case("slice", "one_left", Input=floats(3), axes=[0], starts=[-1], ends=[9], decrease_axis=[0]),
    Case("slice", "tensors", Input=X, axes=[2], StartsTensor=i32(1), EndsTensorList=[i32(3)], infer_flags=[-1]),
    Case("strided_slice", "both_ways", Input=X, axes=[1, 2], starts=[0, 3], ends=[3, -1], strides=[2, -1],
         infer_flags=[1, 1]),
    # Paddle 1.8 takes the wrong elements for this one.
    new("strided_slice", "long_steps_back", Input=X, axes=[2], starts=[3], ends=[-1], strides=[-2], infer_flags=[1]),
    Case("crop", "like", X=floats(3, 4), Y=floats(2, 2), offsets=[1, 1]),
    Case("crop_tensor", "rest", X=floats(3, 4), shape=[-1, 2], offsets=[1, 1]),
    Case("crop_tensor", "tensors", X=floats(3, 4), Shape=i32(2, 2), Offsets=i32(0, 2), probe_lod=False),
    Case("reverse", "two", X=X, axis=[0, -1]),
    Case("flip", "two", X=X, dims=[0, 2]),
    Case("roll", "two", X=X, shifts=[1, -1], dims=[1, 2]),
    Case("tril_triu", "lower", X=X, diagonal=1, lower=True),
    Case("tril_triu", "upper", X=floats(3, 3), diagonal=-1, lower=False),
    Case("pad", "plain", X=floats(2, 2), paddings=[0, 0, 2, 1], pad_value=0.5),
    Case("pad_constant_like", "plain", X=floats(3, 4), Y=floats(2, 2), pad_value=-1.0),
    *(
        Case("pad2d", mode + layout, X=floats(1, 3, 3, 3), paddings=[0, 1, 2, 0], mode=mode, data_format=layout,
             pad_value=2.0)
        for mode, layout in [("constant", "NHWC"), ("reflect", "NCHW"), ("edge", "NHWC")]
    ),
    new("pad3d", "circular", X=floats(1, 2, 2, 2, 1), paddings=[1, 0, 0, 1, 0, 2], mode="circular",
        data_format="NDHWC"),
    new("roll", "flat", X=floats(2, 3), shifts=[2]),
    new("flip", "axis", X=X, axis=[1]),
    new("diagonal", "offset", Input=X, offset=1, axis1=1, axis2=2),
    new("set_value", "backwards", Input=X, ValueTensor=floats(2), axes=[0, 2], starts=[1, 3], ends=[2, 0],
        steps=[1, -2], decrease_axes=[0]),
    new("set_value", "listed", Input=floats(2, 3), axes=[1], starts=[1], ends=[3], steps=[1], values=[1.5, 2.5],
        shape=[2], grad_of=()),
]  # fmt: skip

GATHERING = [
    Case("gather", "last_gradient", X=floats(4, 2), Index=i64(3, 0, 3, 1, 0)),
    Case("gather", "summed_gradient", X=floats(4, 2), Index=i32([3], [0], [3]), overwrite=False),
    Case("gather_nd", "rows", X=X, Index=i64([1, 2], [0, 0], [1, 2]), probe_lod=False),
    Case("index_select", "columns", X=X, Index=i32(2, 2, 0), dim=-1),
    Case("index_sample", "plain", X=floats(2, 4), Index=i32([3, 3, 0], [1, 2, 1])),
    Case("scatter", "last_wins", X=floats(4, 2), Ids=i64(3, 0, 3), Updates=floats(3, 2)),
    Case("scatter", "summed", X=floats(4, 2), Ids=i32(3, 0, 3), Updates=floats(3, 2), overwrite=False),
    Case("scatter_nd_add", "repeats", X=X, Index=i64([1, 2], [0, 0], [1, 2]), Updates=floats(3, 4)),
    Case("multiplex", "plain", Ids=i32([1], [0], [1]), X=[floats(3, 2), floats(3, 2)]),
    Case("where", "plain", X=floats(2, 3), Y=floats(2, 3), Condition=MASK),
    Case("one_hot", "plain", X=ints(4, 3, 1), depth=4),
    Case("one_hot_v2", "out_of_range", X=i64(0, 5, -1, 2), depth_tensor=i32(3), allow_out_of_range=True),
    Case("shard_index", "uneven", X=ints(10, 6, 1), index_num=10, nshards=3, shard_id=1),
    new("gather", "axis", X=floats(1, 3, 4), Index=i64(2, 2, 0), axis=1),
    new("gather", "axis_zero_sums", X=floats(3, 2), Index=i64(2, 2, 0), axis=0),
    new("scatter", "cleared", X=floats(4, 2), Ids=i64(3, 0), Updates=floats(2, 2), clear_gradient=True),
    new("masked_select", "plain", "Y", X=floats(2, 3), Mask=MASK),
    new("take_along_axis", "plain", "Result", Input=floats(2, 3), Index=i64([2, 2], [0, 1]), Axis=1),
    new("put_along_axis", "assign", "Result", Input=floats(2, 3), Index=i64([2], [0]), Value=floats(2, 1), Axis=1),
    new("put_along_axis", "add", "Result", Input=floats(2, 3), Index=i64([2, 2], [0, 1]), Value=floats(2, 2), Axis=1,
        Reduce="add"),
    new("index_add", "plain", X=floats(2, 3), Index=i64(2, 2), AddValue=floats(2, 2), axis=1),
    new("index_put", "plain", "out", x=floats(2, 3), indices=[i64(0, 1), i64(2, 0)], value=floats(2)),
    new("repeat_interleave", "plain", X=floats(2, 3), Repeats=2, dim=1),
]  # fmt: skip

SEARCHING = [
    Case("arg_max", "ties", X=TIED, axis=-1),
    Case("arg_max", "vector", X=floats(4), axis=0),
    Case("arg_min", "kept", X=TIED, axis=0, keepdims=True),
    Case("argsort", "ties", PAIR, X=TIED, descending=True),
    Case("argsort", "first_axis", PAIR, X=X, axis=0),
    Case("top_k", "two", PAIR, X=X, k=2),
    Case("top_k", "tied_best", PAIR, X=TIED, k=1),
    Case("top_k", "tensor", PAIR, X=X, K=i32(3)),
    Case("where_index", "plain", Condition=MASK),
    Case("unique", "appearance", ("Out", "Index"), X=i64(5, 2, 5, 9, 2, 1), dtype=2),
    Case("unique_with_counts", "appearance", ("Out", "Index", "Count"), X=f32(5, 2, 5, 9, 2, 5), dtype=3),
    new("arg_max", "flat", X=X, axis=0, flatten=True, dtype=2),
    new("top_k_v2", "smallest", PAIR, X=X, k=2, axis=1, largest=False),
    new("kthvalue", "plain", PAIR, X=X, k=2, axis=1),
    new("searchsorted", "right", SortedSequence=f32(1, 2, 2, 5), Values=f32(2, 0, 9), right=True),
    new("unique", "sorted_rows", ("Out", "Index", "Indices", "Counts"), X=i64([2, 1], [0, 3], [2, 1]), axis=[0],
        is_sorted=True, return_index=True, return_inverse=True, return_counts=True, dtype=3),
    new("unique_consecutive", "plain", ("Out", "Index", "Counts"), X=i64(1, 1, 2, 1), return_inverse=True,
        return_counts=True, dtype=3),
]  # fmt: skip


def _run(fluid, feed, variables):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=variables)


def _describe(fluid, feed, variables):
    """The values, and what the Program says about them."""
    results = {str(index): value for index, value in enumerate(_run(fluid, feed, variables))}
    results["declared"] = [f"{variable.name} {variable.shape} {variable.stop_gradient}" for variable in variables]
    results["ops"] = [op.type for op in fluid.default_main_program().global_block().ops]
    return results


def initializers(fluid):
    module = fluid.initializer
    kinds = [
        module.Constant(0.1),
        module.Uniform(-2, 1),
        module.Normal(1, 2, seed=3),
        module.TruncatedNormal(),
        module.Xavier(),
        module.Xavier(uniform=False, fan_in=3),
        module.MSRA(),
        module.MSRA(uniform=False),
        module.Bilinear(),
        module.NumpyArrayInitializer(np.arange(18).reshape(2, 1, 3, 3)),
    ]
    weights = [fluid.layers.create_parameter([2, 1, 3, 3], "float32", default_initializer=kind) for kind in kinds]
    weights.append(fluid.layers.create_parameter([3, 2], "float64"))
    weights.append(fluid.layers.create_global_var([2], 3, "int64", persistable=True))
    results = _describe(fluid, {}, weights)
    results["startup"] = [op.type for op in fluid.default_startup_program().global_block().ops]
    return results


def layers_with_tensor_arguments(fluid):
    layers = fluid.layers
    x, two = fluid.data("x", [None, 4, 6]), layers.fill_constant([1], "int32", 2)
    made = [
        layers.reshape(x, [0, two, -1]),
        layers.reshape(x, [-1, 24], act="relu"),
        layers.fill_constant([two, 3], "float32", 1.5),
        layers.expand(x, [1, two, 1]),
        layers.unsqueeze(x, [1, 4]),
        layers.slice(x, [1, 2], [1, two], [3, 5]),
        layers.strided_slice(x, [2], [two], [6], [2]),
        layers.concat(layers.split(x, [two, -1], 2), 2),
        layers.stack(layers.unstack(x, 1), 2),
        layers.eye(2, batch_shape=[2]),
        layers.range(1, 7, two, "int64"),
        layers.linspace(0, 1, 3, "float32"),
        layers.one_hot(layers.topk(x, 1)[1], 6),
        fluid.one_hot(layers.argmax(x, 1), 4),
        layers.scatter_nd(layers.assign(i64([1], [1])), layers.ones([2], "float32"), [3]),
        layers.rank(x),
        layers.autoincreased_step_counter(begin=5, step=2),
    ]
    return _describe(fluid, {"x": np.random.rand(2, 4, 6).astype("float32")}, made)


def subscripts(fluid):
    x, one = fluid.data("x", [None, 4, 5]), fluid.layers.fill_constant([1], "int32", 1)
    made = [x[1], x[-1, 2, 3], x[:, 1:-1], x[:, :, 1::2], x[:, 3:0:-1], x[:, :one], x[:]]
    results = _describe(fluid, {"x": np.random.rand(2, 4, 5).astype("float32")}, made)
    del results["ops"]
    return results


def crops_move_on(fluid):
    x = fluid.data("x", [2, 5, 5])
    crop, feed = fluid.layers.random_crop(x, [2, 2], seed=31337), {"x": np.arange(50, dtype="float32").reshape(2, 5, 5)}
    executor = fluid.Executor(fluid.CPUPlace())
    return {str(step): executor.run(feed=feed, fetch_list=[crop])[0] for step in range(3)}


def sparse_rows(fluid):
    ids = fluid.data("ids", [None, 1], "int64")
    loss = fluid.layers.mean(fluid.layers.embedding(ids, [6, 2], is_sparse=True))
    ((_, gradient),) = fluid.backward.append_backward(loss)
    rows = fluid.layers.get_tensor_from_selected_rows(fluid.layers.merge_selected_rows(gradient))
    return {"rows": _run(fluid, {"ids": i64([4], [1], [4])}, [rows])[0]}


CASES = [
    *CREATION,
    *RANDOM,
    *RESHAPING,
    *JOINING,
    *SLICING,
    *GATHERING,
    *SEARCHING,
    Scenario(initializers),
    Scenario(layers_with_tensor_arguments),
    Scenario(subscripts),
    Scenario(crops_move_on),
    Scenario(sparse_rows, covers=("merge_selected_rows", "get_tensor_from_selected_rows")),
]
