"""Whose fault a failure is.

Peers crash within seconds of a node dying, but the node turns NotReady about a minute later, and a kubelet
reports an eviction only once the containers have stopped. So a gang in which a pod fails is stopped at once,
and judged when each of its other pods is accounted for.
"""

from dataclasses import replace

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import health, runs, transitions
from gpuyard.engine.lifecycle.health import Trouble
from gpuyard.engine.model import Disruption, Pod
from gpuyard.engine.record import Failure, Phase, Reason, Stop

NOTICED_IN = 90.0
"""Seconds by which a cluster with the usual settings has called a dead node NotReady."""
LONG_ATTEMPT = 600.0
"""An attempt that ran for so long is no crash loop, and its retry doesn't wait."""
_DISRUPTIONS = {
    Reason.NODE_LOST: transitions.NODE_LOST,
    Reason.POD_EVICTED: transitions.USED_TOO_MUCH,
    Reason.POD_DELETED: transitions.DELETED,
    Reason.POD_REFUSED: transitions.REFUSED_BY_NODE,
}


def disrupted(state: State, job: Job, trouble: Trouble) -> None:
    """End an attempt that did not fail by itself."""
    pushed = trouble.disruption is Disruption.PRESSURE
    how = transitions.PUSHED_OUT if pushed else _DISRUPTIONS[trouble.reason]
    transitions.end(state, job, how, trouble.message, trouble.node)
    if trouble.unforeseen:
        runs.save(state, job, unbindable=True)


def count_restarts(state: State, job: Job, crashed: Pod | None) -> Trouble | None:
    """Spend a retry for each restart in place. Pods that crash together spend one."""
    record = job.record
    if crashed is None or job.spec.adopted or crashed.crashes <= (record.restarts or 0):
        return None
    if record.restarts is None:  # The attempt was stored with no count, so its past is not held against it.
        runs.save(state, job, restarts=crashed.crashes)
        return None
    new, left = crashed.crashes - record.restarts, max(job.spec.max_retries - record.failures, 0)
    spent = min(new, left)
    runs.save(state, job, restarts=record.restarts + spent, failures=record.failures + spent)
    return health.failure(job, crashed) if new > left else None


def accuse(state: State, job: Job, trouble: Trouble, pods: health.Pods) -> None:
    """Stop the gang. The verdict comes now if it can, and else from `judge`."""
    run = job.gang.run
    assert run is not None
    failure = Failure(run.serial, trouble.node, state.now - run.since)
    if excuse := _excuse(state, job, failure, pods):
        disrupted(state, job, _because(excuse, trouble.message))
    elif _unaccounted(failure, pods):
        transitions.end(state, job, transitions.ACCUSED, trouble.message)
        runs.save(state, job, failure=failure)
        judge(state, job, pods)
    else:
        _convict(state, job, failure, trouble.message)


def judge(state: State, job: Job, pods: health.Pods) -> None:
    failure, stop = job.record.failure, job.record.stop
    assert failure is not None
    stop = stop or Stop(Reason.POD_FAILED, "a pod failed", 0)
    settings = state.settings
    until = stop.at + max(job.spec.grace + settings.stuck_margin, settings.node_lost_timeout, NOTICED_IN)
    excuse, open_ = _excuse(state, job, failure, pods), _unaccounted(failure, pods)
    if not excuse and open_ and state.now < until:
        state.judging[job] = None
        state.wake(job, until)
        message = f"{stop.message}; whether that spends a retry is decided when its other pods have stopped"
        if job.record.phase is Phase.PENDING and (job.record.message != message or not job.record.reason):
            runs.save(state, job, reason=Reason.POD_FAILED, message=message)
        return
    state.judging.pop(job, None)
    runs.save(state, job, failure=None)
    if excuse:
        disrupted(state, job, _because(excuse, stop.message))
    else:
        _convict(state, job, failure, stop.message)


def _because(excuse: Trouble, failure: str) -> Trouble:
    return replace(excuse, message=f"{excuse.message}, and {failure}")


def _of_the_attempt(failure: Failure, pods: health.Pods) -> list[Pod]:
    return [pod for key, pod in pods.items() if key[0] >= failure.serial and pod.bound]


def _unaccounted(failure: Failure, pods: health.Pods) -> bool:
    """A kubelet that has reported the end of a pod's main containers is alive, and has had its say."""
    return any(not pod.finished and not pod.outcome for pod in _of_the_attempt(failure, pods))


def _excuse(state: State, job: Job, failure: Failure, pods: health.Pods) -> Trouble | None:
    for pod in _of_the_attempt(failure, pods):
        host = state.layout.named.get(pod.node)
        if pod.disruption and not (pod.disruption is Disruption.OWN_USE and job.spec.counts_failures):
            return health.disruption(job, pod)
        if not pod.finished and (host is None or host.node.not_ready_since is not None):
            fate = "is not ready" if host else "was deleted"
            return Trouble(Reason.NODE_LOST, f"node {pod.node} {fate}", pod.node)
    return None


def _convict(state: State, job: Job, failure: Failure, message: str) -> None:
    record = job.record
    suspects.note_failure(state, job, failure.node)
    if job.spec.adopted or record.failures >= job.spec.max_retries:
        spent = f"; no retry is left of {record.failures}" if record.failures else ""
        transitions.end(state, job, transitions.FAILED, message + spent)
    else:
        how = transitions.RETRY if failure.lasted < LONG_ATTEMPT else transitions.RETRY_AT_ONCE
        transitions.end(state, job, how, message, failure.node)
