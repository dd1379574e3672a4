"""Which parts of an error's text count as a run's values."""

from decimal import Decimal

import pytest

from sagaflow.core import plain
from sagaflow.core.redaction import without_values

ADDRESS = "221B Baker Street, Marylebone, London"


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ({"card": [4242424242]}, "card 4242424242 expired", "card [redacted] expired"),
        (Decimal("19.99"), "19.99 is no decimal", "[redacted] is no decimal"),
        (ADDRESS, f"({ADDRESS[:20]}...) or {ADDRESS}", "([redacted]...) or [redacted]"),
        ("a\\b'\"c", repr("a\\b'\"c"), "'[redacted]'"),
        ("ship", "shipment failed: ship", "shipment failed: [redacted]"),
        ({"amount": 500}, "HTTP 500 for amount", "HTTP 500 for amount"),
    ],
)
def test_values_are_hidden_and_the_rest_is_kept(value, text, shown):
    assert without_values(text, [plain.dump(value, "input")]) == shown
