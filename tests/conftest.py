"""Every test starts with empty Programs, names and Scope, and with `import paddle` leading here."""

import importlib

import pytest
import torch

import fluid_on_torch
from fluid_on_torch.core import departures, dialect, seeding
from fluid_on_torch.core.scope import Scope, scope_guard
from fluid_on_torch.framework import Program, mode, program_guard, unique_name

fluid_on_torch.install()
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--family", action="append", help="only the recorded cases of this file in cases/")


@pytest.fixture
def use_dialect(monkeypatch):
    """A function that makes the test run in a dialect."""
    return lambda api: monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[api])


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setattr(seeding, "default_generator", seeding.Generator())
    torch.manual_seed(0)
    departures.met.clear()
    vars(importlib.import_module("paddle")).pop("complex", None)  # A package in 1.8, and a function in later dialects.
    with mode.guard(False, shared=True), program_guard(Program(), Program()), unique_name.guard(), scope_guard(Scope()):
        yield
