"""Seating all of a unit's pods inside one region, as close together as the room allows."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter

from gpuyard.engine.cluster.cells import Pool
from gpuyard.engine.cluster.hosts import Host, hosts_in, mask_of
from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD
from gpuyard.engine.placing import candidates, charging, packing, seating, ties
from gpuyard.engine.placing import parts as cards
from gpuyard.engine.placing.request import PodSet, Request
from gpuyard.engine.placing.victims import Rule

HOSTS_PRICED = 16
"""How many hosts' victims are compared before the cheapest are taken. Hosts with shared cards have
twice the pods, so on a large flavor half as many are."""
MANY_PODS = 128
"""While more are to be seated, most of the cheap hosts will be taken anyway, so few are compared."""


def fill(state: State, request: Request, podsets: list[PodSet], region: int) -> PodSet | None:
    """Seat every pod set in the region, or return the one that did not fit (leaving the rest seated)."""
    for part in podsets:
        within = allowed(state, request, part) & region
        filler = _Filler(state, request, part)
        if (request.rule is None or request.near) and not filler.choosy:
            for near in _neighbourhoods(request):
                filler.spread(within & near, 0)
        left = filler.left
        filler.spread(within, 0)
        while filler.bounds and 0 < filler.left < left:  # a pod in one domain opens another
            left = filler.left
            filler.spread(within, 0)
        if filler.left:
            return part
    return None


def allowed(state: State, request: Request, podset: PodSet) -> int:
    hosts = candidates.accepting(state, podset.shape, podset.pool, request.prospects) & request.within
    if request.mounts and request.unit.job.ties:
        hosts &= candidates.with_volumes(state, request.unit.job, podset.task)
    claim = state.claims.get(podset.shape.task.reservation)
    if claim is None or request.start >= claim.end:
        return hosts
    return hosts & claim.mask if request.start >= claim.start else 0


def _neighbourhoods(request: Request) -> Iterator[int]:
    """The hosts that the job already has, then their racks, and so on outwards."""
    if request.near:
        yield request.near
    unit = request.unit
    seats = [*unit.seats, *(unit.job.gang.seats if unit.extra else ())]
    if not seats or request.rule:
        return
    members = {seat.member for seat in seats if seat.member}
    yield unit.mask | unit.job.gang.mask
    for level in reversed(range(max((member.pool.node_level for member in members), default=0))):
        near = 0
        for member in members:
            if level < member.pool.node_level and (domain := member.domains[level]):
                near |= domain.reach
        yield near


class _Filler:
    def __init__(self, state: State, request: Request, podset: PodSet) -> None:
        self.state, self.request, self.podset = state, request, podset
        self.left = podset.count
        self.sources = charging.sources(state, request, podset)
        own = request.unit.job.ties.get(podset.task)
        self.bounds = ties.Bounds(state, request, podset.task) if own and own.sociable else None
        self.wishes = own if own and (own.leanings or own.preferred) else None
        self.choosy = bool(self.wishes) and request.unit.job.spec.service
        """Its preferred rules come before packing."""

    def spread(self, within: int, level: int) -> None:
        """Fill one domain of the level after another, so that few are used."""
        pool, gpus = self.podset.pool, self.podset.shape.gpus
        if (
            self.left > 1
            and pool
            and gpus
            and level < pool.node_level
            and not (self.request.rule or self.choosy)
        ):
            ranked = candidates.ranked_domains(
                self.state, self.request, self.podset, level, within, self.left
            )
            while ranked and self.left:
                domain, _ = entry = min(ranked, key=lambda e: (e[1] < self.left, abs(e[1] - self.left)))
                ranked.remove(entry)
                self.spread(within & domain.mask, level + 1)
        for source in self.sources:
            tried = 0
            while self.left and (host := self._next(source, within & ~tried)):
                self._pack(host, source)
                tried |= 0 if self.request.rule or self.bounds or self.choosy else host.bit
                if pool and 0 <= source < pool.count_level:
                    self._use_up_cell(host, within)

    def _use_up_cell(self, host: Host, within: int) -> None:
        """The cell that was just bound there is filled, at victims' cost if need be, before another is."""
        hosts = within & (mask_of(member.host for member in host.cell.members) if host.cell else host.bit)
        while self.left and (other := self._next(charging.BOUND, hosts)):
            self._pack(other, charging.BOUND)

    def _next(self, source: int, within: int) -> Host | None:
        """Seat one pod on the best host that takes it."""
        if not (rule := self.request.rule):
            return next((host for host in self._by_fit(source, within) if self._seat(host, [source])), None)
        for host, victims in self._by_price(rule, source, within):
            with self.state.journal.trial() as trial:
                for victim in victims:
                    self.state.journal.lift_whole(victim)
                stirred = self.bounds if any(victim.job.sociable for victim in victims) else None
                if stirred:
                    stirred.look()
                if trial.keep(self._seat(host, [source])):
                    return host
            if stirred:
                stirred.look()
        return None

    def _pack(self, host: Host, source: int) -> None:
        """Go on with the same host while that displaces nobody."""
        shape = self.podset.shape
        sources = [charging.BOUND, source] if source >= 0 and charging.BOUND in self.sources else [source]
        if shape.shares and source != charging.JOINED and charging.JOINED in self.sources:
            sources.insert(0, charging.JOINED)
        while self.left and not self.choosy and host.free.fits(shape.requests):
            if not self._seat(host, sources):
                break

    def _seat(self, host: Host, sources: list[int]) -> bool:
        request = self.request
        self.state.journal.may_pause(1)
        if request.rule and request.rule.moves_owners:
            sources = self.sources
        if self.bounds and not self.bounds.open & host.bit:
            return False
        if not seating.seat(self.state, request, self.podset, host, sources):
            return False
        self.left -= 1
        if self.bounds:
            self.bounds.took(host)
        return True

    def _by_fit(self, source: int, within: int) -> Iterator[Host]:
        state, request, podset = self.state, self.request, self.podset
        within &= self.bounds.hopeful if self.bounds else -1
        liked = ties.favourites(state, self.wishes, within) if self.wishes else [within]
        binds = podset.pool and 0 <= source <= podset.pool.node_level
        for group in liked if self.choosy else [within]:
            tiers = candidates.tiers(state, request, podset, source, group, self.left)
            if self.wishes and not self.choosy:
                tiers = (tier & hosts for tier in tiers for hosts in liked if tier & hosts)
            if podset.count == 1 and not (request.rule or binds):
                openings = partial(cards.openings, request, podset, source)
                yield from packing.least_wasteful(
                    state, podset.shape, tiers, openings, request.unit.order.sequence
                )
            else:
                yield from chain.from_iterable(map(self._in_order, tiers))

    def _in_order(self, tier: int) -> Iterable[Host]:
        """A node that came late has a late bit. On a small flavor, its turn is as after a restart."""
        hosts, pool = hosts_in(self.state.layout.hosts, tier), self.podset.pool
        return sorted(hosts, key=attrgetter("rank")) if pool and pool.small else hosts

    def _by_price(self, rule: Rule, source: int, within: int) -> Iterator[tuple[Host, list[Unit]]]:
        shape, pool = self.podset.shape, self.podset.pool
        if pool and shape.gpus:
            within &= rule.hosts | self._without_victims(rule, pool)
        priced: list[tuple[tuple[float, int, float], int, Host, list[Unit]]] = []
        many = self.left > MANY_PODS and shape.whole and not self.bounds
        most = HOSTS_PRICED // 2 if pool and pool.sharing and not pool.small else HOSTS_PRICED
        idle = mask_of(seat.host for job in self.state.idlers for one in job.units() for seat in one.seats)
        hosts = self._by_fit(source, within & ~idle)
        for seen, host in enumerate(chain(self._by_fit(source, within & idle), hosts) if idle else hosts, 1):
            if priced and not host.bit & idle and self._least_price(host) > min(priced)[0][0]:
                yield from (entry[2:] for entry in sorted(priced))  # the hosts after it are fuller still
                priced.clear()
            self.state.journal.work += 1 + len(host.seats) // 4
            self.state.journal.may_pause()
            if many and (victims := self._without_waste(rule, host)):
                yield host, victims
            elif (victims := self._clearing(rule, host, source)) and rule.priced:
                priced.append((self._price(rule, host, victims), seen, host, victims))
            elif victims is not None:
                yield host, victims
            if len(priced) >= (2 if many else most) or (not rule.thorough and seen >= most):
                yield from (entry[2:] for entry in sorted(priced))
                priced.clear()
                if not rule.thorough:
                    return
        yield from (entry[2:] for entry in sorted(priced))

    def _without_victims(self, rule: Rule, pool: Pool) -> int:
        """The hosts that are worth a look though the rule has nobody to displace there."""
        shape, rests = self.podset.shape, self.request.unit.job.team.account(pool).rests
        if rule.moves_owners:
            return pool.sharing if shape.shares else 0
        joinable = rests().at_least(shape.least(pool)) if shape.shares else 0
        return pool.by_free.at_least(shape.gpus) | joinable

    def _clearing(self, rule: Rule, host: Host, source: int) -> list[Unit] | None:
        """For a part, also those whom it would put off its card."""
        victims = self._off_the_host(rule, host)
        if victims is None or not self.podset.shape.shares:
            return victims
        journal = self.state.journal
        with journal.trial():
            for victim in victims:
                journal.lift_whole(victim)
            begun, sources = len(journal.entries), self.sources if rule.moves_owners else [source]
            if not seating.seat(self.state, self.request, self.podset, host, sources):
                return None
            return victims + list({seat.unit: None for seat, sign in journal.entries[begun:] if sign < 0})

    def _off_the_host(self, rule: Rule, host: Host) -> list[Unit] | None:
        """Those whom a rule between pods puts in its way, and then those whose room it needs."""
        first = self.bounds.victims(host) if self.bounds else []
        if not first:
            return None if first is None else rule.clearing(host, self.podset.shape.requests)
        with self.state.journal.trial():
            for victim in first:
                self.state.journal.lift_whole(victim)
            rest = rule.clearing(host, self.podset.shape.requests)
        return None if rest is None else first + rest

    def _without_waste(self, rule: Rule, host: Host) -> list[Unit] | None:
        """The victims for as many pods as the host can take, if all their GPUs are needed."""
        shape = self.podset.shape
        pods = min(self.left, *(host.unowned[n] // a for n, a in shape.requests))
        victims = rule.clearing(host, tuple((name, amount * pods) for name, amount in shape.requests))
        needed = shape.gpus * pods - host.free[shape.resource]
        return victims if victims and sum(unit.gpus for unit in victims) <= needed else None

    def _least_price(self, host: Host) -> float:
        """Shared cards can cost less, but on a large flavor a price below this is good enough."""
        shape, pool = self.podset.shape, self.podset.pool
        if not shape.gpus or self.state.settings.weight != "gpus" or (pool and pool.sharing and pool.small):
            return 0
        if shape.shares:
            return 2 * shape.least(pool) / CARD
        pods = min(self.left, max(host.capacity[shape.resource] // shape.gpus, 1))
        return (shape.gpus - host.free[shape.resource]) / pods

    def _price(self, rule: Rule, host: Host, victims: list[Unit]) -> tuple[float, int, float]:
        """Per pod that the victims make room for."""
        shape = self.podset.shape
        cost, priority, age = rule.price(victims, self.left)
        if self.left > 1 and shape.whole:
            freed = sum(seat.gpus for seat in host.seats if seat.unit in victims)
            cost /= min(self.left, max((host.free[shape.resource] + freed) // shape.gpus, 1))
        return cost, priority, age
