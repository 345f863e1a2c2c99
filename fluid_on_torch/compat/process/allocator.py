"""Has glibc keep freed memory for the next step.

By default it hands large blocks back to the kernel, and every step then faults the same pages in again, which takes a
fifth of a convolutional network's time. Paddle pooled its memory too. Any MALLOC_* or GLIBC_TUNABLES setting wins.
`core/heap.py` gives back what the heap can't use again.
"""

from __future__ import annotations

import contextlib
import os

_TRIM_THRESHOLD = -1
_LARGEST_KEPT_BLOCK = 32 << 20  # glibc allows no more.
_MOST_KEPT = 1 << 30


def ask_for_huge_pages() -> None:
    """Larger blocks are still mapped anew on each step, in fewer faults if torch sees this before it allocates."""
    with contextlib.suppress(OSError), open("/sys/kernel/mm/transparent_hugepage/enabled") as setting:
        if "[madvise]" in setting.read():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory() -> None:
    import ctypes
    import platform

    from fluid_on_torch.core import heap

    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if not tuned and platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(heap.MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        library.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
        heap.watch()
