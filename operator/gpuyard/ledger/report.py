"""GPU-hours and their cost, summed by any of team, person, flavor, department, namespace, job and label."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, func, literal, select

from gpuyard.engine.record import Entitlement
from gpuyard.ledger.asked import Json, Params, Period, equal, period_of
from gpuyard.ledger.tables import NEVER, idling, labels, parents, prices, spans, windows
from gpuyard.ledger.terms import FIGURES, GROUPS, LABEL, MORE_GROUPS, BadQuestion

Key = tuple[str, ...]
_MOST_GROUPS = 12


def report(connection: Connection, params: Params) -> Json:
    period, by = period_of(connection, params), _groups(params.get("by", "")) or list(GROUPS)
    totals: dict[Key, dict[str, float]] = defaultdict(lambda: dict.fromkeys(FIGURES, 0.0))
    sums = Sums(connection, period, by, params)
    for key, hours, cost, entitlement, lost in sums.held():
        figures = totals[key]
        figures["gpu_hours"] += hours
        figures["in_quota" if entitlement == Entitlement.IN_QUOTA else "borrowed"] += hours
        figures["lost_to_eviction"] += hours if lost else 0
        figures["cost"] += cost
    for name, parts in (("idle", sums.idle()), ("reserved_idle", sums.reserved())):
        for key, hours in parts:
            totals[key][name] += hours
    rows = [
        dict(zip(by, key, strict=True)) | {name: round(hours, 6) for name, hours in figures.items()}
        for key, figures in sorted(totals.items())
        if any(figures.values())
    ]
    return period.described() | {"by": by, "rows": rows}


def _groups(text: str) -> list[str]:
    """A label's key keeps its case."""
    found = []
    for word in text.replace(",", " ").split():
        if re.fullmatch(rf"{LABEL}[\w./-]{{1,317}}", word, re.ASCII | re.IGNORECASE):
            found.append(LABEL + word[len(LABEL) :])
        elif (name := "person" if word.lower() == "user" else word.lower()) in (*GROUPS, *MORE_GROUPS):
            found.append(name)
        else:
            raise BadQuestion(f"by takes one or more of {', '.join((*GROUPS, *MORE_GROUPS))}, {LABEL}KEY")
    if len(groups := list(dict.fromkeys(found))) > _MOST_GROUPS:
        raise BadQuestion(f"by takes at most {_MOST_GROUPS} names")
    return groups


