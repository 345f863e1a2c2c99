"""Descriptions, printing, what a saved Program holds, and the ops that save and load."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle.static
import pytest
import torch
from paddle import fluid
from paddle.fluid import core

from fluid_on_torch.core.dtypes import TORCH
from fluid_on_torch.core.serialization import tensor_format
from fluid_on_torch.core.values import Ragged

COVERS = ["save", "load", "save_combine", "load_combine", "feed", "fetch"]
VarType = core.VarDesc.VarType


def test_a_program_built_from_descs_runs_and_notices_edits():
    desc = core.ProgramDesc()
    block = desc.block(0)
    block.var(b"x").set_shape([-1, 2])
    op = block.append_op()
    op.set_type("scale")
    op.set_input("X", ["x"])
    op.set_output("Out", [block.var(b"y").name()])
    op.check_attrs()
    op.infer_shape(block)
    assert (block.find_var(b"y").shape(), op.attr("scale")) == ([-1, 2], 1.0)
    program, executor = fluid.Program.parse_from_string(desc.serialize_to_string()), fluid.Executor(fluid.CPUPlace())
    for factor in (2, 3):
        program.desc.block(0).op(0)._set_attr("scale", factor)
        assert executor.run(program, {"x": np.ones((1, 2), "float32")}, ["y"])[0].tolist() == [[factor, factor]]
    assert op.attr("scale") == 1.0


def test_every_kind_of_attribute_and_variable_survives_serializing():
    desc = core.ProgramDesc()
    reader, op = desc.block(0).var(b"reader"), desc.block(0).append_op()
    reader.set_type(VarType.READER)
    reader.set_shapes([[-1, 2], [3]])
    reader.set_dtypes(["float32", "int64"])
    values = {"i": 1, "l": 2**40, "f": 0.5, "b": True, "s": "é\udcff", "is": [1], "ls": [2**40], "ss": ["a"], "e": []}
    op.set_type("anything")
    for name, value in values.items():
        op._set_attr(name, value)
    op.set_block_attr("body", desc.append_block(desc.block(0)))
    copy = core.ProgramDesc(desc.serialize_to_string())
    assert {name: copy.block(0).op(0).attr(name) for name in values} == values
    assert copy.block(0).op(0).attr("body") is copy.program.block(1)
    assert copy.block(0).var(b"reader").dtypes() == [VarType.FP32, VarType.INT64]
    assert copy.serialize_to_string() == desc.serialize_to_string()


def test_a_parsed_training_program_trains_alike(model):
    twin = fluid.Program.parse_from_string(model.main.desc.serialize_to_string())
    fluid.io.save_persistables(model.executor, "start")
    model.step()
    expected = model.state()
    fluid.io.load_persistables(model.executor, "start", twin)
    model.executor.run(twin, model.feed)
    assert model.state() == expected


def test_printing(model, capsys):
    assert " ".join(str(model.x).split()) == (
        'name: "x" type { type: LOD_TENSOR lod_tensor { tensor { data_type: FP32 dims: -1 dims: 2 } lod_level: 0 } } '
        "persistable: false need_check_feed: true"
    )
    assert "trainable: True" in model.main.to_string(True, with_details=True)
    fluid.transpiler.details.program_to_code(model.main)
    assert "{Out=['fc_0.tmp_0']} = mul(inputs={X=['x'], Y=['w']}" in capsys.readouterr().out
    assert "@GRAD" not in fluid.debugger.pprint_program_codes(model.main)
    fluid.debugger.draw_block_graphviz(model.main.global_block(), ["w$"], "graph.dot")
    assert '"w" [label="w", shape=cylinder, color=red]' in Path("graph.dot").read_text()


def test_protobuf_is_not_imported_for_descs_or_checkpoints():
    code = (
        "import sys, fluid_on_torch.io.files, fluid_on_torch.framework.descs; print('google.protobuf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_saving_a_model_leaves_the_program_alone_and_a_loaded_one_saves_again(model):
    text = str(model.main)
    assert fluid.io.save_inference_model("first", "x", model.out, model.executor) == ["save_infer_model/scale_0.tmp_0"]
    assert str(model.main) == text
    expected = model.executor.run(model.main.clone(for_test=True), model.feed, [model.out])
    with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard():
        program, _, targets = fluid.io.load_inference_model("first", model.executor)
        paddle.static.save_inference_model("second/m", model.x, targets, model.executor, program=program)
    with fluid.scope_guard(fluid.Scope()):
        program, fed, targets = paddle.static.load_inference_model("second/m", model.executor)
        assert fed == ["x"]
        np.testing.assert_array_equal(model.executor.run(program, model.feed, targets), expected)


def test_a_model_goes_through_memory(model):
    ends = model.x, model.out
    data, values = paddle.static.serialize_program(*ends), paddle.static.serialize_persistables(*ends, model.executor)
    expected = model.state()["w"]
    with fluid.scope_guard(fluid.Scope()):
        paddle.static.deserialize_persistables(paddle.static.deserialize_program(data), values, model.executor)
        assert np.array(fluid.global_scope().find_var("w").get_tensor()).tolist() == expected


def test_bad_ends_of_a_model_are_named(model):
    with pytest.raises(ValueError, match="the feed label"):
        fluid.io.save_inference_model("saved", ["x", fluid.data("label", [1]).name], model.out, model.executor)
    with pytest.raises(ValueError, match=r"target fc_0\.tmp_1 is not in the Program"):
        fluid.io.save_inference_model("saved", "x", model.out, model.executor, fluid.Program())
    with fluid.scope_guard(fluid.Scope()), pytest.raises(ValueError, match="b has no value"):
        fluid.io.save_inference_model("saved", "x", model.out, model.executor)
    assert not list(Path("saved").iterdir())


def test_a_saved_model_gets_what_paddle_requires_and_a_warning_of_what_it_lacks(model):
    block, condition = model.main.global_block(), fluid.layers.fill_constant([1], "bool", False)
    whole, result = block.create_var(name="whole"), block.create_var(name="result")
    block.append_op(type="cast", inputs={"X": model.out}, outputs={"Out": whole}, attrs={"out_dtype": 6})
    body = model.main._create_block()
    body.append_op(type="softplus", inputs={"X": whole}, outputs={"Out": result}, attrs={"beta": 2})
    model.main._rollback()
    block.append_op(type="while", inputs={"Condition": condition}, attrs={"sub_block": body})
    with pytest.warns(UserWarning, match=r"Paddle 1.8.5, which doesn't know softplus with beta=2.0$"):
        fluid.io.save_inference_model("saved", "x", result, model.executor)
    ops = {op.type: op for op in fluid.io.load_inference_model("saved", model.executor)[0].global_block().ops}
    assert ops["cast"].attr("in_dtype") == VarType.FP32
    assert (ops["while"].input("X"), ops["while"].output("Out")) == (["whole"], ["result"])
    assert ops["while"]._variable(*ops["while"].output("StepScopes")).type == VarType.STEP_SCOPES


@pytest.mark.parametrize("dtype", TORCH.values(), ids=str)
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (200, 2)], ids=str)
def test_tensor_bytes_round_trip(dtype, shape):
    tensor = (torch.rand(*shape[::-1], 2) * 3).to(dtype)[..., 0].permute(*range(len(shape))[::-1] or [[]])
    lod = ((0, 1), (0, len(tensor))) if shape else ()
    tensor_format.write(memory := io.BytesIO(), Ragged(tensor, lod))
    with tensor_format.reading(memory.getvalue()) as reader:
        result = reader.lod_tensor()
    assert (result.lod, result.data.dtype, result.data.shape) == (lod, dtype, shape)
    assert torch.equal(result.data, tensor)


def test_sparse_rows_round_trip(model):
    table = model.main.global_block().create_var(VarType.SELECTED_ROWS, "table", [9, 2], persistable=True)
    rows = fluid.global_scope().var("table").get_selected_rows()
    rows.set_rows([7, 2])
    rows.set_height(9)
    rows.get_tensor().set(model.feed["x"])
    fluid.io.save_vars(model.executor, "saved", vars=[table])
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_vars(model.executor, "saved", vars=[table])
        rows = fluid.global_scope().find_var("table").get_selected_rows()
    assert (rows.rows(), rows.height(), np.array(rows.get_tensor()).tolist()) == ([7, 2], 9, [[1, 2], [3, 5]])


def test_the_ops_share_the_functions_files(model):
    def run(op_type, inputs=(), outputs=(), **attrs):
        block = fluid.Program().global_block()
        for name in (*inputs, *outputs):
            block.create_var(name=name, persistable=True)
        block.append_op(type=op_type, inputs={"X": list(inputs)}, outputs={"Out": list(outputs)}, attrs=attrs)
        return [value.tolist() for value in model.executor.run(block.program, fetch_list=list(outputs))]

    state = model.state()
    fluid.io.save_params(model.executor, "functions", filename="both")
    run("save_combine", ["b", "w"], file_path="ops/both")
    assert Path("ops/both").read_bytes() == Path("functions/both").read_bytes()
    in_memory = {"file_path": Path("ops/both").read_bytes(), "model_from_memory": True}
    for source in ({"file_path": "ops/both"}, in_memory):
        assert run("load_combine", outputs=["p", "q"], **source) == [state["b"], state["w"]]
    run("save", ["w"], file_path="ops/w")
    assert run("load", outputs=["p"], file_path="ops/w", seek=3, shape=[1, 3]) == [state["w"][1:]]
    with pytest.raises(ValueError, match="overwrite is False"):
        run("save", ["w"], file_path="ops/w", overwrite=False)
    with fluid.program_guard(fluid.Program()):
        fluid.layers.load(out := fluid.layers.create_tensor("float16"), "ops/w", load_as_fp16=True)
        assert model.executor.run(fetch_list=[out])[0].tolist() == np.array(state["w"], "float16").tolist()
