"""Letting other teams' jobs pass long work: one decision that has paused, or a great deal of news to take in.

Such a job only adds its seats, in quota and on free GPUs, and keeps off all that the long work has touched.
So it is right whether that work is kept or undone. Whatever needs more waits for its team's turn.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from operator import ge

from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.jobs import Job, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import TeamState
from gpuyard.engine.faults import naming_the_job
from gpuyard.engine.lifecycle import advance, runs, starts
from gpuyard.engine.placing import caps
from gpuyard.engine.placing.eligibility import survey
from gpuyard.engine.placing.filling import MANY_PODS
from gpuyard.engine.placing.placement import place_free
from gpuyard.engine.steps import arrivals

FEW = 32
"""A team with more jobs than this to be looked at is itself part of the long work."""


@naming_the_job()
def serve(state: State) -> None:
    """For up to half a slice."""
    outdated = state.stale_layout or state.stale_nodes or state.removed or state.now >= state.relayout_at
    if outdated or state.rebuilding or state.holds_lost or state.settings.observe_only:
        return
    busy, touched, uncounted = state.journal.teams, state.journal.hosts, state.stale_pods
    unseen = {team: jobs for team, jobs in _unseen(state).items() if team not in busy}
    busy |= {team for team, jobs in unseen.items() if len(jobs) > FEW or not _plain(state, jobs)}
    lines = {one for team in busy for one in team.line}
    fence: int | None = None
    with _apart(state) as stale:
        for team in list(state.team_states.values()):
            if state.spent or team in busy or (team.topics.above and not lines.isdisjoint(team.line)):
                continue
            for job in unseen.get(team, ()):
                stale.pop(job, None)
                state.stale_jobs[job] = None
                if job in state.new_specs:
                    arrivals.respecify(state, job)
            if state.stale_jobs:
                advance.advance(state)
            while not (state.spent or state.stale_jobs) and (unit := _next(state, team)):
                if fence is None:
                    fence = _fence(state, touched) | state.layout.mask(seen.pod.node for seen in uncounted)
                if not _admit(state, unit, fence):
                    busy.add(team)
                    break
                _shelve(state, stale)
            _shelve(state, stale)


def _unseen(state: State) -> dict[TeamState, list[Job]]:
    """The jobs with no run that may have yet to join a queue."""
    found: dict[TeamState, list[Job]] = {}
    for job in state.stale_jobs | state.new_specs:
        if job.gang.run is None:
            found.setdefault(job.team, []).append(job)
    return found


def _plain(state: State, jobs: list[Job]) -> bool:
    """Whether taking them in changes nothing but their team's queue."""
    for job in jobs:
        spec, record = state.new_specs.get(job, (job.spec, None))
        tied = any(task.ties and task.ties.sociable for task in spec.tasks)
        edited = job in state.new_specs and (job.shapes or spec.team != job.team.name)
        if tied or edited or spec.uid in state.pods_of or (record and record.runs):
            return False
    return True


@contextmanager
def _apart(state: State) -> Iterator[dict[Job, None]]:
    """Set the long work aside, with the pods and jobs that it has left to look at. Gives the latter."""
    jobs, pods, state.stale_jobs, state.stale_pods = state.stale_jobs, state.stale_pods, {}, {}
    with state.journal.aside(work=state.settings.slice // 2):
        yield jobs
    pods |= state.stale_pods
    state.stale_jobs, state.stale_pods = jobs, pods


def _shelve(state: State, stale: dict[Job, None]) -> None:
    stale |= state.stale_jobs
    state.stale_jobs = {}


def _next(state: State, team: TeamState) -> Unit | None:
    """The first in its queue, if that has not been tried yet, and no borrower has more right to the quota."""
    if not team.queue or (line := team.queue[0]).quota_miss or line.head.extra:
        return None
    unit, job = line.head, line.head.job
    if (
        job.sociable
        or job.gpuless
        or job.spec.uid in state.pods_of
        or sum(n for _, n in unit.tasks) > MANY_PODS
    ):
        return None
    ahead = takewhile(lambda other: other.order < unit.order, team.borrowers)
    survey(state, line)
    barred = line.never or not line.eligible or any(other.job.may_own for other in ahead)
    return None if barred or caps.over_cap(state, unit) else unit


def _fence(state: State, touched: set[Host]) -> int:
    """Those hosts with the racks and the like that cells can be, and new nodes that may be awaited."""
    hosts = mask_of(touched)
    awaited = any(unit.job.record.scale_up for unit in state.claimed)
    fence = hosts
    for pool in state.layout.pools.values():
        wide = (one for at in pool.guarded if at < pool.node_level for one in pool.domains[at].values())
        for mask in (domain.mask for domain in wide if domain.mask & hosts):
            fence |= mask
        fence |= pool.mask if awaited and pool.flavor.autoscale else 0
    return fence


def _admit(state: State, unit: Unit, fence: int) -> bool:
    """What a flavor has to spare for its cells may be the long work's doing, so none of that is used."""
    pools = [pool for pool in state.layout.pools.values() if pool.mask & fence]
    before = [slack for pool in pools for slack in pool.slacks()]
    with state.journal.trial() as trial:
        placed = place_free(state, unit, in_quota=True, within=~fence) is None
        if not trial.keep(placed and all(map(ge, (n for pool in pools for n in pool.slacks()), before))):
            return False
    runs.enact(state)
    starts.start_if_clear(state, unit)
    return True
