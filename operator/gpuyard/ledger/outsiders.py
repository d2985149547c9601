"""GPU pods outside the queue, which the ledger takes each as if it were a job of one pod."""

from collections.abc import Iterator

from gpuyard.engine.explain.views import Outsider, View
from gpuyard.engine.model import JobSpec, Task
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Phase, Reason, Record, Run, Spot, Stage
from gpuyard.hooks import Decided, Stored

_TASK = "pod"


class Outsiders:
    """A pod counts from when this term first saw it charged, so that no hour is ever counted twice."""

    def __init__(self) -> None:
        self._stamp = 0
        self._told: dict[str, tuple[Outsider, float]] = {}

    def statuses(self, now: float) -> list[Stored]:
        return [_stored(one, since, now) for one, since in self._told.values()]

    def changes(self, state: View, now: float) -> Iterator[Stored]:
        if self._stamp == state.outsiders_version:
            return
        self._stamp, before, self._told = state.outsiders_version, self._told, {}
        for one in state.outsiders():
            known, since = before.pop(_uid(one), (None, now))
            self._told[_uid(one)] = one, since
            if one != known:
                yield _stored(one, since, now, None if known else Action.START)
        for one, since in before.values():
            yield _stored(one, since, now, Action.RELEASE)


def _uid(one: Outsider) -> str:
    return f"pod/{one.pod}/{one.team}/{one.flavor}/{one.node}"


def _stored(one: Outsider, since: float, now: float, action: Action | None = None) -> Stored:
    uid, task = _uid(one), Task(_TASK, ((one.resource, one.gpus),), one.resource)
    job = JobSpec(uid, one.pod, one.team, (task,), user=f"namespace:{one.pod.partition('/')[0]}")
    entitlement = Entitlement.IN_QUOTA if one.in_quota else Entitlement.BORROWED
    run = Run(1, entitlement, Stage.CREATED, since, (Spot(_TASK, 0, one.node, one.flavor),))
    record = None if action is Action.RELEASE else Record(Phase.RUNNING, team=one.team, runs=(run,))
    if action is None:
        return Stored(uid, job, record, now)
    decision = Decision(action, uid, run, Reason.OUTSIDE_QUEUE, "a pod that bypasses the queue")
    return Stored(uid, job, record, now, (Decided(decision, job, now),))
