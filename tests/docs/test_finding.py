import shlex

from tests.docs.manual import execute, from_page
from tests.operations.upkeep import cli


@from_page("docs/finding.md", program="def confirm", commands="sagaflow list")
def test_finding(kit, capsys, program, commands):
    sagas = execute(program)["sagas"]

    assert capsys.readouterr().out == program.rpartition("# ")[2]
    for command in commands.splitlines():
        assert "Order-2041" in cli(None, *shlex.split(command)[1:], sagas=sagas).stdout
