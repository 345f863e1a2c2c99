"""Every case in cases/ against what real Paddle gave. `--family NAME` runs one file of them."""

import copy
import functools
import os
import re
from unittest import mock

import casebook
import numpy as np
import pytest
import torch

from fluid_on_torch.core import dialect
from fluid_on_torch.core.dtypes import dtype_name
from fluid_on_torch.core.values import map_tensors, tensors_in
from fluid_on_torch.framework import VarBase, default_main_program, mode
from fluid_on_torch.framework.eager.aliasing import is_alias_of
from fluid_on_torch.ops.schema import registry, shapes
from fluid_on_torch.ops.schema.dialects import in_dialect
from fluid_on_torch.runtime import executor

read_recording = functools.cache(casebook.read_recording)
run_module = executor.run_module


def pytest_generate_tests(metafunc):
    families = metafunc.config.getoption("family") or casebook.FAMILIES
    rows = [pytest.param(name, case, id=f"{name}:{case.name}") for name in families for case in casebook.cases_of(name)]
    if metafunc.function is test_matches_paddle_2_3:
        rows = [row for row in rows if is_checked_on_2_3(*row.values)]
    metafunc.parametrize(("family", "case"), rows)


def is_checked_on_2_3(family, case):
    """The cases in which Paddle 2.3.2 differs from their own release, or with ALL_ON_2_3=1 all that it can run."""
    stamp, values = read_recording(casebook.recording_path(family, "on-2.3")).get(case.name, (None, None))
    return stamp == case.stamp and bool(values or os.environ.get("ALL_ON_2_3"))


def assert_same(actual, expected, key, tolerance):
    assert actual.shape == expected.shape, key
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, err_msg=key, **tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=key)
    assert expected.dtype.kind == "U" or actual.dtype == expected.dtype, key


def channels_last(tensor):
    """As a convolution hands it out. A matrix is then a transposed one."""
    axis = int(tensor.ndim > 2)
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis) if tensor.ndim else tensor.clone()


def with_gaps(tensor):
    """As a slice of something larger, at an offset."""
    return torch.stack([torch.ones_like(tensor), tensor], -1)[..., 1]


def run_in_every_layout(case, compiled, scope, inputs):
    """Results and gradients don't depend on strides, and no kernel writes to its inputs."""
    pristine = map_tensors(torch.clone, inputs)
    results = run_module(compiled, scope, inputs)
    assert all(map(torch.equal, *([x.nan_to_num() for x in tensors_in(xs)] for xs in (inputs, pristine))))
    for layout in (channels_last, with_gaps):
        again = run_module(compiled, scope, map_tensors(layout, pristine))
        for actual, expected in zip(tensors_in(again), tensors_in(results), strict=True):
            assert_same(actual.numpy(), expected.numpy(), layout.__name__, case.tolerance)
    return results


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


def check_aliasing(case, inputs, run):
    """A kernel returns the memory of an input only if its op says so in `view_of`."""
    with mock.patch.object(dialect, "_chosen", dialect.DIALECTS["1.8"]):  # Where the engine copies nothing.
        results = list(tensors_in([value._data for value in run(inputs)]))
    for slot, values in inputs.items():
        if any(is_alias_of(x, y) for x in tensors_in([value._data for value in values]) for y in results):
            assert slot in registry.lookup(case.op).view_of, f"{case.op} returns a view of {slot}"


