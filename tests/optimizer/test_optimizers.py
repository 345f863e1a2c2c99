"""What recordings can't show: grouped updates on awkward operands, recomputation, saved state, and errors."""

import numpy as np
import paddle
import paddle.fluid as fluid
import pytest
import torch

from fluid_on_torch.core.values import SparseRows
from fluid_on_torch.ops.schema import registry

ATTRIBUTES = {
    "momentum": {"mu": 0.9},
    "lars_momentum": {"mu": 0.9},
    "lamb": {"weight_decay": 0.1},
    "dpsgd": {"seed": 3},
}
UPDATES = sorted(name for name, op in registry.all_ops().items() if op.update_group and "Grad" in op.inputs)
SCALARS = ("LearningRate", "Beta1Pow", "Beta2Pow")


def operands(op_type, shape, dtype=torch.float32):
    slots = [name for name, slot in registry.lookup(op_type).inputs.items() if not slot.optional]
    return {name: torch.rand(1) * 0.9 if name in SCALARS else (torch.rand(shape) + 0.1).to(dtype) for name in slots}


def update(op_type, members, **attrs):
    slots = {name: [member[name] for member in members] for name in members[0]}
    registry.lookup(op_type).update_group(**slots, **ATTRIBUTES.get(op_type, {}), **attrs)


def plain(value, dtype):
    return value.to(dtype, copy=True, memory_format=torch.contiguous_format)


