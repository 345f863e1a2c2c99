"""Damaged input to each of our parsers gives a result or that parser's own error. FUZZ_ROUNDS=20 runs 20 times more."""

import io
import json
import os
import pickle
import random
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from paddle import fluid

from fluid_on_torch import cli
from fluid_on_torch.compare import compare, recording, save_baseline
from fluid_on_torch.compare.recording import Recording, RecordingError
from fluid_on_torch.contrib.slim.config import ConfigFactory
from fluid_on_torch.core.errors import FileError, InvalidArgumentError, UnsupportedError
from fluid_on_torch.core.serialization import tensor_format
from fluid_on_torch.core.values import Ragged, SparseRows
from fluid_on_torch.io import pickles
from fluid_on_torch.io.files.importing import read_program
from fluid_on_torch.io.slots import parsing
from fluid_on_torch.io.slots.samples import Slot

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
SLOTS = [Slot("ids", False, None), Slot("x", True, (-1, 2))]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def damaged(data, count, letters=range(256)):
    chance = random.Random(0)
    for _ in range(count * ROUNDS):
        changed = bytearray(data)
        for _ in range(chance.choice([1, 1, 2, 5])):
            start, other = chance.randrange(len(changed)), chance.randrange(len(data))
            letter, piece = bytes([chance.choice(letters)]), data[other : other + chance.randrange(16)]
            length, new = chance.choice([(1, letter)] * 4 + [(0, letter), (1, b""), (len(piece), piece)])
            changed[start : start + length] = new
        yield bytes(changed)


def refusals(parse, inputs, *errors):
    """How many of the inputs are refused. Any other error fails the test."""
    count = 0
    for item in inputs:
        try:
            parse(item)
        except errors:
            count += 1
    return count


def test_programs():
    x = fluid.data("x", [None, 2], lod_level=1)
    total = fluid.layers.mean(fluid.layers.fc(x, 2))
    out = fluid.layers.cond(total > 0, lambda: total * 2, lambda: fluid.layers.assign(np.ones(1, "f")))
    fluid.io.save_inference_model("m", "x", out, fluid.Executor(), program_only=True)
    assert refusals(read_program, damaged(Path("m/__model__").read_bytes(), 400), FileError, UnsupportedError) > 100


@pytest.mark.parametrize("kind", ["lod_tensor", "selected_rows"])
def test_tensors(kind):
    rows = SparseRows(torch.tensor([0, 4]), torch.ones(2, 1), 5)
    value = Ragged(torch.ones(3, 1), ((0, 2), (0, 1, 3))) if kind == "lod_tensor" else Ragged(rows)
    tensor_format.write(file := io.BytesIO(), value)

    def parse(data):
        with tensor_format.reading(data) as reader:
            getattr(reader, kind)()

    assert refusals(parse, damaged(file.getvalue(), 1500), FileError) > 500


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("protocol", [2, 4])
def test_pickles(protocol):
    data = pickle.dumps({"w": np.ones((2, 2), "f"), "step": np.int64(1), "names": ["w"]}, protocol)
    assert refusals(lambda data: pickles.load(io.BytesIO(data)), damaged(data, 500), FileError) > 200


def parse_slots(data):
    return list(parsing.parse_stream(io.BytesIO(data), "part", SLOTS, ()))


def test_slot_lines():
    lines = damaged(b"2 1 18446744073709551615 2 0.5 1e-7\n1 -3 2 1 2 9\n", 600, b"0123456789 \t\r\n-+.e_\0\xff")
    assert refusals(parse_slots, lines, InvalidArgumentError) > 200


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
@pytest.mark.parametrize("block", [1, 12, 1000])
def test_slot_lines_may_end_in_any_way(end, block, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", block)
    lines = [b"1 7 2 0 0", b"1 8 2 0 0", b"1 9 2 0 0"]
    assert [x for part in parse_slots(end.join(lines)) if len(part) for x in part.columns[0].values] == [7, 8, 9]
    with pytest.raises(InvalidArgumentError, match="part, line 4"):
        parse_slots(end.join([*lines, b"1"]))


def places_in(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], (dict, list)):
            yield from places_in(holder[key])


def test_baselines():
    good = Recording.load(Path(__file__).parent / "compare/baselines/static.json")
    good.steps, good.details = good.steps[:1], good.details[:3] + good.details[-2:]
    good.save("good.json")
    chance, text = random.Random(0), Path("good.json").read_text()

    def changed():
        holder, key = chance.choice(list(places_in(stored := json.loads(text))))
        if chance.random() < 0.3:
            del holder[key]
        else:
            holder[key] = chance.choice([None, "x", "nan", -1, 1e308, 10**400, 0.5, True, [], [[]], {}, {"a": 1}])
        return json.dumps(stored).encode()

    def parse(data):
        Path("bad.json").write_bytes(data)
        for result in (compare("bad.json", good), compare(good, "bad.json")):
            assert str(result) and result.as_dict()

    inputs = [*(changed() for _ in range(200 * ROUNDS)), *damaged(text.encode(), 50)]
    assert refusals(parse, inputs, RecordingError) > 100


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 4)
    monkeypatch.setattr(parsing, "MAX_LINE_BYTES", 9)
    with pytest.raises(InvalidArgumentError, match="line 2: it is over the limit"):
        parse_slots(b"1 7 2 0 0\n1 77 2 0 0\n")
    with pytest.raises(FileError, match="nested more than 100 deep"):
        pickles.load(io.BytesIO(b"]" * 102 + b"a" * 101 + b"."))
    program = fluid.Program()
    for _ in range(101):
        program._create_block()
    with pytest.raises(FileError, match="nested more than 100 deep"):
        read_program(program.desc.serialize_to_string())
    Path("deep").write_text("[" * 100_000)
    for load in (Recording.load, ConfigFactory):
        with pytest.raises(ValueError, match=r"^deep is"):
            load("deep")
    save_baseline("big.json.gz", [1.0] * 100)
    monkeypatch.setattr(recording, "MAX_BYTES", 2000)
    with pytest.raises(RecordingError, match="over the limit"):
        Recording.load("big.json.gz")


@pytest.mark.parametrize("load", [ConfigFactory, fluid.DataFeedDesc])
def test_a_configuration_in_another_encoding_is_named(load):
    Path("config").write_bytes("# 配置\n".encode("gbk"))
    with pytest.raises(ValueError, match="config is not text in UTF-8"):
        load("config")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_may_be_saved_again_and_hold_any_name(encoding):
    save_baseline("a", [{"\x1b[1m<loss>\0\ufffe": 1.0}])
    Path("b").write_text(Path("a").read_text(), encoding)
    assert cli.main(["compare", "--junit", "r.xml", "a", "b"]) == 0
    assert r"\x1b[1m<loss>\x00\ufffe" in ElementTree.parse("r.xml").findall(".//testcase")[1].get("name")


def test_check_reads_a_notebook_whatever_the_case_of_its_suffix():
    cell = {"cell_type": "code", "source": ["import paddle.fluid as fluid\n", "fluid.layers.conv_2d(1)"]}
    Path("n.IPYNB").write_text(json.dumps({"cells": [cell]}))
    assert cli.main(["check", "."]) == 1
