"""What was sent twice is the same, and what differs is not."""

import itertools
import time as clock
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model, model_validator

from sagaflow.core.values import sameness, tagged
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.sameness import Digested, Sending

BERLIN, TOKYO = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Tokyo")
X, Y = uuid4(), uuid4()
SECOND = datetime.now(UTC).replace(microsecond=0)


@dataclass
class Line:
    sku: str
    id: UUID = field(default_factory=uuid4)
    reference: str = field(default_factory=lambda: uuid4().hex)
    number: int = field(default_factory=itertools.count().__next__)
    stamp: float = field(default_factory=clock.time)
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    ship_on: date = field(default_factory=date.today)
    tip: Decimal = field(default_factory=Decimal)
    tags: list[str] = field(default_factory=list)
    context: dict = field(default_factory=lambda: {"by": "web", "spans": [uuid4()]})


class Trace(BaseModel):
    source: str = "web"
    id: UUID = Field(default_factory=uuid4)


class Payment(BaseModel):
    amount: int
    note: str | None = None
    id: UUID = Field(default_factory=uuid4, alias="paymentId")
    trace: Trace = Field(default_factory=Trace)
    lines: list[Line] = Field(default_factory=list)
    context: dict[str, UUID] = Field(default_factory=lambda: {"span": uuid4()})


class Stamped(BaseModel):
    amount: int
    id: UUID | None = None

    @model_validator(mode="after")
    def stamp(self):
        self.id = self.id or uuid4()
        return self


class Charge(BaseModel):
    id: str


@dataclass
class Refund:
    id: str


def filled(line):
    payment = Payment(amount=5)
    payment.lines.append(line)  # Pydantic still counts the field as not set.
    return payment


def verdicts(annotation, first, second):
    """As a run or a signal judges, as a pruned run does, and as the guard and the outbox do."""
    codec = Codec(annotation, "input")
    stored, again = Sending(codec, first).text, Sending(codec, second)
    found = {again.repeats(stored), again.repeats_pruned(tagged.digest(stored))}
    if not isinstance(first, dict) and not isinstance(second, dict):
        found.add(Digested(second, "input").repeats(Digested(first, "input").digests))
    return found


SPELLINGS = [
    lambda: {"amount": 5, "lines": [{"sku": "a"}]},
    lambda: {"lines": [Line("a", tags=[])], "amount": "5", "ignored": uuid4()},
    lambda: Payment(amount=5, lines=[Line("a")], trace=Trace()),
    lambda: filled(Line("a")),
]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SPELLINGS, repeat=2)))
def test_what_defaults_make_afresh_is_no_difference(first, second):
    assert verdicts(Payment, first(), second()) == {True}


def test_nor_is_it_where_no_annotation_names_the_model():
    assert verdicts(Any, filled(Line("a")), filled(Line("a"))) == {True}
    assert verdicts(Any, filled(Line("a")), filled(Line("b"))) == {False}


def test_nor_is_what_a_validator_makes():
    assert verdicts(Stamped, {"amount": 5}, {"amount": 5}) == {True}
    assert verdicts(Stamped, {"amount": 5}, {"amount": 6}) == {False}


@pytest.mark.parametrize(
    ("annotation", "one", "other"),
    [
        (Payment, Payment(amount=5), Payment(amount=6)),
        (Payment, Payment(amount=5, paymentId=X), Payment(amount=5, paymentId=Y)),
        (Payment, {"amount": 5, "paymentId": X}, {"amount": 5}),
        (Payment, Payment(amount=5), Payment(amount=5, note=None)),
        (Payment, Payment(amount=5), Payment(amount=5, trace=Trace(source="till"))),
        (Payment, Payment(amount=5), Payment(amount=5, context={"span": X})),
        (Payment, filled(Line("a")), filled(Line("b"))),
        (Payment, filled(Line("a")), Payment(amount=5)),
        (Line, {"sku": "a", "id": X}, {"sku": "a", "id": Y}),
        (Line, Line("a", id=UUID(int=1)), Line("a", id=UUID(int=2))),
        (Line, Line("a", reference="pay_1"), Line("a", reference="pay_2")),
        (Line, Line("a", reference=f"pi_{X.hex[3:]}"), Line("a", reference=f"pi_{Y.hex[3:]}")),
        (Line, Line("a", stamp=1.7e9), Line("a", stamp=1.6e9)),
        (Line, Line("a", at=SECOND), Line("a", at=SECOND - timedelta(minutes=5))),
        (Line, Line("a", context={"by": "till", "spans": [X]}), Line("a")),
        (Line, Line("a", tip=Decimal(5)), Line("a")),
        (Line, Line("a", tags=["x"]), Line("a")),
        (Line, Line("a", ship_on=date(2001, 3, 1)), Line("a", ship_on=date(2001, 3, 5))),
        (Line, Line("a", at=datetime(2001, 3, 1, tzinfo=UTC)), Line("a")),
        (Charge | dict, {"id": "1", "error": "declined"}, Charge(id="1")),
        (time, time(9, tzinfo=BERLIN), time(9, tzinfo=TOKYO)),
        (Any, 1, True),
    ],
)
def test_a_real_difference_is_one(annotation, one, other):
    assert verdicts(annotation, one, other) == verdicts(annotation, other, one) == {False}


