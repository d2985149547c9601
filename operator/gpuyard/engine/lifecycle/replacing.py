"""Whether a pod of a new size may take the spot of the one that it replaces, as in a rolling update."""

from math import inf

from gpuyard.engine.cluster.hosts import Room
from gpuyard.engine.cluster.jobs import Job
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD, Task
from gpuyard.engine.placing import candidates
from gpuyard.engine.record import Spot


def fits_in_place(state: State, job: Job, spot: Spot, new: Task) -> bool:
    seat = next((s for s in job.gang.seats if (s.task, s.replica) == (spot.task, spot.replica)), None)
    if seat is None or (new.resource, new.gpus) != (seat.shape.task.resource, seat.gpus):
        return False
    if job.spec.user_limits and new.limits != seat.shape.task.limits:
        return False
    had, team, room = dict(seat.requests), job.team, Room(seat.host.free)
    room.add(seat.requests, 1)
    growth = [(name, amount - had.get(name, 0)) for name, amount in new.requests if amount > had.get(name, 0)]
    welcome = candidates.accepting(state, state.shape(new), state.layout.pools.get(spot.flavor))
    return (
        bool(welcome & seat.host.bit)
        and room.fits(new.requests)
        and all(
            one.used[n] + CARD * more <= one.limits.get(n, inf) for one in team.limited for n, more in growth
        )
    )
