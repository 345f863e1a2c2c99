"""Graphs, quantization and the Compressor: properties and errors. cases/quantization.py holds Paddle's numbers."""

import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import paddle.fluid as fluid
import pytest
import torch
from paddle.fluid.contrib.slim import core, prune, quantization, searcher
from paddle.fluid.contrib.slim.quantization.quantize_transpiler_v2 import QuantizeTranspilerV2
from paddle.fluid.framework import IrGraph

from fluid_on_torch.ops import quantization as kernels

COVERS = ["quantize", "dequantize", "requantize"]
PAGE = (Path(__file__).parents[2] / "docs" / "quantization.md").read_text(encoding="utf-8")
PLACE, layers = fluid.CPUPlace(), fluid.layers
IMAGES = np.random.RandomState(0).uniform(-1, 1, (12, 2, 6, 6)).astype("float32")
FEED = {"image": IMAGES, "label": np.arange(12).reshape(12, 1) % 3}


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPU_NUM", "1")
    np.random.seed(0)
    fluid.default_startup_program().random_seed = 3


def run(program, fetched, feed=FEED):
    program = program.to_program() if isinstance(program, IrGraph) else program
    return fluid.Executor(PLACE).run(program, {k: v for k, v in feed.items() if k in program.blocks[0].vars}, fetched)


def start(for_test=True):
    run(fluid.default_startup_program(), [])
    return IrGraph(fluid.core.Graph(fluid.default_main_program().desc), for_test)


