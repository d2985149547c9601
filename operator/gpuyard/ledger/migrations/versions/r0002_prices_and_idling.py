"""Prices, departments, jobs' labels and their idle stretches."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table, value in (("ledger_price", Double), ("ledger_parent", Text)):
        op.create_table(
            table,
            Column("name", Text, primary_key=True),
            Column("started", Double, primary_key=True),
            Column("ended", Double, nullable=False),
            Column("value", value, nullable=False),
        )
    op.create_table(
        "ledger_label",
        Column("job_uid", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "ledger_idle",
        Column("job_uid", Text, primary_key=True),
        Column("started", Double, primary_key=True),
        Column("ended", Double),
    )
    op.create_index("ledger_idle_ended", "ledger_idle", ["ended"])
