"""Disruption budgets hold against all but an owner who takes its own GPUs back, and then that is said."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuyard.checker.snapshot import Snapshot, Violation
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement


def healthy_pods(snapshot: Snapshot) -> dict[tuple[str, int] | None, Counter[str]]:
    """By run, or None for other schedulers' pods, how many count for each budget."""
    found: dict[tuple[str, int] | None, Counter[str]] = {}
    leaving = {pod.name for pod in snapshot.leaving}
    for pod in snapshot.pods if snapshot.budgets else ():
        if pod.budgets and pod.ready and pod.deleted_by is None and pod.name not in leaving:
            found.setdefault((pod.owner.job, pod.owner.serial) if pod.owner else None, Counter()).update(
                pod.budgets
            )
    return found


def budget_violations(
    before: Snapshot, after: Snapshot, decisions: Sequence[Decision]
) -> Iterator[Violation]:
    healthy = healthy_pods(before)
    left = sum(healthy.values(), Counter[str]())
    owners = {d.job for d in decisions if d.run.entitlement is Entitlement.IN_QUOTA}
    for decision in decisions:
        if decision.action not in (Action.EVICT, Action.MOVE) or decision.job not in after.job:
            continue
        left -= (gone := healthy.pop((decision.job, decision.run.serial), Counter()))
        victim, taker = after.job[decision.job][0], after.job.get(decision.by, (None,))[0]
        theirs = taker is None or (taker.uid in owners and taker.team != victim.team)
        for name in (name for name in gone if left[name] < before.budgets.get(name, 0)):
            if not (theirs and decision.run.entitlement is Entitlement.BORROWED):
                yield Violation(3, "budget", f"{victim.name} is stopped against its disruption budget {name}")
            elif "disruption budget" not in decision.message:
                yield Violation(7, "budget", f"{victim.name} is not told that {name} was broken")
