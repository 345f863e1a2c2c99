"""Products, distances and functions of matrices."""

import numpy as np
from casebook import Case, Scenario, floats, ints

LATER = {"api": "2.6", "zero_dim": True}
DEFINITE = np.array([[2, 0.5], [0.5, 1]], "float32")


def complex_numbers(fluid):
    import paddle.complex as numbers

    rng = np.random.RandomState(0)
    with fluid.dygraph.guard(fluid.CPUPlace()):
        x, y = (fluid.dygraph.to_variable(rng.rand(2, 2) + 1j * rng.rand(2, 2)) for _ in range(2))
        real = fluid.dygraph.to_variable(rng.rand(2, 2))
        results = {"sum": numbers.sum(x, 1), "trace": numbers.trace(x), "reshape": numbers.reshape(x, [4])}
        results["transpose"] = numbers.transpose(x, [1, 0])
        for name in ("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div", "matmul", "kron"):
            for index, operands in enumerate([(x, y), (x, real), (real, y)]):
                results[name + str(index)] = getattr(numbers, name)(*operands)
        return {name: [z.numpy().real, z.numpy().imag] for name, z in results.items()}


CASES = [
    Case("mul", "matrices", X=floats(2, 3), Y=floats(3, 4)),
    Case("mul", "flattened", X=floats(2, 3, 2), Y=floats(6, 2)),
    Case("mul", "both_split", X=floats(2, 1, 3, 2), Y=floats(2, 3, 2, 2), x_num_col_dims=2, y_num_col_dims=2),
    Case("matmul", "vectors", X=floats(3), Y=floats(3)),
    Case("matmul", "outer", X=floats(3), Y=floats(2), transpose_X=True, transpose_Y=True),
    Case("matmul", "row", X=floats(3), Y=floats(2, 3, 4)),
    Case("matmul", "column", X=floats(2, 4, 3), Y=floats(3)),
    Case("matmul", "shared", X=floats(2, 4, 3), Y=floats(2, 3), transpose_Y=True, alpha=0.5),
    Case("matmul", "batched", X=floats(2, 2, 3, 2), Y=floats(2, 2, 3, 1), transpose_X=True),
    Case("matmul", "heads", X=floats(2, 3, 4), Y=floats(2, 4, 2), head_number=2, grad_of=()),
    Case("matmul", "narrow_heads", X=floats(2, 3, 4), Y=floats(2, 2, 6), head_number=2, grad_of=()),
    Case("matmul_v2", "vectors", X=floats(3), Y=floats(3), **LATER),
    Case("matmul_v2", "vector_stays", X=floats(3), Y=floats(2, 4, 3), trans_x=True, trans_y=True, grad_of=(), **LATER),
    Case("matmul_v2", "broadcast", X=floats(2, 1, 2, 3), Y=floats(2, 3, 2, 3), trans_y=True, **LATER),
    Case("bmm", "plain", X=floats(2, 3, 2), Y=floats(2, 2, 4)),
    Case("mv", "plain", api="2.6", X=floats(2, 3), Vec=floats(3)),
    Case("addmm", "broadcast", Input=floats(1, 4), X=floats(2, 3), Y=floats(3, 4), Alpha=0.5, Beta=2.0),
    Case("dot", "vectors", X=floats(3), Y=floats(3)),
    Case("dot", "rows", X=ints(9, 2, 3, dtype="int32"), Y=ints(9, 2, 3, dtype="int32")),
    Case("dot", "later", X=floats(2, 3), Y=floats(2, 3), **LATER),
    Case("cross", "first_fitting_axis", X=floats(2, 3, 3), Y=floats(2, 3, 3)),
    Case("cross", "last", X=floats(3, 3), Y=floats(3, 3), dim=-1),
    Case("kron", "ranks", X=floats(2, 3), Y=floats(2, 1, 2)),
    Case("trace", "matrix", Input=floats(3, 3)),
    Case("trace", "offset", Input=floats(3, 2, 4), offset=1, dim1=0, dim2=2),
    Case("trace", "later", Input=floats(3, 2, 4), offset=-1, axis1=0, axis2=2, **LATER),
    Case("squared_l2_distance", "one_row", X=floats(3, 2, 2), Y=floats(1, 2, 2), outputs=("Out", "sub_result")),
    Case("cos_sim", "rows", X=floats(3, 4), Y=floats(3, 4), outputs=("Out", "XNorm", "YNorm")),
    Case("cos_sim", "one_row", X=floats(3, 2, 2), Y=floats(1, 2, 2)),
    Case("bilinear_tensor_product", "bias", X=floats(2, 3), Y=floats(2, 4), Weight=floats(5, 3, 4), Bias=floats(1, 5)),
    Case("conv_shift", "wide", X=floats(2, 5), Y=floats(2, 3)),
    Case("conv_shift", "narrow", X=floats(2, 5), Y=floats(2, 1)),
    Case("fsp", "plain", X=floats(2, 3, 2, 2), Y=floats(2, 2, 2, 2)),
    Case("einsum", "batched", Operands=[floats(2, 3, 2), floats(2, 2, 4)], equation="bij,bjk->bki",
         outputs={"Out": None}, grad_of=(), **LATER),
    Case("inverse", "plain", api="2.6", Input=DEFINITE, outputs="Output"),
    Case("cholesky", "upper", api="2.6", X=DEFINITE, upper=True),
    Case("matrix_power", "negative", api="2.6", X=DEFINITE, n=-2),
    Case("determinant", "batch", Input=floats(2, 2, 2), **LATER),
    Scenario(complex_numbers),
]  # fmt: skip
CASES += [Case("dist", str(p), X=floats(2, 3), Y=floats(3), p=p) for p in (0.0, 1.0, 2.0, float("inf"), -float("inf"))]
