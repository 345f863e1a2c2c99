"""DataFeeder, the loaders, and the reader ops."""

import gc
import itertools
import multiprocessing
import os
import signal

import numpy as np
import pytest

import fluid_on_torch as fluid
from fluid_on_torch.core.errors import EnforceNotMet, EOFException
from fluid_on_torch.framework import mode
from fluid_on_torch.io.loaders.indexed import BatchSampler, DataLoader, Dataset
from fluid_on_torch.io.readers import batch

COVERS = ["create_py_reader", "create_double_buffer_reader", "read"]
CPU = fluid.CPUPlace()


def samples(count=7):
    return lambda: (([i, i + 0.5], i) for i in range(count))


def failing():
    yield from samples(3)()
    raise KeyError("no such word")


def variables():
    return [fluid.data("x", [None, 2], "float32"), fluid.data("label", [None, 1], "int64")]


def numbers(tensor):
    return np.ravel(tensor).tolist()


def test_a_feeder_casts_reshapes_and_records_nested_lengths():
    image, words = fluid.layers.data("image", [1, 2, 2]), fluid.layers.data("words", [1], dtype="int64", lod_level=2)
    feed = fluid.DataFeeder([image, words.name], CPU).feed([(range(4), [[1, 2], [3]]), (np.ones(4), [[4, 5, 6]])])
    assert (feed["image"].shape(), np.array(feed["image"]).dtype) == ([2, 1, 2, 2], np.float32)
    assert np.array(feed["words"]).tolist() == [[1], [2], [3], [4], [5], [6]]
    assert feed["words"].recursive_sequence_lengths() == [[2, 1], [2, 1, 3]]


@pytest.mark.parametrize(
    ("rows", "error", "complaint"),
    [
        ([([1, 2], 1), ([1, 2],)], AssertionError, "sample 1 of the batch has 1 values"),
        ([([1, 2], 1), ([1], 1)], ValueError, r"'x' differ in shape \(\[2\], \[1\]\)"),
        ([(1, 1)] * 3, ValueError, r"'x' is declared with the shape \[-1, 2\]"),
        ([([1, 2], "cat")], ValueError, "'label' can't be read as int64"),
    ],
)
def test_a_feeder_names_the_variable_that_does_not_fit(rows, error, complaint):
    with pytest.raises(error, match=complaint):
        fluid.DataFeeder(variables(), CPU).feed(rows)


def test_a_feeder_shares_batches_between_places():
    reader = fluid.DataFeeder(variables(), CPU).decorate_reader(batch(samples(), 3), multi_devices=True, num_places=2)
    assert [[numbers(feed["label"]) for feed in step] for step in reader()] == [[[0, 1, 2], [3, 4, 5]]]


def test_lod_tensors_are_made_from_lists_and_at_random():
    tensor = fluid.create_lod_tensor([[1, 2], [3]], [[2, 1]], CPU)
    assert (np.array(tensor).tolist(), tensor.lod()) == ([[1], [2], [3]], [[0, 2, 3]])
    with pytest.raises(AssertionError, match="covers 3 items, but there are 4"):
        fluid.create_lod_tensor(np.zeros((4, 1)), [[2, 1]], CPU)
    np.random.seed(0)  # Paddle 1.8.5 draws these.
    assert numbers(fluid.create_random_int_lodtensor([[2, 3]], [1], CPU, 0, 9)) == [5, 0, 3, 3, 7]


@pytest.mark.parametrize(("drop_last", "rest"), [(True, []), (False, [[[6]]])])
def test_places_take_batches_in_turn(drop_last, rest):
    loader = DataLoader.from_generator(variables(), capacity=2, drop_last=drop_last)
    loader.set_sample_generator(samples(), 3, drop_last=False, places=[CPU, CPU])
    next(loader())  # A pass that is abandoned leaves nothing for the next.
    assert [[numbers(feed["label"]) for feed in step] for step in loader()] == [[[0, 1, 2], [3, 4, 5]], *rest]


def test_a_reader_may_reuse_its_array():
    def reusing():
        buffer = np.zeros((1, 2), "float32")
        for buffer[0, 0] in range(5):
            yield (buffer,)

    loader = DataLoader.from_generator(variables()[:1], 8, return_list=True).set_batch_generator(reusing, CPU)
    assert [numbers(x)[0] for [[x]] in list(loader)] == [0, 1, 2, 3, 4]


def loader_in_program(reader):
    x, label = variables()
    return DataLoader.from_generator([x, label], 2, iterable=False).set_sample_list_generator(reader), label


def py_reader_in_program(reader):
    loader = fluid.layers.py_reader(2, [[-1, 2], [-1, 1]], ["float32", "int64"])
    loader.decorate_paddle_reader(reader)
    return loader, fluid.layers.read_file(loader)[1]


