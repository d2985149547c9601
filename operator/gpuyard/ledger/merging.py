"""Adds one ledger's history to another's, so that nothing counts twice however often it is done.

A ledger's first census counts each running pod from its true start, so two ledgers of one cluster can both
know a pod. The one that saw it first is believed for as long as it knew of it. The older ledger is the one
that stopped recording first.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import Any

from sqlalchemy import Connection, Table, select

from gpuyard.engine.plan import Action
from gpuyard.ledger.bookkeeping import JobBook, Span
from gpuyard.ledger.tables import (
    NEVER,
    events,
    gaps,
    idling,
    labels,
    parents,
    prices,
    progress,
    spans,
    windows,
)
from gpuyard.ledger.writing import event_row

Row = dict[str, Any]
Stretch = tuple[float, float]

_ROWS_AT_ONCE = 500
_ENDS = (Action.RELEASE, Action.EVICT, Action.MOVE)
_UNRECORDED = "no operator was recording"


def merge(source: Connection, target: Connection) -> bool:
    """In the target's transaction. False if it has already recorded all the time that the source has."""
    ours, theirs = _Side(target, lock=True), _Side(source)
    if theirs.state["began"] is None or (ours.covered and not _without(theirs.covered, ours.covered)):
        return False
    older, newer = sorted((ours, theirs), key=lambda side: side.until)
    contested = (ours.jobs() & theirs.jobs()) | older.jobs(spans.c.ended.is_(None))
    parts, happened = _settle(older, newer, contested)
    for table, settled in ((spans, parts), (events, happened)):
        for some in _portions(contested):
            target.execute(table.delete().where(table.c.job_uid.in_(some)))
        _insert(target, table, (row for row in theirs.rows(table) if row["job_uid"] not in contested))
        _insert(target, table, settled)
    _insert(target, labels, _new_labels(ours, theirs))
    timelines = [(table, _timeline(older, newer, table)) for table in (prices, parents)]
    stretches = (
        (windows, _windows(older, newer)),
        (gaps, _gaps(older, newer)),
        (idling, _idling(older, newer)),
    )
    for table, rows in (*timelines, *stretches):
        target.execute(table.delete())
        _insert(target, table, rows)
    began = min(side.state["began"] or math.inf for side in (ours, theirs))
    target.execute(progress.update().values(newer.state | {"began": began}))
    return True


class _Side:
    def __init__(self, connection: Connection, lock: bool = False) -> None:
        self._connection = connection
        query = select(progress).with_for_update() if lock else select(progress)
        self.state = dict(connection.execute(query).one()._mapping)
        self.until: float = self.state["recorded_until"] or 0
        self.gaps = list(self.rows(gaps))
        whole = [] if self.state["began"] is None else [(self.state["began"], self.until)]
        self.covered = _without(whole, map(_stretch, self.gaps))
        """When it was recording."""

    def first_look(self, since: float) -> float:
        return next((max(start, since) for start, end in self.covered if end >= since), math.inf)

    def jobs(self, *conditions: Any) -> set[str]:
        return set(self._connection.scalars(select(spans.c.job_uid).where(*conditions).distinct()))

    def rows(self, table: Table, *conditions: Any) -> Iterator[Row]:
        """In the order of their keys, and without the numbers that a database gives out."""
        query = select(*(column for column in table.c if column.name != "id")).where(*conditions)
        return map(dict, self._connection.execute(query.order_by(*table.primary_key)).mappings())

    def about(self, table: Table, jobs: set[str]) -> Iterator[Row]:
        return chain.from_iterable(self.rows(table, table.c.job_uid.in_(some)) for some in _portions(jobs))

    def pods(self, jobs: set[str]) -> dict[tuple[object, ...], list[Span]]:
        found: dict[tuple[object, ...], list[Span]] = defaultdict(list)
        for span in (Span(**row) for row in self.about(spans, jobs)):
            found[span.job_uid, *span.pod].append(span)
        return found


def _settle(older: _Side, newer: _Side, jobs: set[str]) -> tuple[list[Row], list[Row]]:
    """The spans and the events of the jobs that neither ledger can speak for alone."""
    old, new = older.pods(jobs), newer.pods(jobs)
    parts: list[Span] = []
    vanished: dict[str, list[Span]] = defaultdict(list)
    for pod, its in (old | new).items():
        if pod in old and pod in new:
            if older.first_look(its[0].started) <= newer.first_look(its[0].started):
                its = _spliced(old[pod], new[pod], older.until)
            else:
                its = _spliced(new[pod], old[pod], math.inf)
        # What is open, but not in the newer ledger, ended before that one looked.
        gone = its[-1].ended is None and not (pod in new and new[pod][-1].ended is None)
        (vanished[its[0].job_uid] if gone else parts).extend(its)
    happened = _distinct(list(older.about(events, jobs)), newer.about(events, jobs))
    for book in map(JobBook, vanished.values()):
        book.align(None, older.until)
        parts += book.spans
        happened += map(event_row, book.events)
    lost = {(span.job_uid, span.run, span.run_started) for span in parts if span.lost}
    rows = [asdict(span) | {"lost": (span.job_uid, span.run, span.run_started) in lost} for span in parts]
    return rows, _borne_out(happened, parts)


