"""Alembic's entry point. `app.db.migrate` passes in a connection whose transaction it owns."""

from alembic import context

from app.db.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    # On SQLite the job engine keeps its own tables beside ours.
    include_name=lambda name, kind, _parents: kind != "table" or name in metadata.tables,
)
context.run_migrations()
