"""Parts of a GPU. They get a new column, so that PostgreSQL's views keep their grants and dependents."""

from alembic import op
from sqlalchemy import Column, Double

from gpuyard.ledger.migrations.versions.r0001_first_tables import _DIALECTS, _VIEWS

revision = "0003"
down_revision = "0002"

_EDITS = {
    "gpuyard_history": {"for_job, estimated": "for_job, estimated, exact_gpus"},
    "gpuyard_usage": {"gpus * (": "exact_gpus * (", "lost, estimated": "lost, estimated, exact_gpus"},
    "gpuyard_daily": {"gpus, entitlement, lost, {midnight}": "exact_gpus, entitlement, lost, {midnight}"},
    "gpuyard_reservations": {"s.gpus": "s.exact_gpus"},
}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    for table in ("ledger_span", "ledger_event"):
        op.add_column(table, Column("exact_gpus", Double, nullable=False, server_default="0"))
        op.execute(f"UPDATE {table} SET exact_gpus = gpus")
    for name, edits in _EDITS.items():
        query = _VIEWS[name]
        for old, new in edits.items():
            query = query.replace(old, new)
        if dialect == "sqlite":
            op.execute(f"DROP VIEW {name}")
        create = "CREATE" if dialect == "sqlite" else "CREATE OR REPLACE"
        op.execute(f"{create} VIEW {name} AS {query.format(**_DIALECTS[dialect])}")