class Sums:
    """A span is cut wherever its flavor's price or its team's department changes."""

    def __init__(self, connection: Connection, period: Period, by: list[str], params: Params) -> None:
        self._connection, self._period, self._by, self._params = connection, period, by, params
        self._sqlite = connection.dialect.name == "sqlite"
        self._source: FromClause = spans
        self._cuts: list[Table] = []
        self._filters = [period.overlaps(spans), spans.c.gpus > 0, *equal(spans, params, GROUPS)]
        self._within = params.get("department")
        if self._within is not None or "department" in by:
            self._cut(parents, spans.c.team)
        if self._within is not None:
            self._filters.append(("/" + parents.c.value + "/").contains(f"/{self._within}/", autoescape=True))
        self._columns = [self._column(name).label(f"by_{at}") for at, name in enumerate(by)]
        self._cut(prices, spans.c.flavor)

    def _cut(self, table: Table, name: ColumnElement[str]) -> None:
        self._source = self._source.outerjoin(
            table, (table.c.name == name) & (table.c.ended > spans.c.started)
        )
        self._cuts.append(table)

    def _column(self, name: str) -> ColumnElement[Any]:
        if name.startswith(LABEL):
            own = labels.alias()
            its = (own.c.job_uid == spans.c.job_uid) & (own.c.name == name.removeprefix(LABEL))
            self._source = self._source.outerjoin(own, its)
            return own.c.value
        if name == "namespace":
            slash = (func.instr if self._sqlite else func.strpos)(spans.c.job, "/")
            return func.substr(spans.c.job, 1, slash)
        return parents.c.value if name == "department" else spans.c[name]

    def _bounds(
        self, *more: Table, latest: float = NEVER
    ) -> tuple[ColumnElement[float], ColumnElement[float]]:
        most, least = (func.max, func.min) if self._sqlite else (func.greatest, func.least)
        cuts = (*self._cuts, *more)
        since = most(self._period.since, *(func.coalesce(table.c.started, 0) for table in cuts))
        until = least(min(self._period.until, latest), *(func.coalesce(t.c.ended, NEVER) for t in cuts))
        return since, until

    def _hours(self, *more: Table) -> ColumnElement[float]:
        return self._period.gpu_hours(*self._bounds(*more))

    def stretches(self) -> Select[Any]:
        """The cut spans themselves. One that ends before it begins stands for nothing."""
        since, until = self._bounds(spans, latest=self._period.horizon)
        price = func.coalesce(prices.c.value, 1).label("price")
        terms = spans.c.exact_gpus.label("gpus"), spans.c.entitlement, price
        each = select(since.label("since"), until.label("until"), *terms, *self._columns)
        return each.select_from(self._source).where(*self._filters)

    def _key(self, values: list[str | None]) -> Key:
        """A department is the one that the team is directly part of."""
        named = zip(self._by, (value or "" for value in values), strict=True)
        ends = {
            "department": lambda text: text.rpartition("/")[2],
            "namespace": lambda text: text.rstrip("/"),
        }
        return tuple(ends.get(name, str)(value) for name, value in named)

    def _grouped(self, each: Any, *sums: Any, also: tuple[str, ...] = ()) -> Any:
        rows = each.add_columns(*self._columns).where(*self._filters).subquery()
        groups = [rows.c[name] for name in (*also, *(column.name for column in self._columns))]
        return select(*(func.sum(one(rows.c)) for one in sums), *groups).group_by(*groups)

    def held(self) -> Iterator[tuple[Key, float, float, str, bool]]:
        price = func.coalesce(prices.c.value, 1).label("price")
        each = select(self._hours().label("hours"), price, spans.c.entitlement, spans.c.lost)
        sums = (lambda c: c.hours), (lambda c: c.hours * c.price)
        query = self._grouped(each.select_from(self._source), *sums, also=("entitlement", "lost"))
        for hours, cost, entitlement, lost, *key in self._connection.execute(query):
            yield self._key(key), hours, cost, entitlement, lost

    def idle(self) -> Iterator[tuple[Key, float]]:
        source = self._source.join(idling, idling.c.job_uid == spans.c.job_uid)
        each = select(self._hours(idling).label("hours")).select_from(source)
        for hours, *key in self._connection.execute(self._grouped(each, lambda c: c.hours)):
            yield self._key(key), hours

    def reserved(self) -> Iterator[tuple[Key, float]]:
        """A reservation has no namespace, job or label, and keeps the department that it began in."""
        period, connection = self._period, self._connection
        held = select(windows).where(period.overlaps(windows), windows.c.team != "")
        for window in connection.execute(held.where(*equal(windows, self._params, GROUPS))).mappings().all():
            ended = window["ended"] or min(period.horizon, window["planned_end"] or period.horizon)
            since, until = max(window["started"], period.since), min(ended, period.until)
            then = parents.c.name == window["team"], parents.c.started <= since, parents.c.ended > since
            path = connection.scalar(select(parents.c.value).where(*then)) or ""
            if self._within is not None and self._within not in path.split("/"):
                continue
            inside = select(func.sum(period.gpu_hours(literal(since), literal(until))))
            busy = connection.scalar(inside.where(spans.c.reservation == window["reservation"])) or 0
            known = {name: window[name] for name in GROUPS} | {"department": path}
            idle = max(window["gpus"] * (until - since) / 3600 - busy, 0)
            yield self._key([known.get(name) for name in self._by]), idle
