"""The tables as the newest migration leaves them. Times are seconds since the epoch.

In `gpus` a part of a card counts as one, and in `exact_gpus` as what it is.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

REVISION = "0003"
NEVER = 253_402_300_799.0
"""The end of a price or a parent that still holds."""
VERSION_TABLE = "ledger_version"

metadata = MetaData()


def _texts(names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names.split()]


spans = Table(
    "ledger_span",
    metadata,
    Column("job_uid", Text, primary_key=True),
    Column("run", BigInteger, primary_key=True),
    Column("run_started", Double, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("replica", BigInteger, primary_key=True),
    Column("part", Integer, primary_key=True),
    *_texts("job team person node flavor devices entitlement reservation"),
    Column("priority", BigInteger, nullable=False),
    Column("gpus", BigInteger, nullable=False),
    Column("exact_gpus", Double, nullable=False, server_default="0"),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("lost", Boolean, nullable=False),
    Column("estimated", Boolean, nullable=False),
    Index("ledger_span_ended", "ended"),
    Index("ledger_span_reservation", "reservation"),
)

events = Table(
    "ledger_event",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    *_texts("action job_uid job team person node flavor devices entitlement reservation"),
    *_texts("reason message for_job"),
    Column("run", BigInteger, nullable=False),
    Column("priority", BigInteger, nullable=False),
    Column("gpus", BigInteger, nullable=False),
    Column("exact_gpus", Double, nullable=False, server_default="0"),
    Column("estimated", Boolean, nullable=False),
    Index("ledger_event_at", "at"),
)

windows = Table(
    "ledger_window",
    metadata,
    Column("id", Integer, primary_key=True),
    *_texts("reservation team person flavor nodes reason"),
    Column("gpus", BigInteger, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("planned_end", Double),
)

gaps = Table(
    "ledger_gap",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("started", Double, nullable=False),
    Column("ended", Double, nullable=False),
    *_texts("cause"),
)

prices = Table(
    "ledger_price",
    metadata,
    Column("name", Text, primary_key=True),
    Column("started", Double, primary_key=True),
    Column("ended", Double, nullable=False),
    Column("value", Double, nullable=False),
)

# Of each team. The value is the path of its departments from the top, such as company/research.
parents = Table(
    "ledger_parent",
    metadata,
    Column("name", Text, primary_key=True),
    Column("started", Double, primary_key=True),
    Column("ended", Double, nullable=False),
    *_texts("value"),
)

labels = Table(
    "ledger_label",
    metadata,
    Column("job_uid", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    *_texts("value"),
)

idling = Table(
    "ledger_idle",
    metadata,
    Column("job_uid", Text, primary_key=True),
    Column("started", Double, primary_key=True),
    Column("ended", Double),
    Index("ledger_idle_ended", "ended"),
)

# One row. Its lock orders the writers, and it says which of a writer's entries are already stored.
progress = Table(
    "ledger_progress",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    *_texts("writer"),
    Column("entry", BigInteger, nullable=False),
    Column("began", Double),
    Column("recorded_until", Double),
)
