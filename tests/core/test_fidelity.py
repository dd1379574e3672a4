"""A value comes back equal and of the same class, or its type is refused when it is declared."""

import dataclasses
import enum
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    Base64Bytes,
    Base64Str,
    BaseModel,
    Field,
    HttpUrl,
    Json,
    PlainValidator,
    RootModel,
    SecretBytes,
    SecretStr,
)
from typing_extensions import TypeAliasType, TypedDict

from sagaflow import Context, DefinitionError, InvalidValue
from sagaflow.core.declare.definitions import Step
from sagaflow.core.values import tagged
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.payloads import dump_payload

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")


class Charge(BaseModel):
    id: str


@dataclass(frozen=True)
class Refund:
    id: str


class Declined(TypedDict):
    id: str


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 1


class Point(NamedTuple):
    x: int
    y: int


class Document(BaseModel):
    content: Base64Bytes
    title: Base64Str = "t"
    meta: Json[dict[str, int]] | None = None


@dataclass
class Scan:
    content: Base64Bytes


class InCents(BaseModel, frozen=True):
    amount: Annotated[int, Field(le=1000), AfterValidator(lambda amount: amount * 100)]


class Tags(BaseModel):
    tags: list[str]

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")


@dataclass
class Prefixed:
    name: str
    salt: dataclasses.InitVar[str] = "x-"

    def __post_init__(self, salt):
        self.name = salt + self.name


class Booked(BaseModel):
    log: list[str]

    @pydantic.model_validator(mode="after")
    def book(self):
        self.log.append("booked")
        assert len(self.log) < 4
        return self


class Crossed(BaseModel):
    sender: str = Field(alias="receiver")
    receiver: int = Field(alias="sender")


class Open(BaseModel, extra="allow", use_enum_values=True):
    colour: Colour


class Doubled(RootModel[Annotated[int, AfterValidator(lambda n: n * 2)]]):
    pass


@dataclass
class Box(Generic[T]):
    item: T


class Outcome(BaseModel):
    of: Charge | dict


Theirs = dataclasses.make_dataclass("Charge", [("id", str)])
Theirs.__module__ = "paypal"

VALUES = [
    (Charge, Charge(id="1")),
    (Refund, Refund("1")),
    (Theirs, Theirs("1")),
    (Declined, {"id": "1"}),
    (dict, {"id": "1", "error": "declined"}),
    (dict[str, Any], {"id": "1"}),
    (dict[int, str], {1: "a"}),
    (Mapping[str, int], {"$": 1}),
    (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    (Counter[str], Counter("aab")),
    (str, "red"),
    (str, "2026-03-01"),
    (str, "1"),
    (Colour, Colour.RED),
    (Literal[Colour.RED], Colour.RED),
    (Level, Level.HIGH),
    (int, 1),
    (bool, True),
    (float, 1.0),
    (Decimal, Decimal("1.0")),
    (bytes, b"red"),
    (UUID, UUID(int=1)),
    (Path, Path("red")),
    (HttpUrl, HttpUrl("https://shop.example/")),
    (IPv4Address, IPv4Address("10.0.0.1")),
    (IPv4Interface, IPv4Interface("10.0.0.1/8")),
    (pydantic.ByteSize, pydantic.ByteSize(1)),
    (date, date(2026, 3, 1)),
    (datetime, datetime(2026, 3, 1)),
    (datetime, datetime(2026, 10, 25, 2, 30, fold=1)),
    (datetime, datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)),
    (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN)),  # The clocks skip it.
    (datetime, datetime(2026, 7, 1, fold=1, tzinfo=BERLIN)),
    (datetime, datetime(1, 1, 1, tzinfo=BERLIN)),
    (pydantic.AwareDatetime, datetime(2026, 3, 1, tzinfo=UTC)),
    (time, time(9, tzinfo=BERLIN)),
    (time, time(9, tzinfo=ZoneInfo("UTC"))),
    (time, time(2, fold=1)),
    (timedelta, timedelta(seconds=1)),
    (list[int], [1, 2]),
    (tuple[int, int], (1, 2)),
    (Point, Point(1, 2)),
    (set[int], {1, 2}),
    (frozenset[Refund], frozenset({Refund("1"), Refund("2")})),
    (dict[InCents, int], {InCents(amount=5): 1}),
    (deque[int], deque([1, 2], maxlen=5)),
    (Sequence[int], (1, 2)),
    (Document, Document(content=b"/wA=", title="aGk=", meta='{"a": 1}')),
    (Document, Document(content=b"YUdrPQ==")),  # What it decodes to is valid Base64 again.
    (Scan, Scan(b"\xff")),
    (InCents, InCents(amount=5)),
    (InCents, InCents(amount=500)),
    (Tags, Tags(tags="a,b")),
    (Prefixed, Prefixed("a")),
    (Booked, Booked(log=[])),
    (Booked, Booked(log=["a", "b"])),
    (Crossed, Crossed(receiver="ada", sender=2)),
    (Open, Open(colour="red", note=(1, 2))),
    (Doubled, Doubled(1)),
    (Box[InCents], Box(InCents(amount=1))),
    (Outcome, Outcome.model_construct(of={"id": "1", "error": "declined"})),
    (NewType("Cents", InCents), InCents(amount=1)),
    (TypeAliasType("Either", Charge | dict), {"id": "1"}),
    (pydantic.JsonValue, {"a": [1, None]}),
    (list[Charge | dict | pydantic.AwareDatetime], [{"id": "1"}, datetime(2026, 3, 1, tzinfo=UTC)]),
    (type(None), None),
]


