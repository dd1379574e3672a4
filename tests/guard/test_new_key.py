"""What a person is told to do about a run that a stored rejection has parked."""

from contextlib import closing

from celery import Celery

from sagaflow import Rejected, Sagaflow
from sagaflow.console.pages.run import typed_for
from sagaflow.contrib.http import check_response
from sagaflow.core.move import Move
from tests.guard.receivers.service import running
from tests.support.database import query


def test_the_advice_is_a_new_key_and_it_works(database_url, tmp_path):
    celery = Celery(broker="memory://", set_as_current=False)
    celery.conf.task_always_eager = True
    with (
        running("flask", database_url, tmp_path) as service,
        closing(Sagaflow(celery, database_url, alert_queue="alerts")) as sagas,
    ):

        @sagas.step(idempotent=True)
        def book(ctx) -> None:
            check_response(service.call(key=ctx.key, json={"fee": 5}))

        @book.compensation(idempotent=True)
        def cancel(ctx) -> None:
            check_response(service.call("/cancellations", key=ctx.key, step=ctx.step_key))

        @sagas.step(idempotent=True, harmless=True)
        def charge(ctx) -> None:
            raise Rejected("declined")

        query(database_url, "INSERT INTO effect (what) VALUES ('email')")  # Fails a cancellation.
        run = sagas.saga("shipping", book | charge).start().wait()
        query(database_url, "DELETE FROM effect WHERE what = 'email'")

        advice = {each.move: each for each in run.moves}
        assert "expect the same answer" in advice[Move.RETRY].reason
        assert "--not-applied --new-key" in advice[Move.NOT_APPLIED].command
        assert "new_key" in typed_for(advice[Move.NOT_APPLIED], {})
        [(alert,)] = query(database_url, "SELECT data::text FROM sagaflow.alert")
        assert "--new-key" in alert
        assert "sagaflow retry" not in alert

        run = run.retry().wait()
        assert run.state == "parked"
        assert run.resolve(applied=False, new_key=True).wait().state == "compensated"
        assert service.effects() == ["book", "refund 5", "email"]
