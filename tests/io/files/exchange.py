"""Pass models and checkpoints, in every format, from Paddle 1.8.5 to fluid_on_torch and back, and compare outputs.

    python tests/io/files/exchange.py PADDLE_PYTHON [--record]

`--record` also keeps what Paddle wrote as the samples that the tests read. Both sides run this same file, so it is
written for Python 3.7.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import types

import numpy as np

SAMPLES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "paddle_1_8")


def numbers(*shape):
    return np.sin(np.arange(np.prod(shape)) * 1.7).reshape(shape).astype("float32")


def dense(fluid):
    layers = fluid.layers
    image, ids = fluid.data("image", [None, 2, 4, 4]), fluid.data("ids", [None, 1], "int64")
    x = layers.batch_norm(layers.conv2d(image, 2, 3, padding=1, bias_attr=False), act="relu")
    x = layers.reshape(layers.pool2d(x, 2, "avg", 2), [-1, 8])
    words = layers.embedding(ids, [5, 2], padding_idx=0, param_attr="words/table")
    x = layers.concat([layers.slice(x, [1], [1], [7]), words * 2.0, layers.cast(ids, "float32")], 1)
    scores = layers.fc(layers.dropout(x, 0.25, seed=3), 3, act="softmax")
    feed = {"image": numbers(3, 2, 4, 4), "ids": np.array([[1], [0], [4]], "int64")}
    return feed, [scores, layers.argmax(scores, 1)], layers.reduce_mean(layers.square(scores))


def sequences(fluid):
    layers = fluid.layers
    x = fluid.data("x", [None, 2], lod_level=1)
    hidden = layers.dynamic_gru(layers.fc(x, 6), 2)
    pooled = layers.sequence_pool(layers.sequence_conv(hidden, 2), "sqrt")
    feed = {"x": fluid.create_lod_tensor(numbers(5, 2), [[2, 3]], fluid.CPUPlace())}
    return feed, [pooled, hidden], layers.mean(layers.square(pooled))


def branches(fluid):
    layers = fluid.layers
    hidden = layers.fc(fluid.data("x", [None, 2]), 2, act="tanh")
    step, last = layers.fill_constant([1], "int64", 0), layers.fill_constant([1], "int64", 3)
    _, grown = layers.while_loop(lambda i, _: i < last, lambda i, y: [i + 1, y * 1.5 + hidden], [step, hidden * 1.0])
    chosen = layers.cond(layers.reduce_sum(grown) > 0.0, lambda: grown + 1.0, lambda: grown - hidden)
    return {"x": numbers(3, 2)}, [chosen], layers.mean(layers.square(hidden))


MODELS = {"dense": dense, "sequences": sequences, "branches": branches}


class Run:
    """One model with its optimizer, just initialized in the current Scope."""

    def __init__(self, fluid, name):
        self.fluid, self.main, startup = fluid, fluid.Program(), fluid.Program()
        with fluid.program_guard(self.main, startup), fluid.unique_name.guard():
            self.feed, self.outputs, self.loss = MODELS[name](fluid)
            self.test = self.main.clone(for_test=True)
            fluid.optimizer.Adam(fluid.layers.exponential_decay(0.1, 2, 0.5)).minimize(self.loss)
        self.executor = fluid.Executor(fluid.CPUPlace())
        self.executor.run(startup)

    def fetch(self, program, targets):
        results = self.executor.run(program, self.feed, targets, return_numpy=False)
        return [np.array(result).tolist() for result in results]

    def train(self):
        return [self.fetch(self.main, [self.loss]) for _ in range(2)]

    def parameters(self):
        scope = self.fluid.global_scope()
        names = sorted(parameter.name for parameter in self.main.all_parameters())
        return [np.array(scope.find_var(name).get_tensor()).tolist() for name in names]


def write(fluid, name, folder):
    run, io = Run(fluid, name), fluid.io
    run.train()
    for layout, filename in (("separate", None), ("combined", "values")):
        io.save_params(run.executor, f"{folder}/params_{layout}", run.main, filename)
        io.save_persistables(run.executor, f"{folder}/persistables_{layout}", run.main, filename)
        path = f"{folder}/model_{layout}"
        io.save_inference_model(path, sorted(run.feed), run.outputs, run.executor, run.main, params_filename=filename)
    fluid.save(run.main, f"{folder}/pickled/state")
    expected = {"parameters": run.parameters(), "outputs": run.fetch(run.test, run.outputs), "losses": run.train()}
    with open(f"{folder}/expected.json", "w") as file:
        json.dump(expected, file)


def readings(fluid, folder):
    """For each way of loading: its name, the key of what it should give, and a function of a new Run that loads."""
    io, core = fluid.io, fluid.core

    def after(load, measure):
        return lambda run: (load(run), measure(run))[1]

    def from_model(run, path, filename):
        program, fed, targets = io.load_inference_model(path, run.executor, params_filename=filename)
        assert fed == sorted(run.feed), fed
        return run.fetch(program, targets)

    def from_predictor(run, path, filename):
        config = core.AnalysisConfig(*([f"{path}/__model__", f"{path}/{filename}"] if filename else [path]))
        config.disable_glog_info()
        inputs = [
            core.PaddleTensor(np.array(value), name, value.lod() if hasattr(value, "lod") else [])
            for name, value in sorted(run.feed.items())
        ]
        return [tensor.as_ndarray().tolist() for tensor in core.create_paddle_predictor(config).run(inputs)]

    def in_layout(layout, filename):
        params, everything, model = (f"{folder}/{kind}_{layout}" for kind in ("params", "persistables", "model"))
        load_params = after(lambda run: io.load_params(run.executor, params, run.main, filename), Run.parameters)
        resume = after(lambda run: io.load_persistables(run.executor, everything, run.main, filename), Run.train)
        yield f"load_params, {layout}", "parameters", load_params
        yield f"load_persistables, {layout}", "losses", resume
        yield f"load_inference_model, {layout}", "outputs", lambda run: from_model(run, model, filename)
        yield f"predictor, {layout}", "outputs", lambda run: from_predictor(run, model, filename)

    def by_prefix(label, path):
        yield f"load, {label}", "losses", after(lambda run: fluid.load(run.main, path, run.executor), Run.train)
        set_state = after(lambda run: fluid.set_program_state(run.main, fluid.load_program_state(path)), Run.train)
        yield f"program state, {label}", "losses", set_state

    yield from in_layout("separate", None)
    yield from in_layout("combined", "values")
    yield from by_prefix("pickled", f"{folder}/pickled/state")
    yield from by_prefix("separate", f"{folder}/persistables_separate")


def read(fluid, name, folder):
    """Load in every way, raise if a result is not the writer's, and return how many ways there were."""
    with open(f"{folder}/expected.json") as file:
        expected = json.load(file)
    ways = list(readings(fluid, folder))
    for label, key, reading in ways:
        with fluid.scope_guard(fluid.Scope()):
            actual = reading(Run(fluid, name))
        assert len(actual) == len(expected[key]), label
        for ours, theirs in zip(actual, expected[key]):
            assert np.shape(ours) == np.shape(theirs), label
            tolerance = 0 if key == "parameters" else 1e-5
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, err_msg=f"{name}: {label}")
    return len(ways)


