"""Which parts of an error's text count as a run's values."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from sagaflow import InvalidValue
from sagaflow.core import plain
from sagaflow.core.redaction import without_values
from sagaflow.core.text import MAX_ERROR_LENGTH, describe

ADDRESS = "221B Baker Street, Marylebone, London"


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ({"card": [4242424242]}, "card 4242424242 expired", "card [redacted] expired"),
        (Decimal("19.99"), "19.99 is no decimal", "[redacted] is no decimal"),
        (ADDRESS, f"({ADDRESS[:20]}...) or {ADDRESS}", "([redacted]...) or [redacted]"),
        ("a\\b'\"c", repr("a\\b'\"c"), "'[redacted]'"),
        ("ship", "shipment failed: ship", "shipment failed: [redacted]"),
        ({"cards": {"4242424242": 1}}, "input.cards.4242424242: no", "input.cards.[redacted]: no"),
        ({"ada@example.com": 1}, "KeyError: 'ada@example.com'", "KeyError: '[redacted]'"),
        ("Jürgen", r'no "J\u00fcrgen" here', 'no "[redacted]" here'),
        (b"\xffpin", r"bad b'\xffpin'", "bad [redacted]"),
        (b"token", "bad token", "bad [redacted]"),
        (date(1990, 1, 2), "born datetime.date(1990, 1, 2)", "born datetime.date([redacted])"),
        (datetime(1990, 1, 2), "a datetime.datetime is no date", "a datetime.datetime is no date"),
        ({"amount": 500}, "HTTP 500 for amount", "HTTP 500 for amount"),
    ],
)
def test_values_are_hidden_and_the_rest_is_kept(value, text, shown):
    assert without_values(text, plain.dump(value, "input")) == shown


def test_a_value_that_this_host_cannot_read_is_no_obstacle():
    stored = '{"$":"zoned","v":["2026-01-02T00:00:00+00:00","Mars/Olympus"]}'
    assert without_values("no zone Mars/Olympus", stored) == "no zone [redacted]"


@pytest.mark.parametrize("key", ["ada@example.com", 4242424242])
def test_a_refused_result_does_not_quote_its_keys(key):
    with pytest.raises(InvalidValue, match=r"^result\.cards\[0]\.\[redacted] is of type object"):
        plain.dump({"cards": [{key: object()}]}, "result")


@pytest.mark.parametrize("user", ["", "shop", "ana@example.com"])
def test_a_password_in_a_url_is_never_stored(user):
    url = f"https://{user}:hunter2@pay.example/charges"
    assert describe(OSError(f"500 for {url}")).text == f"500 for {url}".replace(
        "hunter2", "[redacted]"
    )
    cut_before_the_at = "x" * (MAX_ERROR_LENGTH - url.rindex("@")) + url
    assert "hunter2" not in describe(OSError(cut_before_the_at)).text
