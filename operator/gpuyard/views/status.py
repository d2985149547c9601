"""The cluster by flavor, team, node, device and person. Jobs are shown as their statuses have them."""

from collections import Counter
from collections.abc import Iterator

from gpuyard.api import names
from gpuyard.engine.model import CARD, Device, Node, Settings, in_gpus
from gpuyard.engine.wording import quantity
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.pods import read_pod
from gpuyard.intake.shares import name_of
from gpuyard.preview.live import Live
from gpuyard.preview.mirror import Mirror
from gpuyard.views.people import people_rows, reservation_rows
from gpuyard.views.usage import Counters
from gpuyard.views.work import Work, unfinished


def status_view(live: Live) -> Json:
    mirror = Mirror(Settings(), live.now)
    mirror.show_hardware(live)
    mirror.settle()
    counters = Counters(live)
    work = unfinished(live, mirror.catalog, counters)
    places = {name: at for at, (name, _) in enumerate(counters.tree.walk())}
    teams = sorted(live[names.TEAM_KIND], key=lambda team: places.get(name_of(team), len(places)))
    reservations = [row for row in reservation_rows(live) if row["phase"] != "Expired"]
    active = [row for row in reservations if row["phase"] == "Active"]
    hidden = (
        [] if "Pod" in live.objects else ["pods that are not gpuyard's are left out: you may not list them"]
    )
    return {
        "flavors": [_flavor(flavor) for flavor in live[names.FLAVOR_KIND]],
        "teams": [row for team in teams for row in _quotas(team, counters)],
        "budgets": list(counters.budgets()),
        "nodes": list(_nodes(live, mirror, work, active)),
        "devices": list(_devices(mirror, work, active)),
        "people": people_rows(live, work, counters),
        "running": [job.row() for job in work if job.record.entitlement],
        "waiting": [job.row() for job in work if not job.record.entitlement],
        "reservations": reservations,
        "notes": live.notes + hidden,
    }


def _flavor(obj: Json) -> Json:
    status = mapping(obj, "status")
    counts = {
        name: status.get(name) for name in ("nodes", "capacity", "healthy", "promised", "used", "short")
    }
    return {"flavor": name_of(obj), **counts, "problem": status.get("message", "")}


def _quotas(obj: Json, counters: Counters) -> Iterator[Json]:
    """What is idle is of all flavors, and stands in the first row."""
    status, idle = mapping(obj, "status"), counters.idle(name_of(obj))
    for at, quota in enumerate(mappings(status.get("quotas")) or [{}]):
        yield {
            "team": name_of(obj),
            "department": counters.tree.path(name_of(obj)),
            **{name: quota.get(name) for name in ("flavor", "promised", "borrowed", "short")},
            "in_quota": quota.get("inQuota"),
            **(dict.fromkeys(idle) if at else idle),
            "problem": status.get("message", ""),
        }


def _health(node: Node, suspect: bool) -> str:
    if node.not_ready_since is not None:
        return "NotReady"
    faults = {
        "Cordoned": node.cordoned,
        "Unreadable": node.problem,
        "Unhealthy": node.broken,
        "Suspect": suspect,
    }
    return next((word for word, holds in faults.items() if holds), "Ready")


def _nodes(live: Live, mirror: Mirror, work: list[Work], reservations: list[Json]) -> Iterator[Json]:
    held: dict[tuple[str, str], Counter[str]] = {}
    borrowed: Counter[tuple[str, str]] = Counter()
    for job in work:
        for run, spot, task in job.seats():
            held.setdefault((spot.node, task.resource), Counter())[job.spec.name] += spot.part or task.load
            borrowed[spot.node, task.resource] += (spot.part or task.load) * (run.entitlement == "Borrowed")
    known = {job.spec.uid for job in work}
    others: Counter[tuple[str, str]] = Counter()
    for pod in filter(None, map(read_pod, live["Pod"])):
        if pod.phase in ("Pending", "Running") and not (pod.owner and pod.owner.job in known):
            others.update(
                {(pod.node, resource): pod.part or CARD * amount for resource, amount in pod.requests}
            )
    sees_pods = "Pod" in live.objects
    sees_use = sees_pods or not live.only_in
    for flavor, resource in sorted((one.name, one.resource) for one in mirror.state.counted_flavors()):
        for member in sorted(mirror.state.nodes_in(flavor), key=lambda member: member.node.name):
            name = member.node.name
            jobs, foreign = held.get((name, resource), Counter()), others[name, resource]
            yield {
                "node": name,
                "flavor": flavor,
                "state": _health(mirror.state.nodes[name], name in mirror.state.suspects),
                "gpus": member.working,
                "used": in_gpus(jobs.total() + foreign) if sees_use else None,
                "borrowed": in_gpus(borrowed[name, resource]) if sees_use else None,
                "others": in_gpus(foreign) if sees_pods else None,
                "jobs": list(jobs),
                "reserved": [
                    row["reservation"]
                    for row in reservations
                    if name in row["nodes"] and row["flavor"] in (None, flavor)
                ],
            }


def _devices(mirror: Mirror, work: list[Work], reservations: list[Json]) -> Iterator[Json]:
    """A row for each pod on each exact device, and one for a device with none."""
    holders: dict[tuple[str, str], list[Json]] = {}
    for job in work:
        for run, spot, _ in job.seats():
            holder = {"job": job.spec.name, "user": job.spec.user, "team": job.team}
            holder_row = holder | {"priority": job.spec.priority, "entitlement": run.entitlement}
            holder_row["fraction"] = in_gpus(spot.part) or None
            for uuid in spot.devices:
                holders.setdefault((spot.node, uuid), []).append(holder_row)
    for pod in mirror.state.pods():
        for uuid in pod.devices:
            holders.setdefault((pod.node, uuid), []).append({"job": pod.name})
    idle = dict.fromkeys(("job", "user", "team", "priority", "entitlement", "fraction"))
    for name, node in sorted(mirror.state.nodes.items()):
        for device in node.devices:
            row = {"node": name, "card": device.card, "device": device.uuid, "resource": device.resource}
            row["memory"] = quantity("memory", device.memory) if device.memory else ""
            reserved = [one["reservation"] for one in reservations if _covers(one, name, device)]
            for one in holders.get((name, device.uuid), [{}]):
                yield row | idle | one | {"reserved": reserved}


def _covers(reservation: Json, node: str, device: Device) -> bool:
    if not reservation["cards"]:
        return node in reservation["nodes"]
    return any(
        f"{node}:{name}" in reservation["cards"] for name in (device.card, device.card_uuid, device.uuid)
    )
