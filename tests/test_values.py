"""Values on their way through the database: sent twice, typed by a person, or hard to store."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import pytest
from click.testing import CliRunner
from sqlalchemy.orm import Session
from werkzeug.test import Client

from sagaflow import Applied, EventConflict, InvalidValue, RunConflict, SignalRefused
from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.console import create_app
from sagaflow.guard import KeyReused, guarded
from tests.operations.upkeep import EAGER
from tests.support.database import make_engine


@pytest.fixture
def payments(deploy):
    return deploy("tests.apps.payments", celery=EAGER)


def cli(payments, *arguments, stdin=None):
    return CliRunner().invoke(main, arguments, stdin, obj=Target(app=payments.app.sagas))


def sendings(app):
    """One payment as a dict and twice as a model, and then two others."""
    same = [{"total": 5, "lines": [{"sku": "a"}]}]
    same += [app.Payment(total=5, lines=[app.Line("a")]) for _ in range(2)]
    stamped = app.Payment(total=5, lines=[app.Line("a")], received_at=datetime.now(UTC))
    return same, [app.Payment(total=5, lines=[app.Line("b")]), stamped]


def test_a_result_with_base64_reaches_the_next_step(payments):
    run = payments.app.receipt.start({"total": 5}).wait(10)
    assert (run.state, run.result(payments.app.mail_receipt)) == ("completed", b"\xff\0")


def test_a_repeated_signal_does_nothing(payments):
    same, others = sendings(payments.app)
    run = payments.app.invoice.start({"total": 5})
    first = run.signal("paid", same[0]).wait(10).result(payments.app.paid)
    assert [run.signal("paid", each).result(payments.app.paid) for each in same] == [first] * 3
    for other in others:
        with pytest.raises(SignalRefused, match="another payload"):
            run.signal("paid", other)


def test_a_repeated_start_is_the_same_run_before_and_after_pruning(payments):
    receipt = payments.app.receipt
    same, others = sendings(payments.app)
    assert len({run.created_at for run in receipt.start_many(same, ids=["one"] * 3)}) == 1
    first = payments.app.sagas.get("one").wait(10)
    for pruned in (False, True):
        for each in same:
            run = receipt.start(each, id="one")
            assert (run.created_at, bool(run.pruned_at)) == (first.created_at, pruned)
        for other in others:
            with pytest.raises(RunConflict):
                receipt.start(other, id="one")
        assert cli(payments, "prune", "--older-than", "0s").exit_code == 0


def test_a_repeated_event_is_published_once(payments):
    sagas = payments.app.sagas
    (_, *same), others = sendings(payments.app)
    for each in same:
        sagas.publish("payment.made", each, id="one")
    for event, payload in [("payment.lost", same[0]), *(("payment.made", o) for o in others)]:
        with pytest.raises(EventConflict):
            sagas.publish(event, payload, id="one")
    assert sagas.get(payments.app.receipt.run_id_for("one")).input == same[0]
    assert payments.query("SELECT count(*) FROM sagaflow.run") == [(1,)]


def test_a_repeated_call_is_handled_once_by_the_guard(payments):
    (_, *same), others = sendings(payments.app)
    handled = []

    @guarded("pay")
    def pay(db, payment) -> int:
        handled.append(payment)
        return len(handled)

    with Session(make_engine(payments.database_url)) as db, db.begin():
        assert [pay(db, each, key="k", caller="shop") for each in same] == [Applied(1)] * 2
        for other in others:
            with pytest.raises(KeyReused):
                pay(db, other, key="k", caller="shop")


def test_an_event_from_elsewhere_keeps_its_digits_and_may_not_misspell_a_key(payments):
    sagas = payments.app.sagas
    with pytest.raises(InvalidValue, match="no field 'dryRun'"):
        payments.app.invoice.start({"total": 5}).signal("paid", {"total": 5, "dryRun": True})
    for id, data in [("good", '{"total": 19.90, "x": 1}'), ("bad", '{"total": 5, "dryRun": true}')]:
        head = {"specversion": "1.0", "source": "till", "type": "payment.made", "id": id}
        body = f'{json.dumps(head)[:-1]}, "data": {data}}}'
        payments.query(
            "SELECT sagaflow.fan_out(%s, 'payment.made', %s, false, %s)",
            *(id, body, '{"receipt": "celery"}'),
        )
    sagas.publish("nudge")
    good = sagas.get(payments.app.receipt.run_id_for("good", source="till"))
    assert str(good.input.total) == "19.90"
    [letter] = json.loads(cli(payments, "dlq", "list", "--json").stdout)
    assert "no field 'dryRun'" in letter["detail"]


def test_an_unknown_key_that_a_person_typed_is_named_and_nothing_happens(payments):
    app = payments.app
    waiting, parked = app.invoice.start({"total": 5}), app.transfer.start({"total": 5}).wait(10)
    for arguments in [
        ("start", "receipt", "--input", '{"total": 5, "lines": [{"sku": "a", "wrap": true}]}'),
        ("signal", waiting.id, "paid", "--payload", '{"total": 5, "wrap": true}'),
        ("resolve", parked.id, "--applied", "--result", '{"sku": "a", "wrap": true}'),
    ]:
        result = cli(payments, *arguments)
        assert (result.exit_code, "has no field 'wrap'" in result.stderr) == (1, True)

    console, url = Client(create_app(app.sagas, authorize=lambda _: "ana")), f"/run?id={parked.id}"
    form = dict(re.findall(r'name="(csrf|seen)" value="([^"]*)"', console.get(url).text))
    form |= {"move": "resolve --applied", "stated": "on", "result": '{"sku": "a", "wrap": true}'}
    page = console.post(url, data=form)
    assert (page.status_code, "has no field &#39;wrap&#39;" in page.text) == (400, True)
    assert payments.query("SELECT state::text FROM sagaflow.run ORDER BY 1") == [
        ("parked",),
        ("running",),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_comes_from_a_file_or_standard_input(payments, tmp_path, encoding):
    data = '{\r\n "total": 19.90,\r\n "lines": [{"sku": "crème"}]\r\n}\r\n'.encode(encoding)
    (path := tmp_path / "my order.json").write_bytes(data)
    for source in (f"@{path}", "-", "@-"):
        id = cli(payments, "start", "invoice", "--input", source, stdin=data).stdout.strip()
        assert cli(payments, "signal", id, "paid", "--payload", source, stdin=data).exit_code == 0
        run = payments.app.sagas.get(id)
        for payment in (run.input, run.result(payments.app.paid)):
            assert payment.total.as_tuple() == Decimal("19.90").as_tuple()
            assert payment.lines[0].sku == "crème"


def test_a_file_that_will_not_do_is_explained(payments, tmp_path):
    for source, stdin, message in [
        (f"@{tmp_path / 'none.json'}", None, "none.json' cannot be read: No such file"),
        (f"@{tmp_path}", None, "Is a directory"),
        ("-", b"", "not JSON"),
        ("-", '"crème"'.encode("cp1252"), "not text in UTF-8"),
        ("-", b" " * (17 << 20), "too large"),
        ("-", json.dumps({"total": "1" * (1 << 20)}), "limit of 1 MiB"),
    ]:
        result = cli(payments, "start", "receipt", "--input", source, stdin=stdin)
        assert (result.exit_code in (1, 2), message in result.stderr) == (True, True), source
    assert payments.query("SELECT count(*) FROM sagaflow.run") == [(0,)]


def test_a_filter_that_names_nothing_says_so(payments):
    console = Client(create_app(payments.app.sagas, authorize=lambda _: "ana"))
    for arguments, message in [
        (["list", "--saga", "Transfer"], "no saga 'Transfer'. Did you mean transfer?"),
        (["dlq", "list", "--json", "--saga", "x"], "no saga 'x'. There are: invoice, receipt,"),
        (["dlq", "retry", "--saga", "Transfer"], "no saga 'Transfer'"),
        (["dlq", "list", "--action", "wired"], "no action 'wired'"),
    ]:
        result = cli(payments, *arguments)
        assert (result.exit_code, result.stdout, message in result.stderr) == (1, "", True)
    for url in (
        "/runs?saga=x",
        "/runs?q=a&saga=x",
        "/dead-letters?saga=x",
        "/dead-letters?action=x",
    ):
        page = console.get(url)
        assert (page.status_code, "There is no " in page.text) == (400, True)
    for action in ("wire", "paid", "wire[3]"):
        assert "No open dead" in cli(payments, "dlq", "list", "--action", action).stdout


def test_a_saga_and_an_action_that_only_the_database_has_can_be_filtered_by(payments):
    id = payments.app.transfer.start({"total": 5}, id=uuid4().hex).wait(10).id
    payments.query("UPDATE sagaflow.run SET saga = 'retired' RETURNING 1")
    payments.query("UPDATE sagaflow.dead_letter SET action = 'telex[2]' RETURNING 1")
    assert id in cli(payments, "list", "--saga", "retired", "--json").stdout
    assert id in cli(payments, "dlq", "list", "--saga", "retired", "--action", "telex").stdout
