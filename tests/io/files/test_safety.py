"""Bad files are refused by name and change nothing; a failed save leaves the earlier one whole."""

import contextlib
import errno
import os
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import paddle.static
import pytest
from paddle import fluid

from fluid_on_torch.core.errors import EnforceNotMet, FileError
from fluid_on_torch.core.serialization import atomic
from fluid_on_torch.io import pickles

FORMATS = {
    "separate": (
        lambda m: fluid.io.save_persistables(m.executor, "saved", m.main),
        lambda m: fluid.io.load_persistables(m.executor, "saved", m.main),
        "saved/w",
    ),
    "combined": (
        lambda m: fluid.io.save_persistables(m.executor, "saved", m.main, "all"),
        lambda m: fluid.io.load_persistables(m.executor, "saved", m.main, "all"),
        "saved/all",
    ),
    "pickled": (lambda m: fluid.save(m.main, "saved/m"), lambda m: fluid.load(m.main, "saved/m"), "saved/m.pdopt"),
    "model": (
        lambda m: fluid.io.save_inference_model("saved", "x", m.out, m.executor),
        lambda m: fluid.io.load_inference_model("saved", m.executor),
        "saved/w",
    ),
}
each_format = pytest.mark.parametrize(("save", "load", "file"), FORMATS.values(), ids=FORMATS)


def saved_files():
    return {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}


@each_format
def test_a_file_cut_anywhere_is_refused(model, save, load, file):
    save(model)
    model.step()
    before, whole = model.state(), Path(file).read_bytes()
    for length in range(len(whole)):
        Path(file).write_bytes(whole[:length])
        with pytest.raises(FileError, match=file):
            load(model)
    assert model.state() == before


@pytest.mark.parametrize("name", ["__model__", "w", "m.pdparams"])
def test_random_damage_is_refused_by_name_or_goes_unnoticed(model, name):
    save, load, _ = FORMATS["pickled" if name.endswith("pdparams") else "model"]
    save(model)
    path, generator, refused = Path("saved", name), random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(300):
        damaged, before = bytearray(whole), model.state()
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            load(model)
        except (EnforceNotMet, AssertionError) as error:
            refused += 1
            assert "saved/" in str(error) or "inside the folder" in str(error)
            assert str(model.state()) == str(before)
    assert refused > 50


def test_a_huge_claimed_size_allocates_nothing(model):
    fluid.io.save_params(model.executor, "saved")
    description = b"\x08\x05\x10" + b"\x80" * 6 + b"\x01"
    Path("saved/w").write_bytes(struct.pack("<IQIi", 0, 0, 0, len(description)) + description)
    with pytest.raises(FileError, match=f"saved/w.*{4 * 2**42} more bytes"):
        fluid.io.load_params(model.executor, "saved")
    Path("big.pdparams").write_bytes(b"\x80\x04\x8e" + struct.pack("<Q", 2**45))
    with pytest.raises(FileError, match=r"big\.pdparams: it is cut short"):
        pickles.read("big.pdparams")


def test_files_that_do_not_fit_the_program_are_refused(model):
    fluid.io.save_persistables(model.executor, "saved", filename="all")
    with pytest.raises(FileError, match="saved/all"):
        fluid.io.load_params(model.executor, "saved", filename="all")
    fluid.io.save_inference_model("saved", "x", model.out, model.executor)
    Path("saved/w").write_bytes(Path("saved/b").read_bytes())
    for load in (lambda: fluid.io.load_params(model.executor, "saved"), lambda: FORMATS["model"][1](model)):
        with pytest.raises(RuntimeError, match=r"saved/w: w is float32 \[3\] there, and float32 \[2, 3\]"):
            load()
    pickles.write({"w": np.zeros((2, 3), "int32"), "b": np.zeros(3, "float32")}, "m.pdparams")
    with pytest.raises(FileError, match="w is int32"):
        fluid.load(model.main.clone(for_test=True), "m")


