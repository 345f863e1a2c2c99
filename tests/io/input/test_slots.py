"""Slot files, pipe commands and data generators."""

import gzip
import io
import os
import random
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fluid_on_torch as fluid
from fluid_on_torch.core.errors import EnforceNotMet
from fluid_on_torch.incubate.data_generator import MultiSlotDataGenerator
from fluid_on_torch.io.slots import parsing
from fluid_on_torch.io.slots.samples import Samples, Slot, join
from fluid_on_torch.v2 import slot_datasets

FIRST = b"2 1 0 2 0.5 0 1 0\n1 0 2 1e-7 2 1 3 9 9\n3 4 18446744073709551615 -2 2 -1 3.25 1 7\n"
SECOND = b"1 5 2 1 1 1 1\n1 6 2 2 2 1 2\n"
# Recorded from Paddle 1.8.5, in batches of 2: the ids, their offsets, x and y.
STREAMED = [
    ([1, 0, 0], [0, 2, 3], [[0.5, 0.0], [1.0000000116860974e-07, 2.0]], [[0], [3]]),
    ([4, -1, -2, 5], [0, 3, 4], [[-1.0, 3.25], [1.0, 1.0]], [[7], [1]]),
    ([6], [0, 1], [[2.0, 2.0]], [[2]]),
]
LOADED = [([1, 0], [0, 1, 2], *STREAMED[0][2:]), *STREAMED[1:]]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset_of(*contents, kind="QueueDataset", pipe="cat", name="part{}", batch_size=2):
    dataset = fluid.DatasetFactory().create_dataset(kind)
    with fluid.program_guard(fluid.Program()):
        ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
        dataset.set_use_var([ids, fluid.data("x", [None, 2]), fluid.data("y", [None, 1], "int64")])
    for number, content in enumerate(contents):
        Path(name.format(number)).write_bytes(content)
    dataset.set_filelist([name.format(number) for number in range(len(contents))])
    dataset.set_batch_size(batch_size)
    dataset.set_pipe_command(pipe)
    return dataset


def loaded(*contents, **options):
    dataset = dataset_of(*contents, kind="InMemoryDataset", **options)
    dataset.load_into_memory()
    return dataset


def read(dataset):
    return [
        (np.ravel(feed["ids"]).tolist(), *feed["ids"].lod(), np.array(feed["x"]).tolist(), np.array(feed["y"]).tolist())
        for feed in dataset._batches(fluid.CPUPlace())
    ]


def numbered(numbers):
    return b"".join(b"2 %d %d 2 %d 0 1 %d\n" % (number + 1, number + 1, number, number) for number in numbers)


def labels(dataset):
    """Each sample's number, having checked that its slots stayed together."""
    found = []
    for ids, _, x, y in read(dataset):
        assert [number - 1 for number in ids[::2]] == [row[0] for row in x] == [row[0] for row in y]
        found += [row[0] for row in y]
    return found


def test_batches_are_paddles():
    assert read(dataset_of(FIRST, SECOND)) == STREAMED
    assert read(loaded(FIRST, SECOND)) == LOADED


@pytest.mark.parametrize("pipe", ["cat", "cat | cat"])
def test_untidy_files_read_like_clean_ones(pipe):
    untidy = b"\xef\xbb\xbf" + FIRST.replace(b" ", b" \t ").replace(b"\n", b" \r\n\r\n")
    assert read(dataset_of(untidy, b"", b"\n \n" + SECOND.strip(), pipe=pipe)) == STREAMED


