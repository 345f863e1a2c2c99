"""What Executor.run promises about feeds, fetches, the Scope, its cache and its errors."""

import json

import numpy as np
import paddle.fluid as fluid
import pytest
from paddle.fluid import layers

from fluid_on_torch.runtime.lowering import lowering

ONES = np.ones((2, 3), "float32")


@pytest.fixture
def executor():
    return fluid.Executor(fluid.CPUPlace())


def trained(executor):
    loss = layers.mean(layers.fc(fluid.data("x", [None, 3]), 2))
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor.run(fluid.default_startup_program())
    return loss


def weight(scope=None):
    return np.array((scope or fluid.global_scope()).find_var("fc_0.w_0").get_tensor())


def test_a_fetch_never_changes_and_a_feed_is_never_written(executor):
    trained(executor)
    feed = ONES.copy()
    first, echoed = executor.run(feed={"x": feed}, fetch_list=["fc_0.w_0", "x"])
    kept = first.copy()
    executor.run(feed={"x": feed})
    echoed += 1
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(feed, ONES)
    assert not np.allclose(weight(), kept)


def test_a_fed_persistable_stays_in_the_scope_as_a_copy(executor):
    trained(executor)
    value = np.zeros((3, 2), "float32")
    executor.run(feed={"x": ONES, "fc_0.w_0": value})
    np.testing.assert_allclose(weight(), np.full((3, 2), -0.05))
    assert not value.any()


def test_one_program_runs_in_many_scopes(executor):
    trained(executor)
    other, before = fluid.Scope(), weight()
    executor.run(fluid.default_startup_program(), scope=other)
    executor.run(feed={"x": ONES}, scope=other)
    np.testing.assert_array_equal(weight(), before)


def test_an_edit_lowers_again_and_the_cache_is_bounded(executor):
    values = [layers.scale(fluid.data("x", [None, 3]), float(k)) for k in range(lowering.CACHED_MODULES + 5)]
    for k, value in enumerate(values):
        assert executor.run(feed={"x": ONES}, fetch_list=[value])[0][0, 0] == k
    assert len(fluid.default_main_program()._derived) == lowering.CACHED_MODULES
    values[-1].op._set_attr("scale", -1.0)
    assert executor.run(feed={"x": ONES}, fetch_list=[values[-1]])[0][0, 0] == -1


def test_a_failure_names_the_op_its_operands_and_the_line_and_leaves_the_scope(executor):
    loss = layers.mean(layers.fc(layers.data("x", [3]), 2))  # the line to blame
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor.run(fluid.default_startup_program())
    before = weight()
    with pytest.raises(fluid.core.EnforceNotMet) as caught:
        executor.run(feed={"x": np.ones((2, 4), "float32")})
    for part in ("mul", "x: float32 [2, 4]", "fc_0.w_0: float32 [3, 2]", "# the line to blame"):
        assert part in str(caught.value)
    np.testing.assert_array_equal(weight(), before)


def test_missing_values_say_what_to_do(executor):
    loss = layers.mean(layers.fc(fluid.data("x", [None, 3]), 2))
    with pytest.raises(fluid.core.EnforceNotMet, match=r"fc_0\.w_0 is not initialized: run the startup program"):
        executor.run(feed={"x": ONES}, fetch_list=[loss])
    executor.run(fluid.default_startup_program())
    with pytest.raises(fluid.core.EnforceNotMet, match="x is not initialized: feed it"):
        executor.run(fetch_list=[loss])


@pytest.mark.parametrize(
    ("feed", "error", "text"),
    [
        (np.ones((2, 4), "float32"), ValueError, r"shape \(-1, 3\), got \[2, 4\]"),
        (np.ones((2, 3)), ValueError, "dtype float32, got float64"),
        (np.array([["a"] * 3]), fluid.core.EnforceNotMet, "can't become a tensor"),
        ([[1.0, 2.0, 3.0]], RuntimeError, "is a list"),
    ],
)
def test_bad_feeds_are_refused(executor, feed, error, text):
    with pytest.raises(error, match=text):
        executor.run(feed={"x": feed}, fetch_list=[trained(executor)])


@pytest.mark.parametrize("array", [ONES[::-1, ::-1], ONES.astype(">f4"), np.broadcast_to(ONES[:1], (2, 3))])
def test_feeds_may_have_any_layout(executor, array):
    total = layers.reduce_sum(fluid.data("x", [None, 3]))
    assert executor.run(feed={"x": array}, fetch_list=[total])[0] == 6


def test_all_missing_ops_are_named_at_once(executor):
    x = fluid.data("x", [None, 3])
    layers.relu(x).op._set_type("first_unknown")
    layers.relu(x).op._set_type("second_unknown")
    with pytest.raises(NotImplementedError, match="first_unknown, second_unknown"):
        executor.run(feed={"x": ONES})


def test_a_name_never_becomes_code(executor):
    name = "x'); raise SystemExit #\n"
    total = layers.reduce_sum(layers.create_global_var([2], 1.5, "float32", persistable=True, name=name))
    executor.run(fluid.default_startup_program())
    assert executor.run(fetch_list=[total])[0] == 3


def test_check_nan_inf_names_the_first_op(executor, monkeypatch):
    out = layers.exp(layers.log(fluid.data("x", [None, 3])))
    monkeypatch.setitem(fluid.core.globals(), "FLAGS_check_nan_inf", True)
    with pytest.raises(fluid.core.EnforceNotMet, match=r"log: the output log_0\.tmp_0 holds"):
        executor.run(feed={"x": -ONES}, fetch_list=[out])


def test_use_prune_runs_only_the_chosen_updates(executor):
    x = fluid.data("x", [None, 3])
    first, second = layers.mean(layers.fc(x, 2)), layers.mean(layers.fc(x, 2))
    fluid.optimizer.SGD(0.1).minimize(first)
    chosen = fluid.optimizer.SGD(0.1).minimize(second)
    executor.run(fluid.default_startup_program())
    before = weight()
    losses = [executor.run(feed={"x": ONES}, fetch_list=[second, chosen], use_prune=True)[0] for _ in range(2)]
    np.testing.assert_array_equal(weight(), before)
    assert losses[1] < losses[0]


def test_the_profiler_reports_by_op(executor, tmp_path, capsys):
    loss = trained(executor)
    with fluid.profiler.profiler("CPU", "calls", tmp_path / "trace.json"):
        for _ in range(2):
            executor.run(feed={"x": ONES}, fetch_list=[loss])
    calls = dict(line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:])
    assert (calls["sgd"], calls["mul"], calls["mul_grad"]) == ("4", "2", "2")
    assert "fluid::mul" in {
        event.get("name") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }


def test_install_check(capsys):
    fluid.install_check.run_check()
    assert "works" in capsys.readouterr().out
