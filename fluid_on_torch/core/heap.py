"""Keeps glibc's heap from growing by a step's activations for every small tensor that a script keeps.

torch asks for aligned blocks, and glibc cuts each from a slightly larger one. When the script keeps a loss, its few
bytes land in those offcuts. The freed block between them is then just too small for the same request, so the next step
extends the heap. The holes are given back to the kernel here, only when free memory keeps growing: a loop that reuses
its blocks never pays for it.
"""

from __future__ import annotations

import ctypes
from typing import Any

MMAP_THRESHOLD = -3
"""The `mallopt` setting for the size from which a block is mapped by itself."""
_LEAST_GROWTH = 16 << 20
_MOST_TRIMS = 64
_SMALLEST_MAPPED_BLOCK = 32 << 10
_COUNTS = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")


def _statistics_function(libc: Any) -> Any:
    """`mallinfo2`, or before glibc 2.33 `mallinfo`, whose counts wrap at 4 GiB."""
    function, count = (
        (libc.mallinfo2, ctypes.c_size_t) if hasattr(libc, "mallinfo2") else (libc.mallinfo, ctypes.c_uint)
    )
    function.restype = type("Statistics", (ctypes.Structure,), {"_fields_": [(name, count) for name in _COUNTS]})
    return function


class _Watch:
    def __init__(self) -> None:
        self.libc = ctypes.PyDLL(None)  # These calls are short, so they keep the GIL.
        self.libc.sbrk.restype, self.libc.sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
        self.statistics = _statistics_function(self.libc)
        self.end = self.libc.sbrk(0)
        self.free = self.free_at_trim = self.statistics().fordblks
        self.largest_jump = self.trims = 0

    def heap_has_grown(self, end: int) -> None:
        free = self.statistics().fordblks
        # The largest jump is about what one step needs. Growth counts only in proportion, as batches vary in size.
        self.largest_jump = max(self.largest_jump, free - self.free)
        self.end, self.free, self.free_at_trim = end, free, min(free, self.free_at_trim)
        if free - self.free_at_trim < max(_LEAST_GROWTH, self.largest_jump) // 2:
            return
        self.trims += 1
        if self.trims == _MOST_TRIMS:  # Every trim visits every hole, so make no more of them.
            self.libc.mallopt(MMAP_THRESHOLD, _SMALLEST_MAPPED_BLOCK)
        self.libc.malloc_trim(0)
        self.end = self.libc.sbrk(0)
        self.free = self.free_at_trim = self.statistics().fordblks


_watch: _Watch | None = None


def watch() -> None:
    """Turn `check` on. The C library must be glibc."""
    global _watch
    _watch = _Watch()


def check() -> None:
    """Call this once in each step of a loop."""
    if _watch is not None and (end := _watch.libc.sbrk(0)) - _watch.end >= _LEAST_GROWTH:
        _watch.heap_has_grown(end)