def stored(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def network():
    """A residual sum, a depthwise convolution and a concatenation."""

    def conv(x, number, **options):
        x = layers.conv2d(x, 8, 3, padding=1, param_attr=f"conv{number}_weights", **options)
        return layers.batch_norm(x, act="relu")

    first = conv(fluid.data("image", [None, 2, 6, 6]), 1)
    summed = first + conv(first, 2)
    joined = layers.concat([conv(summed, 3, groups=8, use_cudnn=False), conv(summed, 4)], 1)
    guess = layers.fc(layers.pool2d(joined, 3, "avg", 3), 3, act="softmax")
    return guess, layers.mean(layers.cross_entropy(guess, fluid.data("label", [None, 1], "int64")))


def compressor(**options):
    def reader():
        return [list(zip(*FEED.values()))] * 2

    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    startup.random_seed = 3
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        loss = network()[1]
        score = 1 - loss
    fluid.Executor(PLACE).run(startup, scope=scope)
    fed, fetched = [("image", "image"), ("label", "label")], [("loss", loss.name), ("score", score.name)]
    both = (reader, fed, fetched)
    optimizer = fluid.optimizer.Momentum(0.05, 0.9)
    made = core.Compressor(PLACE, scope, main, *both, main.clone(True), *both, train_optimizer=optimizer, **options)
    return made


def compress(config):
    Path("config.yaml").write_text(config)
    made = compressor()
    made.config("config.yaml")
    with fluid.unique_name.guard("again_"):
        made.run()
    return made


def test_documented_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    program, _, outputs = fluid.io.load_inference_model("frozen", names["executor"])
    weight = stored("fc_0.w_0")
    assert np.abs(weight).max() == 127 and np.array_equal(weight, weight.round())
    assert np.abs(run(program, outputs, names["feed"])[0] - names["feed"]["y"]).mean() < 0.3


def test_graph_keeps_the_order_and_leaves_the_program_alone():
    fluid.optimizer.Adam().minimize(network()[1])
    graph, main = start(), fluid.default_main_program()
    before = main.desc.serialize_to_string()
    assert [op.type for op in graph.clone().to_program().blocks[0].ops] == [op.type for op in main.blocks[0].ops]
    quantization.QuantizationTransformPass().apply(graph)
    assert main.desc.serialize_to_string() == before
    graph.draw("pictures", "a name; with $ signs", [node for node in graph.all_op_nodes() if node.name() == "mul"])
    assert Path("pictures/a name; with $ signs.dot").read_text().count("gold") == 1


def test_an_added_reader_runs_before_the_value_is_overwritten():
    counter = layers.fill_constant([1], "float32", 1)
    layers.increment(counter)
    graph = start()
    old = next(node for node in graph.all_op_nodes() if node.name() == "fill_constant").outputs[0]
    copy = graph.create_var_node("copy", old.type(), old.shape(), old.dtype())
    reader = graph.create_op_node("scale", {"scale": 10.0}, {"X": old}, {"Out": copy})
    graph.link_to(old, reader)
    graph.link_to(reader, copy)
    assert run(graph, ["copy", counter]) == [10, 2]
    graph.link_to(copy, old.inputs[0])
    assert graph.has_circle()
    with pytest.raises(ValueError, match="cycle"):
        graph.to_program()


@pytest.mark.parametrize("api", ["1.8", "2.3"])
@pytest.mark.parametrize("weights", ["abs_max", "channel_wise_abs_max"])
def test_freezing_keeps_the_simulated_results(weights, api, monkeypatch):
    monkeypatch.setattr("fluid_on_torch.contrib.slim.quantization.operands.is_legacy", lambda: api == "1.8")
    guess, where = network()[0], (fluid.global_scope(), PLACE)
    graph = quantization.QuantizationTransformPass(*where, weight_quantize_type=weights).apply(start())
    simulated = run(graph, [guess])
    for _ in range(2):
        quantization.QuantizationFreezePass(*where, weight_quantize_type=weights).apply(graph)
        np.testing.assert_allclose(run(graph, [guess]), simulated, atol=2e-3)
    quantization.ConvertToInt8Pass(*where).apply(graph)
    assert stored("conv1_weights.int8").dtype == np.int8
    np.testing.assert_array_equal(stored("conv1_weights.int8"), stored("conv1_weights"))


def test_freezing_spares_a_weight_that_an_embedding_shares():
    rows = layers.embedding(fluid.data("label", [None, 1], "int64"), [4, 4], param_attr="tied")
    result, where = layers.fc(rows, 4, param_attr="tied"), (fluid.global_scope(), PLACE)
    graph = quantization.QuantizationTransformPass(*where).apply(start())
    simulated, weight = run(graph, [result]), stored("tied")
    quantization.QuantizationFreezePass(*where).apply(graph)
    np.testing.assert_allclose(run(graph, [result]), simulated, atol=1e-6)
    np.testing.assert_array_equal(stored("tied"), weight)


def test_sub_graphs_are_quantized_and_trained():
    x = fluid.data("image", [None, 2, 6, 6])
    loss = layers.mean(layers.cond(layers.mean(x) < 9, lambda: layers.fc(x, 2), lambda: layers.fc(x, 2)))
    fluid.optimizer.SGD(0.0).minimize(loss)
    graph, fetched = start(for_test=False), [loss, "fc_0.w_0@GRAD"]
    exact = run(graph, fetched)
    transform = quantization.QuantizationTransformPass(fluid.global_scope(), PLACE, 8, 8, "moving_average_abs_max")
    for part in graph.all_sub_graphs():
        transform.apply(part)
    for rounded, value in zip(run(graph, fetched), exact):
        assert 0 < np.abs(rounded - value).max() < 0.02
    assert stored("image.scale") == pytest.approx(1, abs=0.01)


def test_a_user_function_gets_the_gradient_of_all_its_readers():
    x = fluid.data("image", [None, 2, 6, 6])
    x.stop_gradient = False
    fluid.optimizer.SGD(0.0).minimize(layers.mean(layers.fc(x, 2) + layers.fc(x, 2)) + layers.mean(x))
    graph = start(for_test=False)
    plain = run(graph, ["image@GRAD"])[0] - 1 / IMAGES.size
    functions = {"act_quantize_func": lambda value: value * 3, "weight_quantize_func": lambda value: value * 2}
    where = fluid.global_scope(), PLACE
    quantization.QuantizationTransformPass(*where, **functions, optimizer_func=lambda: fluid.optimizer.SGD(0.0)).apply(
        graph
    )
    np.testing.assert_allclose(run(graph, ["image@GRAD"])[0], 6 * plain + 1 / IMAGES.size, atol=1e-7)


def test_transpiler_v2_trains_and_records_ranges():
    guess, loss = network()
    main, startup = fluid.default_main_program(), fluid.default_startup_program()
    test, transpiler = main.clone(for_test=True), QuantizeTranspilerV2(weight_quantize_type="channel_wise_abs_max")
    fluid.optimizer.SGD(0.1).minimize(loss)
    transpiler.apply(main, startup)
    transpiler.apply(test, startup, is_test=True)
    start()
    losses = [run(main, [loss])[0] for _ in range(6)]
    before = run(test, [guess])
    transpiler.convert(test)
    assert (
        losses[-1] < losses[0] and next(op for op in test.blocks[0].ops if op.type == "mul").attr("out_threshold") > 0
    )
    np.testing.assert_allclose(run(test, [guess]), before, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"algo": "avg"}, {"algo": "hist", "bias_correction": True}, {"algo": "mse"}, {"algo": "emd", "onnx_format": True}],
    ids=str,
)
def test_post_training_stays_close(options):
    guess, executor = network()[0], fluid.Executor(PLACE)
    start()
    fluid.io.save_inference_model("model", ["image"], [guess], executor)
    exact = run(fluid.default_main_program().clone(for_test=True), [guess])[0]
    quantizer = quantization.PostTrainingQuantization(
        executor, fluid.Scope(), "model", batch_generator=lambda: [[IMAGES]], is_full_quantize=True, **options
    )
    quantizer.quantize()
    quantizer.save_quantized_model("small")
    program, _, outputs = fluid.io.load_inference_model("small", executor)
    assert 0 < np.abs(run(program, outputs)[0] - exact).max() < 0.08


