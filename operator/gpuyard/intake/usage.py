"""A team's counters as its status has them, and back."""

from collections.abc import Iterator
from heapq import nlargest
from math import inf

from gpuyard.api.units import format_time
from gpuyard.engine.model import CARD, Team, in_gpus
from gpuyard.engine.usage import LEVELS, Allowance, PersonalUsage, Reading, Usage
from gpuyard.engine.wording import figure, moment
from gpuyard.intake.events import Notice
from gpuyard.intake.lenient import Json, mapping, mappings, text, time

FIELDS = ("budget", "idle", "borrowing", "people", "passes")
MOST_PEOPLE = 2000
"""More would not fit into one object."""
_MOST = 2**53


def usage_status(usage: Usage, team: Team, now: float) -> Json:
    def weight(one: PersonalUsage) -> tuple[float, float]:
        return one.spending.total(now) if one.spending else 0, one.use.weight(now, team.half_life or 1)

    kept = (
        nlargest(MOST_PEOPLE, usage.people, key=weight) if len(usage.people) > MOST_PEOPLE else usage.people
    )
    personal, people = dict(team.personal_allowances), []
    for one in sorted(kept, key=lambda one: one.user):
        budget = _budget(one.spending, personal.get(one.user, personal.get("")))
        people.append({"user": one.user} | _hours(one.use) | ({"budget": budget} if budget else {}))
    parts = (
        _budget(usage.spending, team.allowance),
        usage.idle and _hours(usage.idle) | _period(usage.idle),
        usage.borrowing != Reading() and _hours(usage.borrowing),
        people,
        usage.passes,
    )
    return {name: part for name, part in zip(FIELDS, parts, strict=True) if part}


def _hours(reading: Reading) -> Json:
    return {
        "gpuHours": reading.value,
        "gpus": min(in_gpus(round(CARD * reading.rate)), _MOST),
        "asOf": format_time(reading.at),
    }


def _period(reading: Reading) -> Json:
    return {"since": format_time(reading.since), "resetsAt": format_time(reading.until)}


def _budget(reading: Reading | None, allowance: Allowance | None) -> Json | None:
    if not (reading and allowance):
        return None
    figures = {"amount": allowance.amount, "spent": reading.value, "perHour": reading.rate}
    return figures | {"asOf": format_time(reading.at)} | _period(reading)


def stored_usage(team: Json) -> Usage:
    status = mapping(team, "status")
    people = (
        PersonalUsage(text(one.get("user")), hours(one) or Reading(), spending(mapping(one, "budget")))
        for one in mappings(status.get("people"))
    )
    return Usage(
        spending(mapping(status, "budget")),
        hours(mapping(status, "idle")),
        hours(mapping(status, "borrowing")) or Reading(),
        tuple(people),
        int(_amount(status.get("passes"))),
    )


def hours(stored: Json) -> Reading | None:
    return _reading(stored, "gpuHours", "gpus")


def spending(stored: Json) -> Reading | None:
    return _reading(stored, "spent", "perHour")


def _reading(stored: Json, value: str, rate: str) -> Reading | None:
    if (at := time(stored.get("asOf"))) is None:
        return None
    period = time(stored.get("since")) or 0, time(stored.get("resetsAt")) or inf
    return Reading(_amount(stored.get(value)), _amount(stored.get(rate)), at, *period)


def _amount(value: object) -> float:
    """One that no counter could reach is damaged."""
    return value if isinstance(value, int | float) and 0 <= value < 1e30 else 0


def budget_notices(owner: str, old: Json, new: Json) -> Iterator[Notice]:
    """For each budget that has reached a level between two statuses."""
    before = dict(_budgets(old))
    for user, budget in _budgets(new):
        was = before.get(user, {})
        level = _level(budget)
        if level > (_level(was) if was.get("since") == budget["since"] else 0):
            spent = f"{user or owner} has spent {level:.0%} of a budget of {figure(budget['amount'])}"
            message = f"{spent}, which begins anew at {moment(time(budget['resetsAt']) or 0)}"
            occasion = f"{user}/{budget['since']}/{budget['amount']}"
            yield Notice("BudgetSpent" if level == 1 else "BudgetLow", message, occasion)


def _budgets(status: Json) -> Iterator[tuple[str, Json]]:
    holders = (
        (text(one.get("user")), mapping(one, "budget")) for one in (status, *mappings(status.get("people")))
    )
    return ((user, budget) for user, budget in holders if budget)


def _level(budget: Json) -> float:
    spent, amount = _amount(budget.get("spent")), _amount(budget.get("amount"))
    return max((level for level in LEVELS if spent >= level * amount), default=0)
