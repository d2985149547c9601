"""Evicting again the runs whose eviction a crash has lost.

An evictor's record is stored before its victim's. It waits for the victim's pods, but not for spots that
have none yet. So after a crash between the two writes, both records may say to make pods in the same room.
Both may also be in quota, and between them split the cells that another team is promised.
"""

from collections.abc import Iterator

from gpuyard.engine.cluster.jobs import Job, Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs, starts
from gpuyard.engine.model import Owner
from gpuyard.engine.placing import caps
from gpuyard.engine.plan import Action
from gpuyard.engine.record import Reason, Stage, Stop


def on_nodes(state: State, jobs: list[Job]) -> None:
    """Before quota is charged, so that no evictor is demoted for its victim."""
    for unit in _filling(state, jobs):
        lost = [seat for seat in unit.seats if starts.overfull(seat) and _beside_a_later(seat)]
        if lost and not _with_pods(state, unit).issuperset(lost):
            _evict(state, unit)


def under_caps(state: State, jobs: list[Job]) -> None:
    """Once quota is charged. Only after a restart: at any other time, a cap was lowered."""
    for unit in _filling(state, jobs) if state.rebuilds == 1 else ():
        if unit.run and caps.beyond(unit):
            made = _with_pods(state, unit)
            if not made or (unit.run.stage is Stage.STARTING and len(made) < len(unit.seats)):
                _evict(state, unit)


def from_quota(state: State) -> None:
    """Demote the displaced where a promise needs it. Records alone can't tell that from broken hardware."""
    while state.displaced:
        uid, serial = state.displaced.pop()
        units = state.jobs[uid].units() if uid in state.jobs else ()
        unit = next((unit for unit in units if unit.run and unit.run.serial == serial), None)
        if unit and unit.in_quota and any(account.pool.short_of_cells for account in unit.accounts):
            state.journal.demote(unit)
            runs.enact(state, "its quota went to another job just before the operator restarted")


def _filling(state: State, jobs: list[Job]) -> list[Unit]:
    """The runs whose empty spots are to get pods, the likeliest victim first."""

    def fills(job: Job) -> Iterator[Unit]:
        replaces = job.spec.adopted and state.rebuilds == 1
        for unit in job.units():
            if unit.run and (unit.run.stage is Stage.STARTING or (replaces and unit.started)):
                yield unit

    units = (unit for job in jobs for unit in fills(job))
    return sorted(units, key=lambda unit: (unit.entitled, unit.since, -unit.job.spec.portability))


def _beside_a_later(seat: Seat) -> bool:
    others = (other.unit for other in seat.host.seats if other.unit.job is not seat.unit.job)
    return any(other.since >= seat.unit.since for other in others)


def _with_pods(state: State, unit: Unit) -> set[Seat]:
    assert unit.run is not None
    spec, serial = unit.job.spec, unit.run.serial
    pods = (seen.pod for seen in state.pods_of.get(spec.uid, ()))
    made = {pod.owner for pod in pods if not (spec.adopted and pod.finished)}
    return {seat for seat in unit.seats if Owner(spec.uid, serial, seat.task, seat.replica) in made}


def _evict(state: State, unit: Unit) -> None:
    why = "its room went to another job before its pods were made"
    runs.stop(state, unit, Stop(Reason.PREEMPTED, why, state.now), Action.EVICT)
