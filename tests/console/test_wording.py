"""What `show` and the pages say of a run, and how they read what a person types."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from sagaflow import InvalidValue, Pending, Rejected, TryAgain, each, repeat, sleep, wait_for
from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.console import create_app
from sagaflow.core.text.printing import literal, printable, quote
from sagaflow.core.values.json_input import Typed, TypedFields
from tests.kit.conftest import sagas, server_for_kits  # noqa: F401 (fixtures)
from tests.support.on_call import as_bash_reads

HARMLESS = {"idempotent": True, "harmless": True}


@dataclass
class Payee:
    name: str
    amount: Decimal


@pytest.fixture
def show(sagas, saga_kit):  # noqa: F811
    def show(run, *options):
        arguments = ["show", run.id, *options]
        return (
            CliRunner()
            .invoke(main, arguments, obj=Target(app=sagas), catch_exceptions=False)
            .stdout
        )

    show.sagas = sagas
    return show


@pytest.mark.parametrize("text", ["山田\u3000太郎", "پیش\u200cفرض", "a\xa0b", "👩\u200d🔧"])
def test_what_a_language_is_written_with_is_kept(text, tmp_path):
    assert (printable(text), literal([text])) == (text, f"['{text}']")
    assert text in quote(text)
    assert as_bash_reads(f"sagaflow {quote(text)}", tmp_path) == [text]


@pytest.mark.parametrize("char", "\x1b\x9b\n\u2028\u202e\u2066\u200f\u200b\ufeff\udcff")
def test_what_could_mislead_is_spelled_out(char):
    assert printable(f"\u3000{char}") == f"\u3000{ascii(char)[1:-1]}"
    assert literal(char) == repr(char)


def test_a_backslash_and_bytes_are_not_taken_for_escapes():
    for value in ("\\u3000", b"\xa0", {"it's": b'"\xa0'}):
        assert literal(value) == repr(value)


@pytest.mark.parametrize(
    ("text", "annotation", "value"),
    [
        ("LBL-123", Any, "LBL-123"),
        ("12", Any, 12),
        ("12", int | str, 12),
        ("1e5", str, "1e5"),
        ("true", str | None, "true"),
        ("null", str | None, None),
        ("7", Literal["7", "8"], "7"),
        ('"a\\nb"', str, "a\nb"),
    ],
)
def test_its_type_says_whether_typed_text_is_json(text, annotation, value):
    read = Typed(text).read(annotation)

    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("text", ["JSON", "{sku: 1}", '"open', "'LBL-1'", "None", " "])
def test_a_slip_is_not_stored_as_text(text):
    with pytest.raises(InvalidValue, match="JSON"):
        Typed(text).read(str)


def test_blank_fields_are_no_model_only_where_none_will_do():
    blank = TypedFields({"name": " ", "amount": ""})

    assert (blank.read(Payee | None), blank.read(Payee)) == (None, {})


def test_show_begins_with_what_the_run_waits_for(show, saga_kit):
    def step(name, error=None, **options):
        def call(ctx):
            if error:
                raise error

        return show.sagas.step(name=name, **{**HARMLESS, **options})(call)

    slow = step("slow", ConnectionError(), idempotent=False, harmless=False, attempts=1, settle=600)
    slow.compensation(name="undo", idempotent=True, safe_if_absent=True)(lambda ctx: None)
    polls = repeat(step("poll"), until=lambda ctx: False, at_most=3, delay=600)
    for flow, words in [
        (step("a") | wait_for("paid", timeout=600), "Waits for signal paid until"),
        (step("b") | sleep(600), "Sleeps until"),
        (step("c", TryAgain(after=600)), "and then makes attempt 2 of c."),
        (step("d", Pending(600)), "Waits for the answer about d until"),
        (polls, "Waits for round 2 until"),
        (slow, "when no slow call of slow can land any more."),
    ]:
        run = show.sagas.saga(f"saga{len(saga_kit.calls)}", flow).start()
        assert show(run).splitlines()[1].startswith("Waits for a worker on queue 'celery' to run")
        saga_kit.advance(0)

        first = show(run).splitlines()[1]
        assert (words in first, "UTC (in 10 min)" in first) == (True, True), first


def test_awkward_values_and_the_chosen_item_are_shown_whole(show):
    @show.sagas.step(**HARMLESS, if_fails="park")
    def pay(ctx) -> None:
        if ctx.item == "n15":
            raise Rejected("closed")

    payouts = show.sagas.saga("payouts", each(pay, over=lambda ctx: [f"n{n}" for n in range(20)]))
    run = payouts.start({"cut": "ab\ud83d", "keys": {1: 2, "1": 3}}).wait()
    console = Client(create_app(show.sagas, authorize=lambda environ: "ana", values=True))

    shown = show(run, "--values", "--action", "pay[15]")

    assert [line for line in shown.splitlines() if "item of" in line] == [
        '  item of pay[15]: "n15"'
    ]
    assert json.loads(show(run, "--values", "--json"))["values"]["input"] == {
        "cut": "ab\ud83d",
        "keys": [[1, 2], ["1", 3]],
    }
    assert "ab\\ud83d" in console.get(f"/run?id={run.id}").text


def test_show_gives_values_only_when_asked(show):
    @show.sagas.step(**HARMLESS, if_fails="rollback")
    def pay(ctx) -> Decimal:
        if ctx.item.name == "山田\u3000太郎":
            raise Rejected("closed")
        return ctx.item.amount * 2

    payouts = show.sagas.saga("payouts", each(pay, over=lambda ctx: ctx.input), input=list[Payee])
    payees = [{"name": "\x1b[2Jann", "amount": "1.10"}, {"name": "山田\u3000太郎", "amount": "5"}]
    run = payouts.start(payees).wait()

    assert "Failure: pay[1] rejected: closed (item {'name': '山田\u3000太郎'," in show(run)
    assert ("ann" in show(run), "values" in json.loads(show(run, "--json"))) == (False, False)
    shown = show(run, "--values")
    assert '  item of pay[0]: {"name": "\\u001b[2Jann", "amount": "1.10"}\n' in shown
    assert '  result of pay[0]: "2.20"\n' in shown
    assert f"  input: {json.dumps(payees, ensure_ascii=False)}\n" in shown
    assert json.loads(show(run, "--values", "--json"))["values"] == {
        "input": payees,
        "items": {"pay": payees},
        "results": {"pay[0]": "2.20"},
    }

    run.erase(by="dpo")
    console = Client(create_app(show.sagas, authorize=lambda environ: "ana", values=True))
    for text in (show(run, "--values"), console.get(f"/run?id={run.id}").text):
        assert "UTC by dpo: its values and history are gone." in text
    assert json.loads(show(run, "--values", "--json"))["values"] is None
