"""The update ops once each, and then every optimizer, clip, regularizer and schedule over a few steps."""

import numpy as np
from casebook import Case, Scenario, floats


def positive(*shape):
    return floats(*shape, low=0.1, high=0.9)


def update(op, label, outputs, **arguments):
    slots = {"Param": floats(3, 2), "Grad": floats(3, 2), "LearningRate": positive(1)}
    return Case(op, label, outputs=("ParamOut", *outputs.split()), grad_of=(), probe_lod=False, **slots, **arguments)


MOMENTS = {"Moment1": floats(3, 2), "Moment2": positive(3, 2), "Beta1Pow": positive(1), "Beta2Pow": positive(1)}
ADAM = "Moment1Out Moment2Out Beta1PowOut Beta2PowOut"


CASES = [
    update("sgd", "plain", ""),
    update("momentum", "nesterov", "VelocityOut", Velocity=floats(3, 2), mu=0.8, use_nesterov=True),
    update("momentum", "none", "VelocityOut", Velocity=floats(3, 2), mu=0.0),
    update("adam", "tensor_betas", ADAM, Beta1Tensor=positive(1), Beta2Tensor=positive(1), epsilon=0.1, **MOMENTS),
    update("adamw", "decay", ADAM, api="2.6", with_decay=True, coeff=0.3, epsilon=0.1, **MOMENTS),
    update("adamw", "skipped", ADAM, api="2.6", with_decay=True, SkipUpdate=np.array([True]), **MOMENTS),
    update("dpsgd", "seeded", "", clip=0.5, batch_size=2.0, sigma=1.5, seed=11),
    update("proximal_gd", "plain", "", l1=0.4, l2=0.2),
    update("proximal_adagrad", "plain", "MomentOut", Moment=positive(3, 2), l1=0.4, l2=0.2),
    update(
        "ftrl",
        "other_power",
        "SquaredAccumOut LinearAccumOut",
        SquaredAccumulator=positive(3, 2),
        LinearAccumulator=floats(3, 2),
        l1=0.5,
        l2=0.2,
        lr_power=-0.7,
    ),
]


def network(fluid, sparse=False, **options):
    layers = fluid.layers
    ids = layers.data("ids", [1], dtype="int64")
    rows = layers.embedding(ids, [6, 3], is_sparse=sparse)
    hidden = layers.fc(rows, 3, act="tanh", param_attr=fluid.ParamAttr(**options))
    return hidden, layers.reduce_sum(layers.square(layers.fc(hidden, 1) - 2.0))


def values(fluid):
    """Every persistable variable by name, so the names are compared too."""
    names = [variable.name for variable in fluid.default_main_program().list_vars() if variable.persistable]
    return {name: fluid.global_scope().find_var(name).get_tensor() for name in set(names) - {"feed", "fetch"}}


def run_steps(fluid, steps=4):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    for _ in range(steps):
        executor.run(feed={"ids": np.random.randint(0, 6, (4, 1)).astype("int64")})
    return executor


def trains(fluid, optimizer, sparse=False, **options):
    loss = network(fluid, sparse, learning_rate=0.5)[1]
    getattr(fluid.optimizer, optimizer)(0.05, **options).minimize(loss)
    run_steps(fluid)
    return values(fluid)


def trains_eagerly(fluid, optimizer, sparse=False, clip=None, **options):
    def given(*shape, **attributes):
        initializer = fluid.initializer.NumpyArrayInitializer(np.random.uniform(-1, 1, shape).astype("float32"))
        return fluid.ParamAttr(initializer=initializer, **attributes)

    with fluid.dygraph.guard(fluid.CPUPlace()):
        table = fluid.dygraph.Embedding([6, 3], is_sparse=sparse, param_attr=given(6, 3))
        own = fluid.regularizer.L1Decay(0.1)
        linear = fluid.dygraph.Linear(3, 2, given(3, 2, learning_rate=0.5, regularizer=own), act="tanh")
        params = table.parameters() + linear.parameters()
        if clip:
            options.update(grad_clip=getattr(fluid.clip, clip)(0.3), regularization=fluid.regularizer.L2Decay(0.2))
        rate = fluid.layers.exponential_decay(0.05, 2, 0.5)
        stepper = getattr(fluid.optimizer, optimizer)(rate, parameter_list=params, **options)
        for _ in range(4):
            ids = fluid.dygraph.to_variable(np.random.randint(0, 6, 4).astype("int64"))
            loss = fluid.layers.reduce_sum(fluid.layers.square(linear(table(ids)) - 2.0))
            loss.backward()
            stepper.minimize(loss)
            stepper.clear_gradients()
        state = {key: value.numpy() for key, value in stepper.state_dict().items() if key != "LR_Scheduler"}
        return dict(state, rate=stepper.current_step_lr(), **{param.name: param.numpy() for param in params})


