"""What a ledger can be asked, from text parameters to JSON, for the routes and the commands alike."""

from collections.abc import Callable

from sqlalchemy import Connection, func, select

from gpuyard.engine.model import total_gpus
from gpuyard.ledger.asked import Json, Params, choices, equal, number, period_of, stamp
from gpuyard.ledger.database import reading
from gpuyard.ledger.location import Location
from gpuyard.ledger.report import report
from gpuyard.ledger.series import timeline, usage
from gpuyard.ledger.tables import events
from gpuyard.ledger.terms import ACTIONS, GROUPS, HISTORY, BadQuestion

_MOST_EVENTS = 100_000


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


_RANGE = ("since", "until", *GROUPS)
_QUESTIONS: dict[str, tuple[Callable[[Connection, Params], Json], tuple[str, ...]]] = {
    "history": (_history, (*_RANGE, "job", "namespace", "node", "device", "action", "limit")),
    "report": (report, (*_RANGE, "department", "by")),
    "usage": (usage, ("hours",)),
    "timeline": (timeline, ("hours", "team", "person", "department")),
}
