"""`sagaflow prune`, and what is left of a pruned run."""

import json
from decimal import Decimal

import pytest
from werkzeug.test import Client

from sagaflow import CannotCancel, NoResult, RunConflict, RunNotFound, SagaflowError
from sagaflow.console import create_app
from sagaflow.core.values import tagged
from sagaflow.store import deliveries
from tests.operations.upkeep import EAGER, cli, park
from tests.support.database import make_engine
from tests.support.provider import BUSY

ORDER = {"card": "4242-private", "total": Decimal("9.50")}


def prune(shop, *options, older_than="0s"):
    result = cli(shop, "prune", "--older-than", older_than, "--json", *options)
    return json.loads(result.stdout)["pruned"]


def test_a_pruned_run_loses_its_data_and_keeps_its_id(deploy):
    shop = deploy(celery=EAGER)
    orders, ledger = shop.app.orders, shop.ledger()
    id = shop.finish("orders.checkout", ledger, ORDER).id
    park(shop, input=ORDER).close()

    assert prune(shop, "--dry-run") == 2
    assert prune(shop) == 2
    assert prune(shop) == 0

    owned = "SELECT table_name FROM information_schema.columns "
    owned += "WHERE table_schema = 'sagaflow' AND column_name IN ('run_id', 'alert_id')"
    owned += (
        " AND table_name <> 'unindexed'"  # It has only the id, by which the run is still found.
    )
    assert [name for (name,) in shop.query(owned) if shop.query(f"TABLE sagaflow.{name}")] == []
    assert "4242-private" not in str(shop.query("TABLE sagaflow.run"))
    again = orders.checkout.start({"total": Decimal("9.5"), "card": "4242-private"}, id=id).wait(0)
    assert again.state == "completed"
    with pytest.raises(RunNotFound, match="was pruned"):  # A refusal would be a cue to refund.
        again.signal("paid")
    assert again.pruned_at
    assert ledger.called == ["charge", "ship"]
    with pytest.raises(RunConflict, match="another input"):
        orders.checkout.start({**ORDER, "total": 1}, id=id)
    with pytest.raises(RunConflict, match="belongs to saga"):
        orders.pickup.start(ORDER, id=id)
    with pytest.raises(NoResult, match="pruned"):
        again.result(orders.ship)
    with pytest.raises(SagaflowError, match="pruned"):
        _ = again.input
    with pytest.raises(CannotCancel):
        again.cancel()
    shop.app.sagas._engine.waker.hurry(id)
    assert "Pruned" in cli(shop, "show", id).output
    assert json.loads(cli(shop, "show", id, "--json").output)["pruned_at"]
    assert cli(shop, "list").output == "No runs.\n"
    console = create_app(shop.app.sagas, authorize=lambda environ: "ana")
    found = Client(console).get("/runs", query_string={"q": id[:-1]})
    assert (found.status_code, id in found.text) == (200, True)


def test_it_spares_what_is_live_recent_open_or_undelivered(deploy):
    shop = deploy(celery=EAGER)
    ledger = shop.ledger()
    ledger.script("ask_supplier", BUSY)
    shop.start("orders.back_order", ledger)
    park(shop)
    with_letter, undelivered = park(shop).close(), park(shop).close()
    old, recent, overdue = (shop.finish("orders.checkout", shop.ledger()) for _ in range(3))
    deliveries.Mailbox(shop.app.sagas._engine.database, "slack", 10).attend()
    shop.query(
        "DELETE FROM sagaflow.delivery USING sagaflow.alert WHERE id = alert_id AND run_id <> %s",
        undelivered.id,
    )
    shop.query(
        "UPDATE sagaflow.dead_letter SET resolved_at = NULL WHERE run_id = %s", with_letter.id
    )
    shop.query(
        "UPDATE sagaflow.attempt SET outcome = 'lost', end_seq = NULL, lease_until = "
        "now() + '1 hour' "
        "WHERE run_id = %s",
        overdue.id,
    )
    shop.query("UPDATE sagaflow.run SET created_at = now() - interval '40 days'")
    shop.query("UPDATE sagaflow.run SET updated_at = created_at WHERE id <> %s", recent.id)

    assert prune(shop, older_than=" 30 Days") == 1

    assert shop.query("SELECT id FROM sagaflow.run WHERE pruned_at IS NOT NULL") == [(old.id,)]


def test_a_transaction_older_than_the_pruning_cannot_start_the_id_again(deploy):
    shop = deploy(celery=EAGER)
    ledger = shop.ledger()
    engine = make_engine(shop.database_url).execution_options(isolation_level="REPEATABLE READ")
    with engine.connect() as connection:
        connection.exec_driver_sql("SELECT 1")
        shop.finish("orders.checkout", ledger)
        assert prune(shop) == 1

        with pytest.raises(Exception, match="could not serialize"):
            shop.app.orders.checkout.start(id=ledger.run_id, session=connection)


def test_many_runs_and_large_inputs_go_in_several_batches(deploy):
    shop = deploy()
    shop.query(
        """
        INSERT INTO sagaflow.run
            (id, created_at, updated_at, secret, state, saga, queue, plan, input)
        SELECT n, now(), now(), gen_random_uuid(), 'completed', n % 3, 'celery', '',
               to_json(repeat('x', CASE WHEN n <= 20 THEN 1000000 ELSE 1 END))
        FROM generate_series(1, 1200) n;
        INSERT INTO sagaflow.untallied SELECT id FROM sagaflow.run
        """
    )

    assert prune(shop) == 1200


def test_the_digest_of_an_input_never_changes():
    assert tagged.digest(tagged.dump(ORDER, "input")) == "d8f2bc36e27ee19d40ff0b265cab91f0"
