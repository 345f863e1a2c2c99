"""What scripts do every day gives the same numbers on the device as on the CPU."""

import numpy as np
import paddle
import paddle.fluid as fluid
import pytest
from paddle.fluid import dygraph, layers

from fluid_on_torch.core.places import CPU, device_of
from fluid_on_torch.runtime.parallel import compiled_program

X = np.arange(48, dtype="float32").reshape(12, 4) / 40
IDIOMS = []


def idiom(function):
    IDIOMS.append(function)
    return function


def run(place, fetch, steps=1, **feed):
    executor = fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    return [executor.run(feed=feed or {"x": X}, fetch_list=[fetch])[0] for _ in range(steps)]


def features():
    return fluid.data("x", [None, 4])


def trained(optimizer):
    loss = layers.mean(layers.square(layers.fc(features(), 1, param_attr="w", bias_attr="b")))
    optimizer.minimize(loss)
    return loss


def linear():
    return dygraph.Linear(4, 1, param_attr=fluid.initializer.Constant(0.5))


def train_eagerly(model, optimizer, steps=3):
    for _ in range(steps):
        loss = layers.mean(layers.square(model(dygraph.to_variable(X))))
        loss.backward()
        optimizer.minimize(loss)
        model.clear_gradients()
    return [*model.weight.numpy().ravel(), *model.bias.numpy()]


SHAPE_USES = {
    "divides a loss": lambda x, n: layers.reduce_sum(x) / layers.cast(n[0], "float32"),
    "is joined": lambda x, n: layers.reshape(x, layers.concat([n[1:2], layers.fill_constant([1], "int32", -1)])),
    "is in a list": lambda x, n: layers.reshape(x, [n[1], -1]),
    "is computed with": lambda x, n: (n[0] * 2 + 1) // 2,
    "is compared": lambda x, n: layers.logical_and(n[1] > 2, layers.reduce_sum(x) > 0),
    "is an index": lambda x, n: layers.gather(x, n[0] - 1),
    "ends a range": lambda x, n: layers.range(0, n[0], 1, "int32") + layers.cast(layers.reduce_sum(x, 1), "int32"),
    "is tested": lambda x, n: layers.logical_and(layers.reduce_sum(x) > 0, layers.logical_not(layers.is_empty(x))),
}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("use", SHAPE_USES)
def test_a_shape_meets_other_tensors(use, eager):
    def result(place):
        if eager:
            with dygraph.guard(place):
                x = dygraph.to_variable(X)
                return SHAPE_USES[use](x, layers.shape(x)).numpy()
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            x = features()
            return run(place, SHAPE_USES[use](x, layers.shape(x)))[0]

    np.testing.assert_allclose(result(fluid.CUDAPlace(0)), result(fluid.CPUPlace()), rtol=1e-5)


@idiom
def a_shape_bounds_a_loop(place):
    x, total = features(), layers.zeros([4], "float32")
    step = layers.zeros([1], "int32")
    _, total = layers.while_loop(lambda i, _: i < layers.shape(x)[0], lambda i, t: (i + 1, t + x[i]), [step, total])
    return run(place, total)


@idiom
def weights_are_set_from_numpy(place):
    loss, executor = trained(fluid.optimizer.Adam(0.1)), fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    for name, shape in (("w", (4, 1)), ("b", (1,))):
        fluid.global_scope().find_var(name).get_tensor().set(np.ones(shape, "float32"), fluid.CPUPlace())
    return [executor.run(feed={"x": X}, fetch_list=[loss])[0] for _ in range(3)]


@idiom
def the_startup_program_runs_on_the_cpu(place):
    loss = trained(fluid.optimizer.Adamax(0.1))
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    return [fluid.Executor(place).run(feed={"x": X}, fetch_list=[loss])[0] for _ in range(3)]


@idiom
def the_rate_is_fed(place):
    loss = trained(fluid.optimizer.SGD(fluid.data("rate", [1])))
    return run(place, loss, 3, x=X, rate=np.array([0.1], "float32"))


@idiom
def a_checkpoint_resumes_a_schedule(place):
    loss = trained(fluid.optimizer.Adam(layers.piecewise_decay([2], [0.1, 0.01])))
    run(place, loss)
    fluid.io.save_persistables(executor := fluid.Executor(place), "checkpoint")
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_persistables(executor, "checkpoint")
        return [executor.run(feed={"x": X}, fetch_list=[loss])[0] for _ in range(3)]


@idiom
def a_python_function_has_a_gradient(place):
    out = fluid.default_main_program().current_block().create_var(name="out", dtype="float32", shape=[-1, 4])
    hidden = layers.fc(features(), 4)
    layers.py_func(lambda a: np.array(a) * 2, hidden, out, backward_func=lambda a, y, g: np.array(g) * 2)
    fluid.optimizer.SGD(0.1).minimize(loss := layers.mean(out * hidden))
    return run(place, loss, 2)


