"""Tells the kernel's memory kills from other SIGKILLs, where the element has a cgroup."""

from __future__ import annotations

import os
from contextlib import suppress


class MemoryKills:
    def __init__(self, membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> None:
        self._counters = []
        with suppress(OSError), open(membership) as file:
            for line in file:
                _, controllers, path = line.rstrip("\n").split(":", 2)
                if not controllers:
                    self._counters.append(f"{root}{path}/memory.events")
                elif "memory" in controllers.split(","):
                    # In a container, its own group is mounted at the top.
                    own = path if os.path.isdir(f"{root}/memory{path}") else ""
                    self._counters.append(f"{root}/memory{own}/memory.oom_control")

    def count(self) -> int:
        total = 0
        for counter in self._counters:
            with suppress(OSError), open(counter) as file:
                total += sum(int(line.split()[1]) for line in file if line.startswith("oom_kill "))
        return total