def spelled(value):
    """All that there is to know of it. Not its repr, since equal sets have several."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), spelled({**vars(value), **(getattr(value, "model_extra", 0) or {})})
    if isinstance(value, dict):
        return type(value), [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [spelled(item) for item in value]
    return type(value), repr(value).replace("TzInfo(0)", repr(UTC))


def round_trip(value, annotation, subject="result"):
    """Read by another codec, as in another process."""
    return Codec(annotation, subject).decode(Codec(annotation, subject).encode(value))


@pytest.mark.parametrize("subject", ["input", "result"])
def test_each_value_comes_back_as_it_was(subject):
    for annotation, value in VALUES:
        before = spelled(value)
        assert spelled(round_trip(value, annotation, subject)) == before == spelled(value)


def composed(choose, depth):
    """A type made of those above, and a value of that type."""
    if depth == 0:
        return choose.choice(VALUES)
    (kind, value), (other, other_value) = composed(choose, depth - 1), choose.choice(VALUES)
    match choose.randrange(9):
        case 0:
            return list[kind | other], [value, other_value]
        case 1:
            return dict[str, other | kind], {"a": value, "b": other_value}
        case 2:
            return tuple[kind, other], (value, other_value)
        case 3:
            holder = dataclasses.make_dataclass(f"Holder{depth}", [("it", other | kind)])
            return holder, holder(value)
        case 4:
            model = pydantic.create_model(f"Model{depth}", it=(other | kind, ...))
            return model, model.model_construct(it=value)
        case 5:
            return TypedDict(f"Keyed{depth}", {"it": other | kind}), {"it": value}
        case 6:
            return kind | other, value
    return other | kind, value


@pytest.mark.parametrize("seed", range(4))
def test_so_does_any_mixture_of_them(seed):
    choose = random.Random(seed)
    for _ in range(150):
        annotation, value = composed(choose, choose.randint(1, 3))
        before = spelled(value)
        assert spelled(round_trip(value, annotation)) == before == spelled(value), annotation


@pytest.mark.parametrize("annotation", [Charge | dict, Refund | dict[str, Any], Declined | dict])
def test_a_dict_in_a_union_keeps_every_key(annotation):
    declined = {"id": "1", "error": "declined"}
    assert spelled(round_trip(declined, annotation)) == spelled(declined)


def test_a_dict_is_still_converted_where_only_a_model_will_do():
    assert round_trip({"id": "1", "more": 2}, Charge | None) == Charge(id="1")
    assert round_trip({"of": {"id": "1", "error": "no"}}, Outcome).of == {"id": "1", "error": "no"}
    mixed = [{"content": "/wA="}, Document(content=b"YUdrPQ==")]
    assert [each.content for each in round_trip(mixed, list[Document])] == [b"\xff\0", b"aGk="]
    booked = Booked(log=[])
    assert round_trip([booked, {"log": []}], list[Booked]) == [booked, Booked(log=[])]
    assert round_trip(Refund("1"), dict[str, str]) == {"id": "1"}
    assert round_trip([Path("a"), Colour.RED], list[str]) == ["a", "red"]
    assert round_trip(MappingProxyType({"a": 1}), Mapping[str, int]) == {"a": 1}
    assert round_trip(defaultdict(list, a=[1]), defaultdict[str, list[int]])["b"] == []


def test_a_dataclass_is_checked_whatever_else_it_does():
    @dataclass
    class Line:
        quantity: pydantic.PositiveInt
        price: Decimal
        name: str = ""

        def __post_init__(self):
            self.name += "!"

    assert spelled(round_trip(Line(1, 5), Line)) == spelled(Line(1, Decimal(5)))
    with pytest.raises(InvalidValue, match=r"result\.quantity: .*greater than 0"):
        round_trip(Line(0, Decimal(5)), Line)


def test_the_standard_librarys_values_need_no_annotation():
    value = [deque([1], 3), OrderedDict(b=1, a=2), bytearray(b"a"), Path("a"), Fraction(1, 3), 1j]
    assert spelled(round_trip(value, Any)) == spelled(value)


def test_a_result_may_be_of_a_subclass():
    class CardCharge(Charge):
        scan: Scan

    charge = CardCharge(id="1", scan=Scan(b"\xff"))
    assert spelled(round_trip([charge], list[Charge])) == spelled([charge])


def test_the_exact_form_follows_a_change_of_code_or_says_that_it_cannot():
    def version(**fields):
        return pydantic.create_model("Upload", content=(Base64Bytes, ...), **fields)

    first = version(size=(int, ...))
    stored = Codec(first, "result").encode(first(content=b"/wA=", size=2))
    read = Codec(version(size=(Decimal, ...), kind=(str, "pdf")), "result").decode(stored)
    assert spelled(vars(read)) == spelled({"content": b"\xff\0", "size": Decimal(2), "kind": "pdf"})
    assert (
        tagged.load(stored)
        == Codec(Any, "result").decode(stored)
        == dict(first(content=b"/wA=", size=2))
    )
    for changed in (version(owner=(str, ...)), version(size=(list[int], ...)), Charge, int):
        with pytest.raises(InvalidValue):
            Codec(changed, "result").decode(stored)


class Handle:
    def __init__(self, number):
        self.number = number


class Unspellable(enum.Enum):
    IT = Handle(1)


@dataclass
class Login:
    user: str
    password: SecretStr | None = field(default=None)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Base64Bytes, "outside a model"),
        (list[Json[int]], "outside a model"),
        (re.Pattern, "has a Pattern"),
        (Unspellable, "Unspellable.*cannot be stored"),
        (pydantic.PostgresDsn, "has a PostgresDsn"),
        (Box[Annotated[Handle, PlainValidator(Handle)]], "has a Handle"),
        (SecretStr, "can read them. Pass the secret's name"),
        (dict[str, SecretBytes], "has a SecretBytes"),
        (pydantic.Secret[int], "has a Secret"),
        (list[Login], "has a SecretStr"),
    ],
)
def test_a_type_that_would_fail_after_the_effect_is_refused_first(annotation, message):
    with pytest.raises(DefinitionError, match=message):
        Codec(annotation, "result")


def test_a_secret_is_refused_in_a_steps_context_and_where_no_type_shows_it():
    def log_in(ctx: Context[Login]): ...

    with pytest.raises(DefinitionError, match=r"Step 'log_in': its input type .* SecretStr"):
        Step(log_in, {"idempotent": True, "harmless": True}, lambda action: None)
    for store in (Codec(Any, "it").encode, Codec(dict[str, Any], "it").encode, dump_payload):
        for secret in (SecretStr("hunter2"), pydantic.Secret[int](7)):
            with pytest.raises(InvalidValue, match=r"\.key is a Secret.*Pass the secret's name"):
                store({"key": secret})


def test_a_secret_that_was_stored_can_be_read_once_it_is_a_string():
    login = pydantic.create_model("Login", user=(str, ...), password=(str, ...))
    assert Codec(login, "input").decode('{"user":"ada","password":"pw"}').password == "pw"


def test_an_event_goes_as_the_input_that_builds_its_model():
    document = Document(content=b"YUdrPQ==", title="aGk=", meta='{"a": 1}')
    sent = tagged.load(dump_payload({"it": [document]}))
    assert round_trip(sent, dict[str, list[Document]]) == {"it": [document]}
    with pytest.raises(InvalidValue, match=r"payload\[0\] is a InCents.*Publish a dict"):
        dump_payload([InCents(amount=5)])


def test_an_event_has_only_tags_that_every_release_reads():
    sent = dump_payload([time(9, tzinfo=BERLIN), deque([Path("a")])])
    assert sent == '[{"$":"time","v":"09:00:00","zone":"Europe/Berlin","fold":0},["a"]]'


def test_a_class_may_move_but_is_never_picked_from_among_namesakes():
    def charge_in(module):
        kind = dataclasses.make_dataclass("Charge", [("id", str)])
        kind.__module__ = module
        return kind

    ours, moved = charge_in("stripe"), charge_in("providers.stripe")
    stored = Codec(Theirs | ours, "result").encode(ours("1"))

    assert Codec(Theirs | ours, "result").decode(stored) == ours("1")
    assert Codec(moved, "result").decode(stored) == moved("1")
    with pytest.raises(InvalidValue, match="a Charge of stripe, and this code has several"):
        Codec(Theirs | moved, "result").decode(stored)
