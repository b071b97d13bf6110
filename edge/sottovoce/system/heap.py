"""Allocator tuning that keeps a long-running process's heap from staying at its peak size."""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def trim_heap() -> None:
    """Returns free pages inside the heap to the operating system."""
    _LIBC.malloc_trim(0)


def share_heap_between_threads() -> None:
    """Otherwise each thread gets an arena, which stays at its own peak size. Call before starting a thread."""
    _LIBC.mallopt(_M_ARENA_MAX, 1)


def tune_allocator() -> None:
    """Makes large arrays use mmap, so that freeing them releases their pages. Call after start-up."""
    _LIBC.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, 4 << 20)
    gc.freeze()  # the garbage collector need not traverse the imported modules again
    trim_heap()
