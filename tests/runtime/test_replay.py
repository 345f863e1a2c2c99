"""A replay gives the numbers of the usual run, and steps aside wherever it could not."""

import gc
import itertools

import numpy as np
import paddle.fluid as fluid
import pytest
import random_programs
import torch
from paddle.fluid import layers

from fluid_on_torch.core import dialect, seeding
from fluid_on_torch.runtime.lowering import lowering
from fluid_on_torch.runtime.lowering.replay import inductor, recorder, region
from fluid_on_torch.runtime.lowering.replay.rewrite import rewrite
from fluid_on_torch.runtime.lowering.replay.simplify import simplify
from fluid_on_torch.runtime.lowering.replay.source import write_function
from fluid_on_torch.runtime.lowering.replay.trace import GuardError

RNG = np.random.RandomState(0)
FEEDS = [{"x": RNG.randn(4, 3).astype("float32"), "y": RNG.randint(0, 5, (4, 1))} for _ in range(8)]


@pytest.fixture(autouse=True)
def record_early(monkeypatch):
    monkeypatch.setattr(region, "RUNS_BEFORE_RECORDING", 2)


def regions_of(program):
    return next(plan for plan in program._derived.values() if hasattr(plan, "compiled")).compiled.regions


def train(build, feeds=FEEDS):
    """Every step's fetch, the regions of the Program, and a function that runs it again."""
    main, startup, scope, executor = fluid.Program(), fluid.Program(), fluid.Scope(), fluid.Executor(fluid.CPUPlace())
    startup.random_seed = 1
    torch.manual_seed(0)
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        fetch = build(fluid.data("x", [None, 3]), fluid.data("y", [None, 1], "int64"))
    executor.run(startup, scope=scope)

    def step(feed):
        return executor.run(main, feed, [fetch], scope=scope)[0]

    return [step(feed) for feed in feeds], regions_of(main), step


def replays(regions):
    return [stage.replay for found in regions for stage in found.stages.values() if stage.replay]


def classifier(x, y, dropout=0.0, sparse=False):
    hidden = layers.fc([x, layers.embedding(y, [5, 3], is_sparse=sparse)], 8, act="tanh")
    loss = layers.mean(layers.softmax_with_cross_entropy(layers.fc(layers.dropout(hidden, dropout), 5), y))
    fluid.optimizer.Adam(layers.piecewise_decay([5], [0.1, 0.01])).minimize(loss)
    return loss


def recurrence(x, y):
    rnn, columns = layers.StaticRNN(), layers.unsqueeze(layers.transpose(x, [1, 0]), [2])
    with rnn.step():
        column = rnn.step_input(columns)
        state = rnn.memory(init=x)
        rnn.update_memory(state, new := layers.fc([column, state], 3, act="tanh"))
        rnn.output(new)
    fluid.optimizer.Momentum(0.1, 0.9).minimize(loss := layers.mean(layers.square(rnn())))
    return loss


def sampled(x, y):
    loss = layers.mean(layers.nce(x, y, 5, num_neg_samples=2, is_sparse=True))
    fluid.optimizer.SGD(0.1).minimize(loss)
    return loss


def branching(x, y):
    doubled = layers.cond(layers.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1)
    return layers.gather(doubled, layers.argmax(layers.reshape(x, [-1, 4]), 1)) + layers.cast(
        layers.shape(x)[0], "float32"
    )


