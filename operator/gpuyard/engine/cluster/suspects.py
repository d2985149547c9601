"""Nodes on which one job after another fails. Every job tries them last, but none is kept off them."""

from functools import reduce
from operator import and_, or_

from gpuyard.engine.cluster.hosts import hosts_in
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
    known = [state.layout.mask(nodes) for nodes in ([*own, *state.suspects], own, own[-1:], ())]
    alike = [hosts | known[0] for hosts in _alike(state, known[1])] if job.record.unbindable else []
    return list(dict.fromkeys([*alike, *known]))


def _alike(state: State, refused: int) -> tuple[int, int]:
    """The hosts that share any telling label with one that was refused, and those that share them all.

    A label tells nothing if all the hosts of its kind have the same value, or no other has.
    """
    layout, any_, all_ = state.layout, 0, 0
    for host in hosts_in(layout.hosts, refused):
        kind = next((member.pool.mask for member in host.members.values()), layout.present)
        domains = (layout.alike(host, label) & kind for label in host.labels)
        telling = [hosts for hosts in domains if hosts not in (kind, host.bit)]
        any_ |= reduce(or_, telling, 0)
        all_ |= reduce(and_, telling) if telling else 0
    return any_, all_
