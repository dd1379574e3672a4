"""A correct five-step saga, in which one bug at a time can be planted."""

from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace
from uuid import uuid4

from sqlalchemy import text

from sagaflow import Applied, NotApplied, Rejected
from sagaflow.testing import FakeProvider

DAY = timedelta(hours=24)


class AlreadyCancelled(Exception):
    pass


class Hotel(FakeProvider):
    def cancel(self, booking):
        if self.find("cancel", booking):
            raise AlreadyCancelled(booking)
        return self.call("cancel", idempotency_key=booking)


def declare(sagas, kit, bug=None):
    kit.sql("CREATE TABLE stock (seats int); INSERT INTO stock VALUES (10)")
    gateway = FakeProvider("charge", "refund", window=DAY)
    hotel = Hotel("book", "cancel", window=DAY)
    points = FakeProvider("grant", "revoke", window=DAY, key="reference")
    carrier = FakeProvider("ship", key="reference")

    @sagas.step(atomic=True)
    def reserve(ctx):
        ctx.db.execute(text("UPDATE stock SET seats = seats - 1"))

    @reserve.compensation(**{"idempotent" if bug == "stock added twice" else "atomic": True})
    def release(ctx):
        add = "UPDATE stock SET seats = seats + 1"
        if bug in ("stock added twice", "atomic on another connection"):
            kit.sql(add)
        else:
            ctx.db.execute(text(add))

    @sagas.step(idempotent=DAY + timedelta(minutes=5) if bug == "window too long" else DAY)
    def charge(ctx):
        try:
            return gateway.charge(30, idempotency_key=uuid4() if bug == "random key" else ctx.key)
        except ConnectionError as error:
            if bug == "timeout taken for a no":
                raise Rejected("the gateway is down") from error
            raise

    @charge.compensation(idempotent=DAY)
    def refund(ctx):
        key = None if bug == "no key" else ctx.key
        with suppress(*[ConnectionError] if bug == "error swallowed" else []):
            gateway.refund(ctx.result(charge), idempotency_key=key)

    @sagas.step(idempotent=DAY)
    async def book(ctx):
        return hotel.book(idempotency_key=ctx.key)

    @book.compensation(idempotent=True)
    def cancel(ctx):
        try:
            hotel.cancel(ctx.result(book))
        except AlreadyCancelled:
            if bug == "already cancelled":
                raise

    @sagas.step(idempotent=DAY, attempts=3)
    def grant(ctx):
        points.grant(reference=ctx.key)

    @grant.compensation(idempotent=DAY, safe_if_absent=True)
    def revoke(ctx):
        if bug == "needs a result":
            ctx.result(grant)
        if bug == "not safe if absent" or points.find("grant", ctx.step_key):
            points.revoke(reference=ctx.key)

    @sagas.step(idempotent=False, irreversible=True)
    def ship(ctx):
        return carrier.ship(reference=ctx.key)

    @ship.verify
    def find_label(ctx):
        label = None
        with suppress(*[ConnectionError] if bug == "no answer taken for a no" else []):
            label = carrier.find("ship", ctx.run_id if bug == "blind verify" else ctx.key)
        return Applied(label) if label else NotApplied()

    def check(run):
        """It lets a run park, as a user's check would."""
        [(seats,)] = kit.sql("SELECT seats FROM stock")
        standing = [
            10 - seats,
            gateway.count("charge") - gateway.count("refund"),
            hotel.count("book") - hotel.count("cancel"),
            points.count("grant") - points.count("revoke"),
            carrier.count("ship"),
        ]
        allowed = {"completed": {1}, "compensated": {0}, "parked": {0, 1}}[run.state]
        assert set(standing) <= allowed, standing

    saga = sagas.saga("trip", reserve | charge | book | grant | ship)
    return SimpleNamespace(saga=saga, check=check, gateway=gateway, hotel=hotel, cancel=cancel)