BUILDS = {
    "dense": classifier,
    "sparse": lambda x, y: classifier(x, y, sparse=True),
    "dropout": lambda x, y: classifier(x, y, dropout=0.5),
    "recurrence": recurrence,
    "sampled": sampled,
    "branching": branching,
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_replay_gives_the_same_bits(name, monkeypatch):
    replayed, regions, _ = train(BUILDS[name], FEEDS[:4])
    assert replays(regions) or name == "branching"
    replayed = train(BUILDS[name])[0]
    monkeypatch.setattr(region, "RUNS_BEFORE_RECORDING", 100)
    np.testing.assert_array_equal(replayed, train(BUILDS[name])[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2000, 2010))
def test_random_programs_are_replayed_rightly(seed, monkeypatch):
    monkeypatch.setattr(region, "RUNS_BEFORE_RECORDING", 1)
    monkeypatch.setattr(region, "_agree", lambda ours, expected, _: torch.testing.assert_close(ours, expected) or True)
    replayed = random_programs.run(fluid, seed)
    monkeypatch.setattr(lowering, "fusion", False)
    for label, expected in random_programs.run(fluid, seed).items():
        np.testing.assert_allclose(replayed[label], expected, rtol=1e-3, atol=1e-4, err_msg=label)


def test_bad_input_gets_its_usual_error_and_other_shapes_their_own_run():
    _, regions, step = train(classifier, FEEDS[:3])
    assert len(replays(regions)) == 1
    assert step({name: value[:2] for name, value in FEEDS[0].items()}).shape == (1,)
    with pytest.raises(Exception, match=r"(?s)every id must lie in \[0, 5\).*test_replay.py"):
        step(FEEDS[0] | {"y": np.full((4, 1), -1)})


def test_a_replay_that_keeps_failing_is_recorded_ever_more_rarely(monkeypatch):
    recordings, record = [], recorder.record
    monkeypatch.setattr(recorder, "record", lambda *given: recordings.append(given) or record(*given))
    feeds = [FEEDS[0] | {"y": np.full((4, 1), step % 3 + 1)} for step in range(40)]
    results = train(lambda x, y: layers.exp(layers.slice(x * 2, [0], [0], [y[0]])), feeds)[0]
    assert [len(rows) for rows in results] == [step % 3 + 1 for step in range(40)]
    assert len(recordings) == 2


def test_a_constant_result_is_fetched_as_a_new_array():
    results, regions, step = train(lambda x, y: layers.exp(layers.zeros_like(x) + 1) * 0)
    results[-1] += 1
    assert replays(regions) and not step(FEEDS[0]).any()


def test_fetches_and_stored_values_never_share_memory():
    def build(x, y):
        kept = layers.create_global_var([4, 3], 0.0, "float32", persistable=True, name="kept")
        layers.assign(layers.exp(x) + 1, kept)
        return [layers.exp(x) + 1, layers.reshape(x, [12]), layers.reshape(layers.exp(x) + 1, [3, 4]), kept]

    main, executor = fluid.default_main_program(), fluid.Executor(fluid.CPUPlace())
    fetches = build(fluid.data("x", [None, 3]), None)
    for feed in FEEDS[:4]:
        arrays = [feed["x"], *executor.run(main, {"x": feed["x"]}, fetches), fluid.global_scope().value("kept").numpy()]
    assert replays(regions_of(main))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_paddles_stream_is_never_replayed(monkeypatch):
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS["2.3"])
    monkeypatch.setattr(seeding, "default_generator", seeding.Generator().manual_seed(1))
    masks, regions, _ = train(lambda x, y: layers.dropout(layers.ones_like(x) * 2, 0.5) + 1)
    assert not replays(regions) and len({mask.tobytes() for mask in masks}) > 6


def traced(function, *values):
    trace = recorder.record(function, values)[1]
    if not isinstance(trace, str):
        simplify(trace)
        rewrite(trace)
        return write_function(trace)
    return trace


@pytest.mark.parametrize("read", [int, lambda n: n.tolist(), lambda n: int(n.numpy()), lambda n: torch.tensor([n])[0]])
def test_what_the_host_reads_is_guarded(read):
    replay = traced(lambda x, n: [x * read(n)], torch.ones(2), torch.tensor(3))
    assert replay(torch.full([2], 2.0), torch.tensor(3))[0].tolist() == [6, 6]
    with pytest.raises(GuardError):
        replay(torch.ones(2), torch.tensor(4))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: [x[x > 0]], "depends on values"),
        (lambda x: [x + torch.from_numpy(np.random.rand(3))], "NumPy"),
        (lambda x: [x.add_(1)], "outlives"),
        (lambda x: [torch.rand(3, generator=torch.Generator())], "state of its own"),
        (lambda x: [x.detach().requires_grad_() * 2], "backward pass"),
    ],
)
def test_what_no_call_shows_is_refused(function, reason):
    assert reason in traced(function, torch.ones(3))