def test_passes_refuse_what_would_be_wrong():
    network()
    graph, where = start(), (fluid.global_scope(), PLACE)
    with pytest.raises(ValueError, match="weight_quantize_type must be one of"):
        quantization.QuantizationTransformPass(weight_quantize_type="median")
    quantization.QuantizationTransformPass(*where, activation_bits=4).apply(graph)
    weight = stored("conv1_weights")
    with pytest.raises(ValueError, match="activation_bits is 8, but the graph was given 4"):
        quantization.QuantizationFreezePass(*where).apply(graph)
    with pytest.raises(AssertionError, match="has no value in the pass's Scope"):
        quantization.QuantizationFreezePass(fluid.Scope(), PLACE, activation_bits=4).apply(graph)
    np.testing.assert_array_equal(stored("conv1_weights"), weight)
    with pytest.raises(NotImplementedError, match="ImperativeQuantAware"):
        quantization.ImperativeQuantAware()


def test_integer_ops_saturate():
    levels = kernels.quantize(torch.tensor([-3.0, -0.26, 0.5, 9.0]), is_negative_input=True, Scale=50.0)
    assert levels.dtype == torch.int8 and levels.tolist() == [-128, -13, 25, 127]
    assert kernels.quantize(torch.tensor([-1.0, 9.0]), Scale=50.0).tolist() == [0, 255]
    assert kernels.requantize(levels, Scale_in=1.0, Scale_out=2.0).tolist() == [-128, -26, 50, 127]
    assert kernels.dequantize(levels, Scale=2.0).tolist() == [-64, -6.5, 12.5, 63.5]


@pytest.mark.parametrize("name", ["conv1_weights", "conv3_weights", "conv4_weights"])
def test_removing_channels_equals_zeroing_them(name):
    results = []
    for lazy in (True, False):
        made, strategy = compressor(), prune.PruneStrategy()
        made.epoch = 1
        made.run()
        strategy._prune(made.context, strategy._cuts(made.context, {name: 0.5}), lazy)
        results.append(made.context.run_eval_graph()[0])
    assert made.eval_graph.var(name).shape()[0] == 4
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_pruning_names_the_op_that_it_cannot_follow():
    layers.reshape(layers.conv2d(fluid.data("image", [None, 2, 6, 6]), 4, 1, param_attr="conv_weights"), [-1, 144])
    start()
    made = core.Compressor(PLACE, fluid.global_scope(), fluid.default_main_program())
    made.run()
    with pytest.raises(NotImplementedError, match="conv_weights: its channels reach a reshape2"):
        prune.PruneStrategy()._cuts(made.context, {"conv_weights": 0.5})


def test_documented_configuration_resumes_exactly():
    config = re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1]
    whole = compress(config)
    assert whole.eval_graph.var("conv1_weights").shape()[0] < 8 and Path("frozen/weights").exists()
    os.remove("checkpoints/2/context")  # As if the run had stopped during the last save.
    np.testing.assert_allclose(compress(config).context.eval_results["loss"], whole.context.eval_results["loss"], 1e-6)


def test_sensitive_pruning_and_its_progress():
    config = """
    strategies:
      s: {class: SensitivePruneStrategy, metric_name: score, delta_rate: 0.4, target_ratio: 0.4, start_epoch: 1}
    compressor: {epoch: EPOCHS, checkpoint_path: saved, strategies: [s]}
    """
    made = compress(config.replace("EPOCHS", "2"))
    assert 0.3 < made.eval_graph.flops() / compressor().eval_graph.flops() < 0.8
    version_1 = '{"strategies": [{"class": "SensitivePruneStrategy", "state": {"num_steps": 0}}], "version": 1}'
    assert json.loads(Path("saved/1/strategies.json").read_text()) == json.loads(version_1)
    again = compress(config.replace("EPOCHS", "3"))
    assert again.strategies[0].num_steps == 0 and again.eval_graph.flops() == made.eval_graph.flops()


def test_auto_pruning_keeps_the_best_try():
    made = compressor()
    made.epoch = 4
    made._add_strategy(prune.AutoPruneStrategy(None, searcher.SAController(), 0, 3, 0.2, 0.8, "score"))
    made.run()
    scores = made.context.eval_results["score"]
    assert len(set(scores)) > 1 and scores[-1] == max(scores[:-1])


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_configurations_and_checkpoints_run_no_code():
    with pytest.raises(ValueError, match="not plain YAML"):
        compress("compressor: !!python/object/apply:os.mkdir [ran]")
    config = "compressor: {epoch: 1, checkpoint_path: saved}"
    compress(config)
    Path("saved/0/strategies").write_bytes(pickle.dumps(Payload()))
    assert compress(config).context.epoch_id == 1
    Path("saved/0/context").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(ValueError, match="only NumPy arrays and plain Python data"):
        compress(config)
    assert not Path("ran").exists()
