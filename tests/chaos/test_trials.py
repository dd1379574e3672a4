"""A short trial of the engine as it is, and of the engine with a flaw planted in it."""

import subprocess
import sys

import pytest

from tests.chaos.faults import FREEZE_BEFORE_TRANSACTION
from tests.support.worker import ROOT

# Only a bound: a trial ends as soon as it has seen enough.
SECONDS = 600
pytestmark = pytest.mark.timeout(SECONDS + 200)


def trial(logs, *arguments):
    argv = [sys.executable, "-m", "tests.chaos", f"--seconds={SECONDS}", f"--logs={logs}"]
    done = subprocess.run([*argv, "--seed=1", *arguments], cwd=ROOT, capture_output=True, text=True)
    print(done.stdout, done.stderr, *(path.read_text() for path in logs.glob("violations.txt")))
    return done


def test_every_guarantee_holds_under_every_fault(tmp_path):
    done = trial(tmp_path, "--sagas=300")

    assert done.returncode == 0
    assert "\nPASSED" in done.stdout


@pytest.mark.parametrize(
    ("flaw", "faults"), [("new-key", "none"), ("no-fence", FREEZE_BEFORE_TRANSACTION)]
)
def test_a_planted_flaw_is_caught(tmp_path, flaw, faults):
    done = trial(tmp_path, "--sagas=1", f"--sabotage={flaw}", f"--only={faults}")

    assert done.returncode == 1
    assert "\n  applied twice: " in done.stdout
