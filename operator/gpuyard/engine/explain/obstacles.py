"""Naming the volume or the pod that keeps a task off nodes which would otherwise do."""

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import State
from gpuyard.engine.model import ANYWHERE, ELSEWHERE, Tie
from gpuyard.engine.placing import ties
from gpuyard.engine.wording import count, some


def obstacles(state: State, unit: Unit, task: str, hosts: int, in_quota: bool) -> tuple[list[str], int]:
    """What rules out some of the hosts, and those that are left."""
    rules, notes = unit.job.ties.get(task), list[str]()
    if rules is None:
        return notes, hosts

    def rule_out(what: str, off: int) -> None:
        nonlocal hosts
        if off & hosts:
            notes.append(f"{what} rules out {count((off & hosts).bit_count(), 'node')}")
            hosts &= ~off

    for volume in rules.volumes:
        rule_out(volume.name, ~state.layout.matching(volume.terms))
    found: dict[Tie, tuple[int, dict[str, None]]] = {}
    for off, other, tie in ties.clashes(state, rules):
        if off & hosts and not (in_quota and other.unit and not other.unit.in_quota):
            earlier, names = found.get(tie, (0, {}))
            found[tie], names[other.name] = (earlier | off, names), None
    for tie, (off, names) in found.items():
        shared = tie.label in (ANYWHERE, ELSEWHERE)
        who = some(sorted(names))
        rule_out(
            f"{tie.mark}, in use by {who}," if shared else f"anti-affinity by {tie.label} with {who}", off
        )
    if rules.seeks:
        what = f"its affinity by {rules.seeks[0].label} to {rules.seeks[0].mark}"
        rule_out(what, ~ties.sought(state, unit, rules))
    for spread in rules.spreads:
        skew = ties.Skew(state, unit, task, spread)
        beside = some(sorted({other.name for other in skew.members}))
        what = f"its spread by {spread.label}" + (f", beside {beside}," if beside else "")
        rule_out(what, ~skew.open(skew.own))
    return notes[:3], hosts


def among_its_own(unit: Unit, task: str) -> str:
    """The rule by which its own pods may be in each other's way."""
    rules = unit.job.ties.get(task)
    marks = {mark for one in unit.job.ties.values() for mark in one.marks}
    for tie in rules.shuns if rules else ():
        if tie.mark in marks and tie.label in (ANYWHERE, ELSEWHERE):
            return f"only one {'pod' if tie.label == ANYWHERE else 'node'} at a time can mount {tie.mark}"
        if tie.mark in marks:
            return f"its pods must keep apart by {tie.label}, and too few such places have room"
    if rules and rules.spreads:
        return f"its pods must spread by {rules.spreads[0].label}, and too few such places have room"
    if rules and rules.seeks and rules.seeks[0].mark in marks:
        return f"its pods must share one {rules.seeks[0].label}, and none has room for all"
    return ""
