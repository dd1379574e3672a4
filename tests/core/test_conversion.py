"""Data as people and other programs give it: converted to what was meant, or refused by name."""

from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, NotRequired

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    model_validator,
)
from typing_extensions import TypedDict

from sagaflow import InvalidValue
from sagaflow.core.values.codec import Codec
from sagaflow.core.values.json_input import read_json, read_typed_json


@dataclass
class Line:
    gift_wrap: bool = False


class Options(TypedDict):
    send_mail: NotRequired[bool]


class Lines(RootModel[list[Line]]):
    pass


class Order(BaseModel):
    total: Decimal = Decimal(0)
    dry_run: bool = False
    lines: list[Line] = []
    more: Lines | None = None
    by_shop: dict[int, Line] = {}
    options: Options | None = None
    meta: dict[str, Any] = {}
    payer: str = Field("", validation_alias=AliasChoices("payerName", AliasPath("who", "name")))


def read(value, annotation=Order):
    codec = Codec(annotation, "input")
    return codec.decode(codec.encode(value))


MISSPELT = [
    ('{"total": 5, "dryRun": true}', "input has no field 'dryRun'. Write it as 'dry_run'"),
    ('{"DRY-RUN": true}', "no field 'DRY-RUN'"),
    ('{"dry run ": true}', "no field 'dry run '"),
    ('{"dry_run": false, "dryRun": true}', "no field 'dryRun'"),
    ('{"payer_name": "ada"}', "Write it as 'payerName'"),
    ('{"lines": [{}, {"giftWrap": true}]}', r"input\.lines\[1\] has no field 'giftWrap'"),
    ('{"more": [{"giftWrap": true}]}', r"input\.more\[0\] has no field 'giftWrap'"),
    ('{"by_shop": {"7": {"GiftWrap": true}}}', r"input\.by_shop\[7\] has no field 'GiftWrap'"),
    ('{"options": {"sendMail": false}}', r"input\.options has no field 'sendMail'"),
]


@pytest.mark.parametrize("reader", [read_json, read_typed_json])
@pytest.mark.parametrize(("text", "message"), MISSPELT)
def test_a_key_that_is_nearly_a_field_is_never_dropped(reader, text, message):
    with pytest.raises(InvalidValue, match=message):
        read(reader(text))


@pytest.mark.parametrize(
    "text", ['{"rehearse": 1}', '{"lines": [{"rehearse": 1}]}', '{"options": {"rehearse": 1}}']
)
def test_any_other_is_dropped_unless_a_person_typed_it(text):
    assert "rehearse" not in repr(read(read_json(text)))
    with pytest.raises(InvalidValue, match=r"has no field 'rehearse'\. It has: \w+"):
        read(read_typed_json(text))


def test_a_misspelt_key_is_named_when_its_field_is_required():
    @dataclass
    class Refund:
        total: int

    with pytest.raises(InvalidValue, match=r"input\.total: Field required, and 'totl' is not it"):
        read({"totl": 5}, Refund)


def test_keys_that_something_reads_are_not_unknown():
    class Renaming(BaseModel):
        dry_run: bool = False

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            if "dryRun" in data:
                data["dry_run"] = data.pop("dryRun")
            return data

    @dataclass
    class Scaled:
        total: int
        factor: InitVar[int] = 1

        def __post_init__(self, factor):
            self.total *= factor

    class Open(BaseModel, extra="allow"):
        pass

    for flag in ("true", "false"):
        assert read(read_typed_json(f'{{"dryRun": {flag}}}'), Renaming).dry_run is (flag == "true")
    assert read(read_typed_json('{"total": 2, "factor": 3}'), Scaled).total == 6
    assert read(read_typed_json('{"any": 1}'), Open).any == 1
    order = read(read_typed_json('{"who": {"name": "ada"}, "meta": {"dryRun": 1}}'))
    assert (order.payer, order.meta, type(order.meta)) == ("ada", {"dryRun": 1}, dict)
    assert read({"dry_run": True, "dryRun": True}).dry_run


def test_a_model_that_keeps_unknown_keys_does_not_keep_a_misspelt_field():
    class Open(BaseModel, extra="allow"):
        dry_run: bool = False

    with pytest.raises(InvalidValue, match=r"no field 'dryRun'\. Write it as 'dry_run'"):
        read({"dryRun": True}, Open)
    assert read({"dry_run": True, "dryRun": "theirs"}, Open).dryRun == "theirs"


def test_what_is_already_stored_is_read_as_it_was():
    assert Codec(Order, "input").decode('{"dryRun":true}') == Order()
    assert Codec(datetime, "input").decode('"20260301"').year == 1970


def test_a_key_typed_twice_is_refused():
    with pytest.raises(InvalidValue, match="'dry_run' twice"):
        read_typed_json('{"dry_run": true, "dry_run": false}')


@pytest.mark.parametrize("digits", ["19.90", "5.00", "0.000", "-1.50", "12345678901234567890.10"])
def test_an_amount_keeps_its_digits(digits):
    assert str(read(read_json(f'{{"total": {digits}}}')).total) == digits
    assert str(read(read_json(f"[{digits}]"), list[Decimal | None])[0]) == digits


@pytest.mark.parametrize("annotation", [Any, float, float | Decimal])
def test_a_float_is_still_a_float(annotation):
    value = read(read_json("19.90"), annotation)
    assert (type(value), value) == (float, 19.9)


@pytest.mark.parametrize(
    "given",
    ["20260301", 20260301, "20260301.0", "202603010930", "20260301093000", "2026", "260301"],
)
@pytest.mark.parametrize("annotation", [datetime, datetime | None])
def test_a_date_without_dashes_is_not_taken_for_a_timestamp(given, annotation):
    with pytest.raises(InvalidValue, match=r"input\.due is only digits.*2026-03-01"):
        read({"due": given}, dict[str, annotation])


@pytest.mark.parametrize("given", ["20260301", 20260301, "20217600"])
def test_nor_in_a_date_field(given):
    with pytest.raises(InvalidValue, match=r"only digits.*2026-03-01"):
        read(given, date)


@pytest.mark.parametrize(
    ("given", "annotation"),
    [({"20260301": 5}, dict[datetime, int]), (["2026-01-01", "20260301"], set[datetime])],
)
def test_nor_as_a_key_or_in_a_set(given, annotation):
    with pytest.raises(InvalidValue, match="only digits"):
        read(given, annotation)


def test_a_real_timestamp_and_a_validators_own_reading_stand():
    march = datetime(2026, 3, 1, tzinfo=UTC)
    for given in (1772323200, "1772323200", "1772323200000", "2026-03-01T00:00Z"):
        assert read(given, datetime) == march
    assert read(0, datetime).year == 1970
    assert read("20260301", Annotated[date, BeforeValidator(date.fromisoformat)]) == march.date()
