"""Alembic's entry point. `store.db.schema.migrate` supplies the connection and transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="version",
    version_table_schema="sagaflow",
)
context.run_migrations()
