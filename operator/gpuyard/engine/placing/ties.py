"""The rules that tie a pod to other pods: affinity, anti-affinity, spread, and volumes that few can mount.

They are kube-scheduler's, applied to the pod as it would be without its pin.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from math import inf

from gpuyard.engine.cluster.hosts import Host, mask_of
from gpuyard.engine.cluster.jobs import Seat, Unit
from gpuyard.engine.cluster.layout import Layout
from gpuyard.engine.cluster.neighbours import Neighbour
from gpuyard.engine.cluster.seen_pods import Role, SeenPod
from gpuyard.engine.cluster.state import State
from gpuyard.engine.matching import untolerated
from gpuyard.engine.model import ANYWHERE, ELSEWHERE, Requirement, Spread, Tie, Ties
from gpuyard.engine.placing import candidates
from gpuyard.engine.placing.request import Request


def area(layout: Layout, host: Host, label: str) -> int:
    """The hosts that a rule with that label reaches from this one."""
    return -1 if label == ANYWHERE else ~host.bit if label == ELSEWHERE else layout.alike(host, label)


def clashes(state: State, ties: Ties, role: Role = Role.FIXED) -> Iterator[tuple[int, Neighbour, Tie]]:
    """Each neighbour that it shuns or that shuns it, with the hosts that it is kept off."""
    layout, neighbours = state.layout, state.neighbours
    for tie in ties.shuns:
        for other in neighbours.bearing(tie.mark, role):
            yield area(layout, other.host, tie.label), other, tie
    for mark in ties.marks:
        for other in neighbours.shunning(mark, role):
            for tie in other.ties.shuns:
                if tie.mark == mark:
                    yield area(layout, other.host, tie.label), other, tie


def sought(state: State, unit: Unit, ties: Ties, but_own: bool = False) -> int:
    """The hosts that its affinity allows. The first pod of a group that seeks itself may go anywhere."""
    if not ties.seeks:
        return -1
    layout, mark, hosts = state.layout, ties.seeks[0].mark, -1
    others = [
        other.host
        for other in state.neighbours.bearing(mark, Role.FIXED)
        if not (but_own and other.unit is unit and other.ties is ties)
        if not other.unit or other.unit.started or other.unit.job is unit.job or mark in ties.marks
        if not (other.unit and other.unit.forfeited)
    ]
    first = mark in ties.marks and not any(tie.label in host.labels for host in others for tie in ties.seeks)
    for tie in ties.seeks:
        near = layout.selected(Requirement(tie.label, "Exists")) if first else 0
        for host in others:
            near |= 0 if near & host.bit else layout.alike(host, tie.label)
        hosts &= near
    return hosts


class Skew:
    """The pods that one spread constraint counts, by domain."""

    def __init__(self, state: State, unit: Unit, task: str, rule: Spread) -> None:
        layout, shape, ties = state.layout, unit.job.shapes[task], unit.job.ties[task]
        self._layout, self.rule, self.own = layout, rule, int(rule.mark in ties.marks)
        self.labelled = layout.matching((tuple(Requirement(one.label, "Exists") for one in ties.spreads),))
        self._eligible = self.labelled & (candidates.selected(state, shape) if rule.by_affinity else -1)
        for taints, hosts in layout.tainted.items() if rule.by_taints else ():
            flavors = (pool.flavor.tolerations for pool in layout.pools.values() if pool.mask & hosts)
            if untolerated(taints, sum(flavors, shape.task.tolerations)):
                self._eligible &= ~hosts
        self._few = len(list(islice(layout.domains(rule.label, self._eligible), rule.domains))) < rule.domains
        self._counts: dict[str, int] = {}
        self._levels = {0: self.labelled}
        """By count, the hosts of the domains that have it."""
        self.members = [
            o for o in state.neighbours.bearing(rule.mark, Role.FIXED) if o.host.bit & self._eligible
        ]
        state.journal.work += len(self.members) // 8
        for other in self.members:
            self.add(other.host)

    def add(self, host: Host) -> None:
        value, hosts = host.labels[self.rule.label], self._layout.alike(host, self.rule.label) & self.labelled
        count = self._counts[value] = self._counts.get(value, 0) + 1
        self._levels[count] = self._levels.get(count, 0) | hosts
        if left := self._levels.pop(count - 1) & ~hosts:
            self._levels[count - 1] = left

    @property
    def most(self) -> int:
        """How many a domain may have."""
        counts = (count for count, hosts in self._levels.items() if hosts & self._eligible)
        return self.rule.skew + (0 if self._few else min(counts, default=0))

    def open(self, more: int) -> int:
        """The hosts whose domains can take so many more."""
        most = self.most
        return sum(hosts for count, hosts in self._levels.items() if count + more <= most)

    def excess(self, host: Host) -> int:
        return self._counts.get(host.labels[self.rule.label], 0) + self.own - self.most


class Bounds:
    """Where a task's next pod may go, in the what-if as it is."""

    def __init__(self, state: State, request: Request, task: str) -> None:
        self._state, self._request, self._task = state, request, task
        self.ties = request.unit.job.ties[task]
        self.look()

    def look(self) -> None:
        """Call it again when others have gone or come."""
        state, unit = self._state, self._request.unit
        self._barred = self._contested = 0
        self._rivals: list[tuple[int, Unit]] = []
        for hosts, other, _ in clashes(state, self.ties):
            state.journal.work += 1
            if other.unit and self._may_go(other.unit, []):
                self._contested |= hosts
                self._rivals.append((hosts, other.unit))
            else:
                self._barred |= hosts
        self._barred |= ~sought(state, unit, self.ties)
        self._skews = [Skew(state, unit, self._task, rule) for rule in self.ties.spreads]

    def took(self, host: Host) -> None:
        ties, layout = self.ties, self._state.layout
        for tie in ties.shuns:
            self._barred |= area(layout, host, tie.label) if tie.mark in ties.marks else 0
        if ties.seeks and len(self._request.unit.seats) < 2 + len(self._request.unit.tasks):
            self._barred |= ~sought(self._state, self._request.unit, ties)
        for skew in self._skews:
            if skew.own:
                skew.add(host)

    @property
    def open(self) -> int:
        """With nobody gone."""
        hosts = ~(self._barred | self._contested)
        for skew in self._skews:
            hosts &= skew.open(skew.own)
        return hosts

    @property
    def hopeful(self) -> int:
        """With victims gone, if the request may have any."""
        if self._request.rule is None:
            return self.open
        return ~self._barred & (self._skews[0].labelled if self._skews else -1)

    def victims(self, host: Host) -> list[Unit] | None:
        """Who must go for the pod to be allowed on a hopeful host; None if they may not."""
        chosen = list({unit: None for hosts, unit in self._rivals if hosts & host.bit})
        for skew in self._skews:
            label, rule = skew.rule.label, self._request.rule
            if rule and (excess := skew.excess(host)) > 0:
                there = [
                    o.unit for o in skew.members if o.unit and o.host.labels[label] == host.labels[label]
                ]
                for unit in sorted(dict.fromkeys(there), key=rule.turn):
                    if sum(one in chosen for one in there) < excess and self._may_go(unit, chosen):
                        chosen += [] if unit in chosen else [unit]
                if sum(one in chosen for one in there) < excess:
                    return None
        return chosen if all(self._may_go(unit, chosen[:at]) for at, unit in enumerate(chosen)) else None

    def _may_go(self, unit: Unit, others: list[Unit]) -> bool:
        rule = self._request.rule
        return bool(rule and unit.job is not self._request.unit.job and rule.allows(unit, others))


