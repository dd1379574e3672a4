"""The CPU time and memory of a process and its descendants, from Linux's /proc."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
AVAILABLE = (_PROC / "stat").exists()
_TICKS = os.sysconf("SC_CLK_TCK")


def cpu_seconds(roots: Iterable[int]) -> float:
    """With that of children that have ended, such as PostgreSQL's backends."""
    return sum(int(ticks) for stat in _family(roots).values() for ticks in stat[11:15]) / _TICKS


def machine_cpu_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, (_PROC / "stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / _TICKS


def mebibytes(roots: Iterable[int]) -> dict[str, float]:
    """PSS divides a shared page among its sharers, and RSS counts it for each of them."""
    total = {"PSS": 0.0, "RSS": 0.0}
    for pid in _family(roots):
        with suppress(OSError):
            for line in (_PROC / f"{pid}/smaps_rollup").read_text().splitlines():
                name, _, size = line.upper().partition(":")
                if name in total:
                    total[name] += int(size.split()[0]) / 1024
    return total


def _family(roots: Iterable[int]) -> dict[int, list[str]]:
    """The fields of each one's `stat` that follow its name."""
    stats = {}
    for path in _PROC.glob("[0-9]*"):
        with suppress(OSError):  # It ended meanwhile.
            stats[int(path.name)] = (path / "stat").read_text().rpartition(")")[2].split()
    family = [pid for pid in roots if pid in stats]
    for parent in family:
        family.extend(pid for pid, stat in stats.items() if int(stat[1]) == parent)
    return {pid: stats[pid] for pid in family}
