"""What a step can leave on a PostgreSQL session, and how the next one would see it."""

from sagaflow import Rejected
from tests.support.database import query

SET_UP = "SET lock_timeout = '7s'; SET app.region = 'eu'; PREPARE hosts AS SELECT 1"
MESS = """
SET search_path TO acme; SET app.tenant = 'acme'; SET app.region = 'us'; SET lock_timeout = 1000;
SET TIME ZONE 'Asia/Tokyo'; SET default_transaction_read_only = on;
CREATE TEMP TABLE basket (); LISTEN orders; PREPARE "left over" AS SELECT 1;
DECLARE held CURSOR WITH HOLD FOR SELECT 1; SELECT nextval('public.tickets');
SELECT pg_advisory_lock(-5), pg_advisory_lock(-5), pg_advisory_lock_shared(-1, 2);
SET ROLE tenant
"""
LOOK = """
SELECT json_build_object(
    'backend', pg_backend_pid(),
    'user', current_user,
    'search_path', current_setting('search_path'),
    'tenant', coalesce(current_setting('app.tenant', true), ''),
    'region', coalesce(current_setting('app.region', true), ''),
    'lock_timeout', current_setting('lock_timeout'),
    'work_mem', current_setting('work_mem'),
    'zone', current_setting('TimeZone'),
    'read_only', current_setting('default_transaction_read_only'),
    'temporary', (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
    'channels', (SELECT count(*) FROM pg_listening_channels()),
    'prepared', (SELECT json_agg(name) FROM pg_prepared_statements WHERE from_sql),
    'cursors', (SELECT count(*) FROM pg_cursors WHERE name = 'held')
)
"""
LOCKS = """
SELECT FROM pg_locks JOIN pg_database ON database = pg_database.oid
WHERE locktype = 'advisory' AND datname = current_database() AND classid = 4294967295
"""
# The tenant has a journal of its own, with a deferred trigger, and no rights on sagaflow's schema.
_TENANT = """
DO $$ BEGIN CREATE ROLE tenant; EXCEPTION WHEN duplicate_object THEN END $$;
CREATE SEQUENCE public.tickets;
CREATE SCHEMA acme AUTHORIZATION tenant;
SET ROLE tenant;
CREATE TABLE acme.journal (id serial, run_id text, entry text, writer text DEFAULT current_user);
CREATE TABLE acme.checked (entry text, writer text DEFAULT current_user);
CREATE FUNCTION acme.check_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO checked VALUES (NEW.entry); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER checked AFTER INSERT ON acme.journal INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION acme.check_entry()
"""


def add_tenant(database_url):
    query(database_url, _TENANT)


def follow(ctx, sql, child):
    """The body of a step. Its input is a list of orders, and its result what it last saw."""
    seen = None
    for order in ctx.input:
        if order == "look":
            seen = sql(LOOK)
        elif order == "make a mess":
            sql(MESS)
        elif order == "reject":
            raise Rejected("as ordered")
        elif order == "as tenant":
            sql("SET LOCAL ROLE tenant; SET LOCAL search_path TO acme")
            ctx.publish("tenant.served", id=ctx.run_id)
            child.start(id=f"{ctx.run_id}-child")
            sql("INSERT INTO journal (entry) VALUES ('after the start')")
        else:
            sql(order)
    return seen


def result_of(site, run):
    assert run.state == "completed", run.steps
    [(result,)] = site.query("SELECT result::json FROM sagaflow.attempt WHERE run_id = %s", run.id)
    return result


def check_nothing_is_left(site, finish, first, second):
    """`finish(saga, orders)` runs on a worker with one child. Returns the clean state."""
    clean = result_of(site, finish(second, ["look"]))
    del clean["backend"]
    for ending, state in (([], "completed"), (["reject"], "compensated")):
        run = finish(first, ["make a mess", "look", *ending])
        assert run.state == state, run.steps
        if not ending:
            during = result_of(site, run)
            assert (during["user"], during["tenant"]) == ("tenant", "acme")
        for _ in range(3):  # A pooler has several sessions.
            seen = result_of(site, finish(second, ["look"]))
            del seen["backend"]
            assert seen == clean
        assert site.query(LOCKS) == []
    return clean


def check_a_tenants_role_can_commit(site, run, *more_entries):
    assert run.state == "completed", run.steps
    written = [(entry, "tenant") for entry in ("after the start", *more_entries)]
    assert site.query("SELECT entry, writer FROM acme.journal ORDER BY id") == written
    assert site.query("SELECT entry, writer FROM acme.checked") == written
    assert site.query("SELECT FROM sagaflow.run WHERE id = %s", f"{run.id}-child") == [()]
    assert site.query("SELECT FROM sagaflow.outbox WHERE id = %s", run.id) == [()]