def started(build, reader):
    loader, label = build(reader)
    executor = fluid.Executor(CPU)
    executor.run(fluid.default_startup_program())
    loader.start()
    return loader, lambda: numbers(executor.run(fetch_list=[label])[0])


@pytest.mark.parametrize("build", [loader_in_program, py_reader_in_program])
def test_a_program_reads_to_the_end_and_again_after_a_reset(build):
    loader, step = started(build, batch(samples(), 3))
    assert step() == [0, 1, 2]
    loader.reset()
    with pytest.raises(EnforceNotMet, match=r"call its start\(\)"):
        step()
    loader.start()
    assert [step(), step(), step()] == [[0, 1, 2], [3, 4, 5], [6]]
    for _ in range(2):
        with pytest.raises(EOFException):
            step()


@pytest.mark.parametrize("build", [loader_in_program, py_reader_in_program])
def test_a_readers_failure_reaches_the_run_after_its_batches(build):
    loader, step = started(build, batch(failing, 3))
    for _ in range(2):
        assert step() == [0, 1, 2]
        with pytest.raises(EnforceNotMet, match="KeyError: 'no such word'"):
            step()
        loader.reset()
        loader.start()


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ([np.zeros((1, 3), "float32"), [[1]]], r"'x' is declared with the shape \[-1, 2\], but .* \[1, 3\]"),
        ([np.zeros((1, 2)), [[1]]], "'x' is declared as float32, but the reader gave float64"),
        ([np.zeros((1, 2), "float32")], "a batch of 1 values for the 2 variables"),
        ([[[1, 2], [3]], [[1]]], "rows differ in length"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(arrays, complaint):
    DataLoader.from_generator(variables(), 2, iterable=False).set_batch_generator(lambda: [arrays]).start()
    with pytest.raises(EnforceNotMet, match=complaint):
        fluid.Executor(CPU).run()


def test_dropping_a_loader_ends_its_thread():
    loader = DataLoader.from_generator(variables(), 1)
    next(loader.set_sample_generator(lambda: itertools.repeat(([0, 0], 0)), 2, places=CPU)())
    thread = loader._channel.thread
    del loader
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.parametrize("use_multiprocess", [False, True])
def test_dygraph_steps_are_lists_of_tensors(use_multiprocess):
    with mode.guard(True):
        loader = DataLoader.from_generator(capacity=1, use_multiprocess=use_multiprocess)
        next(loader.set_sample_generator(samples(500), 3)())
        steps = [(x.shape, label.numpy().tolist()) for x, label in loader.set_sample_generator(samples(), 3)]
        assert steps == [([3, 2], [0, 1, 2]), ([3, 2], [3, 4, 5])]
        with pytest.raises(EnforceNotMet, match="no such word"):
            list(loader.set_sample_generator(failing, 3))
    assert not multiprocessing.active_children()


class Numbers(Dataset):
    def __init__(self, at_five=None):
        self.at_five = at_five

    def __len__(self):
        return 11

    def __getitem__(self, index):
        if index == 5 and self.at_five:
            self.at_five()
        return np.full(2, index, "float32"), np.array([index])


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_workers_keep_the_samplers_order(workers):
    np.random.seed(4)
    expected = [list(sampler) for sampler in [BatchSampler(Numbers(), shuffle=True, batch_size=2)] * 2]
    np.random.seed(4)
    loader = DataLoader(Numbers(), variables(), CPU, batch_size=2, shuffle=True, num_workers=workers)
    assert [[numbers(feed["label"]) for [feed] in loader] for _ in range(2)] == expected
    assert len(loader) == 6
    assert expected[0] != expected[1]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by signal 9")],
)
def test_a_workers_failure_reaches_the_loop(fault, complaint):
    with pytest.raises(EnforceNotMet, match=complaint):
        list(DataLoader(Numbers(fault), variables(), CPU, num_workers=2))
    assert not multiprocessing.active_children()


def test_leaving_a_pass_ends_its_workers():
    steps = iter(DataLoader(Numbers(signal.pause), variables(), CPU, num_workers=2))
    for _ in range(5):
        next(steps)
    thread = steps._channel.thread
    del steps
    thread.join(30)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("drop_last", "rest"), [(True, []), (False, [[6]])])
def test_each_place_of_a_compiled_program_reads_a_batch(drop_last, rest):
    x, label = variables()
    loader = DataLoader.from_generator([x, label], 2, iterable=False, drop_last=drop_last)
    loader.set_sample_list_generator(batch(samples(), 3)).start()
    program, steps = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(places=[CPU, CPU]), []
    with pytest.raises(EOFException):
        while True:
            steps.append(numbers(fluid.Executor(CPU).run(program, fetch_list=[label])[0]))
    assert steps == [[0, 1, 2, 3, 4, 5], *rest]