def test_state_is_set_whole_or_not_at_all(model):
    before = model.state()
    with pytest.raises(AssertionError, match=r"b is float32 \[4\]"):
        fluid.set_program_state(model.main, {"w": np.ones((2, 3), "float32"), "b": np.ones(4, "float32")})
    assert model.state() == before
    with pytest.warns(UserWarning, match="stray"):
        fluid.set_program_state(model.main, {"b": np.ones(3, "float32"), "stray": np.ones(1)})
    assert model.state() == before | {"b": [1, 1, 1]}


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "payload",
    [
        Calls(os.mkdir, ("ran",)),
        Calls(eval, ("__import__('os').mkdir('ran')",)),
        Calls(np.ndarray, ((2**40,),)),
        np.array([None, 1]),
    ],
)
def test_a_pickle_runs_no_code(payload):
    Path("bad.pdparams").write_bytes(pickle.dumps({"w": payload}, 2))
    with pytest.raises(FileError, match=r"bad\.pdparams"):
        fluid.load_program_state("bad")
    assert not Path("ran").exists()


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_of_any_layout_survive_every_protocol(protocol):
    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(3, dtype=">i4"),
        np.zeros((0, 2)),
        np.float16(2),
        np.array(True),
    ]
    Path("arrays").write_bytes(pickle.dumps(arrays, protocol))
    assert [(a.tolist(), a.dtype.name) for a in pickles.read("arrays")] == [(a.tolist(), a.dtype.name) for a in arrays]


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "ABSOLUTE"])
def test_a_variable_name_stays_inside_the_folder(model, name, tmp_path):
    name = name.replace("ABSOLUTE", str(tmp_path / "outside"))
    variable = model.main.global_block().create_var(name=name, shape=[1], persistable=True)
    fluid.global_scope().var(name).get_tensor().set(np.ones(1, "float32"))
    for function in (fluid.io.save_vars, fluid.io.load_vars):
        with pytest.raises(ValueError, match="inside the folder"):
            function(model.executor, "saved", vars=[variable])
    assert not Path("outside").exists()


@each_format
def test_a_full_disk_leaves_the_earlier_save(model, save, load, file, monkeypatch):
    save(model)
    before, room = saved_files(), iter(range(len(saved_files()) - 1))
    model.step()

    def fill(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill)
    with pytest.raises(OSError, match=r"No space left.*saved"):
        save(model)
    assert saved_files() == before


def save_and_die(save, renames):
    """Save in a child process that is killed just before a rename, after `renames` of them. False if it finished."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    left = iter(range(renames))
    rename = os.replace
    os.rename = os.replace = lambda *paths: os._exit(9) if next(left, None) is None else rename(*paths)
    try:
        save()
    finally:
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@each_format
def test_a_kill_at_any_point_leaves_one_whole_save(model, save, load, file):
    def loaded():
        load(model)
        return {name: value for name, value in model.state().items() if name in "wb" or file != FORMATS["model"][2]}

    for renames in range(10):
        save(model)
        assert not list(Path("saved").glob(".*")), "a save clears up after a killed one"
        old = loaded()
        model.step()
        new = model.state()
        killed = save_and_die(lambda: save(model), renames)
        model.step()
        assert loaded() == ({name: new[name] for name in old} if renames else old)
        if not killed:
            break
    assert renames > (file != FORMATS["combined"][2])


def test_the_frozen_layout_of_an_interrupted_save_is_read():
    Path("saved/.saving-v1-host-1-00.complete").mkdir(parents=True)
    Path("saved/a").write_bytes(b"old")
    Path("saved/.saving-v1-host-1-00.complete/a").write_bytes(b"new")
    assert (atomic.locate("saved/a").read_bytes(), atomic.Saved("saved").names()) == (b"new", ["a"])
    os.utime("saved/a", (2**32, 2**32))  # Another program has written the file since.
    assert atomic.locate("saved/a").read_bytes() == b"old"


def test_a_save_keeps_other_files_links_and_permissions():
    Path("target").write_bytes(b"old")
    Path("target").chmod(0o640)
    Path("link").symlink_to("target")
    with contextlib.suppress(ZeroDivisionError), atomic.replacing("link") as file:
        file.write(bytes(1 // 0))
    assert Path("target").read_bytes() == b"old"
    paddle.static.save_to_file("link", b"new")
    assert (Path("target").read_bytes(), Path("target").stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(os.listdir()) == ["link", "target"]


def test_a_model_that_would_run_differently_is_refused_with_every_cause(model):
    fluid.io.save_inference_model("saved", "x", model.out, model.executor)
    message = fluid.proto.framework_pb2.ProgramDesc.FromString(Path("saved/__model__").read_bytes())
    ops = {op.type: op for op in message.blocks[0].ops}
    ops["mul"].attrs.add(name="out_threshold", type="FLOAT", f=2.0)
    ops["mul"].attrs.add(name="rounding", type="INT", i=2)
    ops["mul"].attrs.add(name="use_softmax", type="BOOLEAN", b=False)
    ops["elementwise_add"].attrs.add(name="axis", type="VAR", var_name="x")
    ops["scale"].type = "unheard_of"
    Path("saved/__model__").write_bytes(message.SerializeToString())
    with pytest.raises(NotImplementedError) as refusal:
        fluid.io.load_inference_model("saved", model.executor)
    assert str(refusal.value).splitlines()[1:] == [
        "  mul: rounding=2, use_softmax=False",
        "  elementwise_add: the attribute axis as a variable",
        "  unheard_of: there is no such op",
    ]


def test_a_paddle_3_program_is_refused_by_name(model):
    Path("net.json").write_text('{"base_code": {"magic": "pir"}}')
    with pytest.raises(FileError, match=r"net\.json: it is a Paddle 3 JSON program"):
        paddle.static.load_inference_model("net", model.executor)
    with pytest.raises(FileError, match="Paddle 3"):
        fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig("net.json", "net.pdiparams"))