def check_eagerly(case, fluid, expected):
    """The eager path gives the same values, and the same LoD."""

    def tensor(array, lengths):
        value = VarBase(array)
        value.value().get_tensor().set_recursive_sequence_lengths(lengths)
        return value

    def run(inputs):
        block = default_main_program().global_block()
        outputs = {slot: [block.create_var(name=n) for n in names] for slot, names in case.output_names(fluid).items()}
        block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs=case.attrs)
        return [value for slot in case.outputs for value in outputs[slot]]

    with mode.guard(True):
        check_aliasing(
            case, {slot: [tensor(*item[1:]) for item in items] for slot, items in case.inputs().items()}, run
        )
        inputs = {slot: [tensor(*item[1:]) for item in items] for slot, items in case.inputs().items()}
        for value in run(inputs):
            assert_same(value.numpy(), expected[value.name], f"{value.name}, eagerly", case.tolerance)
            assert str(value.get_tensor().lod()) == expected[f"{value.name} lod"], f"{value.name}'s LoD, eagerly"
        if (takers := expected.get("outputs that take a LoD")) is not None:
            first = next(iter(inputs.values()))[0]
            first.get_tensor().set_recursive_sequence_lengths([[len(first)]])
            assert [bool(value.lod_level) for value in run(inputs)] == takers.tolist(), "LoD sharing, eagerly"


def test_matches_paddle(family, case, monkeypatch):
    stamp, expected = read_recording(casebook.recording_path(family, case.api)).get(case.name, (None, None))
    assert stamp == case.stamp, f"the recording is missing or stale: run tests/record.py {family} on Paddle {case.api}"
    monkeypatch.setattr(dialect, "_chosen", dialect.DIALECTS[case.api])
    fluid = casebook.load_fluid(case.api)
    is_kernel = isinstance(case, casebook.Case) and not registry.lookup(case.op).effect
    if is_kernel:
        monkeypatch.setattr(executor, "run_module", functools.partial(run_in_every_layout, case))
    actual = case.run(fluid)
    assert sorted(actual) == sorted(expected)
    for key, value in expected.items():
        assert_same(actual[key], value, key, case.tolerance)
    if is_kernel:
        check_declarations(case, fluid, expected)
        check_eagerly(case, fluid, expected)


UNLIKE_2_3 = {
    "image_classifier|cloned_after_min|inplace_abn|train-(batch|spectral)_norm": "2.3.2 declares other variables",
    "attached_sparse": "2.3.2 builds it of other ops",
    "generate_proposals-|matmul-heads|empty-no_elements|reduce_sum-(int32|no_axes)|cumsum-flat|fill_constant-long|"
    "gather-axis_zero_sums|scatter-(last|summed)|adam-tensor_betas|trace-offset|logits-weighted|arg_max-flat": (
        "The bare op has the attributes and results of another release"
    ),
    "put_along_axis-add|prroi_pool|drawn-(503|504|511)|gradient_rules|decoding-teacher": "2.3.2 has other gradients",
    "randint-|shuffle_batch-seeded|gaussian_random_batch_size_like|language_model-alias": "It draws other numbers",
    "Adam_sparse": "2.3.2 moves the rows that have no gradient by slightly other steps",
    "bits_of_priors": "The last bits differ",
    "running_measures": "2.3.2's ctr_metric_bundle gives another sum of squares",
    "layers_with_tensor_arg|functions-p.argmax|static_functions-p.sort": "2.3.2 has the shape [] where we have [1]",
}
"""Patterns of the cases in which the `2.3` dialect is known to differ from Paddle 2.3.2."""


def test_matches_paddle_2_3(family, case, use_dialect, request):
    for pattern, reason in UNLIKE_2_3.items():
        if re.search(pattern, case.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    own, on_2_3 = (read_recording(casebook.recording_path(family, api))[case.name][1] for api in (case.api, "on-2.3"))
    use_dialect("2.3")
    if isinstance(case, casebook.Case):  # A layer would choose these attributes by the dialect.
        case = copy.copy(case)
        case.attrs = {key: x for key, x in case.attrs.items() if key not in ("zero_dim", "floored")} | in_dialect(
            case.op
        )
    actual, expected = case.run(casebook.load_fluid("2.3")), on_2_3 or own
    assert sorted(actual) == sorted(expected)
    for key in expected.keys() - {"outputs that take a LoD"}:  # Every dialect shares LoD as 1.8 does.
        assert_same(actual[key], expected[key], key, case.tolerance)
