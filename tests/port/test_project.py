"""`port`, from a script to a project whose own test passes, and fails when the recipe is changed."""

import contextlib
import json
import runpy
import sys
from pathlib import Path

import paddle
import pytest
import torch
from paddle import fluid
from safetensors.torch import load_file

from fluid_on_torch import cli
from fluid_on_torch.core.errors import UnsupportedError
from fluid_on_torch.port.exporting.outline import Outline
from fluid_on_torch.port.project import verifying, watch_eager, watch_static, writing

SCRIPTS = Path(__file__).parent / "scripts"
layers, optimizers = fluid.layers, fluid.optimizer


class Done(BaseException):
    pass


def ported(folder, train, steps=3):
    """What the command does, in this process."""

    def finish(capture):
        for watcher in reversed(watchers):
            watcher.stop()
        raise Done(writing.write_project(capture(), folder, ["train.py"]))

    outline = Outline()
    watchers = [module.Watcher(outline, steps, finish) for module in (watch_static, watch_eager)]
    try:
        with pytest.raises(Done) as done:
            train()
    finally:
        for watcher in reversed(watchers):
            watcher.stop()
    return done.value.args[0]


@contextlib.contextmanager
def project(folder):
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
    try:
        yield runpy.run_path(str(folder / "test_port.py"))
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = before
        for name in ("model", "training", "helpers"):
            sys.modules.pop(name, None)


def failures(folder):
    failed = []
    with project(folder) as tests:
        for name in (name for name in tests if name.startswith("test_")):
            try:
                tests[name]()
            except AssertionError:
                failed.append(name)
    return failed


