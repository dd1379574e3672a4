"""A mistake in a definition fails where it is declared."""

import socket
from collections.abc import Callable, Iterator
from datetime import timedelta

import pytest
from celery import Celery

from sagaflow import ConfigurationError, DefinitionError, Sagaflow, each, parallel, sleep, wait_for


def new_app():
    return Sagaflow(Celery(set_as_current=False), database_url="postgresql://127.0.0.1:1/none")


@pytest.fixture
def sagas():
    return new_app()


def charge(ctx):
    pass


def refund(ctx):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no contract"),
        ({"atomic": False}, "no contract"),
        ({"atomic": True, "idempotent": True}, "both atomic and idempotent"),
        ({"idempotent": 3600}, "True, False or a timedelta, not 3600"),
        ({"idempotent": 1}, "True, False or a timedelta"),
        ({"idempotent": timedelta(seconds=90)}, "Shorten timeout and settle.*idempotent=False"),
        ({"idempotent": timedelta(0)}, "could never be allowed"),
        ({"idempotent": True, "timeout": 0}, "timeout must be more than 0"),
        ({"idempotent": True, "timeout": "30"}, "timeout must be seconds or a timedelta"),
        ({"idempotent": True, "settle": float("nan")}, "settle must be 0 or more"),
        ({"idempotent": True, "backoff": -1}, "backoff must be 0 or more"),
        ({"idempotent": True, "attempts": 0}, "attempts must be a whole number"),
        ({"idempotent": True, "atempts": 3}, "Did you mean attempts"),
        ({"idempotent": True, "safe_if_absent": True}, "no option safe_if_absent"),
        ({"idempotent": True, "rejected_on": ValueError()}, "exception classes"),
        ({"idempotent": True, "if_fails": "continue"}, "harmless=True"),
        ({"idempotent": True, "if_fails": "retry"}, "if_fails must be"),
        ({"idempotent": True, "harmless": "no"}, "True or False"),
        ({"idempotent": True, "harmless": True, "irreversible": True}, "Keep one"),
    ],
)
def test_wrong_options(sagas, options, message):
    with pytest.raises(DefinitionError, match=f"Step 'charge': .*{message}"):
        sagas.step(**options)(charge)


def test_a_decorator_without_parentheses_has_no_contract(sagas):
    with pytest.raises(DefinitionError, match="no contract"):
        sagas.step(charge)
    with pytest.raises(DefinitionError, match=r"Compensation 'refund'.*no contract"):
        sagas.step(idempotent=True)(charge).compensation(refund)


@pytest.mark.parametrize("annotation", [socket.socket, Callable[[], int], Iterator[int], "Missing"])
def test_a_result_type_that_cannot_be_stored(sagas, annotation):
    def connect(ctx):
        pass

    connect.__annotations__["return"] = annotation
    with pytest.raises(DefinitionError, match="Step 'connect': its result type"):
        sagas.step(idempotent=True)(connect)


def test_functions_that_cannot_be_actions(sagas):
    def generator(ctx):
        yield

    def two(ctx, order):
        pass

    for function, message in [
        (generator, "generator"),
        (two, "one argument"),
        (lambda c: 0, "name="),
    ]:
        with pytest.raises(DefinitionError, match=message):
            sagas.step(idempotent=True)(function)


def test_names_are_unique_across_steps_and_compensations(sagas):
    step = sagas.step(idempotent=True)(charge)
    with pytest.raises(DefinitionError, match="already used"):
        step.compensation(idempotent=True, name="charge")(refund)
    step.compensation(idempotent=True)(refund)
    with pytest.raises(DefinitionError, match="already used"):
        sagas.step(idempotent=True)(refund)
    sagas.saga("pay", step)
    with pytest.raises(DefinitionError, match="already used"):
        sagas.saga("pay", step)


def test_wrong_sagas(sagas):
    step = sagas.step(idempotent=True)(charge)
    with pytest.raises(DefinitionError, match="irreversible=True or harmless=True"):
        sagas.saga("pay", step)
    undo = step.compensation(idempotent=True)(refund)
    with pytest.raises(DefinitionError, match="appears twice"):
        sagas.saga("pay", step | step)
    with pytest.raises(DefinitionError, match="does not go in a chain"):
        step | undo
    with pytest.raises(DefinitionError, match="joined with"):
        sagas.saga("pay", [step])
    with pytest.raises(DefinitionError, match="another Sagaflow"):
        new_app().saga("pay", step)
    with pytest.raises(DefinitionError, match="input type"):
        sagas.saga("pay", step, input=socket.socket)
    with pytest.raises(DefinitionError, match="deadline must be more than 0"):
        sagas.saga("pay", step, deadline=0)


def test_contradictions_between_a_step_and_its_helpers(sagas):
    step = sagas.step(atomic=True, irreversible=True)(charge)
    with pytest.raises(DefinitionError, match="would never run"):
        step.compensation(atomic=True)(refund)
    with pytest.raises(DefinitionError, match="Remove its verify"):
        step.verify(refund)


def test_one_celery_app_runs_the_steps_of_one_sagaflow():
    celery = Celery(set_as_current=False)
    Sagaflow(celery, database_url="postgresql:///one")
    second = Sagaflow(celery, database_url="postgresql:///two")
    with pytest.raises(ConfigurationError, match="second Sagaflow"):
        second.step(idempotent=True)(charge)


def test_wrong_flows(sagas):
    step = sagas.step(idempotent=True, harmless=True)(charge)
    wait = wait_for("paid", timeout=1)
    for declare, message in [
        (lambda: wait_for("paid"), "needs timeout="),
        (lambda: wait_for("paid", timeout=1, payload=socket.socket), "payload type"),
        (lambda: sleep("1h"), "seconds or a timedelta"),
        (lambda: parallel(), "needs its branches"),
        (lambda: parallel([step]), "joined with"),
        (lambda: each(step, over=[1, 2]), "must be a function"),
        (lambda: each(step, over=refund, concurrency=0), "whole number from 1"),
        (lambda: sagas.step(idempotent=True, when=True)(refund), "must be a function"),
        (lambda: sagas.saga("s", each(step | wait, over=refund)), "inside each"),
        (lambda: sagas.saga("s", parallel(wait, wait)), "appears twice"),
        (lambda: sagas.saga("s", step, on_rollback=step), "appears twice"),
        (lambda: sagas.saga("s", step, on_rollback=sleep(1)), "takes a step"),
        (lambda: sagas.saga("s", step, lock="account"), "must be a function"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            declare()
