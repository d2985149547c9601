"""What reports join to the spans: prices and departments over time, jobs' labels, and idle stretches."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, Table, func, select

from gpuyard.hooks import Stored
from gpuyard.ledger.entries import Terms
from gpuyard.ledger.tables import NEVER, idling, parents, prices

MOST_LABELS = 64


def note_terms(connection: Connection, terms: Terms) -> None:
    _note_values(connection, prices, dict(terms.prices), terms.at)
    _note_values(connection, parents, dict(terms.parents), terms.at)


def _note_values(connection: Connection, table: Table, values: Mapping[str, object], at: float) -> None:
    """The first value of a name holds for all earlier times too, and the last for all later ones."""
    current = {row.name: row for row in connection.execute(select(table).where(table.c.ended == NEVER))}
    new = []
    for name, value in values.items():
        if (old := current.get(name)) is None:
            new.append({"name": name, "started": 0, "ended": NEVER, "value": value})
        elif old.value != value:
            row = table.update().where(table.c.name == name, table.c.started == old.started)
            connection.execute(row.values(ended=at) if at > old.started else row.values(value=value))
            new += [{"name": name, "started": at, "ended": NEVER, "value": value}] * (at > old.started)
    if new:
        connection.execute(table.insert(), new)


class Idling:
    """The idle stretches that are open. A stretch counts only where the job has spans."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        query = select(idling.c.job_uid, idling.c.started).where(idling.c.ended.is_(None))
        self._open = {row.job_uid: row.started for row in connection.execute(query)}

    def hear(self, stored: Stored, last_heard: float | None = None) -> None:
        idle = stored.record.idle if stored.record else None
        if stored.uid in self._open and not (idle and idle.since <= self._open[stored.uid]):
            self._close(stored.uid, min(last_heard or stored.at, idle.since if idle else NEVER))
        if idle and stored.uid not in self._open:
            counted = select(func.max(idling.c.ended)).where(idling.c.job_uid == stored.uid)
            self._open[stored.uid] = started = max(idle.since, self._connection.scalar(counted) or 0)
            self._connection.execute(idling.insert().values(job_uid=stored.uid, started=started))

    def align(self, jobs: Iterable[Stored], last_heard: float) -> None:
        """With all the jobs that there are, after a gap."""
        gone = set(self._open)
        for stored in jobs:
            gone.discard(stored.uid)
            self.hear(stored, last_heard)
        for uid in gone:
            self._close(uid, last_heard)

    def _close(self, uid: str, at: float) -> None:
        started = self._open.pop(uid)
        this = idling.c.job_uid == uid, idling.c.started == started
        self._connection.execute(
            idling.update().where(*this).values(ended=at) if at > started else idling.delete().where(*this)
        )