def test_look_alikes_in_a_union_differ():
    codec = Codec(Charge | Refund, "input")
    assert not Sending(codec, Refund("1")).repeats(Sending(codec, Charge(id="1")).text)


def test_a_time_that_was_given_is_the_same_when_it_is_no_longer_recent(monkeypatch):
    at = datetime.now(UTC) - timedelta(minutes=30)
    first = Digested(Line("a", at=at), "input")
    monkeypatch.setattr(sameness, "_JUST_NOW", timedelta(minutes=10))
    assert Digested(Line("a", at=at), "input").repeats(first.digests)


def test_a_model_may_gain_fields_between_two_sendings():
    def version(**fields):
        return Codec(create_model("Order", total=(int, ...), **fields), "input")

    fresh = (UUID, Field(default_factory=uuid4))
    later = version(id=fresh, span=fresh, currency=(str, "EUR"))
    for earlier in (version(), version(id=fresh)):
        stored = Sending(earlier, {"total": 5}).text
        assert Sending(later, later.annotation(total=5)).repeats(stored)
        assert not Sending(later, {"total": 5, "currency": "USD"}).repeats(stored)


def test_the_digests_are_no_part_of_the_value():
    codec, payment = Codec(Payment, "input"), filled(Line("a"))
    stored = Sending(codec, payment).text
    assert codec.decode(stored) == payment
    assert tagged.load(stored) == Codec(Any, "input", if_untyped="!").decode(stored)
    assert tagged.load(stored)["amount"] == 5


def test_digests_are_a_storage_format():
    sent = Digested(Trace(source="till", id=UUID(int=1)), "input").digests
    assert sent == "124a2e93f635153be1e6b9488061705f"
    assert Digested(Trace(source="till"), "input").digests.split()[1:] == [
        "b1eba04a0d3a7cba81c7e824b53e9840"
    ]


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (Charge | dict, {"id": "1", "error": "declined"}, '{"id":"1"}'),
        (Charge | Refund, Refund("1"), '{"$":"class","v":["Refund",{"id":"1"}]}'),
        (time, time(9, tzinfo=BERLIN), '{"$":"time","v":"09:00:00"}'),
        (Any, [deque([1]), time(2, fold=1)], '[[1],{"$":"time","v":"02:00:00"}]'),
        (
            Trace,
            {"id": str(UUID(int=1))},
            f'{{"source":"web","id":{{"$":"uuid","v":"{UUID(int=1)}"}}}}',
        ),
    ],
)
def test_what_the_first_release_stored_is_recognised(annotation, value, stored):
    again = Sending(Codec(annotation, "input"), value)
    assert again.repeats(stored)
    assert again.repeats_pruned(tagged.digest(stored))


def test_so_is_a_model_that_it_stored_with_what_its_defaults_made():
    codec = Codec(Payment, "input")
    stored = tagged.dump(filled(Line("a", tip=Decimal(1))), "input")
    assert Sending(codec, {"amount": 5, "lines": [{"sku": "a", "tip": 1}]}).repeats(stored)
    assert not Sending(codec, {"amount": 5, "lines": [{"sku": "a"}]}).repeats(stored)


def test_so_is_a_guarded_input_which_may_hold_a_secret_since_it_is_not_stored():
    stored = tagged.digest('["pw",{"$":"time","v":"09:00:00"}]')
    assert Digested([SecretStr("pw"), time(9, tzinfo=BERLIN)], "input").repeats(stored)
    assert not Digested([SecretStr("other"), time(9, tzinfo=BERLIN)], "input").repeats(stored)
