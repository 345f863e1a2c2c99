"""The quantization ops, and small networks taken through the passes and the Compressor."""

import importlib
import os
import tempfile

import numpy as np
from casebook import Case, Scenario, floats, ints

X = floats(2, 3, 4, low=-2, high=2)
SCALED = ("Out", "OutScale")
AVERAGED = (*SCALED, "OutState", "OutAccum")


def one(value, dtype="float32"):
    return np.array([value], dtype)


def forward(op, label, outputs="Out", **arguments):
    """Paddle 1.8 has no gradient for these ops."""
    return Case(op, label, outputs, grad_of=(), **arguments)


def slim(part):
    return importlib.import_module("paddle.fluid.contrib.slim." + part)


def network(fluid):
    image, label = fluid.data("image", [None, 2, 6, 6]), fluid.data("label", [None, 1], "int64")
    image.stop_gradient = False
    first = fluid.layers.conv2d(image, 4, 3, padding=1, act="relu", param_attr="conv1_weights")
    second = fluid.layers.conv2d(first, 4, 3, padding=1, act="tanh", param_attr="conv2_weights")
    # Averages of levels land on ties, which rounding errors would decide; tanh moves them off.
    guess = fluid.layers.fc(fluid.layers.tanh(fluid.layers.pool2d(second, 2, "avg", 2)), 3, act="softmax")
    return guess, fluid.layers.mean(fluid.layers.cross_entropy(guess, label))


def batch(seed, size=6):
    rng = np.random.RandomState(seed)
    return {"image": rng.uniform(-1, 1, (size, 2, 6, 6)).astype("float32"), "label": rng.randint(0, 3, (size, 1))}


def op_types(program):
    return sorted(op.type for op in program.global_block().ops if op.type not in ("feed", "fetch"))


def trained_and_frozen(fluid, activations, weights, bits=(13, 14), clip=False):
    def learned_clip(x):
        start = fluid.initializer.Constant(0.5)
        limit = fluid.layers.create_parameter([1], "float32", x.name + "_limit", default_initializer=start)
        return x - fluid.layers.relu(x - limit)

    passes, place, scope = slim("quantization"), fluid.CPUPlace(), fluid.global_scope()
    guess, loss = network(fluid)
    main, executor = fluid.default_main_program(), fluid.Executor(place)
    test = fluid.framework.IrGraph(fluid.core.Graph(main.clone(for_test=True).desc), for_test=True)
    fluid.optimizer.SGD(0.3).minimize(loss)
    train = fluid.framework.IrGraph(fluid.core.Graph(main.desc))
    executor.run(fluid.default_startup_program())
    extra = {"act_preprocess_func": learned_clip, "optimizer_func": lambda: fluid.optimizer.SGD(0.3)} if clip else {}
    for graph in (train, test):
        passes.QuantizationTransformPass(
            scope, place, *bits, activations, weights, 2, executor=executor, **extra
        ).apply(graph)
        passes.AddQuantDequantPass(scope, place, quant_bits=bits[1]).apply(graph)
    passes.OutScaleForTrainingPass(scope, place).apply(train)
    compiled = fluid.CompiledProgram(train.graph).with_data_parallel(loss.name, places=[place])
    results = {"losses": [executor.run(compiled, batch(step), [loss])[0] for step in range(5)]}
    results["simulated"] = executor.run(test.to_program(), batch(9), [guess])[0]
    passes.OutScaleForInferencePass(scope).apply(test)
    passes.QuantizationFreezePass(scope, place, *bits, weights).apply(test)
    frozen = test.to_program()
    results["frozen"], results["ops"] = executor.run(frozen, batch(9), [guess])[0], op_types(frozen)
    ops = frozen.global_block().ops
    results["thresholds"] = sorted(op.attr("out_threshold") for op in ops if op.has_attr("out_threshold"))
    return results


def saved_network(fluid, folder):
    guess, executor = network(fluid)[0], fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fluid.io.save_inference_model(folder, ["image"], [guess], executor)
    return executor


def reloaded(fluid, folder, executor):
    program, _, outputs = fluid.io.load_inference_model(folder, executor)
    return program, executor.run(program, {"image": batch(9)["image"]}, outputs)[0]


def after_training(fluid, algo):
    with tempfile.TemporaryDirectory() as folder:
        executor = saved_network(fluid, folder)
        quantizer = slim("quantization").PostTrainingQuantization(
            executor,
            model_dir=folder,
            sample_generator=lambda: ((image,) for image in batch(0, 300)["image"]),
            batch_size=50,
            algo=algo,
            quantizable_op_type=["conv2d", "mul", "pool2d"],
        )
        quantizer.quantize()
        quantizer.save_quantized_model(folder + "/quantized")
        program, output = reloaded(fluid, folder + "/quantized", executor)
    ops = [op for op in program.global_block().ops if op.type in ("conv2d", "mul", "pool2d")]
    ranges = [op.attr("out_min" if algo == "min_max" else "out_threshold") for op in ops]
    return {"output": output, "ops": op_types(program), "ranges": ranges}


def weights_only(fluid, **options):
    with tempfile.TemporaryDirectory() as folder:
        executor = saved_network(fluid, folder)
        quantizer = slim("quantization").WeightQuantization(folder)
        quantizer.quantize_weight_to_int(folder, generate_test_model=True, **options)
        size = os.path.getsize(folder + "/quantized_model/fc_0.w_0")
        return {"output": reloaded(fluid, folder + "/test_model", executor)[1], "size": size}


