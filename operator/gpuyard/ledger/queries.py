"""What a ledger can be asked, from text parameters to JSON, for the routes and the commands alike."""

import time
from collections import defaultdict
from collections.abc import Callable

from sqlalchemy import Connection, case, func, select

from gpuyard.engine.model import total_gpus
from gpuyard.engine.record import Entitlement
from gpuyard.ledger.asked import Json, Params, Period, choices, equal, number, period_of, stamp
from gpuyard.ledger.database import reading
from gpuyard.ledger.location import Location
from gpuyard.ledger.report import report
from gpuyard.ledger.tables import events, spans
from gpuyard.ledger.terms import ACTIONS, GROUPS, HISTORY, BadQuestion

_MOST_EVENTS = 100_000
_POINTS = 288


def answer(location: Location, question: str, params: Params) -> Json:
    """Raises LedgerError, or BadQuestion for a parameter that makes no sense."""
    ask, known = _QUESTIONS[question]
    for name, value in params.items():
        if name not in known:
            raise BadQuestion(f"{name} is no parameter of {question}; there are {', '.join(known)}")
        if "\0" in value:
            raise BadQuestion(f"{name} must not contain a NUL character")
    with reading(location) as connection:
        return ask(connection, params)


def _history(connection: Connection, params: Params) -> Json:
    period, limit = period_of(connection, params), int(number(params, "limit", 200, 1, _MOST_EVENTS))
    query = select(events).where(events.c.at >= period.since, events.c.at < period.until)
    query = query.where(*equal(events, params, (*GROUPS, "node")))
    if job := params.get("job"):
        named = func.substr(events.c.job, func.length(events.c.job) - len(job)) == f"/{job}"
        query = query.where(events.c.job == job if "/" in job else named)
    if namespace := params.get("namespace"):
        query = query.where(events.c.job.startswith(f"{namespace}/", autoescape=True))
    if device := params.get("device"):
        query = query.where(("," + events.c.devices + ",").contains(f",{device},", autoescape=True))
    if actions := choices(params, "action", ACTIONS):
        query = query.where(events.c.action.in_(actions))
    # Within one instant, GPUs are given up before they are given out.
    order = (events.c.at.desc(), (events.c.action == ACTIONS[0]).desc(), events.c.id.desc())
    found = connection.execute(query.order_by(*order).limit(limit + 1)).mappings().all()
    rows = []
    for row in reversed(found[:limit]):
        values = {
            **row,
            "time": stamp(row["at"]),
            "gpus": total_gpus([row["exact_gpus"]]),
            "devices": row["devices"].split(",") if row["devices"] else [],
        }
        rows.append({name: values[name] for name in HISTORY})
    if len(found) > limit:
        period.since = found[limit]["at"]
    return period.described() | {"more": len(found) > limit, "rows": rows}


def _usage(connection: Connection, params: Params) -> Json:
    """Each point has the mean number of GPUs in use over the step that ends at its time."""
    now = time.time()
    period = Period(connection, now - 3600 * number(params, "hours", 24, 0.01, 24 * 3660), now)
    since = period.since = max(period.since, period.began or now)
    points = min(int(period.horizon - since), _POINTS)
    if points < 1:
        return period.described() | {"teams": {}}
    step = (period.horizon - since) / points
    # For each step: by how much the level changes in it, and by how much its mean falls short of that.
    changes: dict[str, dict[tuple[int, bool], list[float]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for sign, edge in ((1, spans.c.started), (-1, spans.c.ended)):
        place = case((edge > since, (edge - since) / step), else_=0.0)
        edges = select(
            spans.c.team, spans.c.entitlement, spans.c.exact_gpus.label("gpus"), place.label("place")
        )
        each = edges.where(period.overlaps(spans), edge.is_not(None), spans.c.gpus > 0).subquery()
        groups = (each.c.team, each.c.entitlement, func.floor(each.c.place))
        sums = select(*groups, func.sum(each.c.gpus), func.sum(each.c.place * each.c.gpus)).group_by(*groups)
        for team, entitlement, index, gpus, moment in connection.execute(sums):
            change = changes[team][int(index), entitlement == Entitlement.BORROWED]
            change[0] += sign * gpus
            change[1] += sign * (moment - int(index) * gpus)
    teams: dict[str, list[list[float]]] = {team: [] for team in sorted(changes)}
    for team, series in teams.items():
        levels = [0.0, 0.0]
        for index in range(points):
            series.append([round(since + (index + 1) * step)])
            for borrowed in (False, True):
                rise, shortfall = changes[team].get((index, borrowed), (0, 0))
                levels[borrowed] += rise
                series[-1].append(abs(round(levels[borrowed] - shortfall, 2)))
    return period.described() | {"teams": teams}


_RANGE = ("since", "until", *GROUPS)
_QUESTIONS: dict[str, tuple[Callable[[Connection, Params], Json], tuple[str, ...]]] = {
    "history": (_history, (*_RANGE, "job", "namespace", "node", "device", "action", "limit")),
    "report": (report, (*_RANGE, "department", "by")),
    "usage": (_usage, ("hours",)),
}
