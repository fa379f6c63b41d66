"""Keeps a time from depending on what ran before it."""

import mmap


def touched_memory(size: int) -> mmap.mmap:
    """Close it just before a timed action, so that the file cache gets its pages next.

    A virtual machine may give free pages back to the hypervisor, and their first use then costs
    several times as much. relight-bench does the same.
    """
    memory = mmap.mmap(-1, size * 3 // 2 + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    for at in range(0, len(memory), mmap.PAGESIZE):
        memory[at] = 1
    return memory
