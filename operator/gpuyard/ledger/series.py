"""GPUs in use over time, in steps: each with its mean, its true peak and its cost."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from sqlalchemy import BigInteger, Connection, Select, case, cast, func, literal, select, union_all

from gpuyard.engine.model import CARD, in_gpus
from gpuyard.engine.record import Entitlement
from gpuyard.ledger.asked import Json, Params, Period, number
from gpuyard.ledger.report import Sums, report

_POINTS = 288


@dataclass(frozen=True, slots=True)
class _Step:
    until: int
    in_quota: float
    borrowed: float
    peak: float
    cost: float


def usage(connection: Connection, params: Params) -> Json:
    period = _last_hours(connection, params)
    teams = dict(_steps(connection, period, Sums(connection, period, ["team"], {}).stretches()))
    return period.described() | {
        "teams": {team: [[s.until, s.in_quota, s.borrowed] for s in steps] for team, steps in teams.items()},
        "peaks": {team: max(step.peak for step in steps) for team, steps in teams.items()},
    }


def timeline(connection: Connection, params: Params) -> Json:
    period, whose = _last_hours(connection, params), {k: v for k, v in params.items() if k != "hours"}
    found = _steps(connection, period, Sums(connection, period, [], whose).stretches())
    points = [[s.until, s.in_quota, s.borrowed, s.peak, s.cost] for _, steps in found for s in steps]
    asked = whose | {"since": str(period.since), "until": str(period.until), "by": "flavor"}
    return period.described() | {
        "points": points,
        "rows": report(connection, asked)["rows"] if points else [],
    }


def _last_hours(connection: Connection, params: Params) -> Period:
    now = time.time()
    period = Period(connection, now - 3600 * number(params, "hours", 24, 0.01, 24 * 3660), now)
    period.since = max(period.since, period.began or now)
    return period


def _steps(
    connection: Connection, period: Period, stretches: Select[Any]
) -> Iterator[tuple[str, list[_Step]]]:
    if (points := min(int(period.horizon - period.since), _POINTS)) < 1:
        return
    length = (period.horizon - period.since) / points
    changes: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for row in connection.execute(_changes(stretches, period.since, length)):
        name, index, *sums = list(row)
        changes[name][int(index)] = [float(one) for one in sums]
    for name, found in sorted(changes.items()):
        rows = [found.get(index, [0.0] * 7) for index in range(points)]
        peaks, *columns = zip(*rows, strict=True)
        # A step's mean is the level at its end, less each change for the part of the step before it.
        levels = [list(accumulate(rises)) for rises in columns[::2]]
        means = [
            [a - b for a, b in zip(*pair, strict=True)] for pair in zip(levels, columns[1::2], strict=True)
        ]
        before = [0.0, *(own + lent for own, lent in zip(levels[0], levels[1], strict=True))]
        yield (
            name,
            [
                _Step(
                    round(period.since + (at + 1) * length),
                    abs(round(means[0][at] / CARD, 3)),
                    abs(round(means[1][at] / CARD, 3)),
                    in_gpus(round(max(before[at], peaks[at]))),
                    abs(round(means[2][at] / CARD * length / 3600, 6)),
                )
                for at in range(points)
            ],
        )


def _changes(stretches: Select[Any], since: float, length: float) -> Select[Any]:
    """By name and step: the highest level after a change in it. Then, for what is in quota, what is borrowed
    and the price, the sum of its changes, and their sum with each weighted by how late in the step it comes.
    """
    each = stretches.subquery()
    load = cast(func.round(each.c.gpus * CARD), BigInteger)
    lent = case((each.c.entitlement == Entitlement.BORROWED, load), else_=0)
    name = each.c.by_0 if "by_0" in each.c else literal("")
    edges = union_all(
        *(
            select(
                name.label("name"),
                ((edge - since) / length).label("place"),
                (sign * (load - lent)).label("own"),
                (sign * lent).label("lent"),
                (sign * load * each.c.price).label("price"),
            ).where(each.c.since < each.c.until)
            for sign, edge in ((1, each.c.since), (-1, each.c.until))
        )
    ).subquery()
    # A window takes in all rows of one instant, so GPUs that change hands then are not counted twice.
    level = func.sum(edges.c.own + edges.c.lent).over(partition_by=edges.c.name, order_by=edges.c.place)
    rows = select(edges, func.floor(edges.c.place).label("step"), level.label("level")).subquery()
    weights = (1, rows.c.place - rows.c.step)
    sums = (func.sum(rows.c[column] * weight) for column in ("own", "lent", "price") for weight in weights)
    return select(rows.c.name, rows.c.step, func.max(rows.c.level), *sums).group_by(rows.c.name, rows.c.step)
