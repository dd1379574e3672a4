"""The released versions, and what their tests and `freeze` have in common."""

import subprocess
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

FROZEN = Path(__file__).with_name("frozen")
COMMITS = {"0001": "a528770"}  # By the schema's revision.


def unpack(revision, directory):
    """That release's source, from this repository's history."""
    command = ["git", "archive", COMMITS[revision]]
    archive = subprocess.run(command, cwd=FROZEN.parents[2], stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def order(app):
    return app.Order(
        customer=UUID(int=7),
        placed=datetime(2026, 3, 1, 9, 30, tzinfo=ZoneInfo("Europe/Oslo")),
        speed=app.Speed.FAST,
        lines=[app.Line("bøk\0", Decimal("19.90")), app.Line("pen", Decimal(2))],
        marks={"fragile"},
        note=b"\xff",
    )


def view(run):
    """What a user reads of a run, as JSON values."""
    return {
        "state": run.state,
        "failure": str(run.failure),
        "standing": str(run.standing),
        "steps": {
            name: [step.state, step.key, step.attempts, step.compensation_key, str(step.error)]
            for name, step in run.steps.items()
        },
        "history": [[entry.at.isoformat(), entry.action, entry.event] for entry in run.history],
        "letters": [[d.action, d.reason, d.detail, bool(d.resolved_at)] for d in run.dead_letters],
    }
