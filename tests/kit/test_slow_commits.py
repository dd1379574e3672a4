"""A slow commit leaves its worker unsure of the time. No wait may end early for that."""

from datetime import timedelta

import pytest

from sagaflow import Applied, NotApplied, TryAgain, repeat, sleep, wait_for
from sagaflow.testing import FakeProvider

MINUTE = timedelta(minutes=1)
# A save reads the clock after it has written its claim, and before it commits.
SLOW = {
    "before": "CREATE TRIGGER slow AFTER INSERT ON sagaflow.attempt",
    "after": "CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON sagaflow.attempt INITIALLY DEFERRED",
}


@pytest.fixture(autouse=True, params=SLOW)
def slow_claims(saga_kit, request):
    """Until the clock first moves, or a slow claim after the wait would make up for it."""
    saga_kit.sql(f"""
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            PERFORM pg_sleep(0.2) FROM sagaflow.test_clock WHERE shift = '0';
            RETURN NULL;
        END$$;
        {SLOW[request.param]} FOR EACH ROW EXECUTE FUNCTION slow()
    """)


@pytest.fixture
def times():
    return []


@pytest.fixture
def note(sagas, saga_kit, times):
    declare = {"idempotent": True, "harmless": True, "backoff": 0}

    def step(name, first_error=None):
        @sagas.step(name=name, **declare)
        def note_the_time(ctx):
            times.append(saga_kit.now)
            if first_error and ctx.attempt == 1:
                raise first_error

        return note_the_time

    return step


def test_a_call_that_lands_just_within_settle_is_not_repeated(sagas):
    bank = FakeProvider("pay")
    bank.apply_late("pay", after=59.9)

    @sagas.step(idempotent=False, irreversible=True, settle=MINUTE)
    def pay(ctx):
        return bank.pay(idempotency_key=ctx.key)

    @pay.verify
    def was_paid(ctx):
        found = bank.find("pay", ctx.key)
        return Applied(found) if found else NotApplied()

    run = sagas.saga("payout", pay).start().wait()

    assert (run.state, bank.count("pay")) == ("completed", 1)
    assert run.steps["pay"].attempts == 1


def test_a_timeout_worked_out_from_now_does_not_end_before_its_date(sagas, saga_kit, note):
    check_in = saga_kit.now + timedelta(days=9)
    confirmed = wait_for("confirmed", timeout=lambda ctx: check_in - ctx.now)

    run = sagas.saga("stay", confirmed | note("greet")).start().wait()

    assert run.failure.cause == "timed_out"
    assert run.steps["confirmed"].ended_at >= check_in


@pytest.mark.parametrize(
    "flow",
    [
        lambda note: note("first") | sleep(MINUTE) | note("second"),
        lambda note: note("call", TryAgain(after=MINUTE)),
    ],
    ids=["sleep", "retry"],
)
def test_a_pause_lasts_as_long_as_it_was_asked_to(sagas, note, times, flow):
    sagas.saga("paced", flow(note)).start().wait()

    assert times[1] - times[0] >= MINUTE


def test_the_delay_of_a_repeat_counts_from_its_answer(sagas, saga_kit, note, times):
    def until(ctx):
        times.append(saga_kit.now)
        return ctx.round == 2

    sagas.saga("polled", repeat(note("poll"), until=until, at_most=2, delay=MINUTE)).start().wait()

    _, answered, polled_again, _ = times
    assert polled_again - answered >= MINUTE
