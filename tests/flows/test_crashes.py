"""Every shape at once, through a killed worker and a flushed broker."""

import signal
from decimal import Decimal

from tests.flows.conftest import FLOWS
from tests.support.provider import REFUSE


def test_every_shape_survives_sigkill_and_a_flush(deploy, private_redis):
    flows = deploy(FLOWS, lease=2)
    doomed = flows.worker(pool="threads", concurrency=12)
    items, listing, trip, gift, nap, loan, holder, waiter, polite = (
        flows.ledger() for _ in range(9)
    )
    lines = {"lines": [{"sku": sku, "price": Decimal(1)} for sku in "abc"]}
    polite.script("pack", REFUSE)
    holds = [
        items.hold("reserve", applied=True),
        listing.hold("list_lines"),
        trip.hold("hotel", applied=True),
        trip.hold("car", applied=True),
        gift.hold("ask"),
        holder.hold("pack", applied=True),
        polite.hold("mark_failed", applied=True),
    ]
    flows.start("basket", items, lines)
    flows.start("basket", listing, lines)
    flows.start("trip", trip)
    flows.start("gift", gift, True)
    flows.start("withdrawal", holder, "account")
    flows.start("withdrawal", waiter, "account")
    flows.start("polite", polite)
    waiting = flows.start("loan", loan)
    for hold in holds:
        hold.wait()
    flows.start("nap", nap)
    flows.wait_for(nap, lambda run: run.steps["sleep"].started_at, "the sleep")

    doomed.signal(signal.SIGKILL, group=True)
    doomed.wait(60)
    waiting.signal("approved", {"by": "ada", "limit": 1})
    private_redis.flush()
    flows.worker()

    for ledger, state, effects in [
        (items, "completed", "list_lines reserve reserve reserve invoice"),
        (listing, "completed", "list_lines reserve reserve reserve invoice"),
        (trip, "completed", "charge hotel flight car pack"),
        (gift, "completed", "charge ask wrap pack"),
        (nap, "completed", "charge pack"),
        (loan, "completed", "charge announce"),
        (holder, "completed", "charge pack"),
        (waiter, "completed", "charge pack"),
        (polite, "compensated", "charge mark_failed uncharge apologise"),
    ]:
        assert (flows.wait(ledger).state, sorted(ledger.effects)) == (
            state,
            sorted(effects.split()),
        )
    assert holder.calls("pack")[-1].at < waiter.effect("charge").at