OPTIMIZERS = {
    "SGD": ("sgd", {}),
    "Momentum": ("momentum", {"momentum": 0.9}),
    "LarsMomentum": ("lars_momentum", {"momentum": 0.9, "lars_coeff": 0.5, "lars_weight_decay": 0.1}),
    "Adam": ("adam", {"epsilon": 0.01}),
    "Adamax": ("adamax", {"epsilon": 0.01}),
    "Lamb": ("lamb", {"epsilon": 0.01, "lamb_weight_decay": 0.1}),
    "Adagrad": ("adagrad", {"epsilon": 0.01, "initial_accumulator_value": 0.1}),
    "DecayedAdagrad": ("decayed_adagrad", {"epsilon": 0.01}),
    "Adadelta": ("adadelta", {"epsilon": 0.01, "rho": 0.7}),
    "RMSProp": ("rmsprop", {"epsilon": 0.01, "momentum": 0.5, "centered": True}),
    "Ftrl": ("ftrl", {"l1": 0.1, "l2": 0.1}),
}
for name, (op_type, settings) in OPTIMIZERS.items():
    CASES.append(Scenario(trains, name, covers=(op_type,), optimizer=name, **settings))
    CASES.append(Scenario(trains_eagerly, name, optimizer=name, **settings))
    if name in ("SGD", "Momentum", "Adam", "Lamb", "Adagrad", "RMSProp"):
        CASES.append(Scenario(trains, name + "_sparse", optimizer=name, sparse=True, **settings))
CASES += [
    Scenario(trains, "Adam_lazy", optimizer="Adam", sparse=True, lazy_mode=True, epsilon=0.01),
    Scenario(trains_eagerly, "Adam_sparse", optimizer="Adam", sparse=True, epsilon=0.01),
]


def clips(fluid, clip, sparse=False, attached=False):
    loss = network(fluid, sparse, regularizer=fluid.regularizer.L1Decay(0.1))[1]
    if attached:
        fluid.clip.set_gradient_clip(getattr(fluid.clip, clip)(0.3))
    chosen = None if attached else getattr(fluid.clip, clip)(0.3, need_clip=lambda param: "b_0" not in param.name)
    fluid.optimizer.SGD(0.05, regularization=fluid.regularizer.L2Decay(0.2), grad_clip=chosen).minimize(loss)
    run_steps(fluid)
    ops = [op.type for op in fluid.default_main_program().global_block().ops if op._is_optimize_op()]
    return dict(values(fluid), ops=sorted(ops))


for name in ("GradientClipByValue", "GradientClipByNorm", "GradientClipByGlobalNorm"):
    CASES += [
        Scenario(clips, name, clip=name),
        Scenario(clips, name + "_attached_sparse", clip=name, sparse=True, attached=True),
        Scenario(trains_eagerly, name, optimizer="SGD", clip=name),
    ]


def clips_errors(fluid):
    hidden, loss = network(fluid)
    hidden._set_error_clip(fluid.clip.ErrorClipByValue(0.2, -0.1))
    fluid.optimizer.SGD(0.05).minimize(loss)
    run_steps(fluid)
    return values(fluid)


def looks_ahead(fluid):
    fluid.optimizer.LookaheadOptimizer(fluid.optimizer.SGD(0.05), alpha=0.3, k=2).minimize(network(fluid)[1])
    run_steps(fluid, 5)
    return values(fluid)


def decays_weights(fluid):
    extended = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.Adam)
    optimizer = extended(0.1, lambda name: "w_0" in name, learning_rate=0.05, epsilon=0.01)
    optimizer.minimize(network(fluid)[1])
    run_steps(fluid)
    return values(fluid)


def averages(fluid, moving):
    fluid.optimizer.SGD(0.05).minimize(network(fluid)[1])
    if moving:
        steps = fluid.layers.cast(fluid.layers.autoincreased_step_counter(), "float32")
        average = fluid.optimizer.ExponentialMovingAverage(0.4, thres_steps=steps)
        average.update()
    else:
        average = fluid.optimizer.ModelAverage(0.5, min_average_window=2, max_average_window=3)
    executor = run_steps(fluid, 9)
    found = {name: np.array(value) for name, value in values(fluid).items()}
    with average.apply(executor):
        found["applied"] = np.array(values(fluid)["fc_0.w_0"])
    return dict(found, restored=values(fluid)["fc_0.w_0"])