def test_writes_and_views_survive_simplifying():
    def function(x, y):
        total, first, again = torch.zeros(3), x + 1, x + 1
        before, view = total + 1, again.view(1, 3)
        total.add_(y.view(1, 3)[0])
        return [before * x, total.clone(), first.relu(), view * 2, (x.view(1, 3) * y).exp()]

    same, x, y = torch.ones(3), torch.tensor([-3.0, 0, 2]), torch.tensor([1.0, 2, 3])
    replay = traced(function, same, same)
    for _ in range(2):
        torch.testing.assert_close(replay(x, y), function(x, y), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(7, 1), (33, 130), (0, 3)])
def test_rewritten_means_and_reshapes_keep_their_bits(shape):
    def function(x, y):
        summed = x.sum(0, keepdim=True).view(shape[1]).unsqueeze(0).view(1, 1, shape[1])
        return [x.mean(), x.t().mean(1), x.mean(0, True), torch.nn.functional.mse_loss(x, y), summed, x * 0.1 / 3]

    x, y = torch.randn(shape), torch.randn(shape)
    torch.testing.assert_close(traced(function, y, x)(x, y), function(x, y), rtol=0, atol=0, equal_nan=True)


def test_a_recording_keeps_no_intermediate_alive():
    def function(x):
        doubled = x * 2
        memory.append(torch.multiprocessing.reductions.StorageWeakRef(doubled.untyped_storage()))
        return [doubled + 1]

    memory = []
    trace = recorder.record(function, [torch.ones(3)])[1]
    gc.collect()
    assert len(trace.calls) == 2 and memory[0].expired()


@pytest.fixture
def compiled_modules(monkeypatch):
    """`--compile`, with each functional module standing in for what Inductor would make of it."""
    modules = []
    monkeypatch.setenv(inductor.ENVIRONMENT_VARIABLE, "1")
    monkeypatch.setattr(inductor, "_has_compiler", lambda: True)
    monkeypatch.setattr(inductor, "compile_module", lambda module, _: modules.append(module) or module)
    monkeypatch.setattr(region, "_fastest", lambda candidates, _: candidates[0])
    return modules


def test_compile_takes_a_step_as_one_graph_that_the_host_never_reads(compiled_modules, monkeypatch):
    compiled, regions, step = train(classifier, FEEDS[:5])
    (module,) = compiled_modules
    assert "_local_scalar_dense" not in module.code and "tanh_backward" in module.code
    assert not hasattr(replays(regions)[0], "source")
    compiled += [step(feed) for feed in FEEDS[5:]]  # The rate changes, so a guard fails.
    monkeypatch.delenv(inductor.ENVIRONMENT_VARIABLE)
    np.testing.assert_allclose(compiled, train(classifier)[0], rtol=1e-5)


def test_a_compiled_step_refuses_a_negative_id(compiled_modules):
    step = train(classifier, FEEDS[:3])[2]
    with pytest.raises(Exception, match="every id must lie in"):
        step(FEEDS[0] | {"y": np.full((4, 1), -1)})


def test_a_failed_compilation_warns_and_runs(compiled_modules, monkeypatch):
    monkeypatch.setattr(inductor, "compile_module", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="--compile failed"):
        assert replays(train(classifier, FEEDS[:3])[1])


def test_compile_without_a_compiler_warns_and_runs(monkeypatch):
    monkeypatch.setenv(inductor.ENVIRONMENT_VARIABLE, "1")
    monkeypatch.setenv("CXX", "no-such-compiler")
    inductor._has_compiler.cache_clear()
    with pytest.warns(UserWarning, match="found none"):
        assert replays(train(classifier, FEEDS[:3])[1])
    inductor._has_compiler.cache_clear()
