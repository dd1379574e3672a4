"""Freezes what a release stores: `python -m tests.upgrade.freeze 0001`. It needs pg_dump.

The release's own code runs on real workers. The database goes to frozen/0001.sql, and what that
code and the provider said of each run to frozen/0001.json. Never change either afterwards.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import sagaflow
from sagaflow.testing.processes import wait_until
from sagaflow.testing.servers import Postgres, Redis
from tests.support.database import make_engine, migrate
from tests.support.deployment import Deployment
from tests.support.on_call import command_line
from tests.support.provider import APPLY, APPLY_THEN_500, BUSY, FAIL_WITH_500, PATIENCE, REFUSE
from tests.upgrade.releases import FROZEN, order, unpack, view

# The run's id, its saga, and the provider's replies. Each goes as far as it can.
SCRIPTED = [
    ("completed", "checkout", {}),
    ("compensated", "checkout", {"ship": [REFUSE]}),
    ("backing-off", "checkout", {"charge": [APPLY_THEN_500]}),
    ("verifying", "checkout", {"ship": [FAIL_WITH_500]}),
    ("refunding", "checkout", {"ship": [REFUSE], "refund": [APPLY_THEN_500]}),
    ("refund-refused", "checkout", {"ship": [REFUSE], "refund": [REFUSE]}),
    ("in-doubt", "payout", {"pay": [APPLY_THEN_500]}),
    ("closed", "payout", {"pay": [APPLY_THEN_500]}),
    ("past-return", "payout", {"pack": [REFUSE]}),
    ("new-key", "payout", {"pay": [FAIL_WITH_500]}),
    ("ruled-early", "slow_payout", {"pay_slowly": [APPLY_THEN_500]}),
    ("undo-in-doubt", "booking", {"pack": [REFUSE], "unbook": [APPLY_THEN_500]}),
    ("failed", "invoicing", {"invoice": [REFUSE]}),
    ("settling", "holding", {"hold": [APPLY_THEN_500]}),
    ("unanswered-put", "suspension", {"suspend": [FAIL_WITH_500]}),
    ("unstorable", "receipt", {}),
    ("in-items", "basket", {"label": [APPLY, APPLY, BUSY]}),
    ("undoing-items", "basket", {"pack": [REFUSE], "void": [APPLY, BUSY]}),
    ("sleeping", "branches", {"mail": [REFUSE]}),
    ("waiting", "approved", {}),
    ("cancelled", "approved", {"refund": [BUSY]}),
    ("signalled-early", "approved", {"charge": [BUSY]}),
    ("lock-holder", "locked", {}),
    ("lock-waiter", "locked", {}),
    ("with-deadline", "hurried", {}),
    ("hook-failed", "hooked", {"pack": [REFUSE], "apologise": [REFUSE]}),
    ("announced", "announcing", {}),
]
_IDLE = """
SELECT NOT EXISTS (
    SELECT FROM sagaflow.wake WHERE due_at < now() + interval '5 s'
    UNION ALL SELECT FROM sagaflow.attempt WHERE outcome IS NULL
    UNION ALL SELECT FROM sagaflow.inbox
    UNION ALL SELECT FROM sagaflow.untallied
)
"""


def fill(shop):
    sagas, given = shop.app.sagas, order(shop.app)

    def start(id, saga, script):
        ledger = shop.provider.ledger(id)
        for operation, replies in script.items():
            ledger.script(operation, *replies)
        return shop.start(saga, ledger, given)

    def rest():
        wait_until(lambda: shop.query(_IDLE)[0][0], PATIENCE, "every run to come to rest")

    worker = shop.worker(concurrency=4).wait_for_sweeper()
    start("pruned", "checkout", {})
    rest()
    assert "Pruned 1" in command_line(shop, "prune", "--older-than", "0s").output

    early = start("ruled-early-and-went-on", "quick_payout", {"pay_soon": [FAIL_WITH_500]})
    early.wait(PATIENCE).resolve(applied=False, by="ada")
    for each in SCRIPTED:
        start(*each)
    sagas.publish("order.placed", {"by": ["not", "a", "name"]}, id="unusable")
    rest()
    sagas.get("closed").close(by="ada", note="paid by hand")
    sagas.get("ruled-early").resolve(applied=False, by="ada")
    sagas.get("cancelled").cancel(by="ada")
    sagas.get("signalled-early").signal("approval", {"by": "ada"})
    rest()

    late = shop.provider.ledger("late-report").hold("pay")
    run = start("late-report", "payout", {})
    child = late.wait().pid
    os.kill(child, signal.SIGSTOP)
    run.wait(PATIENCE).close(by="ada")
    late.release()
    os.kill(child, signal.SIGCONT)
    wait_until(lambda: len(sagas.get("late-report").dead_letters) == 2, PATIENCE, "its letter")
    rest()

    for id, operation in (("in-keyed-call", "charge"), ("in-unkeyed-call", "ship")):
        held = shop.provider.ledger(id).hold(operation, applied=True)
        start(id, "checkout", {})
        held.wait()
    worker.signal(signal.SIGKILL, group=True)
    worker.wait(PATIENCE)

    start("not-begun", "checkout", {})
    sagas.get("new-key").resolve(applied=False, new_key=True, by="ada")
    sagas.publish("order.placed", {"by": "ada"}, id="undelivered")
    with make_engine(shop.database_url).begin() as db:
        shop.app.book_room(db, given.lines[0], key="booked", caller="shop")
        shop.app.free_room(db, key="freed", step_key="barred", caller="shop")


def keys_of(run):
    """The key that this release gives each action, also those that it has yet to call."""
    # Where release 0001 has them. This runs in that release's tree, not in ours.
    from sagaflow.core.evidence import Evidence
    from sagaflow.core.plan import slot_of
    from sagaflow.core.states import Side

    from sagaflow.core.log import Ref

    log = run._log
    return {
        f"{side} {slot}": Evidence(log, Ref(slot, side), None, 0).key()
        for name in (*log.plan.steps, *log.plan.hooks)
        for indexes in product(range(2), repeat=len(log.plan.scopes.get(name, ())))
        for slot in [slot_of(name, list(indexes))]
        for side in (Side.STEP, Side.COMPENSATION)
    }


def freeze(target):
    assert Path(sagaflow.__file__).is_relative_to(Path.cwd()), "this is not the release's code"
    with Postgres() as postgres, Redis() as redis, tempfile.TemporaryDirectory() as logs:
        url = migrate(postgres.create_database("frozen"))
        servers = {"database_url": url, "broker_url": redis.url(0)}
        with Deployment("tests.apps.released", logs=Path(logs), **servers) as shop:
            fill(shop)
            runs = {}
            for (id,) in shop.query("SELECT id FROM sagaflow.run ORDER BY id"):
                run, ledger = shop.app.sagas.get(id), shop.provider.ledger(id)
                effects = [[effect.operation, effect.key] for effect in ledger._effects]
                runs[id] = {"view": view(run), "keys": keys_of(run), "effects": effects}
            [(at,)] = shop.query("SELECT date_part('epoch', sagaflow.now())")
            dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    # Without psql's own commands, so that any client can run it.
    lines = [line for line in dump.splitlines() if line and not line.startswith(("\\", "--"))]
    target.with_suffix(".sql").write_text("\n".join(lines) + "\n")
    each_run = ",\n".join(f"{json.dumps(id)}: {json.dumps(run)}" for id, run in runs.items())
    target.with_suffix(".json").write_text(f'{{"at": {at}, "runs": {{\n{each_run}\n}}}}\n')


def main(revision, target=None):
    if target:
        return freeze(Path(target))
    with tempfile.TemporaryDirectory() as directory:
        tests = unpack(revision, Path(directory)) / "tests"
        shutil.copytree(FROZEN.parent, tests / "upgrade", dirs_exist_ok=True)
        shutil.copy(FROZEN.parents[1] / "apps" / "released.py", tests / "apps")
        command = [sys.executable, "-m", "tests.upgrade.freeze", revision, FROZEN / revision]
        return subprocess.run(command, cwd=directory, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
