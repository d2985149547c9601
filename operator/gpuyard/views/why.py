"""Why one job waits or stopped. Its status is enough; wider rights add the whole queue and what-ifs."""

import re
from contextlib import suppress

from gpuyard.api import names
from gpuyard.engine.model import Settings
from gpuyard.engine.wording import count, some
from gpuyard.intake.arrays import index_of, is_array
from gpuyard.intake.lenient import Json, mapping, time
from gpuyard.intake.rows import job_row, key_of, rough, team_of
from gpuyard.kube import ApiError, Client, resources
from gpuyard.preview import live as reading
from gpuyard.preview.live import Live
from gpuyard.views import lookup
from gpuyard.views.usage import Counters
from gpuyard.views.work import catalog_of, queue_order, waits

_ADVICE = re.compile(r"(?:^|; )([^;]*?(?:start now|would let it in))(?=[;.]|$)")
_NOT_QUEUING = ("InvalidSpec", "WaitingForVictims", "WaitingForPods", "WaitingForVolume", "WaitingForJob")
_BLOCKS = re.compile(r"; (it is in the way of .*)$")
_BEHIND = re.compile(r"; (behind [^;]* in team \S+'s queue(?:, [^;]*)?)$")
_ENDED = re.compile(r"\. Attempt \d+ ended: .*", re.DOTALL)
_STARTS = {
    "InvalidSpec": "never, unless the job or the cluster changes",
    "NeverFits": "never, unless the job or the cluster changes",
    "WaitingForPods": "it joins the queue once all the pods of its gang exist",
    "WaitingForJob": "it joins the queue when those jobs have ended; a time needs each to have a time limit",
    "WaitingForVolume": "it joins the queue once its claims can be mounted",
    "PodFailed": "once its other pods have stopped, if it has a retry left or the failure was not its own",
    "BudgetSpent": "when the budget begins anew or is raised; sooner only if it may borrow",
    "WaitingForScaleUp": "as soon as the autoscaler has added its nodes",
    "WaitingForVictims": "as soon as the work that it displaced has exited",
}
"""By reason, what is said in place of an expected start."""
_UNDATED = "not known: only a team's next job in quota gets a time, from time limits and reservations"


async def answer(
    kube: Client, name: str, namespace: str, settings: Settings, index: int | None = None
) -> Json:
    if index is None:
        job = await lookup.find(kube, name, namespace, "Pending")
    else:
        job = await lookup.with_pods(kube, name, namespace, index, "")
    status = mapping(job, "status")
    constraint = _BLOCKS.sub("", _ENDED.sub("", status.get("message", "")))
    told: Json = job_row(job) | {
        "message": _BEHIND.sub("", constraint),
        "queue": next(iter(_BEHIND.findall(constraint)), None),
        "retryAt": mapping(status, "requeue").get("at"),
        "lastStop": status.get("lastStop"),
        "attempts": status.get("attempts", []),
        "after": job["spec"].get("after", []),
        "blocks": next(iter(_BLOCKS.findall(status.get("message", ""))), None),
        "ahead": None,
        "department": None,
        "recentGpuHours": None,
        "instead": _ADVICE.findall(constraint) if status.get("phase") == "Pending" else [],
        "notes": [],
    }
    if status.get("observedGeneration") != job["metadata"].get("generation"):
        told["notes"].append("the operator has not yet seen the job as it is now; if that lasts, it is down")
    if status.get("phase") == "Pending" and status.get("reason") not in _NOT_QUEUING and not is_array(job):
        try:
            await _look_around(kube, job, told, settings)
        except ApiError as error:
            if error.status != 403:
                raise
            told["notes"].append("the queue is left out: you may not list jobs")
    return told


async def _look_around(kube: Client, job: Json, told: Json, settings: Settings) -> None:
    live = await reading.read_jobs(kube, None, job["metadata"]["namespace"])
    await reading.read(kube, optional=(*reading.SETTINGS, resources.NAMESPACES), live=live)
    counters = Counters(live)
    told["department"] = counters.tree.path(team_of(job)) or None
    if waits(job):
        told["ahead"] = _ahead(job, live, counters)
        told["recentGpuHours"] = counters.recent(team_of(job), told["user"] or "")
        told["notes"] += live.notes
        if names.TEAM_KIND not in live.objects and told["ahead"]:
            told["notes"].append(
                "a job that states no priority is listed as 0, though its person's may differ"
            )
    if live.only_in or told["retryAt"]:
        return
    with suppress(ApiError):
        await reading.read(kube, reading.SCHEDULED_ON, [resources.LIMIT_RANGES], live)
        await reading.read_devices(kube, live)
        await reading.read_ties(kube, live)
        from gpuyard.preview.alternatives import alternatives  # only wide rights need the engine

        told["instead"] += alternatives(live, job, settings)


