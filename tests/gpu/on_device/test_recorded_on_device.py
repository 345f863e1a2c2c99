"""Every case in cases/ on the device, against what Paddle gave on a CPU."""

import functools
from fnmatch import fnmatch
from unittest import mock

import casebook
import numpy as np
import pytest

from fluid_on_torch.core import seeding
from fluid_on_torch.core.places import CPUPlace, CUDAPlace, cpu_places
from fluid_on_torch.framework import VarBase, default_main_program, mode
from fluid_on_torch.ops.schema import registry

read_recording = functools.cache(casebook.read_recording)

ONLY_ON_A_CPU = {
    "gated:lstm*-eight_cells": "a fault of Paddle's CPU kernel, which its GPU kernel lacks",
    "v2_model:fitting-monitored": "when it stops depends on Paddle 2's stream",
    "v2_model:decoding": "the decoded length depends on Paddle 2's stream",
    "optimizers:coalesces": "a GPU's buffers have another alignment",
}
"""The cases whose recording no GPU gives, each with the reason."""


def pytest_generate_tests(metafunc):
    families = metafunc.config.getoption("family") or casebook.FAMILIES
    rows = [
        pytest.param(name, case, id=f"{name}:{case.name}")
        for name in families
        for case in casebook.cases_of(name)
        if not any(fnmatch(f"{name}:{case.name}", pattern) for pattern in ONLY_ON_A_CPU)
    ]
    metafunc.parametrize(("family", "case"), rows)


def assert_same(actual, expected, key, tolerance):
    assert actual.shape == expected.shape, key
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, err_msg=key, **tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=key)


def run_eagerly_from_the_host(case, fluid):
    """All the operands but the first start on the host, and so does that one if the op declares it a host slot."""
    inputs, stays = {}, registry.lookup(case.op).host_slots
    place = CUDAPlace(0)
    for slot, items in case.inputs().items():
        for _, array, lengths in items:
            value = VarBase(array, CPUPlace() if slot in stays else place)
            value.get_tensor().set_recursive_sequence_lengths(lengths)
            inputs.setdefault(slot, []).append(value)
            place = place if slot in stays else CPUPlace()
    block = default_main_program().global_block()
    outputs = {slot: [block.create_var(name=n) for n in names] for slot, names in case.output_names(fluid).items()}
    block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs=case.attrs)
    return {value.name: value.numpy() for slot in case.outputs for value in outputs[slot]}


def test_matches_paddle(family, case, monkeypatch, use_dialect):
    _, expected = read_recording(casebook.recording_path(family, case.api))[case.name]
    use_dialect(case.api)
    fluid = casebook.load_fluid(case.api)
    monkeypatch.setattr(fluid, "CPUPlace", lambda: CUDAPlace(0))
    monkeypatch.setattr(fluid, "cpu_places", lambda count=None: [CUDAPlace(0)] * len(cpu_places(count)))
    monkeypatch.setattr(seeding, "stream", asked := mock.Mock(wraps=seeding.stream))
    monkeypatch.setattr(case, "probe_lod", False, raising=False)
    with mode.guard(False, CUDAPlace(0), shared=True):
        results = case.run(fluid)
    if seeding.default_generator.stream and any(not call.args[0] for call in asked.call_args_list):
        # Paddle 2's stream is replayed on the CPU only, so here the draws were torch's.
        assert all(value.shape == expected[key].shape for key, value in results.items())
        return
    for key, value in results.items():
        assert_same(value, expected[key], key, case.tolerance)
    if isinstance(case, casebook.Case) and not registry.lookup(case.op).effect:
        with mode.guard(True, CUDAPlace(0)):
            for key, value in run_eagerly_from_the_host(case, fluid).items():
                assert_same(value, expected[key], f"{key}, eagerly", case.tolerance)
