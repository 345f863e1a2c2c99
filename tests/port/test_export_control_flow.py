"""A model that was saved from converted code is exported with Python's own control flow."""

import runpy

import numpy as np
import pytest
import torch
from control_flow_constructs import and_or_not, growing_list, list_methods, rows_with_break_and_continue

import fluid_on_torch as fluid
from fluid_on_torch.dygraph import jit
from fluid_on_torch.dygraph.jit.trace import InputSpec
from fluid_on_torch.layers.utils import flatten
from fluid_on_torch.port.exporting import export


@pytest.mark.filterwarnings("ignore:there are no variables")
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (and_or_not, ["if ", "else:"]),
        (rows_with_break_and_continue, ["while ", "else:", "total = "]),
        (growing_list, ["while ", "torch.stack(", "[*"]),
        (list_methods, ["while ", "torch.cat(", "len("]),
    ],
)
def test_exported_branches_and_loops_follow_the_input(function, words, tmp_path):
    arrays = [np.random.RandomState(rows).randn(rows, 3).astype("float32") + 0.3 for rows in (1, 2, 3, 6)]
    with fluid.dygraph.guard():
        jit.save(function, tmp_path / "saved", [InputSpec([None, 3])])
        wanted = [[x.numpy() for x in flatten(function(fluid.dygraph.to_variable(array)))] for array in arrays]
    export(*fluid.io.load_inference_model(str(tmp_path), fluid.Executor(), "saved.pdmodel"), tmp_path / "out")
    source = (path := tmp_path / "out" / "model.py").read_text()
    assert all(word in source for word in words)
    assert "TensorArray" not in source
    model = runpy.run_path(str(path))["load"]()
    for array, results in zip(arrays, wanted):
        for found, result in zip(flatten(model(torch.tensor(array))), results, strict=True):
            np.testing.assert_allclose(found, result, rtol=1e-4, atol=1e-5)
