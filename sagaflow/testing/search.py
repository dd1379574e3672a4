"""Which schedules there are. Each one that is played shows where further faults can strike."""

from collections import deque
from collections.abc import Callable

from sagaflow.core.log.states import Kind, Role
from sagaflow.testing.faults import Fault, Schedule, Strike
from sagaflow.testing.injecting import Visit


def search(play: Callable[[Schedule], list[Visit]], depth: int) -> None:
    """Breadth first, so the first schedule that fails is a shortest one.

    A compensation, a hook or a verify runs only after some fault. The first way found to each of
    its cases is free, or depth 1 would never test a refund, or only one with nothing to pay back.
    """
    waiting: deque[tuple[Schedule, int]] = deque([((), 0)])
    reached: set[object] = set()
    while waiting:
        schedule, cost = waiting.popleft()
        visits = play(schedule)
        sites = dict(schedule)
        last = max((index for index, each in enumerate(visits) if each.site in sites), default=-1)
        for visit in visits[last + 1 :]:
            if visit.fault:  # One that lasts.
                continue
            case = visit.site.name, visit.after_effect, frozenset(visit.operations)
            free: list[Fault] = []
            if visit.site.number == 1 and case not in reached:
                reached.add(case)
                free = [Fault.LOST_REPLY] if _is_idle(visit) else visit.possible
            for fault in visit.possible:
                further = 1 if fault in free else cost + 1
                if further <= depth:
                    waiting.append(((*schedule, Strike(visit.site, fault)), further))


def _is_idle(visit: Visit) -> bool:
    """A compensation or verify that finds nothing. It is slow to reach, so it is only repeated."""
    attempt = visit.attempt
    if attempt is None or visit.after_effect or visit.operations:
        return False
    return attempt.kind is Kind.VERIFY or attempt.address.role is Role.COMPENSATION
