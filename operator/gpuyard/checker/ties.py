"""The rules between pods, worked out pod by pod: anti-affinity, affinity and spread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuyard.checker.hardware import Hardware
from gpuyard.checker.snapshot import Seat, Snapshot, Violation, task_of
from gpuyard.engine.model import ANYWHERE, ELSEWHERE, Pod, Spread, Task, Ties
from gpuyard.engine.plan import Decision
from gpuyard.engine.record import Stage


@dataclass(frozen=True, slots=True)
class Resident:
    node: str
    ties: Ties
    name: str
    run: tuple[str, int] | None = None
    spot: tuple[str, int] | None = None


def residents(seats: Iterable[Seat], pods: Iterable[Pod] = ()) -> list[Resident]:
    found = [Resident(pod.node, pod.ties, pod.name) for pod in pods if pod.ties]
    for seat in seats:
        job, spot = seat.job, seat.spot
        if (ties := task_of(job, spot.task).ties) and ties.sociable:
            run = job.uid, seat.run.serial
            found.append(Resident(spot.node, ties, job.name, run, (spot.task, spot.replica)))
    return found


def _near(hardware: Hardware, label: str, one: str, other: str) -> bool:
    if one not in hardware.labels or other not in hardware.labels:
        return False
    if label in (ANYWHERE, ELSEWHERE):
        return label == ANYWHERE or one != other
    value = hardware.labels[one].get(label)
    return value is not None and value == hardware.labels[other].get(label)


def clash(hardware: Hardware, one: Resident, other: Resident) -> bool:
    rules = [tie for a, b in ((one, other), (other, one)) for tie in a.ties.shuns if tie.mark in b.ties.marks]
    return any(_near(hardware, tie.label, one.node, other.node) for tie in rules)


def _finds(hardware: Hardware, one: Resident, others: Sequence[Resident]) -> bool:
    return all(
        any(tie.mark in o.ties.marks and _near(hardware, tie.label, one.node, o.node) for o in others)
        for tie in one.ties.seeks
    )


def _founds(hardware: Hardware, one: Resident, others: Sequence[Resident]) -> bool:
    """Whether it is the first of a group that seeks itself."""
    return all(
        tie.mark in one.ties.marks
        and tie.label in hardware.labels[one.node]
        and not any(tie.mark in o.ties.marks and _near(hardware, tie.label, o.node, o.node) for o in others)
        for tie in one.ties.seeks
    )


def _counts(
    hardware: Hardware, task: Task, flavor: str, rule: Spread, pods: Iterable[Resident]
) -> Counter[str]:
    """By domain, with the empty ones."""
    assert task.ties is not None
    domain = {
        name: labels[rule.label]
        for name, labels in hardware.labels.items()
        if all(one.label in labels for one in task.ties.spreads)
        if not rule.by_affinity or hardware.selects(task.affinity, name)
        if not rule.by_taints or hardware.tolerates(task, flavor, name)
    }
    counts = Counter(dict.fromkeys(domain.values(), 0))
    counts.update(domain[pod.node] for pod in pods if pod.node in domain and rule.mark in pod.ties.marks)
    return counts


def _skewed(hardware: Hardware, node: str, rule: Spread, least: Counter[str], most: Counter[str]) -> bool:
    value = hardware.labels[node].get(rule.label)
    floor = min(most.values(), default=0) if len(most) >= rule.domains else 0
    return value is None or least[value] - floor > rule.skew


def welcoming(snapshot: Snapshot, task: Task, flavor: str, seats: list[Seat]) -> set[str]:
    """The nodes where one more pod of the task keeps its rules, beside those seats and all other pods."""
    hardware, nodes = snapshot.hardware, set[str]()
    assert task.ties is not None
    there = residents(seats, snapshot.foreign + snapshot.leaving)
    running = residents((seat for seat in seats if seat.run.stage is not Stage.CLAIMED), snapshot.foreign)
    for node in hardware.nodes:
        new = Resident(node, task.ties, task.name)
        if any(clash(hardware, new, other) for other in there):
            continue
        if not (_finds(hardware, new, running) or _founds(hardware, new, there)):
            continue
        for rule in task.ties.spreads:
            most = _counts(hardware, task, flavor, rule, [*there, new])
            if _skewed(hardware, node, rule, most, _counts(hardware, task, flavor, rule, running)):
                break
        else:
            nodes.add(node)
    return nodes


def tie_violations(
    before: Snapshot, after: Snapshot, decisions: Sequence[Decision], placed: list[Seat], started: list[Seat]
) -> Iterator[Violation]:
    """Who came or went in the same round may have been there at the time or not, whichever excuses it."""
    if not (new := residents(placed + started)):
        return
    hardware, starting = after.hardware, set(residents(started))
    now, earlier = (residents(one.seats, one.foreign) for one in (after, before))
    passing = (after.seat(*after.job[d.job], d.run) for d in decisions if d.job in after.job)
    stuck = (pod for pod in before.leaving if pod in before.overdue or before.lost(pod.node))
    ever = list({*now, *earlier, *residents((seat for seats in passing for seat in seats), stuck)})
    always, leaving = [one for one in now if one in earlier], residents((), after.leaving)
    flavors = {(s.job.uid, s.spot.task): s.spot.flavor for s in placed + started}
    for one in dict.fromkeys(new):
        assert one.run is not None and one.spot is not None
        where = f"{one.name} goes to {one.node}"
        for other in now + (leaving if one in starting else []):
            if other != one and clash(hardware, one, other):
                yield Violation(1, "anti-affinity", f"{where}, too near {other.name}")
        gang = [other for other in now if other.run == one.run]
        mates = [other for other in gang if other.spot and other.spot[0] == one.spot[0]]
        strangers = [other for other in always if other.run != one.run]
        first = _founds(hardware, one, strangers) and all(
            _finds(hardware, replace(one, node=mate.node), [one]) for mate in mates
        )
        if not (first or _finds(hardware, one, [other for other in ever if other not in mates])):
            yield Violation(1, "affinity", f"{where}, away from the pods that it seeks")
        task, flavor = task_of(after.job[one.run[0]][0], one.spot[0]), flavors[one.run[0], one.spot[0]]
        for rule in one.ties.spreads:
            least, most = (_counts(hardware, task, flavor, rule, pods) for pods in (strangers + mates, ever))
            if _skewed(hardware, one.node, rule, least, most):
                yield Violation(1, "spread", f"{where}, and its spread by {rule.label} is {dict(least)}")


def in_the_way(hardware: Hardware, victim: Iterable[Seat], arrivals: Iterable[Seat]) -> bool:
    """Whether a rule between pods may be why it had to go."""
    return any(
        clash(hardware, old, new) or any(r.mark in old.ties.marks for r in new.ties.spreads + new.ties.seeks)
        for new in residents(arrivals)
        for old in residents(victim)
    )
