"""Alerts what has come to a standstill: runs, and signals and answers that nobody takes."""

from sagaflow.core.changes.draft import Alert, alert_data
from sagaflow.core.errors import MissingKey, RunTooNew
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import TAKEN, RunState
from sagaflow.core.rules.parts import is_cut_off
from sagaflow.core.text.printing import printable
from sagaflow.core.text.times import span
from sagaflow.core.values.encryption import Keys
from sagaflow.runtime.engine.writer import log_alerts
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import matches, runs, stalls
from sagaflow.store.db.database import Database


def alert_stuck_runs(database: Database, keys: Keys, after: float) -> int:
    alerted = 0
    for id, saga in stalls.find(database, after, BATCH):
        try:
            action, why = _hold_up(runs.load(database, keys, id).log)
        except RunTooNew:
            action, why = None, "it needs a worker with a newer release of sagaflow"
        except MissingKey:
            action, why = None, "it is encrypted with a key that this sweeper lacks"
        data = alert_data(id, saga, action, "stuck", f"no progress for {span(after)}: {why}")
        if stalls.alert(database, id, after, data):
            log_alerts([Alert("run.stuck", None, data)])
            alerted += 1
    return alerted


def alert_untaken(database: Database) -> None:
    for data in matches.alert_untaken(database):
        data["detail"] = printable(data["detail"])  # A match is other people's text.
        log_alerts([Alert("signal.untaken" if data["action"] else "answer.untaken", None, data)])


def _hold_up(log: Log) -> tuple[str | None, str]:
    """From the log alone: the sweeper has none of the application's code."""
    latest = max(log.attempts, key=lambda a: a.seq, default=None)
    if latest and latest.outcome is None:
        return latest.action, f"attempt {latest.number} of {latest.action} is still running"
    if latest and latest.outcome not in TAKEN:
        ended = f"attempt {latest.number} of {latest.action} ended in {latest.outcome}"
        error = latest.error and (latest.error_summary or latest.error.type)
        return latest.action, ended + (f" ({error})" if error else "")
    behind = {*log.plan.pauses, *(address.name for address in log.attempts.addresses())}
    ahead = (n for n in log.plan.steps if n not in behind and not is_cut_off(log, Address(n)))
    action = next(ahead, None) if log.state is RunState.RUNNING else None
    queues = ", ".join(log.wakes) or log.queue
    return action, f"no worker has taken {action or 'its next action'} from queue {queues}"
