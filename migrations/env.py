"""Alembic's entry point. `calibrd.server.migrate` passes in a connection whose transaction it owns."""

from importlib import import_module
from pkgutil import iter_modules

from alembic import context

from calibrd.server.db import tables
from calibrd.server.db.tables.base import metadata

for module in iter_modules(tables.__path__, f"{tables.__name__}."):
    import_module(module.name)  # a table joins `metadata` when its module is imported

connection = context.config.attributes["connection"]
context.configure(
    connection=connection,
    # Named, or another installation's table further along PostgreSQL's search path would be taken for ours.
    version_table_schema=connection.dialect.default_schema_name,
    target_metadata=metadata,
    version_table=context.config.get_main_option("version_table"),
    # Another application may keep its tables beside ours.
    include_name=lambda name, kind, _parents: kind != "table" or name in metadata.tables,
)
context.run_migrations()
