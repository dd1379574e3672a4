"""Keys, a visit that stores every kind of value, and what `pg_dump` shows of them."""

import base64
import os
import re
import subprocess
from contextlib import suppress

from sagaflow import Applied
from sagaflow.testing import binaries
from tests.support.provider import PATIENCE

CLINIC = "tests.apps.clinic"
OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
# What an ended visit leaves behind.
KINDS = {
    *("input", "carried", "result", "item", "signal", "answer", "error", "rejection", "note"),
    *("resolved", "event", "published", "command", "reply", "outcome"),
}


def dump(url, *options):
    postgres = binaries.find(binaries.POSTGRES)
    program = postgres.path.resolve().with_name("pg_dump")
    return subprocess.check_output(
        [program, *options, url], env=os.environ | postgres.env, text=True
    )


def markers_in(url, patient):
    """The kinds whose markers a dump has, as text or as the hex of a bytea."""
    text = dump(url)
    for digits in re.findall(r"\\\\x([0-9a-f]+)", text):
        with suppress(ValueError):
            text += bytes.fromhex(digits).decode("latin-1")
    return set(re.findall(rf"secret-{patient}-([a-z]+)", text))


def start_visit(app, patient):
    """Its signal and its answer come early, and so are kept."""
    id = f"visit-{patient}"
    app.sagas.signal("consent", app.marker("signal", patient), match=f"form-{id}")
    app.sagas.answer(Applied(app.marker("answer", patient)), match=f"claim-{id}")
    with app.in_ward(app.marker("carried", patient)):
        return app.visit.start({"patient": patient, "says": app.marker("input", patient)}, id=id)


def end_visit(app, patient):
    run = app.sagas.get(f"visit-{patient}").wait(PATIENCE)
    assert run.state == "parked"
    said = {"result": app.marker("resolved", patient), "note": app.marker("note", patient)}
    run = run.resolve(applied=True, **said).wait(PATIENCE)
    assert run.state == "completed"
    return run


def visit(app, patient):
    start_visit(app, patient)
    return end_visit(app, patient)


def assert_reads_whole(app, patient):
    run, marker = app.sagas.get(f"visit-{patient}"), lambda kind: app.marker(kind, patient)
    assert run.input["says"] == marker("input")
    steps = (app.admit, app.consent, app.insure, app.ask_for_scan, app.operate)
    kinds = ("result", "signal", "answer", "reply", "resolved")
    assert [run.result(step) for step in steps] == list(map(marker, kinds))
    history = " ".join(line.text for line in run.history)
    assert all(marker(kind) in history for kind in ("error", "rejection", "note"))
    assert marker("error") in run.dead_letters[0].detail