def _ahead(job: Json, live: Live, counters: Counters) -> list[Json]:
    catalog, mine = catalog_of(live), job["metadata"]["uid"]
    rivals = (other for other in live[names.JOB_KIND] if team_of(other) == team_of(job) and waits(other))
    ranked = [
        (queue_order(other, catalog, counters), other) for other in rivals if other["metadata"]["uid"] != mine
    ]
    place = queue_order(job, catalog, counters)
    found: dict[str, Json] = {}
    for order, other in sorted(ranked, key=lambda pair: pair[0]):
        if order < place:
            row, index = job_row(other), index_of(other)
            name = f"{row['namespace']}/{index.array}" if index else key_of(other)
            who = {"job": name, "user": row["user"], "priority": -order[0]}
            who["pastUse"] = order[0] == place[0] and order[2:] > place[2:]
            who["recentGpuHours"] = counters.recent(team_of(job), row["user"] or "")
            found.setdefault(name, who | {key: row[key] for key in ("gpus", "reason", "age")})
    return list(found.values())


def sentences(told: Json, now: float) -> list[tuple[str, str]]:
    """The answer as labelled lines."""

    def when(moment: str) -> str:
        left = (time(moment) or now) - now
        return f"{moment[:19]}Z (" + (f"in {rough(left)})" if left > 0 else f"{rough(-left)} ago)")

    state = ", ".join(filter(None, (told["phase"], told["entitlement"])))
    lines = [
        ("Job", f"{told['namespace']}/{told['name']}" + (f" of team {told['team']}" * bool(told["team"])))
    ]
    lines += [("Part of", told["department"])] if told.get("department") else []
    lines.append(("State", state + (f" ({told['reason']})" if told["reason"] else "")))
    lines += [("Because" if not told["entitlement"] else "Where", told["message"])] if told["message"] else []
    if told["entitlement"] == "Borrowed":
        lines.append(("Risk", "it runs beyond its team's quota, so it is evicted when the GPUs are needed"))
    lines += [("Blocks", told["blocks"])] if told["blocks"] else []
    lines += [("After", f"{one['job']} has {one['condition'].lower()}") for one in told["after"][:10]]
    if failed := mapping(told, "array").get("failed"):
        lines.append(("Failed", f"{failed[:200]}; see `gpuyard logs {told['name']} --index N`"))
    for one in told["attempts"]:
        lasted, nodes = rough((time(one["end"]) or 0) - (time(one["start"]) or 0)), some(one.get("nodes", []))
        end = f"until {when(one['end'])}, {one['reason']}: {one.get('message', '')}"
        lines.append(("Attempt", f"{one['attempt']} ran {lasted} on {nodes} {end}"))
    if stop := told["lastStop"]:
        lines.append(("Stopped", f"{when(stop['at'])}, {stop['reason']}: {stop.get('message', '')}"))
        lines += [("Taken by", stop["by"])] if stop.get("by") else []
    if told["phase"] == "Pending":
        lines += [("Retry", when(told["retryAt"]))] if told["retryAt"] else []
        lines.append(
            ("Start", when(told["expectedStart"]) if told["expectedStart"] else _unknown_start(told))
        )
    if (told["phase"] in ("Deactivated", "Failed") or failed) and not told["adopted"]:
        lines.append(("To retry", f"gpuyard retry {told['name']} -n {told['namespace']}"))
    lines += [("Queue", told["queue"])] if told["queue"] else []
    if told["ahead"] or (told["ahead"] is not None and not told["queue"]):
        shown = [_who_is_ahead(one, told) for one in told["ahead"][:5]]
        more = [f"and {len(told['ahead']) - 5} more"] * (len(told["ahead"]) > 5)
        lines += [("Ahead", text) for text in [*shown, *more] or ["no waiting job of its team"]]
    return lines + [("Instead", text) for text in told["instead"]] + [("Note", n) for n in told["notes"]]


def _who_is_ahead(one: Json, told: Json) -> str:
    text = f"{one['job']} ({count(one['gpus'], 'GPU')}, priority {one['priority']})"
    if not one["pastUse"]:
        return text
    theirs, ours = (
        f"{who['user'] or 'work with no user'}: {who['recentGpuHours'] or 0:.3g}" for who in (one, told)
    )
    return f"{text}, because of past use (recent GPU-hours of {theirs}, of {ours}; running GPUs count too)"


def _unknown_start(told: Json) -> str:
    backs_off = told["reason"] == "PodFailed" and told["retryAt"]
    return _UNDATED if backs_off else _STARTS.get(told["reason"], _UNDATED)
