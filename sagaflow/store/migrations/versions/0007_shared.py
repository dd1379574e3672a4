"""Commits that many runs share."""

from pathlib import Path

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for part in sorted(Path(__file__).parent.glob("0007_*.sql")):
        sql = part.read_text(encoding="utf-8")
        op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})
