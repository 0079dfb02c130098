"""Reads what Linux tells of other processes. Where there is no /proc, none is found."""

import os
import stat
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Optional

RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_LAST_CLOCK = 15
_TIME = struct.Struct("ll")


class LinuxProcess(NamedTuple):
    """This is what /proc said of a living process at one moment."""

    pid: int
    parent: int
    group: int
    session: int
    cpu_seconds: float  # with that of the children that it has waited for
    started: int
    ignored_signals: int  # bit n - 1 stands for signal n


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that no daemon gets away."""
    _call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def keep_threads_small() -> None:
    """Keep a new thread from reserving 64 MB, which Grid Engine would count as the job's memory."""
    _call_libc("mallopt", _M_ARENA_MAX, 1)


def _call_libc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError):
            import _ctypes  # `ctypes` would add to every element's start

            libc: int = _ctypes.dlopen(None)  # type: ignore[arg-type]
            _ctypes.call_function(_ctypes.dlsym(libc, name), arguments)


def everyone() -> list[int]:
    return [int(name) for name in _names("/proc") if name.isdigit()]


def look_at(pid: int) -> Optional[LinuxProcess]:
    """Describe the process, or return None if it has ended."""
    words = _status(f"{pid}/stat")
    if not words or (words[0] in b"ZX" and words[17] == b"1"):
        return None
    cpu_seconds = sum(map(int, words[11:15])) / os.sysconf("SC_CLK_TCK")
    parent, group, session = map(int, words[1:4])
    return LinuxProcess(pid, parent, group, session, cpu_seconds, int(words[19]), int(words[30]))


def children_of(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel can be built without
        return [each for each in everyone() if _status(f"{each}/stat")[1:2] == [b"%d" % pid]]
    lists = (_read(f"{pid}/task/{thread}/children") for thread in _names(f"/proc/{pid}/task"))
    return [int(word) for each in lists for word in each.split()]


def with_descendants(pids: Iterable[int]) -> list[LinuxProcess]:
    family = list(pids)
    for pid in family:
        family += children_of(pid)
    return [process for pid in family if (process := look_at(pid))]


def resident_bytes(pid: int) -> int:
    pages = _read(f"{pid}/statm").split()
    return int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def proportional_bytes(pid: int) -> int:
    """Return its resident memory, with each page divided among the processes that share it."""
    words = _read(f"{pid}/smaps_rollup").partition(b"\nPss:")[2].split(None, 1)
    return int(words[0]) * 1024 if words else resident_bytes(pid)  # before Linux 4.14


def is_running(pid: int, thread: Optional[int] = None) -> bool:
    """Say whether a process computes or waits for a disk just now, in that thread or in any."""
    threads = [str(thread)] if thread else _names(f"/proc/{pid}/task")
    return any(_status(f"{pid}/task/{each}/stat")[:1] in ([b"R"], [b"D"]) for each in threads)


def nap_seconds(pid: int) -> Optional[float]:
    """Return how long a process or thread has gone to sleep for, if it has and Linux tells."""
    if b"nanosleep" not in _read(f"{pid}/wchan"):
        return None
    with suppress(OSError, ValueError, struct.error), open(f"/proc/{pid}/mem", "rb", 0) as memory:
        clock, is_absolute, address = (int(n, 16) for n in _read(f"{pid}/syscall").split()[1:4])
        if clock > _LAST_CLOCK:  # the older call, which has only the address
            is_absolute, address = False, clock
        seconds, nanoseconds = _TIME.unpack(os.pread(memory.fileno(), _TIME.size, address))
        return float(
            seconds + nanoseconds / 1e9 - (time.clock_gettime(clock) if is_absolute else 0)
        )
    return None


def command_line(pid: int) -> list[str]:
    return os.fsdecode(_read(f"{pid}/cmdline")).split("\0")[:-1] or [""]


def variable(pid: int, name: bytes) -> Optional[bytes]:
    """Return the value that a variable had when the program started."""
    pairs = (each.partition(b"=") for each in _read(f"{pid}/environ").split(b"\0"))
    return next((value for each, _, value in pairs if each == name), None)


def signal_set(pid: int, name: bytes) -> int:
    """Return one of its sets of signals, such as `SigCgt`, with bit n - 1 for signal n."""
    words = _read(f"{pid}/status").partition(b"\n%s:" % name)[2].split(None, 1)
    return int(words[0], 16) if words else 0


def first_takers(family: Iterable[LinuxProcess], number: int) -> list[int]:
    """Return those that handle or await a signal, less their descendants. Parents come first."""
    takers, covered = [], set()
    for pid, parent, *_ in family:
        if parent in covered:
            covered.add(pid)
        elif (signal_set(pid, b"SigCgt") | signal_set(pid, b"SigBlk")) >> (number - 1) & 1:
            covered.add(pid)
            takers.append(pid)
    return takers


def is_srun(pid: int) -> bool:
    return "SLURM_JOB_ID" in os.environ and _read(f"{pid}/comm") == b"srun\n"


def link(pid: int, name: str) -> str:
    """Return what a name such as `fd/0` stands for: a path, or words such as `pipe:[7]`."""
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def pipe_name(descriptor: int) -> str:
    """Return what `link` calls one of our own pipes."""
    return f"pipe:[{os.fstat(descriptor).st_ino}]"


def open_for_writing(pid: int) -> dict[int, str]:
    """Return the `link` of each descriptor that the process has open for writing."""
    found = {}
    for name in _names(f"/proc/{pid}/fd"):
        with suppress(OSError):
            if os.lstat(f"/proc/{pid}/fd/{name}").st_mode & stat.S_IWUSR:
                found[int(name)] = link(pid, f"fd/{name}")
    return found


def memory_kills(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int:
    """Count the kernel's kills for lack of memory in this process's cgroup, if it has one."""
    total = 0
    for line in os.fsdecode(_read(membership)).splitlines():
        _, controllers, path = line.split(":", 2)
        counters = f"{root}{path}/memory.events"
        if "memory" in controllers.split(","):
            # In a container, its own group is mounted at the top.
            own = path if os.path.isdir(f"{root}/memory{path}") else ""
            counters = f"{root}/memory{own}/memory.oom_control"
        elif controllers:
            continue
        rows = _read(counters).splitlines()
        total += sum(int(row.split()[1]) for row in rows if row.startswith(b"oom_kill "))
    return total


def _status(path: str) -> list[bytes]:
    return _read(path).rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(os.path.join("/proc", path), "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
