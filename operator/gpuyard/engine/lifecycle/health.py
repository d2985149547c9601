"""What the pods of one run say about it."""

from dataclasses import dataclass, field
from math import inf

from gpuyard.engine.cluster import seen_pods
from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import Disruption, Pod, PodPhase
from gpuyard.engine.placing import candidates, ties
from gpuyard.engine.record import Reason, Spot, Stage

Pods = dict[tuple[int, str, int], Pod]

_BLAME = (Reason.NODE_LOST, Reason.POD_EVICTED, Reason.POD_DELETED, Reason.POD_REFUSED, Reason.POD_FAILED)
"""When one pod is taken away, its peers often crash: a failure counts only if nothing else explains it."""


@dataclass(frozen=True, slots=True)
class Trouble:
    """Why a run can't go on."""

    reason: Reason
    message: str
    node: str
    at: float = 0
    """Orders troubles of one kind, since the first pod to fail is the likeliest cause."""
    disruption: Disruption | None = None
    by_kubelet: bool = False
    """A refusal came from the node itself, not from kube-scheduler."""
    unforeseen: bool = False
    """kube-scheduler refused a pod that, by all that the engine knows, it should have bound."""


@dataclass(slots=True)
class Health:
    succeeded: list[tuple[str, int]] = field(default_factory=list)
    trouble: Trouble | None = None
    unreachable: str = ""
    """A node of the run that is not Ready, and not yet lost."""
    unready: int = 0
    problem: str = ""
    """The first unready pod's own error."""
    stuck_on: str = ""
    """The node of the first unready pod that is not just pulling its image."""
    probing_until: float = 0
    probe_time: float = 0
    """The latest and the longest of what the unready pods' probes ask for."""
    ready_since: float = 0
    crash_looping: bool = False
    crashed: Pod | None = None
    """The pod whose containers have crashed in place most often."""
    look_at: float = inf

    def blame(self, trouble: Trouble) -> None:
        self.trouble = min(self.trouble or trouble, trouble, key=lambda t: (_BLAME.index(t.reason), t.at))

    @property
    def failed(self) -> bool:
        return self.trouble is not None and self.trouble.reason is Reason.POD_FAILED


def pods_of(state: State, job: Job) -> Pods:
    pods = [*(seen.pod for seen in state.pods_of.get(job.spec.uid, ())), *job.ended.values()]
    job.ended = {}
    if job.spec.adopted:  # a spot has one pod after another, and the unfinished one counts
        pods.sort(key=lambda pod: pod.finished, reverse=True)
    return {(pod.owner.serial, pod.owner.task, pod.owner.replica): pod for pod in pods if pod.owner}


def called(job: Job, pod: Pod) -> str:
    owner = pod.owner
    return f"pod {pod.name}" if job.spec.adopted or not owner else f"pod {owner.task}-{owner.replica}"


def failure(job: Job, pod: Pod) -> Trouble:
    message = f"{called(job, pod)} failed" + (f": {pod.problem}" if pod.problem else "")
    return Trouble(Reason.POD_FAILED, message, pod.node, pod.ended_at)


def disruption(job: Job, pod: Pod) -> Trouble:
    """For a pod that was ended from outside."""
    where = f"{called(job, pod)} on node {pod.node}"
    if pod.disruption is Disruption.OWN_USE:
        message = f"{where} was evicted for what it used ({pod.problem})"
        return Trouble(Reason.POD_EVICTED, message, pod.node, disruption=pod.disruption)
    message = f"{where} was deleted or evicted{_cause(pod)}"
    return Trouble(Reason.POD_DELETED, message, pod.node, disruption=pod.disruption)


def _cause(pod: Pod | None) -> str:
    return f" ({pod.problem})" if pod and pod.disruption and pod.problem else ""


def examine(state: State, unit: Unit, pods: Pods) -> Health:
    assert unit.run is not None
    health, done = Health(), unit.job.record.succeeded
    spots = [spot for spot in unit.run.spots if (spot.task, spot.replica) not in done]
    awaited = 0
    for spot in spots:
        pod, unready = pods.get((unit.run.serial, spot.task, spot.replica)), health.unready
        _examine(state, unit, spot, pod, health)
        if pod is None and spot.task in unit.job.spec.followers:
            awaited += health.unready - unready
    if awaited + len(health.succeeded) < len(spots):
        health.unready -= awaited
    return health


