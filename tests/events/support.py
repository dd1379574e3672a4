import json

from click.testing import CliRunner

from sagaflow.cli import main
from sagaflow.cli.root import Target
from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE

APP = "tests.apps.events"
TILL = "tests.apps.till"


def cli(service, *arguments, code=0):
    result = CliRunner().invoke(main, arguments, obj=Target(app=service.app.sagas))
    assert result.exit_code == code, (result.output, result.exception)
    return result


def cli_json(service, *arguments, code=0):
    return json.loads(cli(service, *arguments, "--json", code=code).stdout)


def entries(service, prefix=""):
    rows = service.query("SELECT entry FROM journal")
    return sorted(entry for (entry,) in rows if entry.startswith(prefix))


def until(condition, what):
    return wait_until(condition, PATIENCE, what)


def settle(service, *tables):
    """Wait until no event waits and no run moves."""
    busy = [f"SELECT FROM sagaflow.{table}" for table in ("inbox", *tables)]
    busy.append("SELECT FROM sagaflow.run WHERE state IN ('running', 'compensating')")
    until(lambda: not service.query(" UNION ALL ".join(busy)), "the service to settle")


def letters(service, count):
    until(lambda: len(cli_json(service, "dlq", "list")) >= count, f"{count} dead letters")
    return cli_json(service, "dlq", "list")


def cloud_event(id, data, **more):
    fields = {"specversion": "1.0", "source": "/bank", "type": "paid", "id": id, "data": data}
    return json.dumps(fields | more).encode()
