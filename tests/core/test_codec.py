import enum
import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagaflow import InvalidValue
from sagaflow.core.values import tagged
from sagaflow.core.values.codec import Codec

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Line:
    sku: str
    price: Decimal
    colour: Colour = Colour.RED


@dataclass
class GiftLine(Line):
    message: str = ""


@dataclass
class Order:
    lines: list[Line]
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class Charge:
    amount: int


@dataclass
class Refund:
    amount: int


class Account(pydantic.BaseModel, Generic[T], strict=True):
    number: T = pydantic.Field(alias="accountNumber")
    site: pydantic.HttpUrl
    hidden: int = pydantic.Field(exclude=True)
    pair: tuple[int, date]


class InCents(pydantic.BaseModel):
    amount: int

    @pydantic.field_validator("amount")
    @classmethod
    def to_cents(cls, amount):
        return amount * 100


def round_trip(value, annotation=Any):
    codec = Codec(annotation, "input")
    return codec.decode(codec.encode(value))


@pytest.mark.parametrize(
    "value",
    [
        Decimal("19.90"),
        Decimal("1E+3"),
        UUID(int=7),
        date(2026, 2, 1),
        datetime(2026, 2, 1, 3, 4, 5, 6),
        datetime(2026, 2, 1, tzinfo=UTC),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        time(3, 4),
        timedelta(days=-1, microseconds=3),
        b"\x00\xff",
        2**70,
        1e16,
        math.nan,
        -math.inf,
        "nul\0 and \ud800 and é",
        (1, "a"),
        {1: "one", (2, 3): "pair"},
        {"$": "decimal", "v": "1"},
        {"__type__": "decimal", "__value__": "1"},
        {"b": 1, "a": 2},
        {3},
    ],
    ids=ascii,
)
def test_a_value_keeps_its_type_and_digits_inside_a_plain_dict(value):
    assert repr(round_trip({"it": [value]})) == repr({"it": [value]})


def test_an_integer_too_long_to_print_survives():
    assert round_trip(10**5000) == 10**5000


leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.decimals(),
    st.uuids(),
    st.datetimes(),
)
keys = st.sampled_from(["$", "v"]) | st.text() | st.integers()


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner)))
def test_any_plain_value_comes_back_as_it_was(value):
    assert repr(round_trip(value)) == repr(value)


def test_models_come_back_by_annotation():
    order = Order([Line("A", Decimal("1.10"))], {"when": date(2026, 1, 1)})
    assert repr(round_trip(order, Order)) == repr(order)
    account = Account[int](
        accountNumber=5,
        site="https://shop.example",
        hidden=9,
        pair=(1, date(2026, 1, 1)),
    )
    assert round_trip(account, Account[int]) == account


def test_a_dict_and_its_model_are_stored_alike():
    codec = Codec(Line, "input")
    assert codec.encode({"price": "1.10", "sku": "A"}) == codec.encode(Line("A", Decimal("1.10")))


def test_a_validator_is_never_applied_twice():
    assert round_trip({"amount": 5}, InCents).amount == 500
    assert round_trip(InCents(amount=5), InCents).amount == 500


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        (Order([Line("A", "cheap")]), Order, r"input\.lines\[0\]\.price: .*valid decimal"),
        (Order([Line("A", 0.1)]), Order, r"input\.lines\[0\]\.price is of type float"),
        (Order([GiftLine("A", Decimal(1), message="hi")]), Order, "of type GiftLine"),
        ({"total": Decimal("12345678901234567.89")}, dict[str, float], "read back as float"),
        ({"card": {"handle": object()}}, Any, r"input\.card\.handle is of type object"),
        ("text", Order, "does not fit Order"),
    ],
)
def test_what_would_be_lost_is_refused_by_name(value, annotation, message):
    with pytest.raises(InvalidValue, match=message):
        round_trip(value, annotation)


def test_an_error_does_not_quote_the_value():
    with pytest.raises(InvalidValue) as caught:
        round_trip({"sku": "A", "price": "4111-secret"}, Line)
    assert "secret" not in str(caught.value)
    assert caught.value.__suppress_context__


def test_the_size_limit_is_one_mebibyte_of_utf8():
    assert len(round_trip("é" * (2**19 - 1))) == 2**19 - 1
    with pytest.raises(InvalidValue, match="1 MiB"):
        round_trip("é" * 2**19)


def test_a_value_that_expands_without_end_is_refused():
    laughs = ["lol"]
    for _ in range(40):
        laughs = [laughs, laughs]
    with pytest.raises(InvalidValue, match="1 MiB"):
        round_trip(laughs)
    loop = []
    loop.append(loop)
    with pytest.raises(InvalidValue, match="nested deeper than the limit of 64"):
        round_trip(loop)


def test_fingerprints_ignore_spelling_but_not_meaning():
    def of(value):
        return tagged.fingerprint(tagged.dump(value, "input"))

    assert of({"a": Decimal("1.50"), "b": {1: 2, 3: 4}}) == of(
        {"b": {3: 4, 1: 2}, "a": Decimal("1.5")}
    )
    different = [1, True, "1", Decimal(1), Decimal(10), Decimal(100), [1, 2], [2, 1]]
    assert len({of(value) for value in different}) == len(different)


class Kind(enum.Enum):
    CARD = "card"


@dataclass(frozen=True)
class Sku:
    code: str


@dataclass
class Receipt:
    lines: list[int]
    total: int = field(init=False)

    def __post_init__(self):
        self.total = sum(self.lines)


@dataclass
class Ticket:
    reference: UUID = field(init=False, default_factory=uuid4)


class Patch(pydantic.BaseModel):
    keys: list[str] = []
    name: str | None = None
    email: str | None = None

    @cached_property
    def size(self):
        return len(self.keys)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Kind.CARD, Literal[Kind.CARD]),
        (Refund(5), Charge | Refund),
        (frozenset({Sku("a")}), frozenset[Sku]),
        ({Sku("a"): 1}, dict[Sku, int]),
        (Fraction(1, 3), Fraction),
        (Receipt([1, 2]), Receipt),
    ],
)
def test_values_whose_class_plain_data_would_not_show(value, annotation):
    assert repr(round_trip(value, annotation)) == repr(value)


def test_a_model_keeps_which_nones_were_set_and_not_its_caches():
    patch = Patch(keys=["a"], name=None)
    assert patch.size == 1
    assert round_trip(patch, Patch).model_dump(exclude_unset=True) == {"keys": ["a"], "name": None}


def test_what_a_model_makes_for_itself_is_made_once():
    codec, ticket = Codec(Ticket, "input"), Ticket()
    assert codec.decode(codec.encode(ticket)) == ticket
    stored = codec.encode({})
    assert codec.decode(stored) == codec.decode(stored)


def test_without_an_annotation_a_class_is_found_or_refused():
    codec = Codec(Any, "item", mentioned=[Order], if_untyped="Annotate it.")
    item = (0, Line("A", Decimal(1)), Colour.RED)
    assert codec.decode(codec.encode(item)) == item
    with pytest.raises(InvalidValue, match=r"item\[1\] is a Sku.*Annotate it"):
        codec.encode([0, Sku("a")])
