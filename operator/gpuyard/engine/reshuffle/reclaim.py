"""Making way for an entitled job, by the gentlest means that works.

First borrowers give way; then the team's lower priorities give up their quota; then, unless the job can
simply borrow, in-quota work is moved.
"""

from __future__ import annotations

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import victims
from gpuyard.engine.placing.placement import choices, place_free, request_for
from gpuyard.engine.placing.request import Part
from gpuyard.engine.reshuffle import contest, greedy, priorities, takeover
from gpuyard.engine.reshuffle.question import SMALL, Frame, Undecided, pending, require_vetting

RETRIES = 4
"""On a small flavor, how often greedy tries, each time sparing in-quota work that had nowhere to go."""


def make_way(state: State, unit: Unit, miss: Miss) -> Miss | None:
    """Admit a unit that did not fit as things stand, or say why it can't be."""
    if unit.job in state.vetting or pending(state, unit):
        raise Undecided
    if miss.cause is not Cause.QUOTA:
        found = greedy.make_room(state, unit, True, victims.borrowers(state.settings, unit))
        if found is None:
            greedy.settle(state, unit)
            _conclude(state, unit, has_plan=True)
            return None
        miss = found
    if _take_quota(state, unit, miss):
        return None
    if miss.cause not in (Cause.NODES, Cause.CELLS) or unit.extra:
        return miss
    if unit.line and unit.line.may_borrow and place_free(state, unit, in_quota=False) is None:
        runs.enact(state)
        return None
    if state.settings.reshuffle and _owed_moves(unit, miss) and _enough_in_all(unit):
        return None if _by_moving(state, unit, miss.pool) else miss
    return miss


def _by_moving(state: State, unit: Unit, pool: Pool | None) -> bool:
    if pool is None or unit.line is None or len(pool.members) <= SMALL:
        return _conclude(state, unit, _move_owners(state, unit, RETRIES))
    account = unit.job.team.account(pool)
    if not state.worth_a_try(account, "move", unit.line, pool.by_unowned.pods(1, -1)):
        return False
    if not _move_owners(state, unit, 1):
        return False
    account.put_off.clear()
    return _conclude(state, unit, has_plan=True)


def _take_quota(state: State, unit: Unit, miss: Miss) -> bool:
    if not takeover.plan(state, unit, miss):
        return False
    require_vetting(state, unit)
    runs.enact(state, priorities.why(unit), unit, to_borrowers=_why(unit))
    return True


def _why(unit: Unit) -> str:
    spec = unit.job.spec
    return f"its GPUs were needed for {spec.name}, which is within team {spec.team}'s quota"


def _owed_moves(unit: Unit, miss: Miss) -> bool:
    """A job that its team's own work keeps out of its cells is owed nothing, as on a private cluster.

    If it can borrow, it gets moves only where they gain (`rebalance`); repacking cells for every large
    job would keep many small ones waiting.
    """
    on_count = miss.cause is Cause.NODES and miss.pool and unit.job.team.account(miss.pool).promised[-1]
    return bool(on_count) or not (unit.line and unit.line.may_borrow)


def _enough_in_all(unit: Unit) -> bool:
    """Moves make no new GPUs, so they help only if the flavors have enough that no in-quota work uses."""
    return not unit.line or sum(pool.by_unowned.pods(1, -1) for pool in unit.line.pools) >= unit.gpus


def _may_move(state: State, winner: Unit, unit: Unit) -> bool:
    if not greedy.movable(state, unit):
        return False
    on_count = not any(seat.cell or seat.claim for seat in unit.seats)
    return not unit.in_quota or on_count or unit.job.team is winner.job.team


def _move_owners(state: State, unit: Unit, tries: int) -> bool:
    rooted: set[Unit] = set()

    def allows(other: Unit, _: object) -> bool:
        return victims.gives_way(other, unit) or (
            other.in_quota and other not in rooted and _may_move(state, unit, other)
        )

    team, hosts = unit.job.team, 0
    for pool in unit.line.pools if unit.line else ():
        hosts |= team.account(pool).cell_mask | (pool.mask & ~state.journal.in_cells)
    for _ in range(tries):
        rule = victims.Rule(state.settings, allows, hosts or -1, moves_owners=True, thorough=False)
        with state.journal.trial() as trial:
            if greedy.make_room(state, unit, True, rule):
                return False
            if greedy.settle(state, unit):
                return trial.keep()
            rooted.update([victim for victim, old in greedy.unseated(state).items() if old[0].in_quota][:1])
    return False


def _conclude(state: State, unit: Unit, has_plan: bool) -> bool:
    """Let the solver better the greedy plan in the what-if, or find one, and enact the result."""
    require_vetting(state, unit)
    job = unit.job
    pools = {seat.task: seat.member.pool for seat in unit.seats if seat.member}
    parts = next(
        (
            ps
            for ps in choices(state, request_for(state, unit, True))
            if all(pools.get(p.task, p.pool) is p.pool for p in ps)
        ),
        list[Part](),
    )
    if parts and not unit.extra and (not has_plan or greedy.disturbs(state)):
        frame = Frame(
            unit,
            job.team,
            True,
            [([unit], parts)],
            may_stop=lambda other: victims.gives_way(other, unit),
            may_move=lambda other: _may_move(state, unit, other),
        )
        has_plan = contest.improve(state, frame, has_plan, lambda _: greedy.settle(state, unit))
        require_vetting(state, unit)
    if has_plan:
        runs.enact(state, _why(unit), unit)
    return has_plan