@pytest.mark.parametrize(("script", "checkpoint"), [("encoder.py", "step_5"), ("recurrent.py", "step_5.pdparams")])
def test_a_script_is_ported_and_resumes_from_a_later_checkpoint(script, checkpoint, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "ported"
    assert cli.main(["port", "-o", "ported", "--json", "--steps", "7", str(SCRIPTS / script)]) == 0
    report = json.loads(capfd.readouterr().out)
    assert "for step in range" in report["left"][0] and not failures(folder)
    assert not any("fluid_on_torch" in file.read_text() for file in folder.glob("*.py"))
    model = (folder / "model.py").read_text()
    expected = ["nn.ModuleList(EncoderLayer() for _ in range(3))", "F.scaled_dot_product_attention", "trunc_normal_"]
    expected = expected if script == "encoder.py" else ["class Tagger", "self.cell = Cell()", "for step in range(4)"]
    assert all(text in model for text in expected), model

    assert cli.main(["convert", "--like", "ported", checkpoint, "later.safetensors"]) == 0
    with project(folder) as tests:
        resume = tests["training"].resume
        monkeypatch.setattr(tests["training"], "resume", lambda: resume("later.safetensors"))
        recorded = load_file(folder / "recorded.safetensors")
        later = {f"{int(key[0]) - 5}{key[1:]}": value for key, value in recorded.items() if key[0] in "67"}
        losses = [loss for loss, *_ in tests["replay"](tests["training"], later, 2)]
        assert losses == pytest.approx(tests["LOSSES"][5:], rel=1e-4)

    source = (folder / "training.py").read_text()
    (folder / "training.py").write_text(source.replace("LEARNING_RATE = ", "LEARNING_RATE = 1.05 * "))
    assert len(failures(folder)) == 3
    assert cli.main(["port", "-o", "ported", str(SCRIPTS / script)]) == 2 and "--force" in capfd.readouterr().err


def static_training(make_optimizer, is_sparse=False):
    ids, y = fluid.data("ids", [None, 1], "int64"), fluid.data("y", [None, 1])
    x = layers.fc(layers.embedding(ids, [9, 4], is_sparse), 4, act="tanh", bias_attr=fluid.ParamAttr(learning_rate=2.0))
    loss = layers.mean(layers.square_error_cost(layers.fc(x, 1, param_attr=fluid.ParamAttr(trainable=False)), y))
    make_optimizer().minimize(loss)
    executor, generator = fluid.Executor(fluid.CPUPlace()), torch.Generator().manual_seed(0)
    executor.run(fluid.default_startup_program())
    while True:
        words = torch.randint(9, (4, 1), generator=generator)
        executor.run(feed={"ids": words.numpy(), "y": words.float().numpy()})


RECIPES = {
    "sgd": lambda: optimizers.SGD(layers.noam_decay(16, 2), regularization=fluid.regularizer.L1Decay(0.1)),
    "nesterov": lambda: optimizers.Momentum(layers.cosine_decay(0.1, 2, 5), 0.8, use_nesterov=True),
    "adam": lambda: optimizers.Adam(0.1, epsilon=0.01, grad_clip=fluid.clip.GradientClipByNorm(0.1)),
    "lazy": lambda: optimizers.Adam(layers.linear_lr_warmup(0.1, 2, 0.01, 0.1), lazy_mode=True),
    "adagrad": lambda: optimizers.Adagrad(layers.natural_exp_decay(0.1, 2, 0.5, True), initial_accumulator_value=0.1),
    "decayed": lambda: optimizers.DecayedAdagrad(layers.inverse_time_decay(0.1, 2, 0.5)),
    "adadelta": lambda: optimizers.Adadelta(1.0, grad_clip=fluid.clip.GradientClipByValue(0.2, -0.1)),
    "rmsprop": lambda: optimizers.RMSProp(layers.exponential_decay(0.1, 2, 0.5), momentum=0.5, centered=True),
    "adamax": lambda: optimizers.Adamax(layers.polynomial_decay(0.1, 2, cycle=True)),
    "lamb": lambda: optimizers.Lamb(layers.piecewise_decay([2], [0.1, 0.01])),
    "lars": lambda: optimizers.LarsMomentum(0.1, 0.9),
    "ftrl": lambda: optimizers.Ftrl(0.1, l1=0.01, l2=0.1),
}


@pytest.mark.parametrize("name", RECIPES)
def test_each_optimizer_and_schedule_trains_as_the_script_does(name, tmp_path):
    report = ported(tmp_path, lambda: static_training(RECIPES[name], name in ("adam", "lazy")), steps=4)
    assert (report["faults"], report["steps"]) == ([], 4) and not failures(tmp_path)
    assert not any(item.startswith("The schedule") for item in report["left"])
    assert ("torch.optim." in report["ported"][1]) == (name in ("sgd", "nesterov", "adam", "adagrad"))


def scheduled_training(schedule, make_model=lambda: paddle.nn.Linear(2, 2), shape=(3, 2)):
    with fluid.dygraph.guard():
        model, generator = make_model(), torch.Generator().manual_seed(0)
        optimizer = paddle.optimizer.SGD(schedule, parameters=model.parameters())
        while True:
            paddle.mean(
                paddle.tanh(model(paddle.to_tensor(torch.randn(shape, generator=generator).numpy())))
            ).backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()


SCHEDULES = {
    "cosine": lambda lr: lr.CosineAnnealingDecay(0.1, 7, eta_min=0.01),
    "warm cosine": lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 7), 2, 0.01, 0.1),
    "polynomial": lambda lr: lr.PolynomialDecay(0.1, 9, power=0.9),
    "piecewise": lambda lr: lr.PiecewiseDecay([2, 11], [0.1, 0.05, 0.01]),
    "warm-up as a table": lambda lr: lr.PiecewiseDecay(
        [*range(1, 301), 900], [*(0.01 + 0.0003 * step for step in range(301)), 0.01]
    ),
    "multi-step": lambda lr: lr.MultiStepDecay(0.1, [2, 11]),
    "step": lambda lr: lr.StepDecay(0.1, 2, 0.5),
    "noam": lambda lr: lr.NoamDecay(16, 5),
    "lambda": lambda lr: lr.LambdaDecay(0.1, lambda epoch: 0.9**epoch),
    "one cycle": lambda lr: lr.OneCycleLR(0.1, 30),
    "cyclic": lambda lr: lr.CyclicLR(0.01, 0.1, 4),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_object_gives_the_rates_that_stepping_it_gives(name, tmp_path, use_dialect):
    use_dialect("2.3")
    report = ported(tmp_path, lambda: scheduled_training(SCHEDULES[name](paddle.optimizer.lr)))
    assert report["faults"] == []
    schedule = SCHEDULES[name](paddle.optimizer.lr)
    with project(tmp_path) as names:
        training = names["training"]
        for step in range(25):
            assert training.LEARNING_RATE * training.schedule(step) == pytest.approx(schedule(), abs=1e-7), step
            schedule.step()


