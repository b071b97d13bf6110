"""Prevents the kernel from writing this process's memory, and so a real voice, to disk."""

import ctypes
import io
import os
import resource
from pathlib import Path

_MCL_CURRENT_FUTURE_ONFAULT = 1 | 2 | 4
_MFD_CLOEXEC = 1
SWAP_WARNING = "swap is on, so raw audio could reach the disk; run under MemorySwapMax=0 or turn swap off"


class AnonymousFile(io.FileIO):
    """An in-memory file with no directory entry, for libraries that accept only paths."""

    def __init__(self, name: str, content: bytes = b"") -> None:
        # A Python that was built for an old C library, as portable builds are, has no `os.memfd_create`.
        descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        super().__init__(descriptor, "r+")
        self.path = f"/proc/self/fd/{self.fileno()}"
        self.write(content)


def protect_memory() -> None:
    """Disables core dumps and, if permitted, locks memory against swapping. Every process calls this first."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A handler such as systemd-coredump may ignore that limit; an empty filter excludes all memory from the dump.
    Path("/proc/self/coredump_filter").write_text("0")
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY and can_swap():
        ctypes.CDLL(None).mlockall(_MCL_CURRENT_FUTURE_ONFAULT)


def can_swap(root: Path = Path("/")) -> bool:
    """Whether swap is enabled and no control group excludes this process from it."""
    swaps = root / "proc/swaps"
    if not swaps.exists() or len(swaps.read_text().splitlines()) < 2:
        return False
    group = Path((root / "proc/self/cgroup").read_text().strip().rpartition(":")[2].lstrip("/"))
    limits = (root / "sys/fs/cgroup" / cgroup / "memory.swap.max" for cgroup in (group, *group.parents))
    return not any(limit.exists() and limit.read_text().strip() == "0" for limit in limits)
