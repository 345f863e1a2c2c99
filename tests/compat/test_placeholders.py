"""What Paddle has and no row gives: other names of implemented objects, and placeholders."""

import abc
import functools
import importlib
import os
import pickle

import pytest

import fluid_on_torch
from fluid_on_torch.compat.importer import placeholders
from fluid_on_torch.compat.importer.facade import facade
from fluid_on_torch.compat.importer.releases import Release
from fluid_on_torch.compat.importer.table import table

fluid = facade("paddle.fluid")


@pytest.fixture(autouse=True)
def installed():
    fluid_on_torch.install()


def test_every_module_and_name_of_the_release_resolves():
    release = Release("1.8", table().canonical)
    for path in release.modules:
        module = importlib.import_module(path)
        for name, description in release.names(path).items():
            assert description[0] == "m" or hasattr(module, name), f"{path}.{name}"


def test_a_function_raises_with_its_name_and_the_line():
    from paddle.fluid.trainer_factory import TrainerFactory

    wrapped = functools.wraps(fluid.core.init_gflags)(lambda: fluid.core.init_gflags([]))
    with pytest.raises(NotImplementedError, match=r"(?s)core\.init_gflags is not supported.*test_placeholders\.py"):
        wrapped()
    assert pickle.loads(pickle.dumps(TrainerFactory)) is TrainerFactory


def test_a_class_can_be_subclassed_but_not_built():
    from paddle.fluid.device_worker import DeviceWorker

    class Mine(DeviceWorker, abc.ABC):
        pass

    assert placeholders.is_placeholder(DeviceWorker) and not placeholders.is_placeholder(Mine)
    assert issubclass(Mine, DeviceWorker) and not isinstance(3, DeviceWorker)
    with pytest.raises(NotImplementedError, match="DeviceWorker is not supported"):
        Mine()


def test_our_classes_are_instances_of_their_missing_ancestors():
    ancestor = placeholders.class_placeholder("paddle.Number", lambda: (int,))
    assert isinstance(3, ancestor) and not isinstance("3", ancestor)
    assert not isinstance(3, type("Mine", (ancestor,), {}))


@pytest.mark.parametrize(
    "use", ["not v", "v == 1", "1 in v", "v in {1}", "'a' + v", "f'{v}'", "v.x()", "isinstance(1, v)"]
)
def test_a_value_gives_no_answer(use):
    with pytest.raises(NotImplementedError, match=r"paddle\.thing.* is not supported"):
        eval(use, {"v": placeholders.ValuePlaceholder("paddle.thing")})


def test_another_name_of_an_implemented_object_is_that_object():
    from paddle.fluid.framework import os as imported_os
    from paddle.fluid.transpiler.collective import Program

    assert Program is fluid.Program and imported_os is os
    assert fluid.framework.CONTROL_DEP_VAR_PREFIX == "__control_var"


def test_probes_find_no_placeholder_of_another_release():
    assert not hasattr(fluid.core, "IpuBackend") and not hasattr(fluid.core, "CostModel")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("paddle.distributed.auto_parallel.planner")


def test_placeholders_come_with_a_star_but_are_not_listed():
    names = {}
    exec("from paddle.fluid.trainer_desc import *", names)
    assert placeholders.is_placeholder(names["MultiTrainer"])
    assert "MultiTrainer" not in dir(fluid.trainer_desc) and "MultiTrainer" not in vars(fluid.trainer_desc)