@idiom
def an_array_is_fed(place):
    array, tensor = fluid.LoDTensorArray(), fluid.LoDTensor()
    tensor.set(X, fluid.CPUPlace())
    array.append(tensor)
    variable = layers.create_array("float32")
    out = layers.array_read(variable, layers.zeros([1], "int64")) + features()
    return run(place, out, **{"x": X, variable.name: array})


@idiom
def a_reader_fills_the_program(place):
    reader = layers.py_reader(2, [[-1, 4]], ["float32"])
    out, executor = layers.fc(layers.read_file(reader), 2), fluid.Executor(place)
    reader.decorate_tensor_provider(lambda: iter([[X]]))
    executor.run(fluid.default_startup_program())
    reader.start()
    return executor.run(fetch_list=[out])


@idiom
def a_predictor_folds_batch_norm(place):
    out = layers.batch_norm(layers.conv2d(layers.reshape(features(), [1, 1, 12, 4]), 2, 3), act="relu")
    run(place, out)
    fluid.io.save_inference_model("model", ["x"], [out], fluid.Executor(place))
    config = fluid.core.AnalysisConfig("model")
    config.enable_use_gpu(100, 0) if place.is_gpu_place() else config.disable_gpu()
    return fluid.core.create_paddle_predictor(config).run([fluid.core.PaddleTensor(X)])[0].as_ndarray()


@idiom
def auc_is_computed_with(place):
    scores, label = layers.softmax(layers.fc(features(), 2)), fluid.data("label", [None, 1], "int64")
    out = layers.cast(layers.auc(scores, label)[0] * 2, "float32") + layers.accuracy(scores, label)
    return run(place, out, 2, x=X, label=np.arange(12).reshape(12, 1) % 2)


@idiom
def a_gradient_replays_its_dropout(place):
    x = features()
    x.stop_gradient = False
    dropped = layers.dropout(x + 1, 0.5)
    return run(place, layers.reduce_sum(layers.abs(fluid.gradients(dropped, x)[0] * (x + 1) - dropped)))


@idiom
def a_program_scales_its_loss(place):
    optimizer = fluid.contrib.mixed_precision.decorate(fluid.optimizer.Adam(0.1), init_loss_scaling=2.0**17)
    return run(place, trained(optimizer), 8)


@idiom
def eager_operands_are_on_the_host(place):
    with dygraph.guard(place):
        plain, pinned = (paddle.to_tensor(X, place=host) for host in (fluid.CPUPlace(), fluid.CUDAPinnedPlace()))
        plain.stop_gradient = False
        layers.reduce_sum(out := plain * pinned + dygraph.to_variable(X)).backward()
        assert out.place.is_gpu_place() == place.is_gpu_place()
        return [out.numpy(), plain.gradient()]


@idiom
def eager_weights_are_set_from_numpy(place):
    with dygraph.guard(place):
        model = linear()
        model.bias.value().get_tensor().set(np.ones(1, "float32"), fluid.CPUPlace())
        assert model.bias.place.is_gpu_place() == place.is_gpu_place()
        return train_eagerly(model, fluid.optimizer.Adam(0.1, parameter_list=model.parameters()))


@idiom
def a_model_was_built_before_the_device_was_chosen(place):
    with dygraph.guard(fluid.CPUPlace()):
        model = linear()
    with dygraph.guard(place):
        clip = fluid.clip.GradientClipByGlobalNorm(1.0)
        return train_eagerly(model, fluid.optimizer.Adam(0.1, parameter_list=model.parameters(), grad_clip=clip))


@idiom
def an_eager_checkpoint_resumes(place):
    with dygraph.guard(place):
        model = linear()
        rate = dygraph.PiecewiseDecay([1], [0.1, 0.01], 0)
        optimizer = fluid.optimizer.Adamax(rate, parameter_list=model.parameters())
        train_eagerly(model, optimizer)
        for state in (model.state_dict(), optimizer.state_dict()):
            fluid.save_dygraph(state, "state")
        for owner, state in zip((model, optimizer), fluid.load_dygraph("state")):
            owner.set_dict(state)
        return train_eagerly(model, optimizer)


@idiom
def loaders_feed_a_layer(place):
    with dygraph.guard(place):
        model, results = linear(), []
        for forks, home in ((False, fluid.CPUPlace()), (True, place)):
            loader = fluid.io.DataLoader.from_generator(capacity=2, return_list=True, use_multiprocess=forks)
            loader.set_batch_generator(lambda: iter([[X]]), places=home)
            results += [model(x).numpy() for (x,) in loader()]
        return results


