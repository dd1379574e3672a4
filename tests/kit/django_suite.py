"""Run by test_django.py, with the example shop's settings."""

from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest
from celery import Celery
from django.db import IntegrityError, connection, transaction
from django.test import TestCase
from shop.models import Product

from sagaflow import ConfigurationError, Sagaflow, sleep
from sagaflow.contrib.django import sagas
from sagaflow.testing import ExplorationFailed, Kit, explore


@sagas.step(atomic=True)
def add(ctx):
    Product.objects.create(sku="x", name="x", price=1, stock=0)


@add.compensation(idempotent=True)
def restock(ctx):
    product = Product.objects.get(sku="x")
    product.stock += 1
    product.save()


buggy = sagas.saga("buggy", add | sleep(timedelta(days=30)))
MOVED = "SELECT sagaflow.now() > now() + '1 day'"


def find_the_bug():
    with pytest.raises(ExplorationFailed, match="restock goes through"):
        explore(buggy, check=lambda run: not Product.objects.filter(sku="x", stock__gt=1))
    assert not Product.objects.filter(sku="x")


@pytest.mark.django_db(transaction=True)
def test_with_real_commits():
    find_the_bug()
    with Kit() as kit:
        assert buggy.start().wait().state == "completed"
    with psycopg.connect(kit.database_url) as other:
        assert other.execute(MOVED).fetchall() == [(False,)]


class InATestCase(TestCase):
    def test_explore(self):
        find_the_bug()


@pytest.mark.parametrize("twice", range(2))
def test_nothing_leaves_the_tests_transaction(saga_kit, twice):
    with transaction.atomic():
        run = buggy.start(id="same")

    assert run.wait().state == "completed"
    assert saga_kit.calls == ["add"]
    assert saga_kit.sql(MOVED) == [(True,)]
    assert connection.settings_dict["NAME"].startswith("test_")
    with psycopg.connect(saga_kit.database_url) as other:
        assert other.execute(f"{MOVED}, count(*) FROM sagaflow.run").fetchall() == [(False, 0)]


def test_another_sagaflow_is_refused(saga_kit):
    other = Sagaflow(Celery(set_as_current=False), database_url=saga_kit.database_url)
    with pytest.raises(ConfigurationError, match="only the sagas declared on"):
        other.saga("other", sleep(1)).start()


@pytest.mark.django_db(transaction=True)
def test_a_database_that_is_not_for_tests_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", "shop")
        with pytest.raises(ConfigurationError, match="not its test database"):
            explore(buggy, check=lambda run: True)


@pytest.mark.django_db
def test_an_atomic_action_that_could_never_commit_is_found():
    @sagas.step(atomic=True, harmless=True, attempts=1)
    def add_orphan(ctx):
        connection.cursor().execute("INSERT INTO child VALUES (7)")

    connection.cursor().execute(
        "CREATE TABLE parent (id int PRIMARY KEY);"
        "CREATE TABLE child (parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)"
    )
    with pytest.raises(ExplorationFailed, match="no fault at all"):
        explore(sagas.saga("orphan", add_orphan), check=lambda run: True)


@pytest.mark.django_db
def test_an_action_that_spoils_the_tests_transaction_is_named():
    @sagas.step(idempotent=True, harmless=True)
    def add_once(ctx):
        with suppress(IntegrityError):
            Product.objects.create(sku="x", name="x", price=1, stock=0)

    with pytest.raises(ConfigurationError, match=r"add_once .*transaction=True"):
        explore(sagas.saga("once", add_once), check=lambda run: True)