def test_gzipped_and_remote_files():
    assert read(dataset_of(gzip.compress(FIRST), gzip.compress(SECOND), name="part {}.gz")) == STREAMED
    remote = dataset_of(FIRST, SECOND, name="afs:part {}")
    remote.set_download_cmd("cat")
    assert read(remote) == STREAMED


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"1 5 2 1 1", "the line ends before slot 'y'"),
        (b"1 5 2 1 1 2 1", "slot 'y' has fewer values than its count"),
        (b"0 2 1 1 1 1", "the count of slot 'ids' must be at least 1"),
        (b"1 5x 2 1 1 1 1", "slot 'ids' needs a 64-bit integer, got '5x'"),
        (b"1 18446744073709551616 2 1 1 1 1", "slot 'ids' needs a 64-bit integer"),
        (b"1 5 2 1 1 1 0.5", "slot 'y' needs a 64-bit integer, got '0.5'"),
        (b"1 5 2 1 one 1 1", "slot 'x' needs a number, got 'one'"),
        (b"1 5 3 1 1 1 1 1", "needs 2 values a row"),
    ],
)
def test_a_bad_line_is_reported_by_file_and_number(line, complaint, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 40)
    with pytest.raises(EnforceNotMet, match=f"part1, line 6: .*{complaint}"):
        read(dataset_of(FIRST, FIRST + b"\n\n" + line + b"\n" + SECOND))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=4),
            st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=4),
        ),
        min_size=1,
        max_size=6,
    )
)
def test_what_a_generator_writes_is_read_back(samples):
    generator = MultiSlotDataGenerator()
    text = "".join(generator._gen_str([("a", ids), ("b", values)]) for ids, values in samples)
    slots = [Slot("a", False, None), Slot("b", True, None)]
    parsed = join(parsing.parse_stream(io.BytesIO(text.encode()), "text", slots, []))
    for column, expected in zip(parsed.columns, zip(*samples), strict=True):
        assert [part.tolist() for part in np.split(column.values, column.offsets[1:-1])] == list(expected)


def test_a_generator_script_runs_as_the_pipe_command_without_torch():
    Path("generate.py").write_text(
        "import sys, fluid_on_torch\nfluid_on_torch.install()\n"
        "import paddle.fluid.incubate.data_generator as dg\n"
        "class Lines(dg.MultiSlotDataGenerator):\n"
        "    def generate_sample(self, line):\n"
        "        return lambda: [None, zip(['ids', 'x', 'y'], [[int(line)], [0.5, 1], [True]])]\n"
        "Lines().run_from_stdin()\nassert 'torch' not in sys.modules\n"
    )
    dataset = dataset_of(b"\xef\xbb\xbf4\r\n9\n", pipe=f"'{sys.executable}' generate.py")
    assert read(dataset) == [([4, 9], [0, 1, 2], [[0.5, 1.0]] * 2, [[1]] * 2)]


@pytest.mark.parametrize(
    ("sample", "complaint"),
    [([("a", [])], "'a' is empty"), ([("a", ["1"])], "an int or a float"), ([("b", [1])], "slots of the first")],
)
def test_a_generator_refuses_what_could_not_be_read(sample, complaint):
    generator = MultiSlotDataGenerator()
    generator._gen_str([("a", [1])])
    with pytest.raises(ValueError, match=complaint):
        generator._gen_str(sample)


def test_failures_to_read_are_errors():
    with pytest.raises(EnforceNotMet, match="`cat; exit 3` exited with status 3 while reading part0"):
        read(dataset_of(FIRST, pipe="cat; exit 3"))
    dataset = dataset_of(FIRST, kind="InMemoryDataset")
    with pytest.raises(EnforceNotMet, match="load_into_memory"):
        read(dataset)
    dataset.set_filelist(["part0", "absent"])
    dataset.preload_into_memory()
    with pytest.raises(FileNotFoundError, match="absent"):
        dataset.wait_preload_done()


def test_an_endless_stream_takes_constant_memory_and_its_command_ends_with_it():
    dataset = dataset_of(b"", pipe="echo $$ > pid; yes '1 5 2 1 1 1 1'", batch_size=20_000)
    batches, held = dataset._batches(fluid.CPUPlace()), []
    tracemalloc.start()
    for _ in range(12):
        next(batches)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    batches.close()
    assert max(held[6:]) < 1.5 * max(held[:6])
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_streams_batch_their_own_files_and_take_turns():
    dataset = dataset_of(numbered(range(3)), numbered(range(3, 8)), numbered([8, 9]))
    dataset.set_thread(2)
    assert labels(dataset) == [0, 1, 3, 4, 2, 8, 5, 6, 9, 7]


def test_shuffles_follow_the_seed_without_drawing_from_it():
    orders = []
    for seed in (1, 1, 2):
        random.seed(seed)
        state, dataset = random.getstate(), loaded(numbered(range(30)))
        dataset.local_shuffle()
        assert random.getstate() == state
        orders.append(labels(dataset))
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == list(range(30)) != orders[0]