def schedules(fluid, schedule, arguments, warm=False):
    rate = getattr(fluid.layers, schedule)(*arguments)
    rate = fluid.layers.linear_lr_warmup(rate, 3, 0.1, 0.7) if warm else rate
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return dict(rates=[executor.run(fetch_list=[rate])[0] for _ in range(9)], **values(fluid))


def coalesces(fluid):
    block = fluid.default_main_program().global_block()
    parts = [fluid.layers.assign(np.random.rand(*shape).astype("float32")) for shape in ((2, 3), (4,))]
    fused = block.create_var(name="fused", dtype="float32")
    attrs = {"copy_data": True, "dtype": int(fused.dtype)}
    block.append_op(
        type="coalesce_tensor", inputs={"Input": parts}, outputs={"Output": parts, "FusedOutput": fused}, attrs=attrs
    )
    block.append_op(type="scale", inputs={"X": fused}, outputs={"Out": fused}, attrs={"scale": 3.0})
    fluid.layers.assign(parts[0] + 1.0, parts[0])
    first, second, whole = fluid.Executor(fluid.CPUPlace()).run(fetch_list=[*parts, fused])
    return {"first": first, "second": second, "start": whole[:6], "size": whole.size}


def scales_the_loss(fluid):
    from paddle.static.amp import amp_nn

    block, fed = fluid.default_main_program().global_block(), {}
    state = {"scale": np.array([4], "float32"), "good": np.zeros(1, "int32"), "bad": np.zeros(1, "int32")}
    for name, array in dict(state, gradient=np.zeros(2, "float32")).items():
        fed[name] = block.create_var(name=name, shape=array.shape, dtype=array.dtype)
    gradients, found = amp_nn.check_finite_and_unscale([fed["gradient"]], fed["scale"])
    amp_nn.update_loss_scaling(gradients, found, fed["scale"], fed["good"], fed["bad"], 3, 2, 2.0, 0.25)
    executor, history = fluid.Executor(fluid.CPUPlace()), []
    for value in (1, 2, np.inf, 3, 4, 5, np.nan, np.inf, np.inf, np.inf, 6):
        *after, gradient = executor.run(
            feed=dict(state, gradient=np.array([8, value], "float32")), fetch_list=list(fed)
        )
        state = dict(zip(state, after))
        history.append(np.concatenate([*after, gradient]))
    return {"history": history}


def masks(fluid, algorithm):
    from paddle.incubate import asp

    weights = [np.random.randn(*shape).astype("float32") for shape in ((7,), (6, 9), (2, 3, 5), (2, 2, 6, 5))]
    return {str(x.shape): asp.create_mask(x, asp.MaskAlgo[algorithm]) for x in weights}


CASES += [
    Scenario(clips_errors),
    Scenario(looks_ahead),
    Scenario(decays_weights),
    Scenario(averages, "moving", moving=True),
    Scenario(averages, "windows", moving=False, covers=("average_accumulates",)),
    Scenario(schedules, "noam", schedule="noam_decay", arguments=(16, 3, 2.0)),
    Scenario(schedules, "noam_warm", schedule="noam_decay", arguments=(16, 3), warm=True),
    Scenario(schedules, "exponential", schedule="exponential_decay", arguments=(0.5, 3, 0.6, True)),
    Scenario(schedules, "natural", schedule="natural_exp_decay", arguments=(0.5, 3, 0.6)),
    Scenario(schedules, "inverse", schedule="inverse_time_decay", arguments=(0.5, 3, 0.6, True)),
    Scenario(schedules, "polynomial", schedule="polynomial_decay", arguments=(0.5, 5, 0.1, 2.0)),
    Scenario(schedules, "cycle", schedule="polynomial_decay", arguments=(0.5, 4, 0.1, 2.0, True)),
    Scenario(schedules, "cosine", schedule="cosine_decay", arguments=(0.5, 2, 5)),
    Scenario(schedules, "pieces", schedule="piecewise_decay", arguments=([2, 6, 4], [0.5, 0.4, 0.3, 0.2])),
    Scenario(schedules, "pieces_warm", schedule="piecewise_decay", arguments=([5], [0.5, 0.4]), warm=True),
    Scenario(schedules, "warm", schedule="linear_lr_warmup", arguments=(0.5, 4, 0.0, 0.4)),
    Scenario(scales_the_loss, api="2.6", covers=("check_finite_and_unscale", "update_loss_scaling")),
    Scenario(coalesces, covers=("coalesce_tensor",)),
    *(Scenario(masks, name, api="2.6", algorithm=name) for name in ("MASK_1D", "MASK_2D_GREEDY", "MASK_2D_BEST")),
]
