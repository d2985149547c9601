"""Making way for an entitled job, by the gentlest means that works.

First borrowers give way; then the team's lower priorities give up their quota; then, unless the job can
simply borrow, in-quota work is moved. Then other teams' borrowers lose their disruption budgets. Last, nodes
are bought.
"""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from math import inf, nextafter
from operator import attrgetter

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import AMONG_PARTS, PUT_OFF
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.model import CARD
from gpuyard.engine.placing import candidates, victims
from gpuyard.engine.placing.placement import choices, fits_free, request_for
from gpuyard.engine.reshuffle import greedy, growth, means, priorities
from gpuyard.engine.reshuffle.policy import Policy
from gpuyard.engine.reshuffle.question import pending
from gpuyard.engine.reshuffle.room import make_room
from gpuyard.engine.reshuffle.takeover import Takeover
from gpuyard.engine.wording import reclaimed_text

RETRIES = 4
"""On a small flavor, how often greedy tries, each time sparing in-quota work that had nowhere to go."""


class Reclaim(Policy):
    """Borrowers give way to an entitled unit. The solver may also move in-quota work, to spare them."""

    def __init__(self, state: State, unit: Unit, miss: Miss) -> None:
        super().__init__(state, unit, in_quota=True)
        self.miss = miss
        """Why greedy found nothing."""

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        return victims.gives_way(other, self.unit)

    def may_move(self, other: Unit) -> bool:
        on_count = not any(seat.cell or seat.claim for seat in other.seats)
        ours = other.job.team is self.team
        return greedy.movable(self.state, other) and (not other.in_quota or on_count or ours)

    def propose(self) -> bool:
        rule = victims.borrowers(self.state, self.unit)
        if miss := greedy.displace(self.state, self.unit, True, rule):
            self.miss = miss
            return False
        greedy.settle(self.state, self.unit)
        return self._offer(has_plan=True)

    def _offer(self, has_plan: bool) -> bool:
        """Let the solver better the plan on the same flavors, or find one."""
        state, unit = self.state, self.unit
        if any(victim.job.idles for victim in greedy.disturbed(state)):
            return has_plan  # The solver would weigh them like work.
        if not unit.extra and (not has_plan or greedy.disturbs(state)):
            pools = {seat.task: seat.member.pool for seat in unit.seats if seat.member}
            options = choices(state, request_for(state, unit, True))
            same = (
                podsets for podsets in options if all(pools.get(p.task, p.pool) is p.pool for p in podsets)
            )
            self.waiting = [([unit], podsets) for podsets in islice(same, 1)]
        return has_plan

    def why(self, winner: Unit) -> str:
        return reclaimed_text(winner)


class Repack(Reclaim):
    """In-quota work is moved too."""

    def propose(self) -> bool:
        state, unit, pool = self.state, self.unit, self.miss.pool
        self.miss.by_moves = True
        if pool is None or unit.line is None or pool.small:
            self.miss.also(Miss(self.miss.cause, own=True, ending=unit.end(state.now)))
            return self._offer(self._move_owners(RETRIES))
        account = self.team.account(pool)
        size, confined = unit.line.sizes[0][1:], self.miss.cause is Cause.CELLS
        room = account.left // CARD if confined else pool.by_unowned.pods(1, -1)
        purpose = "repack" if confined else "move"
        pause = AMONG_PARTS if confined and account.cards else PUT_OFF
        if not account.put_off.due(state.wakeups, state.now, purpose, size, room, pause=pause):
            return False
        if not self._move_owners(1):
            return False
        account.put_off.clear()
        return self._offer(has_plan=True)

    def _move_owners(self, tries: int) -> bool:
        state, unit, hosts = self.state, self.unit, 0
        rooted, may_move = set[Unit](), cache(self.may_move)

        def allows(other: Unit, _: object) -> bool:
            return self.may_stop(other) or (other.in_quota and other not in rooted and may_move(other))

        for pool in unit.line.pools if unit.line else ():
            account = self.team.account(pool)
            confined = self.miss.cause is Cause.CELLS and not (pool.small or account.promised[-1])
            hosts |= account.cell_mask | (0 if confined else pool.mask & ~state.journal.in_cells)
        for _ in range(tries):
            rule = victims.Rule(state, allows, hosts or -1, moves_owners=True, thorough=False)
            with state.journal.trial() as trial:
                self._clear_cards(rule)
                if greedy.displace(state, unit, True, rule):
                    return False
                if greedy.settle(state, unit):
                    return trial.keep()
                rooted.update([one for one, old in greedy.unseated(state).items() if old[0].in_quota][:1])
        return False

    def _clear_cards(self, rule: victims.Rule) -> None:
        """If its team's parts are on more cards than leave it any quota, those on the lightest must move."""
        account = self.team.account(self.miss.pool) if self.miss.pool else None
        if account is None or not account.cards:
            return
        for card in sorted(account.cards, key=attrgetter("owned", "host.rank", "uuid")):
            if CARD * (account.total - account.in_quota) >= self.unit.load:
                return
            owners = list({seat.unit: None for seat in card.owners if not seat.claim})
            for owner in owners if rule.allows_all(owners) else ():
                self.state.journal.lift_whole(owner)


