"""Nodes on which one job after another fails. Every job tries them last, but none is kept off them."""

from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import SUSPECT_AFTER, Suspicion

REMEMBERED = 3600.0
"""For how many seconds a failure counts, and a node stays suspect after the last one."""


def note_failure(state: State, job: Job, node: str) -> None:
    if node not in state.nodes:
        return
    who = job.spec.family or job.spec.uid
    earlier = state.failures_on.get(node, {}).items()
    recent = [(key, at) for key, at in earlier if key != who and state.now < at + REMEMBERED]
    failures = state.failures_on[node] = dict([*recent, (who, state.now)][-SUSPECT_AFTER:])
    known = state.suspects.get(node)
    if known or len(failures) == SUSPECT_AFTER:
        state.suspects[node] = Suspicion(node, known.since if known else state.now, state.now + REMEMBERED)


def note_success(state: State, node: str) -> None:
    state.failures_on.pop(node, None)
    state.suspects.pop(node, None)


def expire(state: State) -> None:
    for node in [node for node, suspicion in state.suspects.items() if suspicion.until <= state.now]:
        del state.suspects[node]


def last_resorts(state: State, job: Job) -> list[int]:
    """The sets of hosts to keep off in one try after another; the last is empty."""
    if not state.suspects and not job.record.avoid:
        return [0]
    own = job.record.avoid
    return list(dict.fromkeys(map(state.layout.mask, ([*own, *state.suspects], own, own[-1:], ()))))