def _examine(state: State, unit: Unit, spot: Spot, pod: Pod | None, health: Health) -> None:
    assert unit.run is not None
    job, host = unit.job, state.layout.named.get(spot.node)
    taken_away = pod is None or pod.deleted_by is not None or pod.disruption is not None
    if (unit.run.serial, spot.task, spot.replica) in job.spare:
        health.succeeded.append((spot.task, spot.replica))
    elif pod and not taken_away and _has_succeeded(state, job, pod, health):
        if job.spec.adopted:
            health.unready += 1
        else:
            health.succeeded.append((spot.task, spot.replica))
    elif host is None or state.now >= seen_pods.lost_at(state, host):
        fate = "has not been ready for too long" if host else "was deleted"
        health.blame(Trouble(Reason.NODE_LOST, f"node {spot.node} {fate}", spot.node))
    elif pod is None and unit.run.stage is Stage.STARTING:
        health.unready += 1
    elif pod and pod.bound and host.node.not_ready_since is not None and not pod.finished:
        health.unreachable = spot.node
        health.look_at = min(health.look_at, seen_pods.lost_at(state, host))
    elif pod is None or taken_away or (host.node.not_ready_since is not None and pod.finished):
        _missing(state, unit, spot, pod, health)
    elif pod.refused_since is None and PodPhase.FAILED in (pod.phase, pod.outcome):
        if job.spec.adopted:
            _unready(job, pod, health)
        else:
            health.blame(failure(job, pod))
    else:
        _alive(state, unit, spot, pod, health)


def _has_succeeded(state: State, job: Job, pod: Pod, health: Health) -> bool:
    """Once the main containers have, the others get a while to finish, though not past the time limit."""
    if pod.phase is not PodPhase.RUNNING or pod.outcome is not PodPhase.SUCCEEDED or job.spec.adopted:
        return pod.phase is PodPhase.SUCCEEDED
    assert job.gang.run is not None
    limit = job.gang.run.since + (job.record.time_limit or inf)
    until = min(pod.ended_at + job.spec.readiness.recovery_timeout, limit)
    if state.now < until:
        health.look_at = min(health.look_at, until)
    return state.now >= until


def _missing(state: State, unit: Unit, spot: Spot, pod: Pod | None, health: Health) -> None:
    job = unit.job
    name = called(job, pod) if pod else f"pod {spot.task}-{spot.replica}"
    health.unready += 1
    own_use = pod is not None and pod.disruption is Disruption.OWN_USE
    if pod and own_use and not job.spec.counts_failures:  # the pressure has tainted its node too
        health.blame(disruption(job, pod))
    elif not _welcome(state, unit, spot, state.layout.named[spot.node]):
        message = f"{name} was taken off node {spot.node}, which is out of use{_cause(pod)}"
        health.blame(Trouble(Reason.NODE_LOST, message, spot.node))
    elif not job.spec.adopted:
        gone = Trouble(Reason.POD_DELETED, f"{name} on node {spot.node} was deleted or evicted", spot.node)
        health.blame(disruption(job, pod) if pod else gone)


def _alive(state: State, unit: Unit, spot: Spot, pod: Pod, health: Health) -> None:
    job = unit.job
    if pod.crashes > (health.crashed.crashes if health.crashed else 0):
        health.crashed = pod
    if pod.ready:
        health.ready_since = max(health.ready_since, pod.ready_since)
        health.crash_looping |= pod.crashes > 1
        return
    _unready(job, pod, health)
    patience = inf if pod.refused_since is None else pod.refused_since + state.settings.unschedulable_timeout
    unwelcome = not pod.bound and not _welcome(state, unit, spot, state.layout.named[spot.node])
    if pod.phase is PodPhase.FAILED or unwelcome or state.now >= patience:
        why = pod.problem or "it no longer takes such pods"
        message = f"node {spot.node} refused {called(job, pod)}: {why}"
        full = any(amount < 0 for amount in state.layout.named[spot.node].free.values())
        unforeseen = not (pod.bound or unwelcome or full or health.trouble) and ties.kept(state, unit)
        health.blame(Trouble(Reason.POD_REFUSED, message, spot.node, 0, None, pod.bound, unforeseen))
    health.look_at = min(health.look_at, patience)


def _unready(job: Job, pod: Pod, health: Health) -> None:
    health.unready += 1
    health.problem = health.problem or (pod.problem and f"{called(job, pod)}: {pod.problem}")
    if pod.bound and not pod.pulling:
        health.stuck_on = health.stuck_on or pod.node
    health.probing_until = max(health.probing_until, pod.probing_until)
    health.probe_time = max(health.probe_time, pod.probe_time)


def _welcome(state: State, unit: Unit, spot: Spot, host: Host) -> bool:
    shape = unit.job.shapes[spot.task]
    return bool(candidates.accepting(state, shape, state.layout.pools.get(spot.flavor)) & host.bit)
