"""Reductions, norms and running totals."""

import numpy as np
from casebook import Case, Lod, floats, ints

TIES = np.array([[1, 3, 3], [-3, -3, 0]], "float32")
AXES = {
    "first": {},
    "two_kept": {"dim": [-1, 1], "keep_dim": True},
    "everything": {"reduce_all": True},
}
LATER = {"api": "2.6", "zero_dim": True}

CASES = [
    Case(op, label, X=floats(2, 3, 2, low=0.5, high=1.5), **axes)
    for op in ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod", "frobenius_norm")
    for label, axes in AXES.items()
]
CASES += [
    Case(op, label, X=np.arange(12).reshape(2, 3, 2) > 6, **axes)
    for op in ("reduce_all", "reduce_any")
    for label, axes in AXES.items()
]
CASES += [Case("p_norm", str(order), X=floats(2, 3, 2), porder=order, axis=1) for order in (1.0, 2.0, 3.0)]
CASES += [
    Case("cumsum", f"{exclusive}_{reverse}", X=floats(2, 4), exclusive=exclusive, reverse=reverse)
    for exclusive in (False, True)
    for reverse in (False, True)
]
CASES += [
    Case("reduce_sum", "square_loses_lod", X=Lod(floats(3, 3), [1, 2]), dim=[0]),
    Case("reduce_sum", "one_row_loses_lod", X=Lod(floats(1, 3), [1]), reduce_all=True),
    Case("reduce_sum", "int32", X=ints(9, 2, 3, dtype="int32"), dim=[1]),
    Case("reduce_sum", "widened", X=floats(2, 3), dim=[1], in_dtype=5, out_dtype=6, grad_of=()),
    Case("reduce_sum", "no_axes", X=floats(2, 3), dim=[], **LATER),
    Case("reduce_mean", "integers", X=ints(9, 2, 3, low=-9), dim=[1]),
    Case("reduce_mean", "scalar", X=floats(2, 3), dim=[0, 1], **LATER),
    Case("reduce_max", "ties", X=TIES, dim=[1]),
    Case("reduce_min", "ties", X=TIES, reduce_all=True),
    Case("reduce_amax", "ties", X=TIES, dim=[1], **LATER),
    Case("reduce_amin", "ties", X=TIES, dim=[1], **LATER),
    Case("mean", "plain", X=floats(2, 3)),
    Case("mean", "scalar", X=floats(2, 3), **LATER),
    Case("logsumexp", "axis", X=floats(2, 3, low=90, high=99), axis=[1], **LATER),
    Case("squared_l2_norm", "plain", X=floats(2, 3)),
    Case("l1_norm", "plain", X=TIES),
    Case("p_norm", "infinite", X=TIES, porder=float("inf"), axis=1, keepdim=True, **LATER),
    Case("p_norm", "as_vector", X=floats(2, 3), asvector=True, **LATER),
    Case("norm", "middle", X=floats(2, 3, 2), axis=1, epsilon=0.01, outputs=("Out", "Norm")),
    Case("cumsum", "first_axis", X=ints(9, 3, 2, dtype="int32"), axis=0),
    Case("cumsum", "flattened", api="2.6", X=floats(2, 3), flatten=True),
    Case("cumprod", "last", api="2.6", X=floats(2, 3), dim=-1),
]
