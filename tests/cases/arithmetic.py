"""Elementwise arithmetic, comparisons, logic, scaling, and the Python operators."""

import numpy as np
from casebook import Case, Lod, Scenario, floats, ints

TIES = np.array([[0.0, 1.0, -1.0], [0.5, 0.0, 2.0]], "float32")
SIGNED = {"X": np.array([7, -7, 7, -7, 6]), "Y": np.array([2, 2, -2, -2, 3])}
ODD = np.array([[1.0, np.inf, 0.0], [np.nan, -np.inf, 2.0]], "float32")
TRUTHS = {"X": np.array([True, True, False, False]), "Y": np.array([True, False, True, False])}
BROADCASTS = {
    "same": ((2, 3), (2, 3), -1),
    "same_with_axis": ((2, 3), (2, 3), 1),
    "middle": ((2, 3, 4, 2), (3, 4), 1),
    "front": ((2, 3, 2), (2, 1), 0),
    "both_ways": ((2, 1, 3), (4, 1), -1),
    "smaller_x": ((3,), (2, 3, 2), 1),
    "one_number": ((2, 3), (1,), -1),
}


def operators(fluid, dtype):
    """The ops, names and values that Python's operators give in a Program."""
    x, y = fluid.data("x", [None, 2], dtype), fluid.data("y", [2], dtype)
    column = fluid.data("column", [None], "float32" if dtype == "int64" else "float64")
    results = [x + y, x - y, x * y, x / y, x**y, x + 2, 2 + x, x - 2, 2 - x, x * 3.0, x / 2, 7 / y, 2**y, x**2, -x]
    results += [x % y, x < y, x <= 3, x > y, x >= 3, x == y, x != 3, x * column, x.astype("int32")]
    results += [x // y] if dtype == "int64" else [12 / x, x + np.float32(1.5)]
    feed = {"x": np.array([[1, 3], [5, 2], [4, 3]], dtype), "y": np.array([2, 3], dtype)}
    feed["column"] = np.array([1, 2, 3], "float32" if dtype == "int64" else "float64")
    values = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=results)
    found = {variable.name: value for variable, value in zip(results, values)}
    found["declared"] = [str((tuple(variable.shape), int(variable.dtype))) for variable in results]
    return dict(found, ops=[op.type for op in fluid.default_main_program().global_block().ops])


