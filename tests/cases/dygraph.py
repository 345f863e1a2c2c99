"""Dygraph: the rules for gradients, the built-in Layers and the schedules."""

import numpy as np
from casebook import Scenario


def _leaf(fluid, values=(1.0, 2.0), stop=False):
    x = fluid.dygraph.to_variable(np.array(values, "float32"))
    x.stop_gradient = stop
    return x


def second_backward(x, w):
    (x * 2 + w).backward()
    (x * 3).backward()
    return []


def held_outputs(x, w):
    y = x * 2
    loss = y * y
    loss.backward()
    return [y, loss]


def leaf_stopped_after_use(x, w):
    loss = x * w
    w.stop_gradient = True
    loss.backward()
    return []


def output_stopped_after_use(x, w):
    y = x * 2
    loss = y * w
    y.stop_gradient = True
    del y
    loss.backward()
    return []


def output_stopped_before_use(x, w):
    y = x * 2
    y.stop_gradient = True
    (y * w).backward()
    return [y]


def stopped_and_resumed(x, w):
    y = x * 2
    y.stop_gradient = True
    y.stop_gradient = False
    (y * y).backward()
    return [y]


def stopped_loss(x, w):
    loss = x * w
    loss.stop_gradient = True
    loss.backward()
    return []


def cleared(x, w):
    (x * w).backward()
    x.clear_gradient()
    w.clear_gradient()
    (x * 5).backward()
    return []


def retained_graph(x, w):
    y = x * x
    (y * w).backward(retain_graph=True)
    (y * 3).backward()
    return [y]


def value_set_before_backward(x, w):
    loss = x * w
    w.set_value(np.array([5, 6], "float32"))
    loss.backward()
    return []


RULES = [
    second_backward,
    held_outputs,
    leaf_stopped_after_use,
    output_stopped_after_use,
    output_stopped_before_use,
    stopped_and_resumed,
    stopped_loss,
    cleared,
    retained_graph,
    value_set_before_backward,
]


def gradient_rules(fluid):
    results = {}
    for rule in RULES:
        with fluid.dygraph.guard():
            x, w = _leaf(fluid), _leaf(fluid, (3.0, -4.0))
            for index, tensor in enumerate([x, w, *rule(x, w)]):
                found = tensor.gradient()
                results[f"{rule.__name__} {index}"] = "None" if found is None else found
    with fluid.dygraph.guard():
        x = _leaf(fluid)
        (slope,) = fluid.dygraph.grad(x * x * x, x, create_graph=True)
        (slope * slope).backward()
        return dict(results, slope=slope.numpy(), second_order=x.gradient())


_IMAGE, _VOLUME, _ROWS = (2, 4, 5, 5), (2, 2, 3, 3, 3), (3, 6)
LAYERS = {
    "Conv2D": (lambda d: d.Conv2D(4, 2, 3, stride=2, padding=1, groups=2, act="relu"), _IMAGE),
    "Conv3D": (lambda d: d.Conv3D(2, 1, 2), _VOLUME),
    "Conv2DTranspose": (lambda d: d.Conv2DTranspose(4, 1, 2, output_size=[9, 9], stride=2, padding=1), _IMAGE),
    "Conv3DTranspose": (lambda d: d.Conv3DTranspose(2, 1, 2), _VOLUME),
    "Pool2D": (lambda d: d.Pool2D(2, "avg", 2, ceil_mode=True), _IMAGE),
    "Linear": (lambda d: d.Linear(5, 2, act="tanh"), (2, 3, 5)),
    "BatchNorm": (lambda d: d.BatchNorm(6, momentum=0.6), _ROWS),
    "InstanceNorm": (lambda d: d.InstanceNorm(2), (2, 2, 2, 3)),
    "LayerNorm": (lambda d: d.LayerNorm([2, 3]), (2, 2, 3)),
    "GroupNorm": (lambda d: d.GroupNorm(4, 2), (2, 4, 2, 2)),
    "SpectralNorm": (lambda d: d.SpectralNorm([3, 6], dim=1, power_iters=2), _ROWS),
    "Dropout": (lambda d: d.Dropout(0.3, seed=5), _ROWS),
    "PRelu": (lambda d: d.PRelu("channel", channel=2), (2, 2, 2, 2)),
    "Embedding": (lambda d: d.Embedding([3, 2], padding_idx=-1), [2, 3]),
    "BilinearTensorProduct": (lambda d: d.BilinearTensorProduct(6, 2, 2), _ROWS, (3, 2)),
    "GRUUnit": (lambda d: d.GRUUnit(6, origin_mode=True), _ROWS, (3, 2)),
    "NCE": (lambda d: d.NCE(4, 6, sampler="custom_dist", custom_dist=[0.1, 0.2, 0.3, 0.4], seed=3), _ROWS, [3, 1]),
    "MSELoss": (lambda d: d.MSELoss("sum"), _ROWS, _ROWS),
    "L1Loss": (lambda d: d.L1Loss("none"), _ROWS, _ROWS),
    "BCELoss": (lambda d: d.BCELoss(), _ROWS, _ROWS),
    "NLLLoss": (lambda d: d.NLLLoss(reduction="none"), (2, 3, 4), [2, 4]),
}
"""How to make each, and its inputs' shapes: a tuple for floats and a list for ids."""


