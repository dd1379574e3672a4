import shlex

from tests.data.support import markers_in
from tests.docs.manual import execute, from_page
from tests.operations.upkeep import cli

SHOP = """
from celery import Celery
from sagaflow import Sagaflow

sagas = Sagaflow(Celery(task_always_eager=True))
greet = sagas.step(name="greet", atomic=True, harmless=True)(lambda ctx: None)
sagas.migrate()
sagas.saga("greeting", greet).start("secret-ada-input", id="one")
"""


@from_page("docs/privacy.md", commands="openssl rand")
def test_encryption(terminal, commands):
    terminal.save("shop.py", SHOP)
    terminal.env["SAGAFLOW_DATABASE_URL"] = terminal.database_url
    terminal.paste("python shop.py")
    assert markers_in(terminal.database_url, "ada") == {"input"}

    assert "Every value is now under the first key" in terminal.paste(commands)

    assert markers_in(terminal.database_url, "ada") == set()


@from_page("docs/privacy.md", program="run.erase", commands="--dry-run")
def test_erasing(sagas, program, commands):
    greet = sagas.step(name="greet", atomic=True, harmless=True)(lambda ctx: None)
    greeting = sagas.saga("greeting", greet, tags=lambda customer: {"customer": customer})

    greeting.start(123, id="first").wait()
    execute(program, sagas=sagas)
    greeting.start(123, id="second").wait()
    said = [cli(None, *shlex.split(line)[3:], sagas=sagas).stdout for line in commands.splitlines()]

    assert said == ["Would erase 1 run(s).\n", "Erased 1 run(s).\n"]
    assert sagas.get("first").erased_by == "privacy-desk"
    assert "@" in sagas.get("second").erased_by
