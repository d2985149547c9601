"""Stores a batch of entries in one transaction. A batch may be repeated, and two operators may overlap."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from gpuyard.engine.model import total_gpus
from gpuyard.hooks import Stored
from gpuyard.ledger.bookkeeping import Event, JobBook, Span
from gpuyard.ledger.entries import Census, Entry, Terms, Window, Windows
from gpuyard.ledger.particulars import MOST_LABELS, Idling, note_terms
from gpuyard.ledger.tables import events, gaps, labels, progress, spans, windows

_FRESH_SECONDS = 2
_KEYS_AT_ONCE = 500
_LONGEST_KEY = 317
_MOST_GPUS = 2**31
"""A damaged status can claim more than a column holds, and one refused row would stop the whole ledger."""
_SPAN_FIELDS = [field.name for field in fields(Span)]
_SPAN_KEY = [column.name for column in spans.primary_key]
_WINDOW_TERMS = ("team", "person", "flavor", "gpus", "nodes")


def write(connection: Connection, writer: str, batch: Sequence[tuple[int, Entry]]) -> bool:
    """Takes numbered entries. False if another writer has taken over, which only a census undoes."""
    state = dict(connection.execute(select(progress).with_for_update()).one()._mapping)
    books, idling = _Books(connection), Idling(connection)
    books.load(entry.uid for _, entry in batch if isinstance(entry, Stored))
    for number, entry in batch:
        ours, until = state["writer"] == writer, state["recorded_until"] or entry.at
        if ours and number <= state["entry"]:
            continue
        if isinstance(entry, Census):
            # An old census from before the other writer's last word is a former leader's backlog.
            if not ours and entry.at < min(until, time.time() - _FRESH_SECONDS):
                continue
            _take_census(connection, books, entry, min(until, entry.at))
            idling.align(entry.jobs, min(until, entry.at))
            state["began"], until = state["began"] or entry.at, entry.at
        elif not ours:
            continue
        elif isinstance(entry, Stored):
            books.of[entry.uid].hear(entry)
            idling.hear(entry)
        elif isinstance(entry, Terms):
            note_terms(connection, entry)
        elif isinstance(entry, Windows):
            _align_windows(connection, entry)
        state |= {"writer": writer, "entry": number, "recorded_until": max(until, entry.at)}
    books.save()
    connection.execute(progress.update().values(state))
    return bool(state["writer"] == writer)


class _Books:
    """The books of the jobs that a batch is about."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._saved: dict[int, tuple[object, ...]] = {}
        self.of: dict[str, JobBook] = {}

    def load(self, uids: Iterable[str]) -> None:
        found: dict[str, list[Span]] = {uid: [] for uid in uids if uid not in self.of}
        wanted, query = list(found), select(*(spans.c[name] for name in _SPAN_FIELDS))
        for start in range(0, len(wanted), _KEYS_AT_ONCE):
            some = spans.c.job_uid.in_(wanted[start : start + _KEYS_AT_ONCE])
            for row in self._connection.execute(query.where(some)):
                span = Span(*row)
                found[span.job_uid].append(span)
                self._saved[id(span)] = _outcome(span)
        self.of |= {uid: JobBook(its) for uid, its in found.items()}

    def save(self) -> None:
        new, changed = [], []
        for span in (span for book in self.of.values() for span in book.spans):
            if id(span) not in self._saved:
                new.append(_storable({name: getattr(span, name) for name in _SPAN_FIELDS}))
            elif self._saved[id(span)] != _outcome(span):
                key = {f"key_{name}": getattr(span, name) for name in _SPAN_KEY}
                changed.append(key | {"ended": span.ended, "lost": span.lost, "estimated": span.estimated})
        happened = [event_row(event) for book in self.of.values() for event in book.events]
        update = spans.update().where(*(spans.c[name] == bindparam(f"key_{name}") for name in _SPAN_KEY))
        marks = [
            {"job_uid": uid, "name": name, "value": _text(value)}
            for uid, book in self.of.items()
            for name, value in {
                _text(name[:_LONGEST_KEY]): value for name, value in book.labels[:MOST_LABELS]
            }.items()
        ]
        inserts = (spans.insert(), new), (events.insert(), happened), (labels.insert(), marks)
        for statement, rows in (*inserts, (update, changed)):
            if rows:
                self._connection.execute(statement, rows)


def _outcome(span: Span) -> tuple[object, ...]:
    return span.ended, span.lost, span.estimated


def event_row(event: Event) -> dict[str, Any]:
    cause, span = event.cause, event.spans[0]
    shared = ("job_uid", "job", "run", "team", "person", "priority", "node", "flavor", "entitlement")
    row = {name: getattr(span, name) for name in shared}
    row |= {name: getattr(cause, name) for name in ("at", "action", "reason", "message", "estimated")}
    row["for_job"] = cause.by
    row["gpus"] = sum(span.gpus for span in event.spans)
    row["exact_gpus"] = total_gpus(span.exact_gpus for span in event.spans)
    for name in ("devices", "reservation"):
        row[name] = ",".join(dict.fromkeys(filter(None, (getattr(span, name) for span in event.spans))))
    return _storable(row)


def _storable(row: dict[str, Any]) -> dict[str, Any]:
    row = row | {name: min(row[name], _MOST_GPUS) for name in ("gpus", "exact_gpus") if name in row}
    return {name: _text(value) if isinstance(value, str) else value for name, value in row.items()}


def _text(value: str) -> str:
    """PostgreSQL takes no NUL in a text, and neither database takes half a surrogate pair."""
    return value.encode(errors="replace").decode().replace("\0", "?")


def _take_census(connection: Connection, books: _Books, census: Census, last_heard: float) -> None:
    if last_heard < census.at:
        connection.execute(gaps.insert().values(started=last_heard, ended=census.at, cause=census.cause))
    jobs = {stored.uid: stored for stored in census.jobs}
    books.load(connection.scalars(select(spans.c.job_uid).where(spans.c.ended.is_(None)).distinct()).all())
    books.load(uid for uid, stored in jobs.items() if stored.record and stored.record.runs)
    for uid, book in books.of.items():
        book.align(jobs.get(uid), last_heard)


def _align_windows(connection: Connection, entry: Windows) -> None:
    active = {window.reservation: window for window in entry.active}
    floor = entry.at
    if entry.after_census:  # it may have come into force during the gap
        floor = connection.scalar(select(func.max(gaps.c.started))) or entry.at
    replaced = set()
    for row in connection.execute(select(windows).where(windows.c.ended.is_(None))).all():
        window, this = active.get(row.reservation), windows.update().where(windows.c.id == row.id)
        if window and all(_window_row(window)[name] == getattr(row, name) for name in _WINDOW_TERMS):
            connection.execute(this.values(planned_end=active.pop(row.reservation).planned_end))
        else:
            # One that was deleted in a gap ends where the gap begins, as its deleted jobs do.
            expired = row.planned_end is not None and row.planned_end <= entry.at
            ended = row.planned_end if expired else entry.at if window else floor
            connection.execute(this.values(ended=max(ended, row.started)))
            replaced.add(row.reservation)
    for name, window in active.items():
        started = entry.at if name in replaced else min(max(window.since, floor), entry.at)
        connection.execute(windows.insert().values(_window_row(window) | {"started": started}))


def _window_row(window: Window) -> dict[str, Any]:
    return _storable({name: value for name, value in asdict(window).items() if name != "since"})