def kept(state: State, unit: Unit, equals: Sequence[Unit] = ()) -> bool:
    """Whether the rules still allow a unit that has no pods yet, and its equals, to be where they sit."""
    for task, ties in unit.job.ties.items():
        own = mask_of(seat.host for seat in unit.seats if seat.task == task)
        if not own:
            continue
        allowed = candidates.with_volumes(state, unit.job, task) & sought(state, unit, ties, but_own=True)
        for rule in ties.spreads:
            allowed &= Skew(state, unit, task, rule).open(0)
        if (
            mask_of(seat.host for one in (unit, *equals) for seat in one.seats if seat.task == task)
            & ~allowed
        ):
            return False
        if any(off & own and other.unit is not unit for off, other, _ in clashes(state, ties)):
            return False
    return True


def acceptable(state: State, request: Request) -> bool:
    """Whether a unit that has just been seated keeps its rules, in whatever order its pods are bound.

    Nor may it break those of a unit that has its place, and is about to start there.
    """
    unit = request.unit
    if unit.job.sociable and not kept(state, unit):
        return False
    if request.foreseen != inf or not (unit.job.sociable or (request.rule and state.neighbours.in_use)):
        return True
    groups: dict[Hashable, list[Unit]] = {}
    for other in state.claimed:
        if other.seats and other.job.at_others_mercy:
            groups.setdefault((other.kind, other.tasks, *other.job.ties.items()), []).append(other)
    breaks = not all(kept(state, first, rest) for first, *rest in groups.values())
    request.minds_a_claim |= breaks
    return not breaks


