"""Readers that work ahead, in threads or processes. Their samples come in the same order on every run."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from fluid_on_torch.core.readers.blocking_queue import (
    END,
    BlockingQueue,
    Prefetcher,
    Producer,
    check_not_cancelled,
    stop_all,
)
from fluid_on_torch.io.readers.decorators import Reader, check_readers, take_turns
from fluid_on_torch.io.readers.workers import Worker


def buffered(reader: Reader, size: int) -> Reader:
    """Read up to `size` samples ahead in a thread; 0 sets no limit."""

    def read() -> Iterator[Any]:
        check_readers("buffered", reader)
        samples = reader()
        with contextlib.closing(Prefetcher(lambda: samples, size)) as ahead:
            for sample in ahead:  # noqa: UP028 (`yield from` would close it before it can tell why)
                yield sample

    return read


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """Read `mapper(sample)`, computed by `process_num` threads up to `buffer_size` samples ahead.

    The samples keep their order even when `order` does not demand it, so that runs can be compared.
    """
    if process_num < 1:
        raise ValueError(f"xmap_readers: process_num must be at least 1, got {process_num}")
    capacity = max(buffer_size, process_num) if buffer_size > 0 else 0

    def read() -> Iterator[Any]:
        check_readers("xmap_readers", reader)
        tasks = BlockingQueue(0)

        def submit(sample: Any) -> Future[Any]:
            result: Future[Any] = Future()
            tasks.push((sample, result))
            return result

        # Not a ThreadPoolExecutor, which would finish its whole backlog before letting the script exit.
        threads = [Producer(functools.partial(_map_tasks, mapper, tasks), tasks) for _ in range(process_num)]
        try:
            with contextlib.closing(Prefetcher(lambda: map(submit, reader()), capacity)) as results:
                for result in results:
                    yield result.result()
        finally:
            stop_all(threads)

    return read


def _map_tasks(mapper: Callable[[Any], Any], tasks: BlockingQueue) -> Iterable[Any]:
    while (task := tasks.pop()) is not END:
        check_not_cancelled()
        sample, result = task
        try:
            result.set_result(mapper(sample))
        except BaseException as failure:
            result.set_exception(failure)
    return ()


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """Run each reader in a process of its own, and take their samples in turn.

    With `use_pipe`, samples travel as JSON where they can, so tuples arrive as lists, as in Paddle.
    """
    if not isinstance(readers, (list, tuple)) or not readers:
        raise AssertionError(f"multiprocess_reader: readers must be a list of at least one reader, got {readers!r}")
    check_readers("multiprocess_reader", *readers)
    capacity = max(1, queue_size // len(readers)) if queue_size > 0 else 0

    def read() -> Iterator[Any]:
        with contextlib.ExitStack() as cleanup:
            workers = []
            for reader in readers:
                workers.append(Worker(functools.partial(_encode, reader, use_pipe), capacity))
                cleanup.callback(workers[-1].stop)
            for is_json, sample in take_turns(workers):
                yield json.loads(sample) if is_json else sample

    return read


def _encode(reader: Reader, prefer_json: bool, _tasks: Iterator[Any]) -> Iterator[tuple[bool, Any]]:
    for position, sample in enumerate(reader()):
        if sample is None:
            raise ValueError(f"multiprocess_reader: sample {position} is None")
        message = (False, sample)
        if prefer_json:
            with contextlib.suppress(TypeError):
                message = (True, json.dumps(sample))
        yield message
