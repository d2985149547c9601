"""What all questions to a ledger share: the range of time, and reading parameters."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, func, literal, or_, select

from gpuyard.ledger.entries import BEAT_SECONDS
from gpuyard.ledger.tables import gaps, progress, spans
from gpuyard.ledger.terms import BadQuestion

Json = dict[str, Any]
Params = Mapping[str, str]

_LAST_SECOND = 253_402_300_799


class Period:
    """The range that was asked for, and how much of it the ledger knows."""

    def __init__(self, connection: Connection, since: float, until: float) -> None:
        self._connection = connection
        self.since, self.until = since, until
        self.began, recorded = connection.execute(select(progress.c.began, progress.c.recorded_until)).one()
        now = time.time()
        self._silent = recorded is not None and now - recorded > 3 * BEAT_SECONDS
        self.horizon: float = recorded if self._silent else now
        """Whatever is still open counts up to here."""

    def overlaps(self, table: Table) -> ColumnElement[bool]:
        return or_(table.c.ended.is_(None), table.c.ended > self.since) & (table.c.started < self.until)

    def gpu_hours(self, since: Any = None, until: Any = None) -> ColumnElement[float]:
        """Those of a span within the period, or between two expressions."""
        since = literal(self.since) if since is None else since
        until = literal(self.until) if until is None else until
        ended = func.coalesce(spans.c.ended, self.horizon)
        first = case((spans.c.started > since, spans.c.started), else_=since)
        last = case((ended < until, ended), else_=until)
        return case((last > first, (last - first) * spans.c.exact_gpus / 3600.0), else_=0.0)

    def described(self) -> Json:
        query = select(gaps.c.started, gaps.c.ended, gaps.c.cause).where(self.overlaps(gaps))
        found = [tuple(row) for row in self._connection.execute(query.order_by(gaps.c.started))]
        if self._silent and self.horizon < self.until:
            found.append((self.horizon, time.time(), "nothing has been recorded since"))
        return {
            "since": stamp(self.since),
            "until": stamp(self.until),
            "ledger_began": self.began and stamp(self.began),
            "gaps": [
                {
                    "since": stamp(start),
                    "until": stamp(end),
                    "seconds": round(end - start, 1),
                    "cause": cause,
                }
                for start, end, cause in found
            ],
        }


def period_of(connection: Connection, params: Params) -> Period:
    since = number(params, "since", 0, 0, _LAST_SECOND)
    until = number(params, "until", max(time.time(), since + 1), 0, _LAST_SECOND)
    if until <= since:
        raise BadQuestion(f"until ({stamp(until)}) must be after since ({stamp(since)})")
    return Period(connection, since, until)


def number(params: Params, name: str, default: float, least: float, most: float) -> float:
    try:
        value = float(params.get(name) or default)
    except ValueError:
        value = float("nan")
    if not least <= value <= most:
        raise BadQuestion(f"{name} must be a number from {least} to {most}")
    return value


def choices(params: Params, name: str, allowed: tuple[str, ...]) -> list[str]:
    spelled = {choice.lower(): choice for choice in allowed}
    given = params.get(name, "").lower().replace(",", " ").split()
    if not spelled.keys() >= set(given):
        raise BadQuestion(f"{name} takes one or more of {', '.join(allowed)}")
    return [spelled[choice] for choice in dict.fromkeys(given)]


def equal(table: Table, params: Params, names: tuple[str, ...]) -> list[ColumnElement[bool]]:
    return [table.c[name] == params[name] for name in names if name in params]


def stamp(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
