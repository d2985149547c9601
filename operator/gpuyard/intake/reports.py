"""The status of a ResourceFlavor or a VirtualCluster."""

from pydantic.alias_generators import to_camel

from gpuyard.api.team import TeamSpec
from gpuyard.api.units import format_time
from gpuyard.engine.model import SUSPECT_AFTER, Suspicion, total_gpus
from gpuyard.engine.plan import FlavorReport, TeamReport
from gpuyard.engine.record import Reason
from gpuyard.intake.conditions import Fact, observed
from gpuyard.intake.lenient import Json, mapping, mappings, salvage, text, time

_MOST = 2**53
"""A pod that names its node may ask for any number of GPUs, and a status holds only 64 bits."""
_NAMED = 5
_OF_DEPARTMENTS = ("parent", "quotas", "limits", "weight", "budget", "idle")
_READY = Fact("Ready", True, "InForce")


def flavor_status(report: FlavorReport, obj: Json, now: float) -> Json:
    listed = [
        {"name": one.node, "since": format_time(one.since), "until": format_time(one.until)}
        for one in report.suspects
    ]
    status: Json = {
        "nodes": report.nodes,
        "capacity": report.capacity,
        "healthy": report.healthy,
        "promised": report.promised,
        "used": min(report.used, _MOST),
        "short": report.short,
        **({"requestedNodes": report.requested} if report.requested else {}),
        **({"suspectNodes": listed} if listed else {}),
        **_health(report.short, report.problems, obj, now),
    }
    notes = [*report.broken[:_NAMED], *(suspect_text(one.node) for one in report.suspects[:_NAMED])]
    return status | ({"message": "; ".join(filter(None, (status.get("message"), *notes)))} if notes else {})


def suspect_text(node: str) -> str:
    return f"node {node} is suspect, and is tried last: {SUSPECT_AFTER} jobs in a row failed there"


def stored_suspicions(flavor: Json) -> list[Suspicion]:
    stored = mappings(mapping(flavor, "status").get("suspectNodes"))
    return [
        Suspicion(text(one.get("name")), time(one.get("since")) or 0, time(one.get("until")) or 0)
        for one in stored
    ]


def team_status(report: TeamReport, obj: Json, now: float, doubt: str = "", unwatched: str = "") -> Json:
    """Less its counters. `doubt` is why user names can't be trusted, `unwatched` why idle GPUs are unseen."""
    quotas: list[Json] = [
        {
            "flavor": q.flavor,
            "promised": q.promised,
            "inQuota": min(q.in_quota, _MOST),
            "borrowed": min(q.borrowed, _MOST),
            "short": q.short,
        }
        | ({"outsideQueue": min(q.outside, _MOST)} if q.outside else {})
        for q in report.quotas
    ]
    totals = {
        key: total_gpus(quota[key] for quota in quotas)
        for key in ("promised", "inQuota", "borrowed", "short")
    }
    identity = Fact("IdentityVerified", not doubt, "NoPolicy" if doubt else "PolicyInForce", doubt)
    more = [identity] if mapping(obj, "spec").get("people") is not None else []
    if mapping(obj, "spec").get("idle") is not None:
        why = unwatched and f"spec.idle has no effect: {unwatched}"
        more.append(Fact("IdleWatched", not why, "NoMetrics" if why else "PrometheusAnswers", why))
    ready = _READY
    if report.misplaced:
        ready = Fact("Ready", False, "BadParent", "; ".join(report.misplaced))
    elif report.teams and (unused := _for_teams_only(obj)):
        why = f"{unused}: a department passes this on to none of its teams; set it on them"
        ready = Fact("Ready", False, Reason.INVALID_SPEC, why)
    return {
        "quotas": quotas,
        **totals,
        **({"teams": list(report.teams)} if report.teams else {}),
        "running": report.running,
        "waiting": report.waiting,
        **_health(totals["short"], report.problems, obj, now, *more, ready=ready),
    }


def _for_teams_only(obj: Json) -> str:
    """The fields that mean nothing for a department, and are not at their defaults."""
    spec, usual = salvage(TeamSpec, mapping(obj, "spec")) or TeamSpec(), TeamSpec()
    stated = (name for name, value in spec if name not in _OF_DEPARTMENTS and value != getattr(usual, name))
    return ", ".join(f"spec.{to_camel(name)}" for name in stated)


def invalid_status(message: str, obj: Json, now: float) -> Json:
    return {"message": message, **observed(obj, now, Fact("Ready", False, Reason.INVALID_SPEC, message))}


def partly_ignored(status: Json, fault: str, obj: Json, now: float) -> Json:
    """The status of an object of which only the valid part is in force."""
    refused = invalid_status(f"{fault}. That is ignored, and the rest is in force", obj, now)
    others = [condition for condition in status["conditions"] if condition["type"] != "Ready"]
    message = "; ".join(filter(None, (refused["message"], status.get("message"))))
    return status | {"message": message, "conditions": [*refused["conditions"], *others]}


def _health(
    short: float, problems: tuple[str, ...], obj: Json, now: float, *more: Fact, ready: Fact = _READY
) -> Json:
    message = "; ".join(problems) or (f"{short} promised GPUs can't be delivered" if short else "")
    reason = "Shortfall" if short else "Misconfigured" if problems else "Covered"
    facts = ready, Fact("PromisesKept", not message, reason, message)
    message = "; ".join(filter(None, (ready.message, message, *(fact.message for fact in more))))
    return ({"message": message} if message else {}) | observed(obj, now, *facts, *more)