def one_side(arguments):
    from paddle import fluid

    # Paddle stores in each op the stack that built it, with the paths of the machine.
    fluid.framework.traceback = types.SimpleNamespace(format_stack=list, extract_stack=list)
    for name in arguments.models:
        if arguments.read:
            print(f"  {name}: equal in {read(fluid, name, os.path.join(arguments.read, name))} ways of loading")
        if arguments.write:
            with fluid.scope_guard(fluid.Scope()):
                write(fluid, name, os.path.join(arguments.write, name))


def both_sides(arguments):
    script = [os.path.abspath(__file__), "--models", *arguments.models]
    paddle, ours = [arguments.paddle_python, *script], [sys.executable, "-m", "fluid_on_torch", "run", *script]
    with tempfile.TemporaryDirectory() as folder:
        theirs, mine = os.path.join(folder, "paddle"), os.path.join(folder, "ours")
        subprocess.run([*paddle, "--write", theirs], check=True)
        if arguments.record:
            shutil.make_archive(SAMPLES, "zip", theirs)
        print("From Paddle to fluid_on_torch:", flush=True)
        subprocess.run([*ours, "--read", theirs, "--write", mine], check=True)
        print("From fluid_on_torch to Paddle:", flush=True)
        subprocess.run([*paddle, "--read", mine], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paddle_python", nargs="?", help="an interpreter that has Paddle 1.8.5")
    parser.add_argument("--record", action="store_true", help="keep Paddle's files as the tests' samples")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--read", help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.paddle_python or given.read or given.write):
        parser.error("name an interpreter that has Paddle 1.8.5")
    (both_sides if given.paddle_python else one_side)(given)
