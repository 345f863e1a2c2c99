"""A downloaded model or data set touches nothing outside itself."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import paddle.static
import pytest
from paddle import fluid

from fluid_on_torch import cli
from fluid_on_torch.core.errors import FileError
from fluid_on_torch.io.datasets import cifar


def model_with(model, op_type, **attrs):
    fluid.io.save_inference_model("saved", "x", model.out, model.executor)
    program = fluid.io.load_inference_model("saved", model.executor)[0]
    slots = {} if op_type.startswith("load") else {"inputs": {"X": ["w"]}}
    slots |= {} if op_type.startswith("save") else {"outputs": {"Out": ["w"]}}
    program.global_block().append_op(type=op_type, attrs=attrs, **slots)
    Path("saved/__model__").write_bytes(program.desc.serialize_to_string())


def predict(config):
    fluid.core.create_paddle_predictor(config).run([fluid.core.PaddleTensor(np.ones((1, 2), "f"))])


@pytest.mark.parametrize("op_type", ["save", "save_combine", "load", "load_combine"])
@pytest.mark.parametrize("path", ["notes", "saved/../notes", "saved/link", "saved_too/notes"])
def test_files_outside_the_folder_are_refused(model, op_type, path):
    model_with(model, op_type, file_path=path)
    Path("saved/link").symlink_to("../notes")
    for load in (
        lambda: fluid.io.load_inference_model("saved", model.executor),
        lambda: paddle.static.load_inference_model("saved", model.executor),
        lambda: paddle.static.deserialize_program(Path("saved/__model__").read_bytes()),
        lambda: predict(fluid.core.AnalysisConfig("saved")),
    ):
        with pytest.raises(FileError, match=f"{op_type} (reads|writes) '{path}', outside"):
            load()


def test_the_caller_may_allow_them_and_its_own_folder_needs_no_leave(model, monkeypatch):
    model_with(model, "save", file_path="saved/copy")
    predict(config := fluid.core.AnalysisConfig("saved"))
    model_with(model, "save", file_path="notes")
    config.allow_outside_files()
    predict(config)
    assert Path("notes").read_bytes() == Path("saved/copy").read_bytes() == Path("saved/w").read_bytes()
    assert fluid.io.load_inference_model("saved", model.executor, allow_outside_files=True)[1] == ["x"]
    monkeypatch.setenv("FLUID_ON_TORCH_ALLOW_OUTSIDE_FILES", "1")
    assert fluid.io.load_inference_model("saved", model.executor)[1] == ["x"]


def test_inspect_shows_files_and_peers(model, capsys):
    model_with(model, "send", epmap=["127.0.0.1:1"])
    assert cli.main(["inspect", "saved"]) == 0
    assert "The send op talks over the network: 127.0.0.1:1" in capsys.readouterr().out
    model_with(model, "save", file_path="notes")
    assert cli.main(["inspect", "--json", "saved"]) == 1
    found = {"op": "save", "what": "writes 'notes', outside the model's folder", "refused": True}
    assert json.loads(capsys.readouterr().out)["reaches"] == [found]


def test_a_cifar_archive_runs_no_code():
    member, batch = tarfile.TarInfo("data_batch_1"), pickle.dumps({"data": Path})
    member.size = len(batch)
    with tarfile.open("cifar.tar", "w") as archive:
        archive.addfile(member, io.BytesIO(batch))
    with pytest.raises(FileError, match=r"data_batch_1 in .*cifar\.tar: it names pathlib"):
        next(cifar.reader_creator("cifar.tar", "data_batch")())
