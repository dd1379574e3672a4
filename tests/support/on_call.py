"""What a person on call has: parked runs, the command line, and time that has passed."""

import subprocess
from datetime import timedelta

from click.testing import CliRunner

from sagaflow.cli import main
from sagaflow.cli.root import Target
from tests.support.provider import APPLY, APPLY_THEN_500, FAIL_WITH_500

HOSTILE_IDS = [
    "a/b/../c?d=e#f%2F",
    "..",
    'it\'s "$(touch owned)" `touch owned`; touch owned & !!',
    "--help",
    "two\nlines\x1b]0;title\x07\x9b31m\u202e'\\é",
    "[bold red]<script>alert(1)</script>[/] :smile: {{7*7}}",
]
HOSTILE_ERROR = "\x1b[2J\x1b]0;x\x07[/bold] [link=x]y <img src=x onerror=alert(1)>\r\nforged\0"


def park(deployment, saga, operation, reply, *, id=None, input=None):
    """Returns the ledger and the run, parked by that reply to that operation."""
    ledger = deployment.provider.ledger(id)
    ledger.script(operation, reply)
    run = deployment.finish(f"parking.{saga}", ledger, input)
    assert run.state == "parked"
    return ledger, run


def park_while_search_is_down(deployment):
    """A payment that was applied, and that its verify could not find out about until now."""
    ledger, outage = deployment.ledger(), _Outage()
    ledger.script("open_search", *[outage] * 10)
    _, run = park(deployment, "traced_payout", "pay_traceably", APPLY_THEN_500, id=ledger.run_id)
    outage.reply = APPLY
    return ledger, run


class _Outage:
    reply = FAIL_WITH_500

    def serve(self, call, apply):
        return self.reply.serve(call, apply)


def command_line(deployment, *arguments, **options):
    target = Target(app=deployment.app.sagas)
    return CliRunner().invoke(main, arguments, obj=target, catch_exceptions=False, **options)


def as_bash_reads(command, directory):
    """The arguments that `sagaflow` would get if the command were pasted into bash."""
    script = f"sagaflow() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    done = subprocess.run(["bash", "-c", script], cwd=directory, capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def let_pass(deployment, ledger, **duration):
    """Moves the run's attempts and timers into the past."""
    deployment.query(
        """
        WITH given (run_id, span) AS (VALUES (%s, %s)), attempts AS (
            UPDATE sagaflow.attempt a SET started_at = started_at - span,
                ended_at = ended_at - span, lease_until = lease_until - span
            FROM given WHERE a.run_id = given.run_id
        )
        UPDATE sagaflow.wake w SET due_at = due_at - span FROM given WHERE w.run_id = given.run_id
        """,
        ledger.run_id,
        timedelta(**duration),
    )


def safe_moves(run):
    return [advice.move for advice in run.moves if advice.safe]
