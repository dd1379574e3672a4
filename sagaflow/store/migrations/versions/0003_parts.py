"""Loading without past rounds, and counts of failed parts. Each subject has its own SQL file."""

from pathlib import Path

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for part in sorted(Path(__file__).parent.glob("0003_*.sql")):
        sql = part.read_text(encoding="utf-8")
        op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})
