"""Who is on every node's GPUs, by flavor and topology, as the dashboard draws it."""

from math import isfinite

from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Flavor
from gpuyard.engine.plan import NodeReport
from gpuyard.web.jobs import unready


def moment(at: float | None) -> int | None:
    return int(at) if at is not None and isfinite(at) else None


def node_map(state: View) -> dict[str, object]:
    return {"flavors": [_flavor(state, flavor) for flavor in state.counted_flavors()]}


def _flavor(state: View, flavor: Flavor) -> dict[str, object]:
    groups: dict[tuple[str, ...], list[object]] = {}
    for member in state.nodes_in(flavor.name):
        groups.setdefault(member.place, []).append(drawn(state, flavor, member))
    report = state.flavor_report(flavor.name)
    return {
        "name": flavor.name,
        "capacity": report.capacity,
        "healthy": report.healthy,
        "promised": report.promised,
        "used": report.used,
        "problems": report.problems,
        "groups": [{"name": _place(flavor, place), "nodes": nodes} for place, nodes in groups.items()],
    }


def _place(flavor: Flavor, labels: tuple[str, ...]) -> str:
    levels = zip(flavor.topology, labels, strict=True)
    return " / ".join(f"{level.name} {label or 'unknown'}" for level, label in levels)


def drawn(state: View, flavor: Flavor, member: NodeReport) -> dict[str, object]:
    blocks = [
        (use, gpus, team, name, user, moment(since), moment(until), devices, job and unready(state, job))
        for use, gpus, team, name, user, since, until, devices, job in state.blocks(flavor, member.node.name)
    ]
    node: dict[str, object] = {"name": member.node.name, "gpus": member.gpus, "blocks": blocks}
    if fault := _fault(member):
        node["fault"] = fault
    if member.node.name in state.suspects:
        node["suspect"] = True
    if member.reservations:
        node["reservations"] = member.reservations
    return node


def _fault(member: NodeReport) -> str:
    node = member.node
    if node.problem or node.broken:
        return node.problem or node.broken
    if node.not_ready_since is not None:
        return "not ready"
    if node.cordoned:
        return "cordoned"
    if not member.sound:
        return f"tainted with {', '.join(taint.key for taint in node.taints)}"
    return f"only {member.working} of {member.gpus} GPUs work" if member.working < member.gpus else ""
