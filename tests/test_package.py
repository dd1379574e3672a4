import subprocess
import sys
from pathlib import Path


def test_a_users_program_passes_mypy_strict():
    program = Path(__file__).with_name("typed") / "user_program.py"
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--config-file=",
        "--follow-imports=silent",
    ]
    command += ["--cache-dir=.mypy_cache/user", program]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=program.parents[2])
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_importing_sagaflow_loads_no_optional_part():
    program = "import sys, sagaflow; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    optional = {
        "alembic",
        "confluent_kafka",
        "flask",
        "opentelemetry",
        "prometheus_client",
        "rich",
        "waitress",
    }
    parts = {f"sagaflow.{part}" for part in ("cli", "console", "contrib", "demo", "testing")}
    assert "sagaflow.runtime" in loaded
    assert not loaded & (optional | parts)
