"""Converted code gives the results and gradients of the eager run, and so does the model that is saved from it."""

import contextlib
import copy
import re
import runpy
import warnings

import numpy as np
import paddle
import pytest
from control_flow_constructs import CONSTRUCTS

import fluid_on_torch as fluid
from fluid_on_torch.contrib.mixed_precision.autocast import auto_cast
from fluid_on_torch.dygraph import jit
from fluid_on_torch.dygraph.jit.static_function import CACHED_PROGRAMS
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.framework.dispatch import intercepting
from fluid_on_torch.layers.utils import flatten

COVERS = ("assert",)
D, L = fluid.dygraph, fluid.layers
ROWS = [InputSpec([None, 3])]


def batches():
    for seed, (rows, shift) in enumerate([(1, 1.5), (2, -2), (3, 0), (4, 0.7), (6, -0.2)]):
        yield (np.random.RandomState(seed).randn(rows, 3) + shift).astype("float32")


def results_and_gradient(function, array):
    x = D.to_variable(array.copy())
    x.stop_gradient = False
    results = flatten(function(x))
    sum(L.reduce_sum(result * result) for result in results).backward()
    return [*(result.numpy() for result in results), np.zeros_like(array) if x.gradient() is None else x.gradient()]


def assert_like_eager(converted, function):
    for array in batches():
        for found, wanted in zip(*(results_and_gradient(f, array) for f in (converted, function)), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", CONSTRUCTS)
def test_one_program_and_its_saved_model_follow_every_path(function, tmp_path):
    converted = jit.to_static(function, ROWS, full_graph=True)
    assert_like_eager(converted, function)
    assert converted.get_traced_count() == 1
    jit.save(converted, tmp_path / "model")
    assert_like_eager(jit.load(tmp_path / "model"), function)


@pytest.mark.parametrize("api", ["2.3", "2.6"])
def test_the_constructs_follow_each_dialect(api, use_dialect):
    use_dialect(api)
    for function in CONSTRUCTS:
        if function.__name__ != "numpy_values":  # 2.6's mean has no axis to index.
            assert_like_eager(jit.to_static(function, ROWS, full_graph=True), function)


def random_block(random, depth, in_loop):
    """Lines of a random program over the tensors a and b, and the number n."""
    lines = []
    for _ in range(random.randint(1, 4)):
        test = random.choice(["L.mean(a) > 0", "L.mean(b) < 0.3", "n % 2", "n > 1 and L.mean(x) > 0", "len(x) > 2"])
        kind = random.randint(8 if depth else 4)
        if kind < 3:
            lines.append(random.choice(["a = L.tanh(a + b)", "a, b = b, a * 0.5", "b = b - n", "n += 1", "b = x[0]"]))
        elif kind == 3:
            lines += [f"if {test}:", f" {random.choice(['return a + n', *['break', 'continue'] * in_loop])}"]
        else:
            heading = [f"if {test}:", f"if {test}:", "for _ in range(2):", "for a in x:"][kind - 4]
            lines += [heading, *(f" {line}" for line in random_block(random, depth - 1, in_loop or kind > 5))]
            if random.rand() < 0.4:
                lines += ["else:", *(f" {line}" for line in random_block(random, 0, in_loop))]
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_random_control_flow_is_that_of_python(seed, tmp_path):
    body = ["a, b, n = x[0], x[-1], 0", *random_block(np.random.RandomState(seed), 2, False), "return a * b + n"]
    (path := tmp_path / "generated.py").write_text("\n ".join(["def function(x):", *body]))
    function = runpy.run_path(str(path), {"L": L})["function"]
    assert_like_eager(jit.to_static(function, ROWS, full_graph=True), function)


class Gate(D.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.__floor = D.Linear(3, 3), 0.1

    def forward(self, x):
        if L.mean(x) > self.__floor:
            return self.linear(x)
        return x * self.linear.weight[0]


class Net(Gate):
    def __init__(self):
        super().__init__()
        self.steps, self.scale = D.Sequential(Gate(), D.BatchNorm(3), Gate()), 1.0

    @D.no_grad
    def offset(self, x):
        return super().forward(x) if len(x) > 2 else x

    def forward(self, x):
        for _ in range(len(x) // 2):
            x = self.steps(x)
        self.last = super().forward(x) * self.scale + self.offset(x)
        return self.last


def test_training_gives_the_losses_and_weights_of_the_eager_run():
    def train(model):
        optimizer, losses = fluid.optimizer.SGD(0.1, parameter_list=model.parameters()), []
        for step, array in enumerate([*batches(), *batches()]):
            model.scale = 1.0 + step // 5
            model.eval() if step == 7 else model.train()
            loss = L.mean(L.square(model(D.to_variable(array))))
            if model.training:
                loss.backward()
                optimizer.minimize(loss)
                model.clear_gradients()
            losses += [float(loss), float(L.mean(model.last))]
        return np.concatenate([losses, *(tensor.numpy().ravel() for tensor in model.state_dict().values())])

    model = Net()
    converted = jit.to_static(copy.deepcopy(model), ROWS, full_graph=True)
    np.testing.assert_allclose(train(converted), train(model), rtol=1e-4, atol=1e-5)


def reads_a_value(x):
    return x * np.median(x.numpy())  # The line.


def returns_none_or_a_tensor(x):
    if L.mean(x) > 9:  # The line.
        return None
    return x


def hides_the_refusal(x):
    try:
        return x * [1, 2][x.shape[0] in (2, 4)]  # The line.
    except Exception:
        return x


@pytest.mark.parametrize("function", [reads_a_value, returns_none_or_a_tensor, hides_the_refusal])
def test_what_is_not_converted_runs_with_one_warning_and_is_not_saved(function, tmp_path):
    converted = jit.to_static(function, ROWS)
    with pytest.warns(UserWarning, match="(?s)runs eagerly.*# The line") as caught:
        assert_like_eager(converted, function)
    assert len(caught) == 1
    strict = jit.to_static(function, ROWS, full_graph=True)
    for attempt in (lambda: jit.save(converted, tmp_path / "model"), lambda: strict(next(batches()))):
        with pytest.raises(NotImplementedError, match="# The line"):
            attempt()
    assert not list(tmp_path.iterdir())


class Stateful(D.Layer):
    def __init__(self):
        super().__init__()
        self.calls, self.history, self.total = 0, [], D.to_variable(np.zeros(1, "float32"))
        self.random = np.random.RandomState(0)

    def counts(self, x):
        self.calls += 1
        return x * self.calls

    def counts_some(self, x):
        if L.mean(x) > 0:
            self.calls += 1
        return self.calls * (x / 4)

    def appends(self, x):
        self.history.append(x)
        return sum(self.history)

    def carries(self, x):
        self.total = self.total + L.mean(x)
        return self.total

    def draws(self, x):
        return x * self.random.rand()

    def writes_its_argument(self, x):
        x[0] = x[0] + 1
        return x


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
@pytest.mark.parametrize("method", ["counts", "counts_some", "appends", "carries", "draws", "writes_its_argument"])
def test_python_state_moves_on_at_every_call(method):
    def results(function):
        x = D.to_variable(np.ones(2, "float32"))
        return [function(x).numpy() for _ in range(20)]

    np.testing.assert_allclose(
        results(jit.to_static(getattr(Stateful(), method))), results(getattr(Stateful(), method))
    )


def test_an_error_shows_the_users_line(tmp_path):
    @D.declarative
    def faulty(x):
        assert L.mean(x) < 1, "too large"
        for row in x:
            if L.mean(row) < -1:
                x = x + row.no_such_attribute
        return x

    with pytest.raises(AttributeError) as caught:
        jit.save(faulty, tmp_path / "model", ROWS)
    assert (caught.traceback[-1].name, str(caught.traceback[-1].statement).strip()) == (
        "faulty",
        "x = x + row.no_such_attribute",
    )


def test_assert_and_print_act_at_every_run(capsys):
    @D.declarative
    def checked(x):
        assert L.mean(x) < 2, "too large"
        print("the mean is", L.mean(x))
        return x

    for value in (0.25, 0.75):
        checked(np.full(2, value, "float32"))
        assert re.search(f"(?s)the mean is.*{value}", capsys.readouterr().out)
    with pytest.raises(AssertionError, match="too large"):
        checked(np.full(2, 3, "float32"))
    assert checked.get_traced_count() == 1


@pytest.mark.filterwarnings("error")
def test_the_cache_is_by_signature_and_bounded():
    function = jit.to_static(lambda x, factor=1: x * factor)
    x = np.ones(2, "float32")
    function(x), function(x + 1, 1), function(x=x, factor=1)
    assert function.get_traced_count() == 1
    for factor in range(2, 40):
        assert [function(x, factor).numpy()[0] for _ in range(2)] == [factor] * 2
    assert len(D.ProgramTranslator().get_program_cache()) == CACHED_PROGRAMS


def test_the_translator_shows_and_switches_the_conversion():
    @jit.not_to_static
    def plain(x):
        return x.shape[0]

    def function(x):
        return x * plain(x) if L.mean(x) > 0 else x

    translator, converted = D.ProgramTranslator(), jit.to_static(function, ROWS)
    assert "if_expression" in translator.get_code(function) == converted.code
    assert converted.concrete_program.main_program.num_blocks == 3
    assert converted(np.ones((2, 3), "float32")).numpy().max() == -1
    translator.enable(False)
    try:
        assert converted(D.to_variable(np.ones((2, 3), "float32"))).numpy().max() == 2
    finally:
        translator.enable(True)
    with pytest.warns(UserWarning, match="CINN"):
        jit.to_static(function, backend="CINN")
    with pytest.raises(ValueError, match="backend"):
        jit.to_static(function, backend="inductor")


def test_converted_code_builds_a_static_program():
    function = CONSTRUCTS[0]
    with fluid.framework._dygraph_guard(None), fluid.program_guard(program := fluid.Program()):
        output = D.dygraph_to_static_func(function)(fluid.data("x", [None, 3]))
        found = [fluid.Executor(fluid.CPUPlace()).run(program, {"x": x}, [output])[0] for x in batches()]
    for result, array in zip(found, batches()):
        np.testing.assert_allclose(result, function(D.to_variable(array)).numpy(), rtol=1e-5)


def test_save_takes_some_inputs_some_outputs_and_other_methods(tmp_path):
    class Classifier(Gate):
        @D.declarative
        def forward(self, x, label):
            scores = super().forward(x)
            return L.mean(scores - label), scores

        @D.declarative(input_spec=ROWS)
        def embed(self, x):
            return self.linear(x)

    model, x = Classifier(), next(batches())
    loss, scores = model(x, x)
    with pytest.raises(ValueError, match="need label"):
        jit.save(model, tmp_path / "model", ROWS, output_spec=[loss])
    jit.save(model, tmp_path / "model", ROWS, output_spec=[scores])
    loaded = jit.load(tmp_path / "model")
    assert len(loaded.parameters()) == 2
    np.testing.assert_allclose([loaded(x).numpy(), loaded.embed(x).numpy()], [scores.numpy()] * 2, rtol=1e-5)


def test_a_loaded_model_is_tuned_and_saved_inside_another(tmp_path):
    class Outer(D.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(self.inner(x)) if len(x) > 1 else x

    jit.save(Net(), tmp_path / "inner", ROWS)
    outer = Outer(jit.load(tmp_path / "inner"))
    before = [tensor.numpy() for tensor in outer.parameters()]
    (loss := L.mean(L.square(outer(D.to_variable(np.ones((4, 3), "float32")))))).backward()
    fluid.optimizer.SGD(0.1, parameter_list=outer.parameters()).minimize(loss)
    assert any((old != new.numpy()).any() for old, new in zip(before, outer.parameters()))
    jit.save(outer, tmp_path / "outer", ROWS)
    jit.save(jit.load(tmp_path / "outer"), tmp_path / "again")
    assert_like_eager(jit.load(tmp_path / "again"), outer)


def test_a_loaded_model_runs_op_by_op_under_mixed_precision(tmp_path, use_dialect):
    use_dialect("2.6")
    for function in (Net(), *(f for f in CONSTRUCTS if "list" in f.__name__)):
        jit.save(function, tmp_path / "model", ROWS)
        loaded = jit.load(tmp_path / "model")
        with intercepting(lambda call, proceed: proceed(call)):
            stepwise = [results_and_gradient(loaded, array) for array in batches()]
        for found, array in zip(stepwise, batches()):
            for one, other in zip(found, results_and_gradient(loaded, array)):
                np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)
    jit.save(model := Gate(), tmp_path / "model", ROWS)
    x = D.to_variable(next(batches()))
    with auto_cast(dtype="bfloat16"):
        found, wanted = jit.load(tmp_path / "model")(x), model(x)
    assert found.astype("float32").tolist() == wanted.astype("float32").tolist() != model(x).tolist()


def test_writes_in_place_take_effect(use_dialect):
    use_dialect("2.6")

    def function(x):
        y = L.zeros(x.shape, "float32")
        for index in range(len(x)):
            y[index] = x[index] * index
        y.add_(x)
        return y

    def through_a_view(x):
        y = x * 2
        y.reshape([-1])[0] = 5
        return y

    assert_like_eager(jit.to_static(function, ROWS, full_graph=True), function)
    with pytest.warns(UserWarning, match="memory another one shares"):
        assert_like_eager(jit.to_static(through_a_view, ROWS), through_a_view)


def test_a_raise_and_a_float64_constant_act_as_they_do_eagerly():
    @D.declarative
    def function(x):
        if L.mean(x) > 1:
            raise KeyError("too large")
        return x + D.to_variable(np.array([0.1]))

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert function(np.zeros(1)).numpy().tolist() == [0.1]
    with pytest.raises(KeyError):
        function(np.full(1, 2.0))


def test_dygraph_mode_starts_with_free_parameter_names(use_dialect):
    use_dialect("2.3")
    for _ in range(2):
        D.disable_dygraph()
        D.enable_dygraph()
        assert D.Linear(1, 1, param_attr="shared").weight.name == "shared"
    D.disable_dygraph()


def test_a_gradient_inside_the_code_is_differentiated():
    def function(x):
        return D.grad(L.tanh(x * x), x, create_graph=True)[0]

    assert_like_eager(jit.to_static(function, ROWS, full_graph=True), function)


def plain_python(x, words=("a", "bb", ""), *more, **options):
    log: list = []

    def note(value):
        nonlocal count
        if value:
            count += 1
            return value
        return None

    count = 0
    for word in (iterator := iter(words)):
        try:
            if not (size := len(word)):
                raise KeyError(word)
            if size > 1:
                continue
        except KeyError as error:
            log.append(error.args)
            break
        else:
            log += [note(word) or "none"]
        finally:
            log.append(sorted(locals().keys() & {"size", "error", "x", "last"}))
    else:
        return None
    while count < 5:
        match count:
            case 1 | 2 as low:
                count += low
            case _:
                break
    with contextlib.suppress(NameError):
        if count > 9:
            last = 1
        log.append(last)
    del words
    return x + count, log, list(iterator), [0 < item <= 2 and item for item in range(4)], more, options


def test_what_depends_on_no_tensor_stays_python():
    x = D.to_variable(np.zeros(1, "float32"))
    arguments = x, ["a", "bb", "c", "", "d"], 1
    found, wanted = (f(*arguments, key=2) for f in (jit.to_static(plain_python, full_graph=True), plain_python))
    assert (float(found[0]), *found[1:]) == (float(wanted[0]), *wanted[1:])


def test_a_cell_runs_over_any_number_of_steps(use_dialect):
    use_dialect("2.3")
    rnn = paddle.nn.BiRNN(paddle.nn.LSTMCell(3, 2), paddle.nn.GRUCell(3, 2))

    def function(x):
        lengths = paddle.to_tensor([x.shape[0], 1])
        return rnn(paddle.stack([x, x * 2]), sequence_length=lengths)

    assert_like_eager(jit.to_static(function, ROWS, full_graph=True), function)


def test_only_a_global_that_the_code_reads_makes_a_new_program(tmp_path):
    (path := tmp_path / "script.py").write_text("factor = scale = 2\ndef f(x):\n    return L.scale(x, factor)\n")
    function = runpy.run_path(str(path), {"L": L})["f"]
    converted, x = jit.to_static(function), np.ones(1, "float32")
    assert float(converted(x)) == 2
    first, function.__globals__["scale"] = converted.concrete_program, 3
    assert (float(converted(x)), converted.concrete_program) == (2, first)
    function.__globals__["factor"] = 3
    assert float(converted(x)) == 3
