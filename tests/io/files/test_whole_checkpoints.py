"""A checkpoint is never a mix: beside a saver, after a kill, in a copy, and through links."""

import json
import os
import pickle
import shutil
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from paddle import fluid

from fluid_on_torch.core.errors import FileError
from fluid_on_torch.core.serialization import atomic, stages
from fluid_on_torch.io import pickles
from fluid_on_torch.port import conversion

NAMES = ("a", "b", "sub/c")


@pytest.fixture(autouse=True)
def short_lock_wait(monkeypatch):
    monkeypatch.setattr(atomic, "_LOCK_WAIT", 0.0)  # As between hosts that share no locks.


def save(version, folder="saved"):
    with atomic.saving(folder) as stage:
        for name in NAMES:
            with stage.open(name) as file:
                file.write(f"{version} {name}".encode())


@atomic.consistent
def versions(folder="saved"):
    return {atomic.Saved(folder).path(name).read_text().split()[0] for name in NAMES}


def save_and_stop(version, moves):
    """Leave what a kill after some of the moves does."""

    def some(stage, files):
        for name in list(files)[:moves]:
            os.replace(files[name], stages.destination(stage, name))
        raise SystemExit

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(stages, "move_into_place", some)
        save(version)


@pytest.mark.parametrize("kind", ["files", "state", "pickles", "model"])
def test_a_save_between_two_reads_restarts_the_load(model, kind, monkeypatch):
    executor = model.executor
    save, load = {
        "files": (lambda: fluid.io.save_params(executor, "s"), lambda: fluid.io.load_params(executor, "s")),
        "state": (
            lambda: fluid.io.save_params(executor, "s"),
            lambda: fluid.set_program_state(model.main, fluid.load_program_state("s")),
        ),
        "pickles": (lambda: fluid.save(model.main, "s/m"), lambda: fluid.load(model.main, "s/m")),
        "model": (
            lambda: fluid.io.save_inference_model("s", "x", model.out, executor),
            lambda: fluid.io.load_inference_model("s", executor),
        ),
    }[kind]
    save()
    model.step()
    new, due, find = model.state(), [save], atomic.Saved.path

    def saves_first(self, name):
        if due and name in ("w", "m.pdopt"):
            due.pop()()
        return find(self, name)

    monkeypatch.setattr(atomic.Saved, "path", saves_first)
    load()
    assert not due and model.state() == new


def test_a_load_that_is_always_overtaken_says_so():
    @atomic.consistent
    def load():
        atomic.locate("saved/a")
        save("x" * (1 + Path("saved/a").stat().st_size))

    save("x")
    with pytest.raises(FileError, match="saved/a: another process replaced it"):
        load()


@pytest.mark.parametrize("moves", range(4))
def test_a_copy_of_a_killed_save_is_whole(moves):
    save("old")
    save_and_stop("new", moves)
    shutil.copytree("saved", "copy")
    for name in NAMES:
        os.utime(Path("copy", name), (2**32, 2**32))
    assert versions("copy") == {"new"}
    with atomic.replacing("copy/other"):
        pass
    assert versions("copy") == {"new"} and not list(Path("copy").glob(".*"))


@pytest.mark.parametrize("version", ["old", "other"])
def test_what_another_program_wrote_since_wins(version):
    save("old")
    save_and_stop("new", 1)
    for name in NAMES:
        Path("saved", name).write_text(f"{version} {name}")
    assert versions() == {version}


def test_a_copy_that_lacks_part_of_a_killed_save_is_refused_until_the_next_save():
    save("old")
    save_and_stop("new", 1)
    next(Path("saved").glob(".*/b")).unlink()
    with pytest.raises(FileError, match="parts of two saves"):
        versions()
    save("newer")
    assert versions() == {"newer"} and not list(Path("saved").glob(".*"))


def test_the_frozen_layout_of_version_2_is_read():
    (stage := Path("saved/.saving-v2-host-1-00.complete")).mkdir(parents=True)
    Path("saved/a").write_bytes(b"old")
    (stage / "a").write_bytes(b"new")
    (stage / ".manifest.json").write_text(json.dumps({"version": 2, "files": {"a": ["3-098e4cf4", "3-aba354cb"]}}))
    assert atomic.locate("saved/a").read_bytes() == b"new"


@pytest.mark.parametrize("moves", [0, 2, None])
def test_a_save_writes_through_links(moves):
    save("old")
    Path("disk").mkdir()
    for name in ("b", "sub"):
        Path("saved", name).rename(Path("disk", name))
        Path("saved", name).symlink_to(f"../disk/{name}")
    if moves is not None:
        save_and_stop("stopped", moves)
        assert versions() == {"stopped"}
    save("new")
    assert Path("saved/b").is_symlink() and Path("disk/b").read_text() == "new b"
    assert Path("disk/sub/c").read_text() == "new sub/c" and not list(Path().rglob(".*"))


def test_litter_of_any_host_goes_once_it_is_stale():
    for host, age in (("gone", 2 * stages.STALE_AFTER), ("busy", 60)):
        (stage := Path(f"saved/.saving-v2-{host}-1-00.partial")).mkdir(parents=True)
        (stage / "a").touch()
        os.utime(stage / "a", (time.time() - age,) * 2)
        os.utime(stage, (0, 0))
    save("new")
    assert [path.name for path in Path("saved").glob(".*")] == [".saving-v2-busy-1-00.partial"]


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_large_arrays_are_pickled_and_read_without_copies(protocol):
    array = np.random.RandomState(0).randn(2000, 1001).astype("float32")
    tracemalloc.start()
    try:
        pickles.write({"w": array, "tied": array}, "big", protocol)
        writing = tracemalloc.get_traced_memory()[1]
        state = pickles.read("big")
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert writing < 0.25 * array.nbytes and reading < 1.4 * array.nbytes
    for loaded in (state, pickle.loads(Path("big").read_bytes())):
        assert np.array_equal(loaded["w"], array) and loaded["tied"] is loaded["w"]


def test_tied_arrays_load_as_separate_weights():
    weights = [fluid.layers.create_parameter([500], "float32", name=name) for name in "ab"]
    pickles.write(dict.fromkeys("ab", np.ones(500, "float32")), "m.pdparams")
    fluid.load(fluid.default_main_program(), "m")
    first, second = (fluid.global_scope().value(weight.name) for weight in weights)
    assert (first.zero_().sum(), second.sum()) == (0, 500)


def test_convert_misses_no_file_that_moves_while_it_looks(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stages, "move_into_place", lambda *_: None)
        fluid.io.save_params(model.executor, "saved")
    list_names = atomic.Saved.names

    def then_finish(self):
        names = list_names(self)
        atomic._finish_earlier_saves(self.folder)
        return names

    monkeypatch.setattr(atomic.Saved, "names", then_finish)
    assert sorted(conversion.read(Path("saved")).values) == ["b", "w"]
