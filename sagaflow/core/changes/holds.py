"""Sets aside the work that a provider holds, so that it needs no worker and no wake (rule 15)."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.wakeups import Route
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Hold, Log
from sagaflow.core.log.states import Lane, Role, Stake
from sagaflow.core.rules import holding
from sagaflow.core.rules.verdict import Work

_FIRST = (Stake.URGENT, Stake.FALLBACK, Stake.SAFE, Stake.RISKY)


def set_aside(
    draft: Draft,
    work: Sequence[Work],
    refused: Mapping[Address, str],
    route_of: Callable[[Log, Work], Route],
) -> tuple[list[Work], dict[Address, Hold]]:
    """The work that may be claimed or waited for, and the run's holds.

    A hold stands until the sweeper releases it, so only the refusal costs a round trip.
    """
    log, now, report = draft.log, draft.now, draft.changes.report
    waiting: dict[Address, list[Work]] = defaultdict(list)
    offered, rest, holds = list[Work](), list[Work](), {}
    for each in work:
        whole = each.address.whole
        is_held = each.kind and each.at <= now and (whole in refused or whole in log.holds)
        (waiting[whole] if is_held else rest).append(each)
    for whole, due in waiting.items():
        old = log.holds.get(whole)
        lacking = old if draft.catalog.action(whole) is None else None
        hold = lacking or _hold_for(draft, due, route_of, old)
        if old and old.review_at is not None and old.review_at <= now:
            hold = hold._replace(released_at=old.released_at or now)
        if whole in refused:
            # One that an outage spares must not wait for its end, any more than an urgent one.
            stake = Stake.URGENT if refused[whole] == "spared" else hold.stake
            hold = hold._replace(stake=stake, released_at=None)
        holds[whole] = hold
        freed_a_slot = report and report.address.whole == whole
        if whole not in refused and (freed_a_slot or hold.released_at is not None):
            offered += due
        elif hold.review_at is not None:
            rest.append(Work(due[0].address, None, hold.review_at))
    return offered + rest, holds


def _hold_for(
    draft: Draft, due: list[Work], route_of: Callable[[Log, Work], Route], old: Hold | None
) -> Hold:
    """It also sorts the items: the least tried first, so that a few bad ones use few trials."""
    log, stakes, reviews = draft.log, {}, []
    for each in due:
        action = draft.evidence(each.address)
        stake = holding.stake_of(action, each.kind)
        if log.plan.has_parts and holding.fallback_from(draft, each):
            stake = Stake.FALLBACK
        stakes[each] = stake
        reviews.append(holding.review_at(action, each.kind))
    due.sort(key=lambda each: (_FIRST.index(stakes[each]), len(log.attempts.of(each.address))))
    first = due[0]
    declared = draft.catalog.action(first.address)
    assert declared is not None
    since, hold_for = old.since if old else draft.now, declared.contract.hold_for
    if (
        declared.provider
        and hold_for < declared.provider.longest_hold
        and draft.now < since + hold_for
    ):
        reviews.append(since + hold_for)  # The sweeper knows only the provider's.
    review_at = min(filter(None, reviews), default=None)
    hold = Hold(
        *(declared.provider_name, route_of(log, first).queue, stakes[first]),
        *(_lane_of(log, first.address), since),
        *(review_at and round(review_at, 3) + 0.001, old.released_at if old else None),
    )
    if old and old.provider != hold.provider:  # After a deploy, the new one has yet to be asked.
        return hold._replace(released_at=draft.now)
    if old and hold.review_at and abs(hold.review_at - (old.review_at or 0)) < 0.0005:
        return hold._replace(review_at=old.review_at)  # The store has rounded it.
    return hold


def _lane_of(log: Log, address: Address) -> Lane:
    if address.role is Role.COMPENSATION or log.attempts.of(address):
        return Lane.DUE
    return Lane.NEXT if any(not each.contract.read_only for each in log.attempts) else Lane.NEW