def layer(fluid, name):
    make, *shapes = LAYERS[name]
    arrays = [
        np.random.uniform(0.1, 0.9, shape).astype("float32")
        if isinstance(shape, tuple)
        else np.random.randint(0, 3, shape)
        for shape in shapes
    ]
    with fluid.dygraph.guard():
        fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 7
        model, inputs = make(fluid.dygraph), [fluid.dygraph.to_variable(array) for array in arrays]
        inputs[0].stop_gradient = False
        out = model(*inputs)
        out = out[0] if isinstance(out, tuple) else out
        (out * fluid.dygraph.to_variable(np.random.uniform(-1, 1, out.shape).astype("float32"))).backward()
        results = {"out": out.numpy(), "names": [f"{key} {value.name}" for key, value in model.state_dict().items()]}
        for key, value in model.state_dict().items():
            results[key] = value.numpy()
            if not value.stop_gradient and value.gradient() is not None:
                results[key + " grad"] = value.gradient()
        model.eval()
        out = model(*inputs)
        return dict(results, evaluated=(out[0] if isinstance(out, tuple) else out).numpy())


def schedules(fluid):
    d = fluid.dygraph
    with d.guard():
        by_step = {
            "piecewise": d.PiecewiseDecay([2, 5], [1.0, 0.5, 0.1], 0),
            "natural": d.NaturalExpDecay(0.5, 3, 0.4, staircase=True),
            "exponential": fluid.layers.exponential_decay(0.5, 3, 0.4),
            "inverse": d.InverseTimeDecay(0.5, 3, 0.4, begin=2, step=2),
            "polynomial": d.PolynomialDecay(0.5, 3, power=2.0),
            "cycle": d.PolynomialDecay(0.5, 3, cycle=True),
            "cosine": d.CosineDecay(0.5, 2, 5),
            "noam": d.NoamDecay(16, 3, learning_rate=2.0),
            "warmup": d.LinearLrWarmup(d.ExponentialDecay(0.5, 3, 0.4), 4, 0.1, 0.5),
        }
        results = {name: [schedule().numpy() for _ in range(8)] for name, schedule in by_step.items()}
        by_epoch = {
            "step": d.StepDecay(0.5, 3, 0.2),
            "milestones": d.MultiStepDecay(0.5, [2, 5]),
            "lambda": d.LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch)),
            "plateau": d.ReduceLROnPlateau(1.0, decay_rate=0.5, patience=1, cooldown=1, min_lr=0.3),
        }
        for loss in [3, 2, 2, 2, 1, 2, 2, 2, 2, 2]:
            for name, schedule in by_epoch.items():
                schedule.step(_leaf(fluid, [loss], True)) if name == "plateau" else schedule.epoch()
                results.setdefault(name, []).append(schedule().numpy())
        return results


CASES = [
    Scenario(gradient_rules),
    Scenario(gradient_rules, "2.6", api="2.6"),
    Scenario(schedules),
    *[Scenario(layer, name, name=name) for name in LAYERS],
]
