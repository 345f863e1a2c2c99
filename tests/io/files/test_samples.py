"""Files that real Paddle wrote give its outputs here, and ours have its bytes."""

import json
import pickletools
from pathlib import Path

import numpy as np
import paddle.static
import pytest
from files import exchange, op_table
from paddle import fluid

from fluid_on_torch.io import pickles


@pytest.mark.parametrize("name", exchange.MODELS)
def test_every_format_of_paddle_1_8_loads(samples, name):
    assert exchange.read(fluid, name, samples / "paddle_1_8" / name) == 12


@pytest.mark.parametrize(("layout", "filename"), [("separate", None), ("combined", "values")])
def test_saved_values_have_paddles_bytes(samples, layout, filename):
    theirs, run = samples / "paddle_1_8" / "dense" / f"persistables_{layout}", exchange.Run(fluid, "dense")
    fluid.io.load_persistables(run.executor, theirs, run.main, filename)
    fluid.io.save_persistables(run.executor, "ours", run.main, filename)

    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert contents(Path("ours")) == contents(theirs)


def test_a_saved_model_has_paddles_ops_names_and_attribute_types(samples):
    run = exchange.Run(fluid, "dense")
    fluid.io.save_inference_model("ours", sorted(run.feed), run.outputs, run.executor, run.main)
    ours, theirs = (
        fluid.proto.framework_pb2.ProgramDesc.FromString((folder / "__model__").read_bytes())
        for folder in (Path("ours"), samples / "paddle_1_8" / "dense" / "model_separate")
    )
    assert ours.version == theirs.version
    assert [op.type for op in ours.blocks[0].ops] == [op.type for op in theirs.blocks[0].ops]
    for mine, other in zip(ours.blocks[0].ops, theirs.blocks[0].ops):
        assert {(a.name, a.type) for a in mine.attrs} <= {(a.name, a.type) for a in other.attrs}, mine.type
        assert {slot.parameter for slot in mine.outputs} <= {slot.parameter for slot in other.outputs}, mine.type


@pytest.mark.parametrize("name", ["net", "attributes"])
def test_models_of_paddle_2_6_run(samples, name):
    expected, executor = json.loads((samples / "paddle_2_6" / "expected.json").read_text()), fluid.Executor()
    program, (fed,), targets = paddle.static.load_inference_model(samples / "paddle_2_6" / name, executor)
    results = executor.run(program, {fed: np.array(expected["x"], "float32")}, targets)
    assert [result.shape for result in results] == [np.shape(value) for value in expected[name]]
    for result, value in zip(results, expected[name]):
        np.testing.assert_allclose(result, value, 1e-5, 1e-6)


def test_pickles_of_paddle_2_6_load(samples):
    folder = samples / "paddle_2_6"
    expected = json.loads((folder / "expected.json").read_text())["weight"]
    assert pickles.read(folder / "net.pdparams")["linear.weight"].tolist() == expected
    (_, values), settings = pickles.read(folder / "nested.pdopt")
    assert (values.tolist(), settings) == ([1, 2], {"rate": 0.5})


def test_a_python_2_pickle_loads():
    """Python 2 stores the name, which is UTF-8 here, and the array's data, which is not, as the same type."""
    Path("old.pdparams").write_bytes(
        b"\x80\x02}U\x03w\xc3\xa9cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x08\x00\x00\x80\x3f\x00\x00\x20\xc0tbs."
    )
    assert {name: value.tolist() for name, value in fluid.load_program_state("old").items()} == {"wé": [1, -2.5]}


def test_our_pickles_name_only_what_numpy_1_has():
    pickles.write({"w": np.ones(2), "step": np.int64(3)}, "new.pdparams")
    codes = list(pickletools.genops(Path("new.pdparams").read_bytes()))
    assert max(code.proto for code, _, _ in codes) == 2
    modules = {argument.split()[0] for code, argument, _ in codes if code.name == "GLOBAL"}
    assert modules == {"numpy", "numpy.core.multiarray", "_codecs"}


def test_the_table_of_ops_is_the_recorded_one():
    assert op_table.TABLE.read_text(encoding="utf-8") == op_table.table_text()
