"""The one way to make room: greedy's plan, the solver's if it is better, vetting, and then enactment."""

from math import inf

from gpuyard.engine.cluster.hosts import mask_of
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import NODES, PLACED, ROOM
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import charging, ties, victims
from gpuyard.engine.placing.request import PodSet
from gpuyard.engine.reshuffle import greedy
from gpuyard.engine.reshuffle.policy import Policy
from gpuyard.engine.reshuffle.question import MOST_NODES, ask, closed_off, plain, replay

EPSILON = 1e-6
ASKS = 3
"""How often in a row the solver is asked, if the cluster changes under its answers and greedy has no plan."""


def make_room(state: State, policy: Policy) -> bool | None:
    """Whether room was made. None while that waits for the solver, or for word that the pods can be made."""
    with state.journal.trial():
        with state.journal.trial() as trial:
            proposed = policy.propose()
            has_plan = trial.keep(proposed and _lawful(state, policy))
        if proposed and not has_plan:  # The solver knows even less of those rules.
            policy.waiting = []
        found = _contest(state, policy, has_plan) if _vetted(state) else None
        if not found:
            return found
        if not _vetted(state):
            return None
        winner = next(iter(_starters(state)), policy.unit)
        by = None if policy.reservation else winner
        why, to_borrowers = policy.why(winner), policy.to_borrowers
        going = set(greedy.disturbed(state)) if state.budgets.needed else set()
        if name := state.budgets.broken(sorted(going, key=lambda unit: unit.order), going):
            note = f"; there was no way that kept the disruption budget {name}"
            why, to_borrowers = why + note, to_borrowers and to_borrowers + note
        runs.enact(state, why, by, policy.reservation, to_borrowers)
        return True


def _lawful(state: State, policy: Policy) -> bool:
    """Victims are chosen pod by pod, so only the whole what-if shows that it keeps every rule."""
    if (
        state.budgets.needed
        and not policy.forced
        and state.budgets.forbid(dict.fromkeys(greedy.disturbed(state)))
    ):
        return False
    starters = _starters(state)
    if any(unit.job.record.unbindable for unit in starters) and greedy.disturbs(state):
        return False
    return not (ties.broken(state) or any(map(_beyond_its_share, starters)))


def _beyond_its_share(unit: Unit) -> bool:
    """Work without GPUs may have counted on the idle GPUs that its victims have taken up again."""
    seats = unit.seats if unit.in_quota and unit.job.gpuless else ()
    pools = {member.pool for seat in seats for member in seat.host.members.values()}
    return any(unit.job.team.name in charging.beyond_their_share(pool, pool.without_gpus) for pool in pools)


def _starters(state: State) -> list[Unit]:
    return [unit for unit in state.journal.before() if unit.run is None and unit.seats]


def _vetted(state: State) -> bool:
    """Before the what-if may disturb anyone or buy a node, its new pods must be known to be acceptable."""
    gangs = (unit for unit in _starters(state) if not unit.extra and unit.job.spec.needs_vetting)
    unit = next((unit for unit in gangs if state.now > unit.job.vetted_until), None)
    if unit is None or not (unit.mask & state.layout.prospects or greedy.disturbs(state)):
        return True
    if unit.job not in state.vetting:
        state.vetting[unit.job] = unit
        state.plan.vet.append(unit.job.spec.uid)
    return False


def _contest(state: State, policy: Policy, has_plan: bool) -> bool | None:
    """Leave the better of greedy's plan, which is the what-if, and the solver's; None if that is asked."""
    journal, waiting = state.journal, policy.waiting
    if state.budgets.owner or not (
        waiting and state.settings.reshuffle and all(plain(g[0]) for g, _ in waiting)
    ):
        return has_plan
    touched = mask_of(seat.host for seat, _ in journal.entries)
    if touched.bit_count() > MOST_NODES and policy.subject not in state.answers:
        return has_plan
    entries, gain = journal.entries[:], greedy.worth(state) if has_plan else -inf
    journal.undo()
    asked, solution = state.answers.pop(policy.subject, (None, None))
    if solution is not None:
        assert isinstance(asked, Policy)
        with journal.trial() as trial:
            started = replay(state, asked, solution)
            valid = started and greedy.settle(state, started[0]) and policy.accepts(started)
            if valid and greedy.worth(state) > gain + EPSILON and _lawful(state, policy):
                return trial.keep()
    before = asked.outdated_by if isinstance(asked, Policy) else []
    if not before or (not has_plan and len(before) < ASKS and state.wakeups.over(before[-1])):
        policy.outdated_by = [*before, state.wakeups.wait(PLACED, ROOM, NODES)]
        units, podsets = waiting[0]
        small = podsets[0].pool is not None and podsets[0].pool.small
        alone = len(waiting) == 1 and (len(units) == 1 or state.settings.weight == "gpus")
        hopeful = (has_plan or small) and not (alone and _unbeatable(state, policy, gain, touched))
        if hopeful and ask(state, policy, touched):
            return None
    journal.redo(entries)
    return has_plan


def _unbeatable(state: State, policy: Policy, gain: float, touched: int) -> bool:
    (unit, *_), podsets = policy.waiting[0]
    if gain >= ceiling(state, unit, podsets) - EPSILON:
        return True
    return gain > -inf and gain >= ceiling(state, unit, podsets, closed_off(state, policy, touched)) - EPSILON


def ceiling(state: State, unit: Unit, podsets: list[PodSet], hosts: int = -1) -> float:
    """The most that starting the unit can gain, given how many GPUs must be cleared and how many stopped.

    Only the free GPUs of the `hosts` count, and nothing that is left of shared cards.
    """
    settings, lead = state.settings, podsets[0]
    start = victims.weight(settings, unit.load) * settings.portability
    if lead.pool is None or not lead.shape.whole:
        return start
    gpus, by_free = lead.shape.gpus, lead.pool.by_free
    wanted, cleared = lead.count - by_free.pods(gpus, hosts), 0
    for size in sorted(by_free, key=lambda size: -(size % gpus)):
        pods = min(max(wanted, 0), (by_free[size] & hosts).bit_count())
        cleared += pods * (gpus - size % gpus)
        wanted -= pods
    cleared += max(wanted, 0) * gpus
    stopped = max(gpus * lead.count - by_free.pods(1, hosts), 0)
    if settings.weight == "jobs":
        return start - (1 if stopped else 1 - state.most_portable if cleared else 0)
    return start - stopped - max(cleared - stopped, 0) * (1 - state.most_portable)
