"""The greedy plan: unseat the cheapest victims, spare those who still fit, and move those who can go."""

from collections.abc import Iterator

from gpuyard.engine.cluster.accounts import Account
from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.departments import Branch
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.misses import Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.wakeups import AGED
from gpuyard.engine.lifecycle import runs
from gpuyard.engine.placing import caps, devices, seating, ties, victims
from gpuyard.engine.placing.placement import place, pools_for, request_for
from gpuyard.engine.placing.request import Request
from gpuyard.engine.placing.victims import Rule


def displace(state: State, unit: Unit, in_quota: bool, rule: Rule, pool: Pool | None = None) -> Miss | None:
    """Place the unit at the victims' cost, who are left unseated until `settle`; or change nothing."""
    request = request_for(state, unit, in_quota)
    request.rule, request.within = rule, pool.mask | ~state.layout.with_gpus if pool else -1
    with state.journal.trial() as trial:
        miss = place(state, request)
        if miss is None and not trial.keep(within_borrow_limit(state, unit, rule)):
            miss = Miss.at_borrow_limit(unit.overdrawn or unit.accounts[0])
    return miss


def within_borrow_limit(state: State, unit: Unit, rule: Rule) -> bool:
    """Unseat its team's borrowers, or its department's, until all are back within their borrow limits."""
    for scope in (one for account in unit.accounts for one in account.path):
        if scope.room >= 0:
            continue
        were_owners = (other for other, old in state.journal.before().items() if old and old[0].in_quota)
        own = [*(other for account in scope.leaves() for other in account.team.borrowers), *were_owners]
        for other in _cheapest_first(scope, own, rule):
            state.journal.may_pause()
            if scope.team is unit.job.team or rule.allows(other, ()):
                state.journal.lift_whole(other)
            if scope.room >= 0:
                break
        else:
            return False
    return True


def _cheapest_first(scope: Account | Branch, units: list[Unit], rule: Rule) -> Iterator[Unit]:
    """Idle jobs, and then those that are enough alone. A group is priced only once it is reached."""
    groups, short = dict[tuple[bool, bool], list[Unit]](), -scope.room
    for unit in units:
        groups.setdefault((not unit.job.idles, unit.load < short), []).append(unit)
    for key in sorted(groups):
        allowed = [unit for unit in groups[key] if _counts_against(unit, scope) and rule.allows(unit, ())]
        yield from sorted(allowed, key=rule.rank)


def _counts_against(unit: Unit, scope: Account | Branch) -> bool:
    for seat in unit.seats:  # noqa: SIM110 (three times as fast as any())
        if seat.account and not seat.claim and scope in seat.account.path:
            return True
    return False


def unseated(state: State) -> dict[Unit, list[Seat]]:
    """The victims of the what-if with their old seats, the one most worth sparing first."""
    found = [(unit, old) for unit, old in state.journal.before().items() if old and not unit.seats]

    def worth(entry: tuple[Unit, list[Seat]]) -> tuple[object, ...]:
        unit, old = entry
        state.journal.may_pause(0.25)
        since, load = unit.since, sum(seat.load for seat in old)
        return unit.extra, not old[0].in_quota, unit.job.idles, -load, unit.order.rank, since, unit.order[2:]

    return dict(sorted(found, key=worth))


def settle(state: State, unit: Unit, demoted: frozenset[Unit] = frozenset()) -> bool:
    """Spare and move victims. False if in-quota work, other than the `demoted`, is left with no place."""
    hit, paced = unseated(state), state.journal.paced
    for victim, old in paced(hit.items(), 0.25):
        spare(state, victim, old, unit, in_quota=old[0].in_quota and victim not in demoted)
    for victim, old in paced(hit.items(), 0.1):
        if old[0].in_quota and not (victim.seats or victim in demoted or relocate(state, victim, old)):
            return False
    if unit.in_quota and not within_borrow_limit(state, unit, victims.borrowers(state, unit)):
        return False
    # All who can stay are put back first, or a move could fit under a cap only while they are away.
    left = [one for one in paced(unseated(state).items(), 0.25) if not spare(state, *one, unit, False)]
    for victim, old in paced(left, 0.1):
        roomy = old[0].member is None or old[0].member.pool.free >= old[0].shape.whole
        if roomy and not old[0].in_quota and movable(state, victim):
            relocate(state, victim, old, unit)
    return True


