"""Finding, encrypting and erasing a run's data. Each subject has its own SQL file."""

from pathlib import Path

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for part in sorted(Path(__file__).parent.glob("0006_*.sql")):
        sql = part.read_text(encoding="utf-8")
        op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})
