"""Complex numbers, Python's operators, and layers generated from ops."""

_COMPLEX = ["layers.tensor.complex_numbers"]

ROWS = {
    "paddle.complex": _COMPLEX,
    "paddle.complex.tensor": _COMPLEX,
    "paddle.complex.tensor.linalg": _COMPLEX,
    "paddle.complex.tensor.manipulation": _COMPLEX,
    "paddle.complex.tensor.math": _COMPLEX,
    "paddle.fluid": ["framework.complex:ComplexVariable", "framework.value:monkey_patch_variable"],
    "paddle.fluid.backward": [
        "framework.ir.variable:grad_var_name as _append_grad_suffix_",
        "framework.backward.append:_listed as _as_list",
    ],
    "paddle.fluid.contrib": ["contrib.layers.fused"],
    "paddle.fluid.contrib.layers": ["contrib.layers.fused"],
    "paddle.fluid.contrib.layers.nn": ["contrib.layers.fused"],
    "paddle.fluid.dygraph.math_op_patch": ["framework.value:monkey_patch_variable as monkey_patch_math_varbase"],
    "paddle.fluid.framework": ["framework.complex:ComplexVariable"],
    "paddle.fluid.layers": ["framework.value:monkey_patch_variable"],
    "paddle.fluid.layers.layer_function_generator": ["layers.layer_function_generator"],
    "paddle.fluid.layers.math_op_patch": ["framework.value:monkey_patch_variable"],
    "paddle.fluid.layers.nn": ["layers.layer_function_generator:autodoc,templatedoc"],
    "paddle.fluid.layers.ops": ["layers.layer_function_generator:generate_activation_fn,generate_layer_fn"],
}
