"""Jobs whose pods another controller makes, replaces and judges.

Their pods' fates seldom end the run: an empty spot is only unready, and waits for the next pod. The caller
says when a spot is no longer needed (`Scheduler.release`), and when the run or the job is over (`requeue`,
`finish`).
"""

from gpuyard.engine.cluster import suspects
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import blame, health, runs, transitions
from gpuyard.engine.lifecycle.health import Trouble
from gpuyard.engine.model import Disruption, Pod, PodPhase
from gpuyard.engine.placing import candidates
from gpuyard.engine.record import Phase, Reason

_RECALLS = {Reason.INVALID_SPEC: transitions.REFUSED_BY_API, Reason.SUSPENDED: transitions.SENT_BACK}


def heed(state: State, job: Job, ended: list[Pod], pods: health.Pods) -> None:
    """`ended` are the pods that have finished since the last look."""
    outcome, recall, removed = job.outcome, job.recall, job.pod_removed
    job.outcome = job.recall = None
    job.pod_removed = False
    if job.record.phase.finished:
        return
    if run := job.gang.run:
        ended = [pod for pod in ended if pod.owner and pod.owner.serial == run.serial]
        outside = (pod.disruption not in (None, Disruption.OWN_USE) for pod in ended)
        if job.spec.counts_failures and job.gang.started and (removed or any(outside)):
            runs.save(state, job, disrupted_at=state.now)
        if recall and recall[0] == run.serial and not outcome:
            _requeue(state, job, recall[1], recall[2], pods)
        elif job.gang.started:
            _note_ends(state, job, ended, pods)
    if job.retry_asked:
        job.retry_asked = job.retry_unplaced = False
        state.changed[job.spec.uid] = None
        if job.gang.started and job.first_failure:
            _after_failure(state, job, job.first_failure, pods)
    if outcome:
        transitions.end(state, job, transitions.COMPLETED if outcome[0] else transitions.FAILED, outcome[1])


def _note_ends(state: State, job: Job, ended: list[Pod], pods: health.Pods) -> None:
    for pod in sorted(ended, key=lambda pod: pod.ended_at):
        if pod.disruption is Disruption.OWN_USE and not job.spec.counts_failures:
            blame.disrupted(state, job, health.disruption(job, pod))
            return
        if pod.phase is PodPhase.SUCCEEDED and not pod.disruption:
            # Short pods that come in waves are never all Ready at once, so a success starts the clock anew.
            suspects.note_success(state, pod.node)
            runs.save(state, job, phase=Phase.RUNNING, reason=Reason.PODS_READY, unready_since=None)
            transitions.forget(state, job)
            job.first_failure = None
        elif job.first_failure is None and _failed_by_itself(pod):
            job.first_failure = pod
            suspects.note_failure(state, job, pod.node)
    if ended and job.first_failure and job.spec.counts_failures:  # there may be no retry left
        job.retry_unplaced = True
    elif ended and job.first_failure:
        _after_failure(state, job, job.first_failure, pods)


def _failed_by_itself(pod: Pod) -> bool:
    return pod.disruption in (None, Disruption.OWN_USE) and pod.refused_since is None


def _after_failure(state: State, job: Job, failed: Pod, pods: health.Pods) -> None:
    """Its replacement would get the same node. If no work is lost by it, the run is placed anew instead."""
    assert job.gang.run is not None
    alive = [pod for key, pod in pods.items() if key[0] == job.gang.run.serial and not pod.finished]
    if not alive and _room_elsewhere(state, job, failed.node):
        transitions.end(
            state, job, transitions.RETRY_ELSEWHERE, health.failure(job, failed).message, failed.node
        )


def _room_elsewhere(state: State, job: Job, node: str) -> bool:
    seat = next((seat for seat in job.gang.seats if seat.host.name == node), None)
    if seat is None:
        return False
    pool = seat.member.pool if seat.member else None
    hosts = candidates.accepting(state, seat.shape, pool) & ~seat.host.bit
    return bool(hosts & pool.by_free.at_least(seat.gpus) if pool else hosts)


def _requeue(state: State, job: Job, reason: Reason, message: str, pods: health.Pods) -> None:
    if reason is Reason.POD_FAILED:
        message += f"; {health.failure(job, job.first_failure).message}" if job.first_failure else ""
        blame.accuse(state, job, Trouble(reason, message, ""), pods)
    else:
        transitions.end(state, job, _RECALLS.get(reason, transitions.PODS_GONE), message)
