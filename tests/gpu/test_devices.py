"""Which device a process takes, and how it is set up. `torch.cuda` is replaced, so none of this needs a GPU."""

import os
import subprocess
import sys
from unittest import mock

import paddle
import paddle.fluid as fluid
import pytest
import torch

from fluid_on_torch.compare import recorder
from fluid_on_torch.compat.process.settings import as_environment
from fluid_on_torch.core import flags, numerics, places, transfers
from fluid_on_torch.core.comm import process_group
from fluid_on_torch.framework import mode

LAUNCHERS = ("FLAGS_selected_gpus", "LOCAL_RANK")


@pytest.fixture
def current(monkeypatch):
    """Four GPUs. The list holds those that were made current."""
    for name in (*LAUNCHERS, places.GPU_AS_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", (chosen := []).append)
    return chosen


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("variable", LAUNCHERS)
def test_each_of_four_ranks_takes_its_own_gpu(variable, rank, current, monkeypatch):
    monkeypatch.setenv(variable, str(rank))
    monkeypatch.setattr(process_group, "world", lambda: None)
    own = torch.device("cuda", rank)
    assert fluid.Executor()._device == fluid.ParallelExecutor(use_cuda=True)._exe._device == own
    assert fluid.cuda_places() == [paddle.set_device("gpu")] == [fluid.CUDAPlace(rank)]
    assert mode.device == own and set(current) == {own}
    paddle.set_device("gpu:0")
    assert paddle.distributed.init_parallel_env().dev_id == rank
    assert mode.device == current[-1] == own


def test_a_rank_that_sees_only_its_own_gpu_calls_it_zero(current, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert fluid.Executor()._device == torch.device("cuda", 0)


def test_a_stand_in_with_several_devices_has_as_many_places(current, monkeypatch):
    monkeypatch.setenv(places.GPU_AS_VARIABLE, "cuda")
    assert [places.device_of(place).index for place in fluid.cuda_places()] == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="has 4 GPU"):
        places.device_of("gpu:4")


def test_a_bad_selection_is_named(current, monkeypatch):
    monkeypatch.setenv("FLAGS_selected_gpus", "gpu0")
    with pytest.raises(ValueError, match="FLAGS_selected_gpus"):
        fluid.Executor()


def test_the_stand_in_is_any_device_that_torch_knows():
    assert as_environment(gpu_as="hpu:1") == {places.GPU_AS_VARIABLE: "hpu:1"}
    with pytest.raises(ValueError, match="one that torch knows, got 'abacus'"):
        as_environment(gpu_as="abacus")


def test_an_upload_to_cuda_goes_from_a_pinned_copy_and_does_not_block(monkeypatch):
    staging = mock.Mock()
    monkeypatch.setattr(torch, "empty_like", allocate := mock.Mock(return_value=staging))
    batch, device = torch.ones(4, 4), torch.device("cuda", 1)
    transfers.to_device(batch, device)
    assert allocate.call_args.kwargs == {"pin_memory": True} and staging.copy_.call_args.args[0] is batch
    staging.copy_.return_value.to.assert_called_once_with(device, non_blocking=True)


@pytest.mark.parametrize(("api", "override", "allowed"), [("1.8", "", False), ("2.3", "", True), ("2.6", "0", False)])
def test_tf32_follows_the_dialect_unless_it_is_overridden(api, override, allowed, use_dialect, monkeypatch):
    use_dialect(api)
    monkeypatch.setenv(numerics.TF32_VARIABLE, override)
    numerics._allow_tf32(not allowed)
    numerics.configure()
    chosen = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    numerics._allow_tf32(False)
    assert chosen == (allowed, allowed)


@pytest.mark.parametrize("python", [None, sys.executable])
def test_recording_turns_tf32_off_on_both_sides(python):
    assert recorder._interpreter(python, 1, None, None)[1][numerics.TF32_VARIABLE] == "0"


def test_the_cudnn_flags_reach_torch():
    with mock.patch.dict(flags.FLAGS), torch.backends.cudnn.flags(enabled=True):
        fluid.set_flags({"FLAGS_cudnn_exhaustive_search": True})
        assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic
        fluid.set_flags({"FLAGS_cudnn_deterministic": True})
        assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark


WITHOUT_POSIX = """
import importlib, os, pkgutil, signal, sys
import multiprocessing.connection, subprocess, sysconfig, torch, fluid_on_torch

sysconfig.get_config_vars()
for name in "SIGPIPE SIGKILL SIGHUP SIGCHLD SIGALRM SIGUSR1 SIGQUIT".split():
    delattr(signal, name)
for name in "fork register_at_fork killpg setsid pread getuid sched_getaffinity O_DIRECTORY O_NOFOLLOW".split():
    vars(os).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios"]))
sys.platform = "win32"
for module in pkgutil.walk_packages(fluid_on_torch.__path__, "fluid_on_torch."):
    if not module.name.endswith(("__main__", "sitecustomize", "pytest_plugin")):
        importlib.import_module(module.name)
fluid_on_torch.install()
import paddle

list(paddle.reader.multiprocess_reader([lambda: iter([1])])())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it takes away what a POSIX system has")
def test_without_posix_everything_imports_and_forking_says_so():
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], capture_output=True, text=True)
    assert "a reader in another process needs fork" in done.stderr.splitlines()[-1], done.stderr
