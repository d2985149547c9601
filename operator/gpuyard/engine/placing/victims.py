"""Choosing whom to unseat on a host. Evicting them is a separate matter (`runs.enact`)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import add, ge, sub, truediv

from gpuyard.engine.cluster.hosts import Host
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import CARD, Amounts, Settings, WithinTeam

Rank = tuple[float, bool, int, float]
_BREAKS_A_BUDGET = 10**6
_GPULESS = 0.01
_IDLE = 1e-6
"""What a job that is demoted for being idle costs, against what it would if it worked."""


def weight(settings: Settings, load: int) -> float:
    """What a unit of that load is worth while it runs. Work without GPUs is worth a little."""
    return 1 if settings.weight == "jobs" else load / CARD or _GPULESS


@dataclass(slots=True)
class Rule:
    """Who may be displaced for one unit, and at what price."""

    state: State
    allows: Callable[[Unit, Sequence[Unit]], bool]
    """Whether this one may go, as well as those."""
    hosts: int = -1
    """Where any such victims are. If it moves owners, no other host is looked at."""
    moves_owners: bool = False
    thorough: bool = True
    """Look at every host rather than give up after the likeliest."""
    priced: bool = True
    """Compare hosts by their victims. A forecast can't know who those will be."""
    _ranks: dict[Unit, Rank] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (budgets := self.state.budgets).needed:
            allows = self.allows
            self.allows = lambda unit, others: allows(unit, others) and not budgets.forbid([unit, *others])

    def allows_all(self, units: list[Unit], others: Sequence[Unit] = ()) -> bool:
        if len(units) == 1:
            return self.allows(units[0], others)
        return all(self.allows(unit, [*others, *units[:at]]) for at, unit in enumerate(units))

    def rank(self, unit: Unit) -> Rank:
        """Lowest goes first: the cheapest, then its team's lowest priority, then the youngest run."""
        rank = self._ranks.get(unit)
        if rank is None:
            job, settings, budgets = unit.job, self.state.settings, self.state.budgets
            cost = weight(settings, unit.load)
            if job.extra_seats and not unit.extra:
                cost += job.extra_seats if settings.weight == "jobs" else job.extra_load / CARD
            if job in self.state.idlers:
                cost *= _IDLE
            if budgets.owner and budgets.broken([unit], [unit]):
                cost += _BREAKS_A_BUDGET
            lower = sum(map(job.spec.standing.__gt__, job.team.borrowed_priorities))
            since = unit.run.since if unit.run and unit.started else float("inf")
            rank = self._ranks[unit] = (cost, not unit.extra, lower, -since)
        return rank

    def turn(self, unit: Unit) -> tuple[object, ...]:
        """Its rank, with no ties: the order in which units were seated is lost in a restart."""
        return self.rank(unit), -unit.order.queued, -unit.order.sequence, -unit.order.replica

    def price(self, victims: Sequence[Unit], spread: int = 1) -> tuple[float, int, float]:
        """A victim on several nodes costs less a node, if as many as `spread` nodes are wanted."""
        if not victims:
            return 0, 0, 0
        costs, _, lower, youth = zip(*map(self.rank, victims), strict=True)
        if spread > 1:
            costs = tuple(map(truediv, costs, (min(spread, len(unit.seats)) for unit in victims)))
        return sum(costs), max(lower), max(youth)

    def clearing(self, host: Host, requests: Amounts) -> list[Unit] | None:
        """A cheap set of units without which the pod fits."""
        if not (self.moves_owners or host.unowned.fits(requests)):
            return None
        short = {name: amount - host.free[name] for name, amount in requests if amount > host.free[name]}
        for card in host.cards.values():
            if card.seats and card.resource in short:
                return self._card_by_card(host, short, card.resource)
        return self._for(host, short, [])

    def _candidates(self, host: Host) -> Iterable[Seat]:
        return host.seats if self.moves_owners else [seat for seat in host.seats if not seat.in_quota]

    def _for(self, host: Host, short: dict[str, int], gone: list[Unit]) -> list[Unit] | None:
        """The same for those amounts, beside the units that are as good as gone."""
        if not short:
            return []
        frees: dict[Unit, list[int]] = {}
        for seat in self._candidates(host):
            row, more = [*map(dict(seat.requests).get, short, repeat(0))], frees.get(seat.unit)
            if more or (any(row) and seat.unit not in gone and self.allows(seat.unit, gone)):
                frees[seat.unit] = [*map(add, row, more)] if more else row
        units, needs, columns = list(frees), list(short.values()), list(zip(*frees.values(), strict=True))
        if not units or not all(map(ge, map(sum, columns), needs)):
            return None
        if any(sum(gives) - min(gives) < need for gives, need in zip(columns, needs, strict=True)):
            return units if all(self.allows(u, units[:at]) for at, u in enumerate(units) if at) else None
        units.sort(key=self.turn)
        alone = next(([unit] for unit in units if all(map(ge, frees[unit], needs))), None)
        if alone and alone[0] is units[0]:
            return alone
        found = [option for option in (alone, self._gather(units, frees, needs)) if option]
        return min(found, key=self.price, default=None)

    def _card_by_card(self, host: Host, short: dict[str, int], resource: str) -> list[Unit] | None:
        """A shared card is free only when all its parts have gone."""
        users: dict[str, list[Unit]] = {}
        for seat in self._candidates(host):
            for uuid in seat.devices if seat.shape.resource == resource else ():
                if seat.unit not in (there := users.setdefault(uuid, [])):
                    there.append(seat.unit)
        for uuid, card in host.cards.items():
            if card.held or card.stuck or (card.owners and not self.moves_owners):
                users.pop(uuid, None)
        chosen: list[Unit] = []
        lacking = short.pop(resource)
        cards = list(filter(self.allows_all, users.values())) if len(users) >= lacking else []

        def price(units: list[Unit]) -> tuple[float, tuple[object, ...]]:
            frees = sum(map(set(units).issuperset, cards)) if lacking > 1 else 1
            return sum([self.rank(u)[0] for u in units]) / min(frees, lacking), max(map(self.turn, units))

        while lacking > 0:
            if len(cards) < lacking:
                return None
            cards.remove(cheapest := min(cards, key=price))
            if not chosen or self.allows_all(cheapest, chosen):
                chosen += cheapest
                left = [rest for there in cards if (rest := [unit for unit in there if unit not in cheapest])]
                cards, lacking = left, lacking - 1 - len(cards) + len(left)
        for seat in (seat for seat in host.seats if seat.unit in chosen) if short else ():
            short.update([(name, short[name] - n) for name, n in seat.requests if name in short])
        more = self._for(host, {name: n for name, n in short.items() if n > 0}, chosen)
        return None if more is None else chosen + more

    def _gather(self, units: list[Unit], frees: dict[Unit, list[int]], needs: list[int]) -> list[Unit] | None:
        """Take whoever frees the most for the price until it is enough, then spare whom it can."""
        chosen: list[Unit] = []
        left, rest = needs, list(units)

        def price(unit: Unit) -> float:
            gives = sum(map(truediv, map(min, frees[unit], left), needs))
            return round(self.rank(unit)[0] / gives, 9) if gives else float("inf")

        while any(left):
            best = min(rest, key=price, default=None)
            if best is None:
                return None
            rest.remove(best)
            if not chosen or self.allows(best, chosen):
                chosen.append(best)
                left = [max(gap, 0) for gap in map(sub, left, frees[best])]
        for unit in sorted(chosen[:-1], key=self.rank, reverse=True):
            fewer = [other for other in chosen if other is not unit]
            if all(map(ge, map(sum, zip(*map(frees.__getitem__, fewer), strict=True)), needs)) and fewer:
                chosen = fewer
        return chosen


def borrowers(state: State, entitled: Unit) -> Rule:
    """The rule for an entitled job."""
    return Rule(state, lambda unit, _: gives_way(unit, entitled))


def gives_way(unit: Unit, entitled: Unit) -> bool:
    """Any borrower does, but for a teammate of higher priority, which would only take the quota in turn."""
    if unit.in_quota or unit.run is None:
        return False
    job, team = unit.job, entitled.job.team
    if (
        job.team is not team
        or unit.order.rank >= entitled.order.rank
        or (unit.extra and not job.gang.in_quota)
    ):
        return True
    fits = all(unit.load <= CARD * seat.account.total for seat in unit.seats if seat.account)
    return not (fits and job.may_own and team.spec.within_team is not WithinTeam.NEVER)
