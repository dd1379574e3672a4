"""Finds and ends the processes that bear an attempt's mark. Linux only.

The mark is a random number in the soft limit on file locks, which Linux has long ignored. Unlike
a process group or a variable, every descendant keeps it through `setsid`, a double fork and an
emptied environment, and `/proc` shows it.

Run as a script, this is the reaper: it ends them when their worker cannot, being dead or stuck.
It imports only the standard library, so that it is small and starts quickly.
"""

import math
import os
import select
import signal
import time
from collections.abc import Collection
from contextlib import suppress


def kill(marks: Collection[int], worker: int) -> bool:
    """Says whether any was running. Another user's process is found, but cannot be killed.

    The worker is spared: it bears a mark itself while one of its threads starts a process.
    """
    found: set[int] = set()
    # All are stopped first, or one could take the end of another for the end of its input.
    while fresh := _running(marks, worker) - found:
        _signal_each(fresh, signal.SIGSTOP)
        found |= fresh
    _signal_each(found, signal.SIGKILL)
    return bool(found)


def _signal_each(pids: set[int], number: int) -> None:
    for pid in sorted(pids):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _running(marks: Collection[int], worker: int) -> set[int]:
    """With their descendants, some of which may have reset their limits."""
    wanted = [b" %d " % mark for mark in marks]
    marked, parents = set(), {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError, ValueError):  # It has gone meanwhile.
            state, parent, *rest = _read(pid, "stat").rpartition(b")")[2].split()
            threads = int(rest[15])
            if pid != worker and (state not in b"ZX" or threads > 1):
                parents[pid] = int(parent)
                limits = _read(pid, "limits")
                if any(mark in limits for mark in wanted):
                    marked.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in marked} - marked:
        marked |= children
    return marked


def _read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def main() -> None:
    """Each line of input is a mark and its deadline, or a mark alone, which is then forgotten."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # A pool sees its child's death by a closed pipe.
    worker = os.getppid()
    deadlines: dict[int, float] = {}
    unread = b""
    while True:
        left = min(deadlines.values(), default=math.inf) - time.monotonic()
        if select.select([0], [], [], min(max(left, 0), 3600))[0]:
            if not (data := os.read(0, 4096)):
                break  # The worker is gone.
            *lines, unread = (unread + data).split(b"\n")
            for mark, _, deadline in (line.partition(b" ") for line in lines):
                if deadline:
                    deadlines[int(mark)] = float(deadline)
                else:
                    deadlines.pop(int(mark), None)
        elif late := [mark for mark, at in deadlines.items() if at <= time.monotonic()]:
            kill(late, worker)
            deadlines |= dict.fromkeys(late, math.inf)
    if deadlines:
        kill(deadlines, worker)


if __name__ == "__main__":
    main()
