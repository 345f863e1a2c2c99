"""Shapes and dtypes that Paddle 1.8.5 declares although its ops compute others."""

import numpy as np
import pytest
from paddle import fluid

L = fluid.layers


def rows(name, *shape, dtype="float32"):
    return fluid.data(name, shape, dtype, lod_level=1)


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (lambda: L.sequence_slice(rows("x", 10, 5), *[rows("n", 2, 1, dtype="int64")] * 2), (10, 5), "FP32"),
        (lambda: L.topk(fluid.data("x", [None, 7]), fluid.data("k", [1], "int32"))[1], (-1, 1), "INT64"),
        (lambda: L.sampling_id(fluid.data("x", [3, 2])), (3,), "FP32"),
        (lambda: L.fill_constant(fluid.data("sizes", [1, 2], "int32"), "bool", True), (-1, -1), "BOOL"),
        (lambda: L.collect_fpn_proposals([rows("r", None, 4)], [rows("s", None, 1)], 2, 2, 50), (50, 4), "FP32"),
    ],
)
def test_declaration(build, shape, dtype):
    result = build()
    assert (result.shape, result.dtype.name) == (shape, dtype)


def test_a_declaration_changes_no_value():
    ids = L.cast(L.sampling_id(L.assign(np.array([[0, 1], [1, 0]], "float32"))), "int32")
    assert fluid.Executor().run(fetch_list=[ids])[0].tolist() == [1, 0]
