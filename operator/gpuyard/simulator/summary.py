"""The figures of a replay, in all and by team, and their JSON form."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from math import ceil
from statistics import fmean
from typing import Any

from pydantic.alias_generators import to_camel

from gpuyard.simulator.outcome import Ending, Fate, Outcome


@dataclass(frozen=True)
class Figures:
    """Of a group of jobs. Waits are of those that ended, and 0 if none did."""

    jobs: int
    never_run: int
    timed_out: int
    mean_wait_seconds: float
    median_wait_seconds: float
    p95_wait_seconds: float
    max_wait_seconds: float
    gpu_hours: float
    lost_gpu_hours: float
    evictions: int
    moves: int


def figures(fates: Sequence[Fate]) -> Figures:
    ordered = waits(fates) or [0.0]
    stints = [stint for fate in fates for stint in fate.stints]
    return Figures(
        jobs=len(fates),
        never_run=sum(fate.ending is Ending.NEVER_RUNS for fate in fates),
        timed_out=sum(fate.ending is Ending.TIME_LIMIT for fate in fates),
        mean_wait_seconds=fmean(ordered),
        median_wait_seconds=ordered[ceil(0.5 * len(ordered)) - 1],
        p95_wait_seconds=ordered[ceil(0.95 * len(ordered)) - 1],
        max_wait_seconds=ordered[-1],
        gpu_hours=sum(stint.gpus * (stint.end - stint.start) for stint in stints) / 3600,
        lost_gpu_hours=sum(stint.gpus * stint.lost for stint in stints) / 3600,
        evictions=sum(fate.evictions for fate in fates),
        moves=sum(fate.moves for fate in fates),
    )


def waits(fates: Sequence[Fate]) -> list[float]:
    return sorted(wait for fate in fates if (wait := fate.wait) is not None)


def by_team(outcome: Outcome) -> dict[str, list[Fate]]:
    groups = _grouped(outcome.fates, lambda fate: fate.job.spec.team)
    tree = outcome.cluster.tree
    return {name: groups.get(name, []) for name, _ in tree.walk() if name not in tree.children}


def by_tree(outcome: Outcome) -> Iterator[tuple[str, int, int, list[Fate]]]:
    """Each department and then its teams: name, depth, and the quota and jobs of all that is in it."""
    cluster, fates = outcome.cluster, by_team(outcome)
    shares = {team.name: cluster.share(team) for team in cluster.teams}
    for name, depth in cluster.tree.walk():
        inside = [name, *(one for one, _ in cluster.tree.walk(name))]
        yield (
            name,
            depth,
            sum(shares[one] for one in inside),
            [f for one in inside for f in fates.get(one, ())],
        )


def window(outcome: Outcome) -> float:
    """Seconds from the first submit to the last; if they are at one instant, to the last finish."""
    last_submit = max(fate.job.spec.created for fate in outcome.fates)
    return last_submit or max(fate.finished or 0 for fate in outcome.fates)


def utilization(outcome: Outcome, useful: bool = False) -> float:
    """The part of the GPUs' time in the window that pods held; if `useful`, less the work that was lost."""
    end = window(outcome)
    held = sum(
        stint.gpus * max(0, min(stint.end - (stint.lost if useful else 0), end) - stint.start)
        for fate in outcome.fates
        for stint in fate.stints
    )
    return held / (end * outcome.cluster.gpus) if end else 0.0


def expected_starts(fates: Sequence[Fate]) -> tuple[int, int]:
    """How many jobs were told an expected start, and how many of them started by then."""
    told = [(fate.started, fate.expected_start) for fate in fates if fate.expected_start is not None]
    return len(told), sum(started is not None and started <= at + 1e-3 for started, at in told)


def as_json(outcome: Outcome, with_expected_starts: bool = False) -> dict[str, Any]:
    cluster, tree = outcome.cluster, outcome.cluster.tree
    parts = {
        name: {"quotaGpus": quota} | ({"parent": tree.parent[name]} if depth else {}) | _camel(figures(fates))
        for name, depth, quota, fates in by_tree(outcome)
    }
    result = _camel(figures(outcome.fates)) | {
        "utilization": utilization(outcome),
        "usefulUtilization": utilization(outcome, useful=True),
        "violations": len(outcome.findings),
        "private": outcome.private,
        "gpus": cluster.gpus,
        "windowSeconds": window(outcome),
        "events": outcome.events,
        "eventsCheckedWhole": outcome.checked_whole,
        "teams": {name: part for name, part in parts.items() if name not in tree.children},
        "neverRunJobs": [
            {
                "line": fate.job.line,
                "name": fate.job.spec.name,
                "team": fate.job.spec.team,
                "why": fate.message,
            }
            for fate in outcome.fates
            if fate.ending is Ending.NEVER_RUNS
        ],
        "violationDetails": [{"atSeconds": one.at, **asdict(one.violation)} for one in outcome.findings],
    }
    if tree.parent:
        result["departments"] = {name: part for name, part in parts.items() if name in tree.children}
    if users := _grouped(outcome.fates, lambda fate: fate.job.spec.user):
        result["users"] = {user: _camel(figures(fates)) for user, fates in sorted(users.items())}
    if with_expected_starts:
        result["expectedStarts"] = dict(zip(("told", "kept"), expected_starts(outcome.fates), strict=True))
    return result


def _grouped(fates: Sequence[Fate], key: Callable[[Fate], str]) -> dict[str, list[Fate]]:
    groups = defaultdict(list)
    for fate in fates:
        if name := key(fate):
            groups[name].append(fate)
    return groups


def _camel(values: Figures) -> dict[str, Any]:
    return {to_camel(name): value for name, value in asdict(values).items()}
