"""Make a small delivery of labels touch fewer pages."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

BLOBS = ("old_entries", "entries", "records")
HAS_LZ4 = "SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"


def upgrade() -> None:
    op.add_column("calibrators", sa.Column("delivery_minute", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "relabellings",
        sa.Column("calibrator_id", sa.Integer, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in BLOBS),
        sa.Column("groups", sa.LargeBinary),
        sqlite_with_rowid=False,
    )
    op.execute(f"INSERT INTO relabellings SELECT calibrator_id, 0, id, {', '.join(BLOBS)}, groups FROM label_changes")
    op.drop_table("label_changes")
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        op.execute("ALTER TABLE relabellings " + ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in BLOBS))
        op.execute("ALTER TABLE relabellings ALTER calibrator_id SET STATISTICS 0")
        # Compressed, a segment's entries fit in its own row, which a label then updates without touching an index.
        # PostgreSQL's other method takes longer than that saves.
        if connection.scalar(sa.text(HAS_LZ4)):
            op.execute("ALTER TABLE segments ALTER entries SET STORAGE MAIN, ALTER entries SET COMPRESSION lz4")
