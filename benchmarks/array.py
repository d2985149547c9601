"""What an array of 10,000 costs the operator while it waits, against 100 single jobs.

Twenty of each are submitted, so that the memory can be told from noise. The two clusters take turns at
their events, so that a slow spell of the machine hits both.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from benchmarks import gangs
from benchmarks.figures import Figure, Options, show
from benchmarks.gangs import gpu_job, task, template
from benchmarks.rig import Rig, cluster
from gpuyard.kube import resources

_COPIES, _SINGLES = 20, 100
_TURNS, _JOBS_A_TURN = 10, 20
_QUIET = 5
_WAITING = "full"


class Cost(NamedTuple):
    told_in: float
    kilobytes: float
    objects: float


def run(options: Options) -> Iterator[Figure]:
    with _cluster() as one, _cluster() as other:
        arrays = _fill(one, options.sized(_COPIES), as_array=True)
        singles = _fill(other, options.sized(_COPIES), as_array=False)
        edits = _by_turns(one, other, _edit, 1)
        jobs = _by_turns(one, other, _run_job, options.sized(_JOBS_A_TURN))
    baseline = f"{show(singles.told_in, 's')} for {_SINGLES} jobs"
    yield Figure("From its creation until it says why it waits", arrays.told_in, "s", baseline=baseline)
    yield _ratio("Memory", "kB", arrays.kilobytes, singles.kilobytes)
    yield _ratio("API objects", "", arrays.objects, singles.objects)
    yield _ratio("CPU when its team is edited", "ms", *map(statistics.mean, zip(*edits, strict=True)))
    # Waiting work has no part in these, so the two are equal at best, and only noise would decide.
    error = statistics.stdev(own / theirs for own, theirs in jobs) / len(jobs) ** 0.5
    own, theirs = map(statistics.mean, zip(*jobs, strict=True))
    yield _ratio("CPU when another team's job runs", "ms", own, theirs, noise=2 * error)


def _ratio(title: str, unit: str, own: float, theirs: float, noise: float = 0) -> Figure:
    both = f"{show(own, unit)} against {show(theirs, unit)}"
    both += "; the target is 1, plus two standard errors" if noise else ""
    return Figure(f"{title}, array / {_SINGLES} jobs", own / theirs, at_most=1 + noise, baseline=both)


def _cluster() -> AbstractContextManager[Rig]:
    return cluster(2, teams=[gangs.team(_WAITING, 1, borrowLimit=0), gangs.team(gangs.TEAM, 8)])


def _fill(rig: Rig, copies: int, *, as_array: bool) -> Cost:
    rig.submit([gpu_job("first", task(1, template("first")), team=_WAITING)])
    rig.bound("first", 1)
    for number in range(-_JOBS_A_TURN, 0):
        _run_job(rig, number)
    rig.settle(_QUIET)
    before, started = rig.operator_megabytes(), time.monotonic()
    _submit(rig, 0, as_array)
    told_in = time.monotonic() - started
    for copy in range(1, copies):
        _submit(rig, copy, as_array)
    rig.settle(_QUIET)
    grown = rig.operator_megabytes() - before
    objects = len(rig.sandbox.call(rig.sandbox.kube.list(resources.GPU_JOBS, metadata_only=True))) - 1
    return Cost(told_in, 1000 * grown / copies, objects / copies)


def _submit(rig: Rig, copy: int, as_array: bool) -> None:
    work = task(1, template("waiting", args=f"--sweep {copy}"))
    if as_array:
        jobs = [gpu_job(f"array-{copy}", work, team=_WAITING, array={"indexes": "0-9999"})]
    else:
        jobs = [gpu_job(f"single-{copy}-{n}", work, team=_WAITING) for n in range(_SINGLES)]
    rig.submit(jobs)

    def told() -> bool:
        last = rig.sandbox.kube.get(resources.GPU_JOBS, jobs[-1]["metadata"]["name"], "default")
        return "reason" in rig.sandbox.call(last).get("status", {})

    rig.wait("it to say why it waits", told)


def _by_turns(
    one: Rig, other: Rig, event: Callable[[Rig, int], None], each: int
) -> list[tuple[float, float]]:
    """For each turn, the milliseconds of CPU that an event took in the two operators."""
    costs = []
    for turn in range(_TURNS):
        before = one.operator_cpu(), other.operator_cpu()
        for number in range(turn * each, (turn + 1) * each):
            for rig in (one, other) if number % 2 else (other, one):
                event(rig, number)
        one.settle(1)
        other.settle(0)
        spent = one.operator_cpu() - before[0], other.operator_cpu() - before[1]
        costs.append((1000 * spent[0] / each, 1000 * spent[1] / each))
    return costs


def _run_job(rig: Rig, number: int) -> None:
    name = f"brief{number}"
    rig.submit([gpu_job(name, task(1, template(name, duration="0s")), ttlSecondsAfterFinished=0)])
    rig.bound(name, 1)


def _edit(rig: Rig, number: int) -> None:
    kube, call = rig.sandbox.kube, rig.sandbox.call
    team = call(kube.patch(resources.VIRTUAL_CLUSTERS, _WAITING, {"spec": {"weight": number + 2}}))

    def heeded() -> bool:
        status = call(kube.get(resources.VIRTUAL_CLUSTERS, _WAITING))["status"]
        return bool(status["observedGeneration"] == team["metadata"]["generation"])

    rig.wait("the edit to be heeded", heeded)