def eager_operators(fluid):
    with fluid.dygraph.guard(fluid.CPUPlace()):
        x = fluid.dygraph.to_variable(np.array([[1, -3], [5, 2]], "float32"))
        n = fluid.dygraph.to_variable(np.array([[7, -7], [4, 9]], "int64"))
        results = [2 - x, 3 / x, x**2, 2**x, x % 2, n % 2, n // 2, n / 2, n * 2.0, x > 1, n == 4, -n]
        return {str(index): result.numpy() for index, result in enumerate(results)}


def sparse_gradient(fluid):
    """Sparse rows with a repeated row, through the ops that clipping and decay apply to them."""
    layers, ids = fluid.layers, fluid.data("ids", [None, 1], "int64")
    table = layers.embedding(ids, [5, 2], is_sparse=True, param_attr=fluid.initializer.Constant(0.5))
    ((_, gradient),) = fluid.backward.append_backward(layers.reduce_sum(table * table))
    results = [layers.clip(gradient, -1.5, 1.5), layers.clip_by_norm(gradient, 1.0)]
    results = [layers.get_tensor_from_selected_rows(result) for result in results]
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return dict(zip("ab", executor.run(feed={"ids": np.array([[1], [3], [3]])}, fetch_list=results)))


CASES = [
    Case("elementwise_" + op, label, X=floats(*x, low=0.5, high=2), Y=floats(*y, low=0.5, high=2), axis=axis)
    for op in ("add", "sub", "mul", "div", "max", "min", "pow")
    for label, (x, y, axis) in BROADCASTS.items()
    if op == "sub" or label in ("middle", "both_ways")
]
CASES += [
    Case(op, label, **operands)
    for op in ("less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal")
    for label, operands in (("floats", {"X": TIES, "Y": TIES[0] + np.float32(1e-9)}), ("integers", SIGNED))
]
CASES += [Case("logical_" + op, "table", **TRUTHS) for op in ("and", "or", "xor")]
CASES += [Case("bitwise_" + op, "signed", api="2.6", **SIGNED) for op in ("and", "or", "xor")]
CASES += [
    Case("fused_elemwise_activation", "_".join(pair), X=floats(2, 3), Y=floats(3), functor_list=pair, scale=0.3,
         save_intermediate_out=True, probe_lod=False, outputs=("Out", "IntermediateOut"))
    for pair in (["relu", "elementwise_add"], ["elementwise_add", "scale"], ["elementwise_mul", "sigmoid"])
]  # fmt: skip
CASES += [
    Case("elementwise_add", "trailing_one", X=floats(2, 3, 2), Y=floats(3, 1), axis=1),
    Case("elementwise_add", "sequences", X=Lod(floats(3, 2), [1, 2]), Y=floats(2)),
    Case("elementwise_max", "ties", X=TIES, Y=TIES[0]),
    Case("elementwise_min", "ties", X=TIES, Y=TIES[0]),
    Case("elementwise_div", "integers", **SIGNED),
    Case("elementwise_floordiv", "integers", **SIGNED),
    Case("elementwise_floordiv", "later", api="2.6", floored=True, **SIGNED),
    Case("elementwise_mod", "integers", **SIGNED),
    Case("elementwise_mod", "later", api="2.6", floored=True, **SIGNED),
    Case("elementwise_mod", "floats", X=floats(6, low=-5, high=5), Y=np.array([2, -2, 2, -2, 1.5, -1.5], "float32")),
    Case("elementwise_fmax", "nan", api="2.6", grad_of=(), X=ODD[:, :1], Y=TIES[:, :1]),
    Case("elementwise_fmin", "plain", api="2.6", X=floats(2, 3), Y=floats(3)),
    Case("elementwise_heaviside", "zeros", api="2.6", X=TIES, Y=floats(3)),
    Case("grad_add", "plain", api="2.6", X=floats(2, 3), Y=floats(2, 3)),
    Case("atan2", "plain", api="2.6", X1=floats(2, 3), X2=floats(2, 3)),
    Case("lerp", "plain", api="2.6", X=floats(2, 3), Y=floats(3), Weight=floats(1)),
    Case("minus", "plain", X=floats(2, 3), Y=floats(2, 3)),
    Case("logical_not", "table", X=TRUTHS["X"]),
    Case("bitwise_not", "signed", api="2.6", X=SIGNED["X"]),
    Case("equal_reduce", "equal", probe_lod=False, X=TIES, Y=TIES),
    Case("equal_reduce", "unequal", probe_lod=False, X=TIES, Y=TIES[::-1].copy()),
    Case("equal_all", "equal", api="2.6", zero_dim=True, X=TIES, Y=TIES),
    Case("equal_all", "shapes", api="2.6", zero_dim=True, X=TIES, Y=TIES.T.copy()),
    Case("allclose", "near", Input=TIES, Other=TIES + np.float32(0.05), atol=0.1),
    Case("allclose", "far", Input=TIES, Other=TIES + np.float32(0.05)),
    Case("isclose", "some", api="2.6", Input=TIES, Other=TIES * np.float32(1.1), atol="0.11"),
    Case("scale", "bias_after", X=floats(2, 3), scale=-1.5, bias=0.25),
    Case("scale", "bias_before", X=floats(2, 3), scale=-1.5, bias=0.25, bias_after_scale=False),
    Case("scale", "tensor", X=floats(2, 3), ScaleTensor=floats(1), scale=9.0, bias=1.0),
    Case("scale", "integers_cut_the_factor", X=SIGNED["X"], scale=2.5, bias=-1.5),
    Case("increment", "float", X=floats(1), step=0.5, grad_of=()),
    Case("increment", "integer", X=ints(9, 1), step=2.0),
    Case("cast", "wider", X=floats(2, 3), in_dtype=5, out_dtype=6),
    Case("cast", "towards_zero", X=floats(2, 3, low=-4, high=4), in_dtype=5, out_dtype=3),
    Case("cast", "to_bool", X=TIES, in_dtype=5, out_dtype=0),
    Case("clip", "on_the_bounds", X=TIES, min=0.0, max=1.0),
    Case("clip", "tensors", X=TIES, Min=TIES[0, :1], Max=TIES[0, 1:2], min=-5.0, max=5.0),
    Case("clip_by_norm", "long", X=floats(2, 3), max_norm=0.5),
    Case("clip_by_norm", "short", X=floats(2, 3), max_norm=5.0),
    Scenario(operators, "floats", dtype="float32"),
    Scenario(operators, "integers", dtype="int64"),
    Scenario(eager_operators),
    Scenario(sparse_gradient),
]
CASES += [Case(op, label, X=x) for op in ("isinf", "isnan", "isfinite") for label, x in (("no", TIES), ("odd", ODD))]
CASES += [Case(op + "_v2", "odd", api="2.6", X=ODD) for op in ("isinf", "isnan", "isfinite")]
