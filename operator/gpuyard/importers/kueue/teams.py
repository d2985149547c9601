"""Who may use a ClusterQueue, and how its jobs are ordered and preempted, as a team's settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard.api.names import GROUP
from gpuyard.importers.naming import Names
from gpuyard.importers.source import Field

TEAM_LABEL = f"{GROUP}/virtual-cluster"
_STOP_POLICIES = ("None", "Hold", "HoldAndDrain")
_LEAST_WEIGHT = 0.001


@dataclass(frozen=True)
class LocalQueue:
    team: str
    stopped: bool


LocalQueues = Mapping[tuple[str, str], LocalQueue]
"""By namespace and name."""


def read_local_queues(queues: Iterable[Field], teams: Mapping[str, str]) -> LocalQueues:
    found = {}
    for queue in queues:
        meta, spec = queue["metadata"], queue["spec"]
        target = spec["clusterQueue"].text()
        team = teams.get(target) or Names().assign([target])[target]
        stopped = spec["stopPolicy"].choice(*_STOP_POLICIES) != "None"
        found[meta["namespace"].text("default"), meta["name"].text()] = LocalQueue(team, stopped)
        if not meta["namespace"]:
            meta["namespace"].approximate("is taken to be default")
        if stopped:
            spec["stopPolicy"].approximate(f"a stopped queue gives its namespace no access to {team}")
        if target in teams:
            meta["name"].to_do(f"label this queue's jobs {TEAM_LABEL}={team}")
        else:
            spec["clusterQueue"].drop(f"the ClusterQueue {target} is not in the input")
    return found


def access(spec: Field, team: str, local_queues: LocalQueues) -> dict[str, Any]:
    """In Kueue a namespace needs both a LocalQueue and to match the selector."""
    field = spec["namespaceSelector"]
    labels, expressions = field["matchLabels"], field["matchExpressions"]
    if unknown := field.entries().keys() - {"matchLabels", "matchExpressions"}:
        field.fail(f"may have only matchLabels and matchExpressions, not {min(unknown)}")
    selector = {key: part.take() for key, part in field.entries().items() if part.raw}
    namespaces = sorted(
        {ns for (ns, _), queue in local_queues.items() if queue.team == team and not queue.stopped}
    )
    if spec["stopPolicy"].choice(*_STOP_POLICIES) != "None":
        spec["stopPolicy"].approximate("a stopped queue is a team with no namespaces; add them to open it")
        field.drop("the queue is stopped")
        return {}
    if not field:
        field.to_do("with no selector Kueue admits nothing, and nor does this team; give it namespaces")
        return {}
    if not local_queues:
        field.approximate("the input has no LocalQueues, so every namespace that matches may submit")
        return {"namespaceSelector": selector}
    if not namespaces:
        field.drop("no open LocalQueue leads here, so the team has no namespaces")
        return {}
    if not (labels.raw or expressions.raw):
        return {"namespaces": namespaces}
    named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    return {
        "namespaceSelector": selector | {"matchExpressions": [*(e.raw for e in expressions.items()), named]}
    }


def weight_of(spec: Field) -> dict[str, float]:
    if not (weight := spec["fairSharing"]["weight"]):
        return {}
    if not weight.millis():
        weight.approximate(f"a weight must be above 0, so it is {_LEAST_WEIGHT}")
    return {"weight": weight.millis() / 1000 or _LEAST_WEIGHT}


def policies(spec: Field, *, shares: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"preemption": {"withinTeam": _preemption(spec["preemption"], shares)}}
    settings |= weight_of(spec)
    if spec["queueingStrategy"].choice("BestEffortFIFO", "StrictFIFO") == "StrictFIFO":
        settings["holdAfter"] = "0s"
        spec["queueingStrategy"].approximate(
            "holdAfter: 0s keeps room for the first job in line, but jobs that don't delay it still pass"
        )
    else:
        spec["queueingStrategy"].approximate(
            "once the first job in line has waited for holdAfter, later jobs pass only if they don't delay it"
        )
    if shares:
        spec["fairSharing"].approximate(
            "is always on: a borrower can be evicted for another team that has borrowed less by weight"
        )
    spec["flavorFungibility"].drop("a team's flavors are tried in order, and this can't be tuned")
    return settings


def _preemption(preemption: Field, shares: bool) -> str:
    reclaim, borrow = preemption["reclaimWithinCohort"], preemption["borrowWithinCohort"]
    if reclaim.choice("Never", "LowerPriority", "Any") != "Any" and shares:
        reclaim.approximate("is always Any: a team takes its quota back from borrowers of any priority")
    if borrow["policy"].choice("Never", "LowerPriority") != "Never":
        borrow.drop("borrowers of different teams evict each other by fair share, not by priority")
    within = preemption["withinClusterQueue"]
    policy = within.choice("Never", "LowerPriority", "LowerOrNewerEqualPriority")
    if policy == "LowerOrNewerEqualPriority":
        within.approximate("only lower priorities are preempted")
    return "Never" if policy == "Never" else "Immediate"
