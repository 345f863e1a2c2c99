"""to_torch, load_module and from_torch, each against the fluid code that it stands for."""

import copy

import numpy as np
import pytest
import torch
from paddle import fluid
from torch import nn

from fluid_on_torch import from_torch, load_module, to_torch

COVERS = ["torch_module", "torch_module_init"]
layers = fluid.layers
IMAGES = np.random.RandomState(0).randn(4, 2, 5, 5).astype("float32")


def close(actual, expected):
    actual = actual.detach() if isinstance(actual, torch.Tensor) else actual
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def stored(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def old_block(x):
    return layers.fc(layers.batch_norm(layers.conv2d(x, 3, 3), act="relu"), 27)


def new_block():
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(27, 27))


def network(block=old_block):
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 3
    out = layers.fc(block(fluid.data("x", [None, 2, 5, 5])), 2)
    loss = layers.mean(layers.square(out))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.05).minimize(loss)
    return out, loss, test


def afresh(function):
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        return fluid.scope_guard(fluid.Scope())(function)()


def losses(block=old_block):
    _, loss, _ = network(block)
    executor = started()
    return [executor.run(feed={"x": IMAGES}, fetch_list=[loss])[0][0] for _ in range(4)]


def test_torch_and_fluid_take_turns_training_the_same_weights():
    expected = afresh(losses)
    out, loss, test = network()
    executor, module = started(), to_torch(fluid.default_main_program(), ["x"], [loss, out])
    optimizer, found = torch.optim.SGD(module.parameters(), 0.05), []
    for _ in range(2):
        optimizer.zero_grad()
        value, _ = module(torch.from_numpy(IMAGES))
        value.backward()
        optimizer.step()
        found += [value.item(), executor.run(feed={"x": IMAGES}, fetch_list=[loss])[0][0]]
    close(found, expected)
    close(module.eval()(torch.from_numpy(IMAGES))[1], executor.run(test, {"x": IMAGES}, [out])[0])
    assert set(module.state_dict()) == {parameter.name for parameter in test.all_parameters()}
    assert {name for name, _ in module.named_buffers()} == {"batch_norm_0.w_1", "batch_norm_0.w_2"}


def test_state_reaches_the_scope_until_a_cast():
    out, _, _ = network()
    started()
    module = to_torch(fluid.default_main_program(), "x", out).to("cpu")
    twin = copy.deepcopy(module)
    module.load_state_dict({name: torch.ones_like(value) for name, value in module.state_dict().items()})
    assert (stored("fc_0.w_0") == 1).all() and not (twin.state_dict()["fc_0.w_0"] == 1).any()
    with pytest.warns(UserWarning, match="no longer shares"):
        module.double()
    assert module(torch.from_numpy(IMAGES).double()).dtype == torch.float64
    assert stored("fc_0.w_0").dtype == np.float32


def test_a_loaded_model_evaluates_and_can_be_trained(tmp_path):
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    out = layers.dropout(layers.sequence_pool(layers.embedding(words, [9, 50], is_sparse=True), "sum"), 0.5)
    executor = started()
    fluid.io.save_inference_model(tmp_path, ["words"], [out], executor, params_filename="params")
    module, ids, table = load_module(tmp_path), torch.tensor([[1], [2], [3]]), stored("embedding_0.w_0")
    close(module((ids, [1, 2])), np.stack([table[1], table[2] + table[3]]) / 2)
    trained = module.train()((ids, [1, 2]))
    trained.sum().backward()
    torch.optim.Adam(module.parameters()).step()
    assert 20 < (trained == 0).sum() < 80
    with pytest.raises(ValueError, match="lengths of words"):
        module((ids, [1, 1]))


def test_gradients_reach_the_inputs_through_a_loop():
    x = fluid.data("x", [2])
    limit, one = layers.fill_constant([1], "int64", 3), layers.zeros([1], "int64")
    start = x * 1.0
    _, out = layers.while_loop(lambda i, _: i < limit, lambda i, y: (i + 1, y * 2), [one, start])
    given = torch.ones(2, requires_grad=True)
    to_torch(fluid.default_main_program(), [x], [out])(given).sum().backward()
    close(given.grad, [8, 8])


def test_bad_arguments_are_named():
    out, _, _ = network()
    program = fluid.default_main_program()
    with pytest.raises(ValueError, match="need x"):
        to_torch(program, [], [out])
    with pytest.raises(ValueError, match="run the startup program"):
        to_torch(program, ["x"], [out])
    with pytest.raises(ValueError, match="names y"):
        to_torch(program, ["y"], [out])