def test_a_schedule_that_builds_on_its_last_rate_is_left_to_the_user(tmp_path, use_dialect):
    class HalvesLate(paddle.optimizer.lr.CosineAnnealingDecay):
        def get_lr(self):
            return self.last_lr / 2 if self.last_epoch > 5 else self.base_lr

    use_dialect("2.3")
    report = ported(tmp_path, lambda: scheduled_training(HalvesLate(0.1, 7)))
    assert any(item.startswith("The schedule: HalvesLate is no formula") for item in report["left"])


def test_a_running_mean_that_moves_only_by_rounding_is_not_compared(tmp_path, use_dialect):
    def make_model():
        return paddle.nn.Sequential(
            paddle.nn.BatchNorm2D(4), paddle.nn.Conv2D(4, 4, 1, bias_attr=False), paddle.nn.BatchNorm2D(4)
        )

    use_dialect("2.3")
    schedule = paddle.optimizer.lr.StepDecay(0.1, 2)
    assert ported(tmp_path, lambda: scheduled_training(schedule, make_model, (8, 4, 5, 5)))["faults"] == []
    first = json.loads((tmp_path / "recorded.json").read_text())["changes"][0]
    assert sum(key.endswith("running_mean") for key in first) == 1


def test_an_update_that_rounds_away_is_not_compared(tmp_path, use_dialect):
    use_dialect("2.3")
    assert ported(tmp_path, lambda: scheduled_training(paddle.optimizer.lr.StepDecay(1e-12, 2)))["faults"] == []
    assert "linear.weight" not in json.loads((tmp_path / "recorded.json").read_text())["changes"][0]


def test_a_weight_that_only_the_port_moves_is_a_fault(tmp_path, use_dialect, monkeypatch):
    compared = verifying._compared
    monkeypatch.setattr(verifying, "_compared", lambda *arguments: compared(*arguments) | {"linear.weight": 0.0})
    use_dialect("2.3")
    (fault,) = ported(tmp_path, lambda: scheduled_training(paddle.optimizer.lr.StepDecay(0.1, 2)))["faults"]
    assert "linear.weight has moved by" in fault


def dygraph_training(forward, between=lambda layer: None):
    with fluid.dygraph.guard():
        layer = fluid.dygraph.Linear(2, 2)
        optimizer = optimizers.SGD(0.1, parameter_list=layer.parameters())
        for step in range(1, 9):
            loss = layers.mean(forward(layer, fluid.dygraph.to_variable(torch.ones(3, 2).numpy()), step))
            loss.backward()
            optimizer.minimize(loss)
            between(layer)


def test_code_that_changes_with_the_batch_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)changes the attribute scale.*step"):
        ported(tmp_path, lambda: dygraph_training(lambda layer, x, step: layer(x) * float(step + 1)))
    assert not list(tmp_path.iterdir())


def test_a_change_between_steps_is_reported(tmp_path):
    def halve(layer):
        layer.bias.set_value(layer.bias.numpy() / 2)

    report = ported(tmp_path, lambda: dygraph_training(lambda layer, x, _: layer(x), halve))
    assert report["steps"] == 1 and any("other than this optimizer changed" in item for item in report["left"])


def test_a_version_1_map_of_names_still_converts(tmp_path):
    frozen = Path(__file__).parent / "project_version_1"
    torch.save(
        {"fc_0.w_0": torch.arange(6.0).reshape(2, 3), "fc_0.w_0_velocity_0": torch.ones(2, 3)}, tmp_path / "in.pt"
    )
    assert cli.main(["convert", "--like", str(frozen), str(tmp_path / "in.pt"), str(tmp_path / "out.safetensors")]) == 0
    stored = load_file(tmp_path / "out.safetensors")
    assert torch.equal(stored["model/fc_0.weight"], torch.arange(6.0).reshape(2, 3).T)
    assert stored["optimizer/fc_0.weight/momentum_buffer"].shape == (3, 2)
