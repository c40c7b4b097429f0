"""Alembic's entry point. `calibrd.server.migrate` passes in a connection whose transaction it owns."""

from importlib import import_module
from pkgutil import iter_modules

from alembic import context

from calibrd.server.db import tables
from calibrd.server.db.tables.base import metadata

for module in iter_modules(tables.__path__, f"{tables.__name__}."):
    import_module(module.name)  # a table joins `metadata` when its module is imported

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    # On SQLite the job engine keeps its own tables beside ours.
    include_name=lambda name, kind, _parents: kind != "table" or name in metadata.tables,
)
context.run_migrations()