def spare(state: State, victim: Unit, old: list[Seat], winner: Unit, in_quota: bool) -> bool:
    """Put a victim back where it was, if there is still room."""
    journal, gang = state.journal, victim.job.gang
    if victim.extra and not gang.seats and gang in journal.before():
        return False
    broken = ties.broken(state) if victim.job.sociable else None
    with journal.trial() as trial:
        for seat in old:
            if not seat.host.free.fits(seat.requests):
                return False
            journal.occupy(seat.charged(False))
            if seat.member and seat.devices and devices.oversubscribed(seat.member, [seat]):
                return False
            if (
                seat.part
                and len(seat.host.cards[seat.uuid].seats) == 1
                and seat.host.free[seat.shape.resource] < 0
            ):
                return False
        if broken is not None and not ties.broken(state) <= broken:
            return False
        request = request_for(state, victim, True)
        request.ignore_holds = True
        return trial.keep(seating.reseat(state, request) if in_quota else not winner.overdrawn)


def movable(state: State, unit: Unit) -> bool:
    job, run = unit.job, unit.run
    if run is None or unit.extra or not state.settings.reshuffle or job.spec.portability <= 0:
        return False
    if job.record.succeeded or job.spec.invalid or job.idles or any(one.run for one in job.extras.values()):
        return False
    if any(not spot.flavor and job.shapes[spot.task].gpus for spot in run.spots):
        return False
    return not caps.beyond(unit) and settled_in(state, unit)


def settled_in(state: State, unit: Unit) -> bool:
    """Whether the run has had its team's `minRuntime`. If not, the engine looks again when it has."""
    assert unit.run is not None
    at = unit.run.since + unit.job.team.spec.min_runtime
    if at > state.now:
        state.wakeups.emit_at(at, AGED)
    return at <= state.now


def move_request(state: State, unit: Unit, old: list[Seat]) -> Request:
    """A move is a restart on the same flavors, with the same entitlement and its whole time limit."""
    job = unit.job
    request = Request(unit, old[0].in_quota, state.now, job.end_from(state.now, job.spec.time_limit))
    request.within = 0 if caps.outstays(job, request.end, old) else -1
    request.counted = job.record.time_limit is job.spec.time_limit is None and not any(
        s.claim or s.part for s in old
    )
    request.pools = {t: next(iter(pools_for(state, job, job.shapes[t])), None) for t, _ in unit.tasks}
    request.pools.update((seat.task, seat.member.pool) for seat in old if seat.member)
    return request


def relocate(state: State, unit: Unit, old: list[Seat], winner: Unit | None = None) -> bool:
    """Find an unseated victim another place. In-quota work may have it at borrowers' cost."""
    request = move_request(state, unit, old)
    for task, pool in (request.pools or {}).items():
        if pool not in pools_for(state, unit.job, unit.job.shapes[task]):
            return False
    with state.journal.trial() as trial:
        if place(state, request) and request.in_quota:
            request.rule = victims.borrowers(state, unit)
            place(state, request)
        return trial.keep(unit.seats and not (winner and (caps.beyond(unit) or winner.overdrawn)))


def worth(state: State) -> float:
    """What the what-if adds to the reshuffle's objective."""
    settings, gain = state.settings, 0.0
    for unit, old in state.journal.before().items():
        if unit.run is None:
            gain += victims.weight(settings, unit.load) * settings.portability if unit.seats else 0
        elif not unit.seats or runs.moved(old, unit):
            kept = unit.job.spec.portability if unit.seats else 0
            gain -= victims.weight(settings, sum(seat.load for seat in old)) * (1 - kept)
    return gain


def disturbed(state: State) -> Iterator[Unit]:
    """Those whose pods the what-if takes."""
    before = state.journal.paced(state.journal.before().items(), 0.1)
    return (unit for unit, old in before if unit.started and (not unit.seats or runs.moved(old, unit)))


def disturbs(state: State) -> bool:
    return any(disturbed(state))