@pytest.mark.parametrize("op_type", UPDATES)
def test_a_group_of_any_layouts_and_dtypes_is_updated_as_each_alone(op_type):
    shape = (2, 5, 4, 3)
    dtypes = [torch.float32] * 5 + [torch.float64, torch.float16, torch.bfloat16]
    members = [operands(op_type, shape, dtype) for dtype in dtypes]
    members[1] |= {name: members[0][name].clone() for name in SCALARS if name in members[0]}
    members[1]["Grad"] = members[0]["Grad"]
    members[2]["Grad"] = torch.rand(1).expand(shape)
    members[3]["Grad"] = members[3]["Grad"].contiguous(memory_format=torch.channels_last)
    members[4]["Param"] = members[4]["Param"].contiguous(memory_format=torch.channels_last)
    alone = [{name: plain(value, torch.float64) for name, value in member.items()} for member in members]
    update(op_type, members)
    for member, expected in zip(members, alone):
        update(op_type, [expected])
        tolerance = 2e-2 if member["Param"].element_size() == 2 else 1e-4
        for name, value in member.items():
            torch.testing.assert_close(value.double(), expected[name], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("op_type", [name for name in UPDATES if "SkipUpdate" in registry.lookup(name).inputs])
def test_a_skipped_member_keeps_all_its_state(op_type):
    members = [operands(op_type, (3,)) | {"SkipUpdate": torch.tensor([skip])} for skip in (True, False)]
    before = [{name: value.clone() for name, value in member.items()} for member in members]
    update(op_type, members)
    assert all(torch.equal(members[0][name], value) for name, value in before[0].items())
    assert not torch.equal(members[1]["Param"], before[1]["Param"])


def test_master_weights_gather_steps_that_float16_would_round_away():
    member = {"Param": torch.ones(40).half(), "MasterParam": torch.ones(40), "Grad": torch.ones(40).half()}
    for _ in range(100):
        update("sgd", [member | {"LearningRate": torch.tensor([1e-4])}], multi_precision=True)
    assert member["Param"].tolist() == pytest.approx([0.99] * 40, abs=5e-4)


@pytest.mark.parametrize(("op_type", "attrs"), [("sgd", {}), ("adagrad", {}), ("adam", {"lazy_mode": True})])
def test_a_sparse_update_makes_nothing_of_the_tables_size(op_type, attrs):
    member = operands(op_type, (50_000, 4)) | {"Grad": SparseRows(torch.tensor([7, 2, 7]), torch.ones(3, 4), 50_000)}
    before = member["Param"].clone()
    with torch.profiler.profile(profile_memory=True) as profile:
        update(op_type, [member], **attrs)
    assert max(event.cpu_memory_usage for event in profile.events()) < 1000
    assert (member["Param"] != before).any(1).nonzero().flatten().tolist() == [2, 7]


@pytest.mark.parametrize("slot", ["Grad", "Moment2"])
def test_an_operand_of_another_size_is_refused(slot):
    with pytest.raises(ValueError, match=r"parameter is float32 \[4\].* float32 \[3\]"):
        update("adam", [operands("adam", (4,)) | {slot: torch.ones(3)}])


def deep_network(checkpoints, dropout=None, width=8, depth=6, norm=True):
    main, startup = fluid.Program(), fluid.Program()
    main.random_seed = startup.random_seed = 0 if dropout == "unseeded" else 5
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        hidden = [fluid.data("x", [None, width])]
        for _ in range(depth):
            step = fluid.layers.fc(hidden[-1], width)
            step = fluid.layers.batch_norm(step, act="relu") if norm else fluid.layers.relu(step)
            hidden.append(fluid.layers.tanh((fluid.layers.dropout(step, 0.3) if dropout else step) + hidden[-1]))
        loss, optimizer = fluid.layers.mean(fluid.layers.square(hidden[-1])), fluid.optimizer.Momentum(0.1, 0.9)
        if checkpoints:
            optimizer = fluid.optimizer.RecomputeOptimizer(optimizer)
            optimizer._set_checkpoints([hidden[index] for index in checkpoints])
        optimizer.minimize(loss)
    executor, scope = fluid.Executor(), fluid.Scope()
    executor.run(startup, scope=scope)
    return main, scope, lambda x, fetched=(): executor.run(main, {"x": x}, fetched, scope=scope)


@pytest.mark.parametrize("checkpoints", [[3], [2, 4], [5, 1, 6], [0, 1, 2, 3, 4, 5, 6]], ids=str)
def test_recomputation_changes_no_weight_or_statistic(checkpoints):
    x, results = np.random.RandomState(0).randn(5, 8).astype("float32"), []
    for chosen in (None, checkpoints):
        main, scope, step = deep_network(chosen, dropout="seeded")
        step(x), step(x)
        results.append({v.name: scope.value(v.name) for v in main.list_vars() if v.persistable})
    assert any(".subprog_" in name for name in main.global_block().vars)
    torch.testing.assert_close(*results)


def test_recomputed_dropout_repeats_its_mask_within_a_step_only():
    _, _, step = deep_network([3], dropout="unseeded")
    names, x = ["dropout_1.tmp_1", "dropout_1.tmp_1.subprog_0"], np.ones((50, 8), "float32")
    (first, again), (second, _) = step(x, names), step(x, names)
    assert np.array_equal(first, again) and not np.array_equal(first, second)


def peak_bytes(step, x):
    step(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        step(x)
    events = sorted(
        (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns()
    )
    return np.cumsum([event.nbytes() for event in events]).max()


def test_recomputation_lowers_the_peak_of_memory():
    x = np.ones((1024, 8), "float32")
    whole, saving = (peak_bytes(deep_network(kept, depth=24)[2], x) for kept in (None, range(3, 24, 3)))
    assert saving < 0.4 * whole


def eager_steps(linear, optimizer, count):
    for _ in range(count):
        loss = fluid.layers.mean(fluid.layers.square(linear(fluid.dygraph.to_variable(np.eye(3, dtype="float32")))))
        loss.backward()
        optimizer.minimize(loss)
        optimizer.clear_gradients()


def test_training_resumes_exactly_from_saved_state(tmp_path):
    def build():
        linear = fluid.dygraph.Linear(3, 2)
        return linear, fluid.optimizer.Adam(fluid.layers.noam_decay(4, 3), parameter_list=linear.parameters())

    with fluid.dygraph.guard():
        with fluid.unique_name.guard():
            linear, optimizer = build()
            eager_steps(linear, optimizer, 3)
            for state in (linear.state_dict(), optimizer.state_dict()):
                fluid.save_dygraph(state, str(tmp_path / "model"))
            eager_steps(linear, optimizer, 2)
        with fluid.unique_name.guard():
            resumed, second = build()
            for target, state in zip((resumed, second), fluid.load_dygraph(str(tmp_path / "model"))):
                target.set_dict(state)
            eager_steps(resumed, second, 2)
        np.testing.assert_array_equal(resumed.weight.numpy(), linear.weight.numpy())


def test_a_bad_state_changes_nothing():
    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(3, 2)
        optimizer = fluid.optimizer.Momentum(0.1, 0.9, parameter_list=linear.parameters())
        eager_steps(linear, optimizer, 1)
        first, last = optimizer.state_dict()
        with pytest.raises(AssertionError, match=rf"{last} .* float32 \[5\], but must be float32 \[2\]"):
            optimizer.set_dict({first: np.zeros((3, 2), "float32"), last: np.zeros(5, "float32")})
        assert optimizer.state_dict()[first].numpy().any()


def test_a_subclass_in_paddles_style_appends_its_own_ops():
    class SignDescent(fluid.optimizer.Optimizer):
        def _create_accumulators(self, block, parameters):
            for param in parameters:
                self._add_accumulator("steps", param, shape=[1])

        def _append_optimize_op(self, block, param_and_grad):
            param, grad = param_and_grad
            fluid.layers.increment(self._get_accumulator("steps", param))
            fluid.layers.assign(param - fluid.layers.sign(grad) * self._create_param_lr(param_and_grad), param)

    with fluid.dygraph.guard():
        linear = fluid.dygraph.Linear(3, 1, fluid.initializer.Constant(1.0), bias_attr=False)
        optimizer = SignDescent(0.25, linear.parameters())
        eager_steps(linear, optimizer, 2)
        assert linear.weight.numpy().tolist() == [[0.5]] * 3
        assert [state.numpy().item() for state in optimizer.state_dict().values()] == [2]


def constant_slope():
    weight = fluid.layers.create_parameter([1], "float32", "w", default_initializer=fluid.initializer.Constant(1.0))
    executor = fluid.Executor()
    return fluid.layers.mean(weight * 3.0), executor, lambda: fluid.global_scope().value("w").item()


def test_applying_a_moving_average_leaves_it_as_it_was():
    loss, executor, weight = constant_slope()
    fluid.optimizer.SGD(0.1).minimize(loss)
    average = fluid.optimizer.ExponentialMovingAverage(0.9)
    average.update()
    executor.run(fluid.default_startup_program())
    executor.run()
    for _ in range(2):
        with average.apply(executor):
            assert weight() == pytest.approx(0.7)


@pytest.mark.parametrize("shared", [False, True])
def test_adam_with_shared_beta_powers_steps_alike(shared):
    loss, executor, weight = constant_slope()
    fluid.optimizer.Adam(0.1, use_global_beta_pow=shared).minimize(loss)
    executor.run(fluid.default_startup_program())
    executor.run(), executor.run()
    assert weight() == pytest.approx(0.8, abs=1e-5)


def test_a_program_follows_a_scheduler_of_2x():
    loss, executor, weight = constant_slope()
    scheduler = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
    fluid.optimizer.SGD(scheduler).minimize(loss)
    executor.run(fluid.default_startup_program())
    executor.run(), scheduler.step(), executor.run()
    assert weight() == pytest.approx(1 - 0.3 - 0.15)


def test_what_paddle_drops_in_silence_is_said():
    with pytest.warns(UserWarning, match="not l2=0.5"):
        fluid.optimizer.Ftrl(0.1, l2=0.5)
    loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [1, 2]), 1))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(1.0), ["fc_0.w_0"])
    with pytest.warns(UserWarning, match="left out fc_0.b_0"):
        fluid.optimizer.SGD(0.1).minimize(loss)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: fluid.optimizer.SGD(1), TypeError, "float or a Variable, got int"),
        (lambda: fluid.optimizer.SGD(0.1, grad_clip=1.0), TypeError, "grad_clip"),
        (lambda: fluid.optimizer.SGD(0.1).minimize(fluid.data("x", [2, 2])), AssertionError, r"got \[2, 2\]"),
        (lambda: fluid.optimizer.SGD(0.1).state_dict(), AssertionError, "dygraph mode only"),
        (lambda: fluid.optimizer.DGCMomentumOptimizer(0.1, 0.9, -1), AssertionError, "rampup_begin_step"),
        (lambda: fluid.layers.piecewise_decay([1], [0.1]), ValueError, "need 2 values, got 1"),
    ],
)
def test_bad_arguments_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_coalesced_persistable_variables_share_memory_in_the_scope():
    parts = [fluid.layers.create_global_var([2], value, "float32", persistable=True) for value in (1.0, 2.0)]
    fused = fluid.default_startup_program().global_block().create_var(name="fused", persistable=True)
    attrs = {"copy_data": True, "use_align": False, "dtype": fused.dtype}
    fused.block.append_op(
        "coalesce_tensor", inputs={"Input": parts}, outputs={"Output": parts, "FusedOutput": fused}, attrs=attrs
    )
    fluid.layers.assign(parts[1] * 5.0, parts[1])
    fluid.Executor().run(fluid.default_startup_program())
    fluid.Executor().run()
    assert fluid.global_scope().value("fused").tolist() == [1, 1, 10, 10]
