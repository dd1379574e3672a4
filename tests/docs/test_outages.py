"""The outage page's declaration, on the real engine."""

from datetime import timedelta

from sagaflow.testing import FakeProvider
from tests.docs.manual import block, execute

DECLARATION = block("docs/outages.md", "sagas.provider(")


def test_a_step_and_its_compensation_share_their_provider(sagas, kit):
    gateway = FakeProvider("charge", "refund", window=timedelta(hours=24))
    shop = execute(DECLARATION, sagas=sagas, gateway=gateway)
    gateway.lose_reply("charge")
    gateway.lose_reply("refund")
    run = sagas.saga("checkout", shop["charge"]).start(30)
    kit.advance()
    sagas.pause(shop["psp"])
    run.cancel()
    kit.advance(3600)
    assert kit.calls == ["charge"]

    sagas.resume("psp")

    assert run.wait().state == "compensated"
    assert [effect.operation for effect in gateway.ledger] == ["charge", "refund"]
