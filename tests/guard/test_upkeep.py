from datetime import timedelta

import pytest
from click.testing import CliRunner
from sqlalchemy.orm import Session

from sagaflow import Applied, InvalidValue, NotApplied, Rejected, SchemaError
from sagaflow.cli import main
from sagaflow.guard import KeyPruned, migrate, prune
from tests.guard.shipping import book, cancel, commit
from tests.support.database import make_engine, query, unique_name

MONTH = timedelta(days=30)


def let_a_year_pass(database_url):
    query(database_url, "UPDATE sagaflow.guard_key SET updated_at = now() - interval '1 year'")


def sagaflow(*arguments, url=None):
    return CliRunner(env={"SAGAFLOW_DATABASE_URL": url}).invoke(main, ["guard", *arguments])


def test_a_url_is_all_that_it_takes(postgres):
    url = postgres.create_database(unique_name("empty"))
    with pytest.raises(SchemaError, match="sagaflow guard migrate"):
        commit(make_engine(url), book.verify)
    assert "--database-url" in sagaflow("migrate").output
    assert "now up to date" in sagaflow("migrate", "--database-url", url).output
    assert not migrate(make_engine(url).url)
    assert commit(make_engine(url), book.verify) == NotApplied()


def test_a_pruned_key_is_neither_run_again_nor_taken_for_unused(engine, database_url, effects):
    commit(engine, book, "A")
    let_a_year_pass(database_url)
    commit(engine, book, "B", key="recent")
    assert sagaflow("prune", "--older-than", "30d", url=database_url).output == "Pruned 1 key(s).\n"
    assert prune(database_url, older_than=MONTH) == 0
    for call in (
        lambda: commit(engine, book, "A"),
        lambda: commit(engine, book.verify),
        lambda: commit(engine, cancel, step_key="k"),
    ):
        with pytest.raises(KeyPruned, match="was applied"):
            call()
    assert commit(engine, book, "B", key="recent").result.order == "B"
    assert effects() == ["book A", "book B"]


def test_forgetting_lets_no_step_past_its_compensation(engine, database_url, effects):
    for order in ("free", "undone", "too heavy"):
        commit(engine, book, order, key=order)
    for order in ("undone", "too heavy", "late"):
        commit(engine, cancel, key=order, step_key=order)
    let_a_year_pass(database_url)
    assert sagaflow("prune", "--older-than=30d", "--forget", url=database_url).exit_code == 0

    assert isinstance(commit(engine, book, "late", key="late"), Rejected)
    for order in ("undone", "too heavy"):
        with pytest.raises(KeyPruned):
            commit(engine, book, order, key=order)
    assert commit(engine, cancel, key="undone", step_key="undone") == Applied(None)
    commit(engine, book, "free", key="free")
    assert effects() == ["book free", "book undone", "cancel undone", "book free"]


def test_pruning_reaches_every_page_and_passes_over_a_key_in_use(engine, database_url):
    commit(engine, book, "A")
    query(
        database_url,
        "INSERT INTO sagaflow.guard_key (operation, caller, key, state, fingerprint, outcome) "
        "SELECT 'book', n / 700, n, 'applied', '', 'null' FROM generate_series(1, 2500) n",
    )
    let_a_year_pass(database_url)
    with Session(engine) as session:
        cancel(session, key="c", step_key="k", caller="shop")
        assert prune(database_url, older_than=MONTH, forget=True) == 2500


@pytest.mark.parametrize("age", [30, "30d", timedelta(days=-1)])
def test_an_age_needs_a_unit_and_a_sign(age):
    with pytest.raises(InvalidValue, match="timedelta"):
        prune("postgresql:///unused", older_than=age)
