"""What an array of 10,000 costs the operator while it waits, against 100 single jobs.

Twenty of each are submitted, so that the memory can be told from noise. An event is a job of another team
that runs and ends.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import gangs
from benchmarks.figures import Figure, Options, show
from benchmarks.gangs import gpu_job, task, template
from benchmarks.rig import Rig, cluster
from gpuyard.kube import resources

_COPIES, _SINGLES, _EVENTS = 20, 100, 200
_QUIET = 5


class Cost(NamedTuple):
    told_in: float
    kilobytes: float
    objects: float
    milliseconds: float


def run(options: Options) -> Iterator[Figure]:
    arrays, singles = (_measure(options, as_array=way) for way in (True, False))
    baseline = f"{show(singles.told_in, 's')} for {_SINGLES} jobs"
    yield Figure("From its creation until it says why it waits", arrays.told_in, "s", baseline=baseline)
    for title, field, unit in (
        ("Memory", "kilobytes", "kB"),
        ("API objects", "objects", ""),
        ("CPU for each event", "milliseconds", "ms"),
    ):
        own, theirs = getattr(arrays, field), getattr(singles, field)
        both = f"{show(own, unit)} against {show(theirs, unit)}"
        yield Figure(f"{title}, array / {_SINGLES} jobs", own / theirs, at_most=1, baseline=both)


def _measure(options: Options, *, as_array: bool) -> Cost:
    copies, events = options.sized(_COPIES), options.sized(_EVENTS)
    with cluster(2, teams=[gangs.team("full", 1, borrowLimit=0), gangs.team(gangs.TEAM, 8)]) as rig:
        rig.submit([gpu_job("first", task(1, template("first")), team="full")])
        rig.bound("first", 1)
        _events(rig, "warm", 20)
        before, started = rig.operator_megabytes(), time.monotonic()
        _submit(rig, 0, as_array)
        told_in = time.monotonic() - started
        for copy in range(1, copies):
            _submit(rig, copy, as_array)
        rig.settle(_QUIET)
        grown = rig.operator_megabytes() - before
        objects = len(rig.sandbox.call(rig.sandbox.kube.list(resources.GPU_JOBS, metadata_only=True))) - 1
        cpu = rig.operator_cpu()
        _events(rig, "timed", events)
        each = 1000 * (rig.operator_cpu() - cpu) / events
        return Cost(told_in, 1000 * grown / copies, objects / copies, each)


def _submit(rig: Rig, copy: int, as_array: bool) -> None:
    work = task(1, template("waiting", args=f"--sweep {copy}"))
    if as_array:
        jobs = [gpu_job(f"array-{copy}", work, team="full", array={"indexes": "0-9999"})]
    else:
        jobs = [gpu_job(f"single-{copy}-{n}", work, team="full") for n in range(_SINGLES)]
    rig.submit(jobs)

    def told() -> bool:
        last = rig.sandbox.kube.get(resources.GPU_JOBS, jobs[-1]["metadata"]["name"], "default")
        return "reason" in rig.sandbox.call(last).get("status", {})

    rig.wait("it to say why it waits", told)


def _events(rig: Rig, group: str, count: int) -> None:
    brief = task(1, template(group, duration="0s"))
    for number in range(count):
        rig.submit([gpu_job(f"{group}-{number}", brief, ttlSecondsAfterFinished=0)])
        rig.bound(group, number + 1)
    rig.settle(_QUIET)