def test_a_global_shuffle_keeps_every_sample_once():
    theirs, sent = loaded(numbered(range(10, 14))).dataset.samples.to_bytes(), []

    def exchange(messages):
        sent.append(messages[1])
        return [messages[0], theirs]

    dataset, other = loaded(numbered(range(10))), loaded(b"")
    dataset.global_shuffle(SimpleNamespace(worker_num=lambda: 2, _exchange_samples=exchange))
    other.dataset.hold(Samples.from_bytes(sent[0]))
    assert dataset.get_memory_data_size() == 9
    assert sorted(labels(dataset) + labels(other)) == list(range(14))


def test_lines_with_one_id_are_merged():
    lines = b"1 a 1 7 2 0 0 1 1\n1 b 1 3 2 1 1 1 1\n1 a 1 0 2 4 5 1 2\n1 c 1 1 2 0 0 1 0\n1 c 1 2 2 0 0 1 0\n"
    dataset = dataset_of(lines, kind="InMemoryDataset")
    dataset.set_merge_by_lineid(2)
    dataset.load_into_memory()
    with pytest.warns(UserWarning, match="dropped 3 of 5"):
        dataset.global_shuffle()
    assert read(dataset) == [([7], [0, 1], [[4.0, 5.0]], [[2]])]


def test_slots_shuffle_starts_from_the_loaded_samples():
    dataset = loaded(numbered(range(30)), batch_size=30)
    [(ids, _, x, y)] = read(dataset)
    dataset.set_fea_eval(100)
    for slot in ("ids", "y"):
        dataset.slots_shuffle([slot])
    [shuffled] = read(dataset)
    assert (shuffled[0], shuffled[2]) == (ids, x)
    assert sorted(shuffled[3]) == y != shuffled[3]


def test_a_description_file_is_edited_and_printed():
    Path("feed").write_text('name: "MultiSlotDataFeed" multi_slot_desc { slots { name: "w" type: "uint64" } }')
    description = fluid.DataFeedDesc("feed")
    description.set_use_slots(["w"])
    assert description.proto_desc.batch_size == 32
    assert " ".join(description.desc().split()).endswith('type: "uint64" is_used: true } } pipe_command: "cat"')


@pytest.mark.parametrize(("drop_last", "rest"), [(True, []), (False, [[[4], [7, 8]]])])
def test_a_loader_gives_each_place_a_stream(drop_last, rest):
    dataset = dataset_of(numbered(range(5)), numbered(range(10, 14)) + numbered([7, 8]))
    loader = fluid.io.DataLoader.from_dataset(dataset, fluid.cpu_places(2), drop_last)
    for _ in range(2):
        steps = [[np.ravel(feed["y"]).tolist() for feed in step] for step in loader()]
        assert steps == [[[0, 1], [10, 11]], [[2, 3], [12, 13]], *rest]


def test_an_executor_runs_every_batch_and_reports(capsys):
    program, scope, seen = fluid.Program(), fluid.Scope(), []
    with fluid.program_guard(program, fluid.Program()):
        total = program.global_block().create_var(name="total", shape=[1], dtype="float32", persistable=True)
        fluid.layers.assign(total + fluid.layers.reduce_sum(fluid.data("x", [None, 2])), total)
    scope.var("total").get_tensor().set(np.zeros(1, "float32"))
    watcher = fluid.executor.FetchHandler({"sum": total}, period_secs=0)
    watcher.handler = lambda values: seen.append(values["sum"].item())
    options = {"fetch_list": [total], "fetch_info": ["so far"], "print_period": 2, "fetch_handler": watcher}
    fluid.Executor(fluid.CPUPlace()).train_from_dataset(program, dataset_of(numbered(range(5))), scope, **options)
    assert seen == [1, 6, 10]
    [report] = capsys.readouterr().out.split("so far")[1:]
    assert "data: [6]" in report


def test_the_2_x_datasets_take_keywords():
    dataset = slot_datasets.InMemoryDataset()
    dataset.proto_desc.multi_slot_desc.CopyFrom(dataset_of(FIRST, SECOND).proto_desc.multi_slot_desc)
    dataset.init(batch_size=2, pipe_command="tail -n 2")
    dataset._set_thread(2)
    dataset.update_settings(thread_num=1)
    dataset.set_filelist(["part1"])
    dataset.load_into_memory()
    assert read(dataset) == [([5, 6], [0, 1, 2], [[1.0, 1.0], [2.0, 2.0]], [[1], [2]])]
    with pytest.raises(TypeError, match="no setting 'batch'"):
        dataset.update_settings(batch=3)
