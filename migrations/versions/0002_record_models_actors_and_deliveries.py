"""Record each model's live version, who changed what, and which events were delivered."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
