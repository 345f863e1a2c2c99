"""Every case in cases/ against what real Paddle gave. `pytest tests/test_recorded.py --family NAME` runs one file."""

import functools

import casebook
import numpy as np
import pytest

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import dtype_name
from fluid_on_torch.framework import VarBase, default_main_program, mode
from fluid_on_torch.ops import registry, shapes

read_recording = functools.cache(casebook.read_recording)


def pytest_generate_tests(metafunc):
    families = metafunc.config.getoption("family") or casebook.FAMILIES
    rows = [pytest.param(name, case, id=f"{name}:{case.name}") for name in families for case in casebook.cases_of(name)]
    metafunc.parametrize(("family", "case"), rows)


def assert_same(actual, expected, key, tolerance):
    assert actual.shape == expected.shape, key
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, err_msg=key, **tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=key)
    assert expected.dtype.kind == "U" or actual.dtype == expected.dtype, key


def check_declarations(case, fluid, expected):
    """The shape rule holds against the kernel, also when the first input's batch size is unknown."""
    block, _, outputs = case.build(fluid, case.inputs())
    for unknown_batch in (False, True):
        if unknown_batch and case.slots:
            first = block.var(next(iter(case.slots)) + "0")
            first.shape = (-1, *first.shape[1:])[: first.ndim]
            block.ops[0]._infer()
        for variable in outputs:
            value = expected[variable.name]
            if variable._shape is not None and value.size:
                assert shapes.agree(variable.shape, value.shape), f"{variable.name} is declared as {variable.shape}"
                assert dtype_name(variable.dtype) == value.dtype.name, f"{variable.name} is declared {variable.dtype}"


def check_eagerly(case, fluid, expected):
    def tensor(array, lengths):
        value = VarBase(array)
        value.value().get_tensor().set_recursive_sequence_lengths(lengths)
        return value

    with mode.guard(True):
        block = default_main_program().global_block()
        inputs = {slot: [tensor(*item[1:]) for item in items] for slot, items in case.inputs().items()}
        outputs = {slot: [block.create_var(name=n) for n in names] for slot, names in case.output_names(fluid).items()}
        block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs=case.attrs)
        for value in (value for slot in case.outputs for value in outputs[slot]):
            assert_same(value.numpy(), expected[value.name], f"{value.name}, eagerly", case.tolerance)


def test_matches_paddle(family, case, monkeypatch):
    stamp, expected = read_recording(casebook.recording_path(family, case.api)).get(case.name, (None, None))
    assert stamp == case.stamp, f"the recording is missing or stale: run tests/record.py {family} on Paddle {case.api}"
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[case.api])
    fluid = casebook.load_fluid(case.api)
    actual = case.run(fluid)
    assert sorted(actual) == sorted(expected)
    for key, value in expected.items():
        assert_same(actual[key], value, key, case.tolerance)
    if isinstance(case, casebook.Case) and not registry.lookup(case.op).effect:
        check_declarations(case, fluid, expected)
        check_eagerly(case, fluid, expected)
