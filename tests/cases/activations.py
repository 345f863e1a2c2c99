"""Activations, on and around their kinks."""

import numpy as np
from casebook import Case, Scenario, floats

KINKS = np.array([[-6.5, -3, -1, -0.5, -0.2, 0], [0.3, 0.5, 1, 3, 6, 6.5]], "float32")
ANYWHERE = "relu sigmoid logsigmoid tanh tanh_shrink exp abs square ceil floor sign sin cos atan erf softsign softplus"
WITH_DEFAULTS = (
    "gelu leaky_relu relu6 brelu thresholded_relu soft_relu elu selu softshrink hard_shrink stanh swish mish"
)
ATTRIBUTES = {
    "gelu": {"approximate": True},
    "leaky_relu": {"alpha": 0.3},
    "relu6": {"threshold": 3.0},
    "brelu": {"t_min": -1.0, "t_max": 3.0},
    "thresholded_relu": {"threshold": -0.5},
    "soft_relu": {"threshold": 2.0, "grad_of": ()},
    "elu": {"alpha": 0.4},
    "selu": {"scale": 1.5, "alpha": 0.4},
    "softshrink": {"lambda_": 1.0},
    "hard_shrink": {"threshold": 1.0},
    "stanh": {"scale_a": 0.3, "scale_b": 2.0},
    "hard_sigmoid": {"slope": 0.25, "offset": 0.25},
    "swish": {"beta": 2.0},
    "hard_swish": {"threshold": 4.0, "scale": 4.0, "offset": 1.0},
    "mish": {"threshold": 8.0},
    "pow": {"factor": 3.0},
}


def saturated_softmax(fluid):
    """A confidently wrong prediction keeps a finite loss and a full gradient."""
    logits = fluid.data("logits", [2, 3], "float32")
    logits.stop_gradient = False
    loss = fluid.layers.log(fluid.layers.softmax(logits))
    (gradient,) = fluid.gradients(fluid.layers.reduce_sum(loss), logits)
    feed = {"logits": np.array([[0, 200, 200], [-1e9, 1, 0]], "float32")}
    return dict(zip("ab", fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[loss, gradient])))


def names_and_ops(fluid):
    layers, x = fluid.layers, fluid.data("x", [None, 4, 2, 2], "float32")
    results = [layers.prelu(x, mode) for mode in ("all", "channel", "element")]
    results += [layers.relu(x), layers.relu(x, "named"), layers.log_softmax(x, 1, "float64"), layers.maxout(x, 2)]
    results += [layers.elementwise_add(x, x, act="tanh"), layers.scale(x, 2.0, act="relu"), layers.clip(x, 0.0, 1.0)]
    results += [layers.clip(x, 0.0, 1.0, name="whole"), layers.clamp(x, 0.0, 1.0), layers.logsumexp(x, 1)]
    results += [layers.l2_normalize(x, 1), layers.fsp_matrix(x, x), layers.sums([x, x]), layers.addcmul(x, x, x)]
    results += [layers.reduce_max(x, [1, 2], True), layers.mean(x), layers.cumsum(x), layers.kron(x, x)]
    results += [layers.trace(x, 0, 2, 3), layers.matmul(x, x), layers.less_than(x, x), layers.isfinite(x)]
    rows = layers.reduce_mean(x, [2, 3])
    results += [layers.bilinear_tensor_product(rows, rows, 3, "relu"), layers.cos_sim(rows, rows), layers.t(rows)]
    block = fluid.default_main_program().global_block()
    return {
        "results": [str((v.name, tuple(v.shape), int(v.dtype), v.stop_gradient)) for v in results],
        "parameters": [str((v.name, tuple(v.shape))) for v in block.all_parameters()],
        "ops": [op.type for op in block.ops],
    }


CASES = [Case(op, "kinks", X=KINKS) for op in (ANYWHERE + " hard_sigmoid hard_swish " + WITH_DEFAULTS).split()]
CASES += [Case(op, "attributes", X=KINKS, **attributes) for op, attributes in ATTRIBUTES.items()]
FRACTIONS = floats(2, 3, low=0.1, high=0.9)
CASES += [Case(op, "plain", X=FRACTIONS) for op in ("sqrt", "rsqrt", "reciprocal", "log", "log1p", "asin", "acos")]
LATER = "silu tan sinh cosh asinh atanh expm1 log2 log10 erfinv lgamma digamma logit"
CASES += [Case(op, "plain", api="2.6", X=FRACTIONS) for op in LATER.split()]
CASES += [
    Case("round", "halves", X=np.array([-2.5, 0.5, 1.5], "float32")),
    Case("trunc", "kinks", api="2.6", X=KINKS),
    Case("acosh", "plain", api="2.6", X=floats(2, 3, low=1.5, high=3)),
    Case("celu", "alpha", api="2.6", X=floats(2, 3), alpha=0.5),
    Case("softplus", "beta", api="2.6", X=KINKS, beta=2.0, threshold=5.0),
    Case("leaky_relu", "steep", api="2.6", X=floats(2, 3), alpha=2.0, by_sign=True),
    Case("leaky_relu", "steep_is_a_maximum", X=floats(2, 3), alpha=2.0, grad_of=()),
    Case("pow", "tensor", X=FRACTIONS, FactorTensor=floats(1)),
    Case("pow", "integers", X=np.array([2, -3, 4]), factor=2.0),
    Case("prelu", "all", X=KINKS, Alpha=floats(1)),
    Case("prelu", "channel", X=floats(2, 3, 2, 2), Alpha=floats(1, 3, 1, 1), mode="channel"),
    Case("prelu", "element", X=floats(2, 3, 2), Alpha=floats(1, 3, 2), mode="element"),
    Case("prelu", "last", api="2.6", X=floats(2, 2, 2, 3), Alpha=floats(3), mode="channel", data_format="NHWC"),
    Case("maxout", "first", X=floats(2, 6, 1, 2), groups=3),
    Case("maxout", "last_with_ties", X=KINKS.round().clip(-1, 1).reshape(1, 1, 2, 6), groups=2, axis=3),
    Case("softmax", "last", X=floats(2, 5)),
    Case("softmax", "middle", X=floats(2, 3, 2), axis=1),
    Case("log_softmax", "middle", api="2.6", X=floats(2, 3, 2), axis=1),
    Scenario(saturated_softmax),
    Scenario(names_and_ops),
]