def _spliced(before: list[Span], after: list[Span], until: float) -> list[Span]:
    """One pod's spans in the ledger that saw it first, which knows it `until` then, and in the other."""
    last = before[-1]
    if last.ended is not None and not last.estimated:
        return before
    cut = max(until, last.started) if last.ended is None else last.ended
    rest = [replace(s, started=max(s.started, cut)) for s in after if (s.ended or math.inf) > cut]
    if not rest:
        return before if after[-1].estimated or cut == math.inf else after
    return [replace(span, part=part) for part, span in enumerate([*before[:-1], *_joined(last, cut, rest)])]


def _joined(last: Span, cut: float, rest: list[Span]) -> list[Span]:
    if all(
        getattr(last, name) == getattr(rest[0], name) for name in ("entitlement", "reservation", "flavor")
    ):
        return [replace(rest[0], started=last.started), *rest[1:]]
    return [replace(last, ended=cut, estimated=False), *rest]


def _distinct(first: list[Row], second: Iterable[Row]) -> list[Row]:
    """What both have heard is kept once."""

    def identity(row: Row) -> tuple[object, ...]:
        return (*_place(row), row["action"], row["at"])

    known, more = Counter(map(identity, first)), []
    for row in second:
        known[identity(row)] -= 1
        if known[identity(row)] < 0:
            more.append(row)
    return first + more


def _borne_out(happened: list[Row], parts: list[Span]) -> list[Row]:
    """One ledger's guess at an end goes if the other knew better."""
    guesses = {(s.job_uid, s.run, s.node, s.flavor, s.ended) for s in parts if s.estimated}
    return [
        row
        for row in happened
        if not (row["estimated"] and row["action"] in _ENDS) or (*_place(row), row["at"]) in guesses
    ]


def _place(row: Row) -> tuple[object, ...]:
    return row["job_uid"], row["run"], row["node"], row["flavor"]


def _windows(older: _Side, newer: _Side) -> list[Row]:
    rows, taken = list(newer.rows(windows)), defaultdict(list)
    for row in rows:
        taken[row["reservation"]].append(_stretch(row))
    for row in older.rows(windows):
        ended = row["ended"] or min(older.until, row["planned_end"] or math.inf)
        rows += _clipped(row | {"ended": ended}, taken[row["reservation"]])
    return rows


def _new_labels(ours: _Side, theirs: _Side) -> Iterator[Row]:
    labelled = {row["job_uid"] for row in ours.rows(labels)}
    return (row for row in theirs.rows(labels) if row["job_uid"] not in labelled)


def _timeline(older: _Side, newer: _Side, table: Table) -> list[Row]:
    """The older ledger's values until it ends, and the newer one's from then on."""
    old, new = list(older.rows(table)), list(newer.rows(table))
    both = {row["name"] for row in old} & {row["name"] for row in new}
    parts = ((old, (older.until, NEVER)), (new, (0, older.until)))
    return [
        part for rows, hole in parts for row in rows for part in _clipped(row, [hole] * (row["name"] in both))
    ]


def _idling(older: _Side, newer: _Side) -> list[Row]:
    rows, taken = list(newer.rows(idling)), defaultdict(list)
    for row in rows:
        taken[row["job_uid"]].append(_stretch(row))
    for row in older.rows(idling):
        rows += _clipped(row | {"ended": row["ended"] or older.until}, taken[row["job_uid"]])
    return rows


def _gaps(older: _Side, newer: _Side) -> list[Row]:
    """The time in which neither was recording."""
    between = {"started": older.until, "ended": newer.state["began"], "cause": _UNRECORDED}
    rows = [piece for gap in newer.gaps for piece in _clipped(gap, older.covered)]
    told = [*newer.covered, *map(_stretch, newer.gaps)]
    more = [*older.gaps, between] if older.state["began"] else []
    return rows + [piece for gap in more for piece in _clipped(gap, told)]


def _stretch(row: Row) -> Stretch:
    return row["started"], row["ended"] or math.inf


def _clipped(row: Row, holes: Iterable[Stretch]) -> list[Row]:
    return [row | {"started": start, "ended": end} for start, end in _without([_stretch(row)], holes)]


def _without(stretches: Sequence[Stretch], holes: Iterable[Stretch]) -> list[Stretch]:
    left, holes = [], sorted(holes)
    for start, end in stretches:
        for low, high in holes:
            if low < end and high > start:
                left.append((start, low))
                start = high
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]


def _portions(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    while some := list(islice(rest, _ROWS_AT_ONCE)):
        yield some


def _insert(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    for some in _portions(rows):
        connection.execute(table.insert(), some)