@idiom
def a_worker_computes_with_tensors(place):
    class Rows(paddle.io.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, index):
            return (paddle.to_tensor(X[index]) * 2,)

    with dygraph.guard(place):
        model = linear()
        return [model(x).numpy() for (x,) in paddle.io.DataLoader(Rows(), batch_size=6, num_workers=1)]


@idiom
def tensors_are_indexed(place):
    with dygraph.guard(place):
        x, host = dygraph.to_variable(X), paddle.to_tensor(X, place=fluid.CPUPlace())
        x[0], x[1] = np.ones(4, "float32"), host[3]
        return (x[[0, 1]] + host[dygraph.to_variable(np.array([2, 3]))] + x[x > 0.5].sum()).numpy()


@idiom
def a_layer_is_traced(place):
    with dygraph.guard(place):
        _, traced = dygraph.TracedLayer.trace(linear(), [dygraph.to_variable(X)])
        traced.save_inference_model("traced")
        return traced([dygraph.to_variable(X)])


@pytest.mark.parametrize("script", IDIOMS, ids=lambda script: script.__name__)
def test_the_device_agrees_with_the_cpu(script, tmp_path, monkeypatch):
    def result(place):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            fluid.default_startup_program().random_seed = 1
            with fluid.scope_guard(fluid.Scope()):
                return np.array(script(place), "float64")

    monkeypatch.chdir(tmp_path)
    np.testing.assert_allclose(result(fluid.CUDAPlace(0)), result(fluid.CPUPlace()), rtol=2e-3, atol=1e-5)


BAD_INPUT = {
    "every id must lie in .0, 4.*got 7": lambda x, ids: layers.embedding(ids, [4, 2]),
    "every id must lie in .0, 5.*got 7": lambda x, ids: layers.embedding(ids + ids * 0, [5, 2], padding_idx=0),
    "every label must lie in .0, 4.*got 7": layers.softmax_with_cross_entropy,
    "every label must lie in .0, 4. or be": lambda x, ids: layers.cross_entropy(layers.softmax(x), ids),
    "Label must lie in .0, 4.*got 7": lambda x, ids: paddle.nn.functional.nll_loss(x, layers.reshape(ids, [-1])),
    "classes must lie in .0, 4": lambda x, ids: layers.one_hot(ids, 4),
    "Index must lie in .0, 3": lambda x, ids: layers.gather(x[:3], ids),
    "X must lie in .0, 1": lambda x, ids: paddle.nn.functional.binary_cross_entropy(x, x * 0),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_refused_before_the_device_asserts(message):
    out = BAD_INPUT[message](features(), fluid.data("ids", [None, 1], "int64"))
    with pytest.raises(ValueError, match=message):
        run(fluid.CUDAPlace(0), out, x=X, ids=np.array([[0]] * 11 + [[7]]))


def test_an_id_that_was_written_on_the_device_is_checked_there(use_dialect):
    use_dialect("2.6")
    with dygraph.guard(fluid.CUDAPlace(0)):
        table, ids = paddle.nn.Embedding(4, 2), paddle.to_tensor(np.zeros((3, 2), "int64"))
        ids[1, 1] = 9
        with pytest.raises(ValueError, match="got 9"):
            table(ids)


@pytest.mark.parametrize("order", [(0, 1, 1), (1, 0, 0)])
def test_each_share_runs_on_its_own_device(order, monkeypatch):
    """The CPU stands for a second GPU. Kernels refuse to mix the two as they would two GPUs."""

    def losses(place, places):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
            fluid.default_startup_program().random_seed = 1
            loss = layers.mean(layers.square(layers.fc(layers.batch_norm(layers.fc(features(), 16)), 1)))
            test = fluid.default_main_program().clone(for_test=True)
            fluid.optimizer.Momentum(layers.exponential_decay(0.1, 1, 0.9), 0.9).minimize(loss)
            (executor := fluid.Executor(place)).run(fluid.default_startup_program())
            train = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, places=places)
            test = fluid.CompiledProgram(test).with_data_parallel(share_vars_from=train, places=places)
            steps = [executor.run(program, {"x": X}, [loss])[0] for program in (train, test) * 3]
            return steps, executor.run(train, {"x": X}, [loss], return_numpy=False, return_merged=False)[0]

    expected, _ = losses(fluid.CPUPlace(), fluid.cpu_places(3))
    devices = [device_of(fluid.CUDAPlace(0)), CPU]
    monkeypatch.setattr(compiled_program, "device_of", lambda place: devices[place.gpu_device_id()])
    actual, shares = losses(fluid.CUDAPlace(0), fluid.cuda_places(order))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert [share.data.device for share in shares] == [devices[index] for index in order]
