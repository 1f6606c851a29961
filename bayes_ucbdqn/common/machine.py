"""The cores and memory that this process may use."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CPU_INFO, _BFLOAT16_FLAGS = Path("/proc/cpuinfo"), {"avx512_bf16", "amx_bf16"}
_CGROUP_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_CGROUP_2 = "memory.max", "memory.current", ""


def usable_cores() -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_cpu_quotas()]))


def _cgroups() -> Iterator[tuple[Path, bool]]:
    """The folders of this process's cgroups and of their ancestors, and whether each is of version 1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        group = _CGROUPS / controller / path.lstrip("/")
        for folder in (group, *group.parents):
            yield folder, bool(controller)


def _cpu_quotas() -> Iterator[int]:
    """Each cgroup's quota in whole cores. A thread for a part of a core would stall the others."""
    for folder, is_version_1 in _cgroups():
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        with suppress(OSError, ValueError):  # version 2 says "max" for no quota
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:  # and version 1 says -1
                yield quota // period


def has_native_bfloat16() -> bool:
    """Whether Linux reports the CPU instructions without which bfloat16 is slower than float32."""
    return _CPU_INFO.exists() and not _BFLOAT16_FLAGS.isdisjoint(_CPU_INFO.read_text().split())


def available_memory() -> int:
    """Free bytes, within what is left of a container's or a Slurm job's limit."""
    return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups()]))


def _room_in_cgroups() -> Iterator[int]:
    for folder, is_version_1 in _cgroups():
        limit_file, usage_file, prefix = _CGROUP_1 if is_version_1 else _CGROUP_2
        with suppress(OSError, ValueError, KeyError):  # it has no limit, or none that may be read
            limit = int((folder / limit_file).read_text())
            yield limit
            stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The usage counts cached files, which the system gives up when the room is needed.
            cached = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
            yield limit - int((folder / usage_file).read_text()) + cached


def keep_freed_memory() -> None:
    """Asks glibc to reuse freed blocks. Left alone it hands every large tensor back to the system, and
    each update then pays for thousands of page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