def broken(state: State) -> set[Unit]:
    """The units that the what-if has placed anew, and whose rules it does not keep."""
    tied = (unit for unit in state.journal.before() if unit.job.sociable)
    return {unit for unit in tied if any(seat.replica < 0 for seat in unit.seats) and not kept(state, unit)}


def leaving(state: State, unit: Unit) -> Iterable[SeenPod]:
    """The pods that kube-scheduler would hold against the unit until they have gone."""
    for task, ties in unit.job.ties.items():
        hosts = mask_of(seat.host for seat in unit.seats if seat.task == task)
        yield from (
            other.pod for off, other, _ in clashes(state, ties, Role.LEAVING) if other.pod and off & hosts
        )
        if hosts and ties.seeks and ties.seeks[0].mark in ties.marks:
            yield from (o.pod for o in state.neighbours.bearing(ties.seeks[0].mark, Role.LEAVING) if o.pod)


def spares_holds(state: State, request: Request, seat: Seat) -> bool:
    """Whether in-quota work that sits there leaves every holder's pods allowed where they are to go."""
    mine, layout = seat.unit.job.ties.get(seat.task), state.layout
    for team in state.team_states.values() if mine and seat.in_quota else ():
        hold = team.hold
        if not (mine and hold and hold.unit.job.sociable and request.meets(claim := hold.claims[0])):
            continue
        for spot, _ in hold.held.spots:
            theirs, host = hold.unit.job.ties.get(spot.task), layout.named.get(spot.node)
            if theirs and host and (team is seat.unit.job.team or hold.held.has_quota or hold.held.start):
                rules = [t for t in mine.shuns if t.mark in theirs.marks]
                rules += [t for t in theirs.shuns if t.mark in mine.marks]
                if any(area(layout, host, tie.label) & seat.host.bit for tie in rules):
                    request.in_the_way += (claim,)
                    return False
    return True


def favourites(state: State, ties: Ties, within: int) -> list[int]:
    """The hosts, divided by how well they meet the preferred rules, best first."""
    layout = state.layout
    scores = [(layout.matching((term,)), weight) for weight, term in ties.preferred]
    for leaning in ties.leanings:
        domains: dict[int, int] = {}
        for other in state.neighbours.bearing(leaning.mark, Role.FIXED):
            hosts = layout.alike(other.host, leaning.label)
            domains[hosts] = domains.get(hosts, 0) + leaning.weight
        by_score: dict[int, int] = {}
        for hosts, score in domains.items():
            by_score[score] = by_score.get(score, 0) | hosts
        scores += [(hosts, score) for score, hosts in by_score.items()]
    ranked = {0: within}
    for hosts, score in scores:
        ranked, before = {}, ranked
        for total, group in before.items():
            for part, new in ((group & hosts, total + score), (group & ~hosts, total)):
                if part:
                    ranked[new] = ranked.get(new, 0) | part
    return [ranked[score] for score in sorted(ranked, reverse=True)]