def make_way(state: State, unit: Unit, miss: Miss) -> Miss | None:
    """Admit a unit that did not fit as things stand, or say why it can't be."""
    made = None if unit.job in state.vetting or pending(state, unit) else False
    state.budgets.met = ""
    if made is False:
        made, miss = _take(state, unit, miss)
    budget = state.budgets.met
    if made is False and miss.cause in (Cause.NODES, Cause.CELLS) and not unit.extra:
        if _borrows(state, unit):
            return None
        if state.settings.reshuffle and _owed_moves(unit, miss):
            miss.watches |= not (enough := _enough_in_all(unit)) or bool(miss.pool and miss.pool.small)
            made = enough and make_room(state, Repack(state, unit, miss))
    if made is False and budget:
        with state.budgets.overridden_by(unit.job.team):
            made, miss = _take(state, unit, miss)
        miss.budget = state.budgets.met
    if made is False and state.layout.prospects and growth.possible(unit):
        made = _borrows(state, unit) or growth.grow(state, unit, miss)
    if state.budgets.met or unit.job.record.unbindable or unit.job.sociable:
        miss.by_gpus = miss.any_size = False
        miss.watches, miss.tied = True, miss.tied or bool(unit.line and unit.line.ties)
    return Miss(Cause.UNDECIDED) if made is None else None if made else miss


def _borrows(state: State, unit: Unit) -> bool:
    """Start it on idle GPUs, if it may and can."""
    if fits := unit.job.may_borrow and fits_free(state, unit, in_quota=False):
        runs.enact(state)
    return fits


def _take(state: State, unit: Unit, miss: Miss) -> tuple[bool | None, Miss]:
    """From borrowers, or else from its team's lower priorities."""
    made: bool | None = False
    if miss.cause is not Cause.QUOTA and (unit.job.team.reserves or not miss.unpaid):
        reclaim = Reclaim(state, unit, miss)
        made, miss = make_room(state, reclaim), reclaim.miss
    if made is False and priorities.outranked(unit):
        hosts = candidates.with_volumes(state, unit.job, unit.tasks[0][0])
        if unit.gpus and means.within_reach(state, unit, hosts):
            return make_room(state, Takeover(state, unit, miss)), miss
        if unit.gpus and hosts != -1 and means.within_reach(state, unit, roughly=True):
            miss.tied = miss.by_labels = True
        if (hold := unit.job.team.hold) and hold.start < unit.end(state.now):
            miss.ending = max(miss.ending, nextafter(hold.start, inf))
    return made, miss


def _owed_moves(unit: Unit, miss: Miss) -> bool:
    """A job that its team's own work keeps out of its cells is owed nothing, as on a private cluster.

    If it can borrow, it gets moves only where they gain (`rebalance`); repacking cells for every large
    job would keep many small ones waiting.
    """
    if unit.shares and unit.gpus == 1 and miss.cause is Cause.CELLS:
        return False  # Parts are moved to free a card, and not for one more part.
    on_count = miss.cause is Cause.NODES and miss.pool and unit.job.team.account(miss.pool).promised[-1]
    return bool(on_count) or not (unit.line and unit.line.may_borrow)


def _enough_in_all(unit: Unit) -> bool:
    """Moves make no new GPUs, so they help only if the flavors have enough that no in-quota work uses."""
    if not unit.line or any(pool.sharing for pool in unit.line.pools):  # unless they gather parts
        return True
    return CARD * sum(pool.by_unowned.pods(1, -1) for pool in unit.line.pools) >= unit.load