class Net(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm = fluid.dygraph.Linear(3, 3), fluid.dygraph.BatchNorm(3)

    def forward(self, x):
        return layers.dropout(self.norm(self.first(x)), 0.5)


def test_a_layer_shares_its_weights_and_has_gradients_in_both_modes():
    x = torch.randn(40, 3)
    with fluid.dygraph.guard():
        net = Net()
    module, before = to_torch(net), net.first.weight.numpy()
    assert list(module.state_dict()) == list(net.state_dict())
    assert (module(x) == 0).any() and net.norm._mean.numpy().any()
    out = module.eval()(x)
    with fluid.dygraph.guard():
        net.eval()
        close(out, net(fluid.dygraph.to_variable(x.numpy())).numpy())
    out.sum().backward()
    torch.optim.SGD(module.parameters(), 1).step()
    close(net.first.weight.numpy(), before - module.first.weight.grad.numpy())
    assert module.first.weight.grad.abs().sum() > 0


def test_a_replaced_block_trains_as_before_and_reads_old_checkpoints(tmp_path):
    def original():
        found = losses()
        fluid.io.save_persistables(None, tmp_path)
        return found, stored("fc_0.w_0")

    expected, weight = afresh(original)
    module = new_block()
    close(losses(from_torch(module, replaces=old_block)), expected)
    assert "conv2d" not in [op.type for op in fluid.default_main_program().global_block().ops]
    fluid.io.load_persistables(started(), tmp_path)
    close(module[4].weight, weight.T)


def test_new_weights_are_trained_saved_and_evaluated(tmp_path):
    module = new_block()
    initial = module[0].weight.detach().clone()
    layer, results = from_torch(module, name="block"), []
    _, loss, test = network(lambda x: results.append(layer(x)) or results[0])
    assert results[0].shape == (-1, 27)
    executor = started()
    close(initial, stored("block.0.weight"))
    executor.run(feed={"x": IMAGES}, fetch_list=[loss])
    assert not torch.equal(module[0].weight, initial) and stored("block.1.num_batches_tracked") == 1
    fluid.io.save_params(executor, tmp_path)
    trained = executor.run(test, {"x": IMAGES}, results)[0]
    close(copy.deepcopy(module).eval()(torch.from_numpy(IMAGES)), trained)
    executor.run(fluid.default_startup_program())
    close(initial, stored("block.0.weight"))
    fluid.io.load_params(executor, tmp_path)
    close(executor.run(test, {"x": IMAGES}, results)[0], trained)


def test_weights_are_taken_by_name_from_the_scope():
    weight = np.arange(4, dtype="float32").reshape(2, 2)
    fluid.global_scope().var("fc_0.w_0").get_tensor().set(weight, fluid.CPUPlace())
    out = from_torch(nn.Linear(2, 2, bias=False), replaces={"weight": "fc_0.w_0"})(fluid.data("x", [None, 2]))
    close(started().run(feed={"x": np.eye(2, dtype="float32")}, fetch_list=[out])[0], weight)


def test_a_dropout_gradient_uses_the_forward_mask():
    x = fluid.data("x", [50])
    x.stop_gradient = False
    out = from_torch(nn.Dropout(0.5))(x)
    values, gradient = started().run(feed={"x": np.ones(50, "float32")}, fetch_list=[out, *fluid.gradients(out, x)])
    assert (values == 0).any()
    close(gradient, values)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(50, 27), "has 2 weights"),
        (nn.Sequential(nn.Conv2d(2, 3, 1), *new_block()[1:]), r"0\.weight needs a weight of the shape"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, message):
    with pytest.raises(ValueError, match=message):
        network(from_torch(module, replaces=old_block))


@pytest.mark.parametrize("takes_over", [True, False])
def test_dygraph_trains_a_torch_module(takes_over):
    with fluid.dygraph.guard():
        x, net = fluid.dygraph.to_variable(IMAGES[:, 0, 0, :3].copy()), Net()
        keys, before = list(net.state_dict()), net.first(x).numpy()
        module = nn.Linear(3, 3)
        net.first = from_torch(module, replaces=net.first if takes_over else None)
        net.norm = from_torch(nn.BatchNorm1d(3), replaces=net.norm)
        assert list(net.state_dict()) == keys
        if takes_over:
            close(net.first(x).numpy(), before)
        start, loss = module.weight.detach().clone(), layers.reduce_sum(net.first(x))
        loss.backward()
        fluid.optimizer.SGD(1.0, parameter_list=net.parameters()).minimize(loss)
        close(module.weight, start - torch.from_numpy(x.numpy().sum(0)))
        net(x)
        mean = net.state_dict()["norm._mean"].numpy()
        net.eval()
        net(x)
        assert mean.any() and (net.state_dict()["norm._mean"].numpy() == mean).all()