def transpiled(fluid):
    guess, loss = network(fluid)
    fluid.optimizer.SGD(0.3).minimize(loss)
    transpiler = fluid.contrib.QuantizeTranspiler(activation_quantize_type="range_abs_max", window_size=2)
    transpiler.training_transpile()
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    losses = [executor.run(feed=batch(step), fetch_list=[loss])[0] for step in range(5)]
    test = fluid.default_main_program()._prune([guess])._inference_optimize()
    transpiler.freeze_program(test, fluid.CPUPlace())
    return {"losses": losses, "frozen": executor.run(test, {"image": batch(9)["image"]}, [guess])[0]}


def compressed(fluid, strategy):
    def reader():
        return (list(zip(*batch(step).values())) for step in range(3))

    os.environ["CPU_NUM"] = "1"
    guess, loss = network(fluid)
    main, teacher, place = fluid.default_main_program(), fluid.Program(), fluid.CPUPlace()
    with fluid.program_guard(teacher):
        logits = fluid.layers.fc(fluid.data("image", [None, 2, 6, 6]), 3, name="teacher")
    fluid.Executor(place).run(fluid.default_startup_program())
    fed, fetched = [("image", "image"), ("label", "label")], [("loss", loss.name)]
    compressor = slim("core").Compressor(
        *(place, fluid.global_scope(), main, reader, fed, fetched, main.clone(for_test=True), reader, fed, fetched),
        teacher_programs=[teacher],
        train_optimizer=fluid.optimizer.Momentum(0.1, 0.9),
        distiller_optimizer=fluid.optimizer.SGD(0.2),
    )
    distillation, pruning = slim("distillation"), slim("prune")
    distillers = [kind(guess.name, logits.name) for kind in (distillation.L2Distiller, distillation.SoftLabelDistiller)]
    strategies = {
        "prune": pruning.UniformPruneStrategy(pruning.StructurePruner({"*": 0}, {"*": "l1_norm"}), 1, 1, 0.645),
        "distil": distillation.DistillationStrategy(distillers, 1, 2),
        "quantize": slim("quantization").QuantizationStrategy(1, 2),
    }
    compressor.epoch = 3
    compressor._add_strategy(strategies[strategy])
    graph = compressor.run()
    return {"losses": compressor.context.eval_results["loss"], "shape": graph.var("conv2_weights").shape()}


AVERAGE = {"InAccum": one(3), "InState": one(2)}
WINDOW = {"InScale": one(1.5), "Iter": one(7, "int64"), "window_size": 5}
LINEAR = {"ZeroPoint": np.zeros(3, "int32"), "Scale": floats(3, low=1, high=2), "quant_axis": 1, "api": "2.6"}
LOOSE = {"rtol": 2e-3, "atol": 1e-4}
CASES = [
    forward("fake_quantize_abs_max", "5_bits", SCALED, X=X, bit_length=5),
    forward("fake_quantize_abs_max", "zeros", SCALED, X=np.zeros((2, 2), "float32")),
    forward("fake_channel_wise_quantize_abs_max", "rows", SCALED, X=X),
    forward("fake_quantize_range_abs_max", "test", X=X, is_test=True, **WINDOW),
    *(
        forward(op, "train", AVERAGED, X=X, InScale=one(1), moving_rate=0.8, **AVERAGE)
        for op in ("fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max")
    ),
    forward("fake_quantize_dequantize_moving_average_abs_max", "test", X=X, InScale=one(1), is_test=True),
    forward("moving_average_abs_max_scale", "train", AVERAGED, X=X, **AVERAGE),
    forward("fake_dequantize_max_abs", "plain", X=X, Scale=one(3), max_range=127.0),
    forward("fake_channel_wise_dequantize_max_abs", "weight", X=X, Scales=[floats(2)]),
    forward("fake_channel_wise_dequantize_max_abs", "product", X=X, Scales=[floats(3), one(2)], quant_bits=[8, 6]),
    forward("dequantize_abs_max", "int8", X=ints(127, 2, 3, low=-127, dtype="int8"), Scale=one(3), max_range=127.0),
    forward("dequantize_log", "int8", X=ints(127, 2, 9, low=-128, dtype="int8"), Dict=floats(128)),
    Case("fake_quantize_dequantize_abs_max", "4_bits", SCALED, X=X, bit_length=4, api="2.6"),
    Case("fake_channel_wise_quantize_dequantize_abs_max", "columns", SCALED, X=X, quant_axis=1, api="2.6"),
    forward("quantize_linear", "channels", "Y", X=X, **LINEAR),
    forward("dequantize_linear", "channels", "Y", X=X, **LINEAR),
    Scenario(trained_and_frozen, "dynamic", activations="abs_max", weights="abs_max", **LOOSE),
    Scenario(
        trained_and_frozen, "window", activations="range_abs_max", weights="channel_wise_abs_max", bits=(6, 7), **LOOSE
    ),
    Scenario(trained_and_frozen, "clip", activations="moving_average_abs_max", weights="abs_max", clip=True, **LOOSE),
    *(Scenario(after_training, algo, algo=algo, **LOOSE) for algo in ("KL", "abs_max", "min_max")),
    Scenario(weights_only, "channels"),
    Scenario(weights_only, "clipped", weight_quantize_type="abs_max", threshold_rate=0.1, weight_bits=16),
    Scenario(transpiled, **LOOSE),
    *(Scenario(compressed, name, strategy=name, **LOOSE) for name in ("prune", "distil", "quantize")),
]
