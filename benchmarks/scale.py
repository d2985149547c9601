"""The operator with 1,000 nodes, 8,000 pods and 5,000 waiting jobs: memory, idling, the dashboard, a restart.

Ten teams have filled their quotas and may not borrow, so their queues stand still. An eleventh owns the
last eighth of the GPUs, and submits the jobs that run. Each job of the standing load has a command line
of its own, so no two share a dry run when they arrive.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from benchmarks import gangs
from benchmarks.browsing import TABS, browsing
from benchmarks.figures import Figure, Options, show
from benchmarks.gangs import gpu_job, task, template
from benchmarks.rig import OPERATOR, Rig, cluster
from gpuyard.controller.watching.watches import AUDIT_SECONDS
from gpuyard.kube import Object, resources

_TEAMS = 10
_WORKERS = 7
"""Of a running gang, each with a GPU. Its eighth pod is a launcher with none."""
_WAVES = 20
_ONE_RUNS_IN = 10
_QUIET = 5
"""Longer than the operator ever holds back a message."""


def run(options: Options) -> Iterator[Figure]:
    with loaded(options) as (rig, size):
        yield from _idle(rig, max(5, options.sized(AUDIT_SECONDS)))
        peak = rig.operator_megabytes(peak=True)
        yield from restart(rig, at_most=30)
        yield from _churn(rig, options.sized(20_000 // _WAVES))
        yield Figure(f"Peak memory: {size}", max(peak, rig.operator_megabytes(peak=True)), "MB", at_most=500)


@contextmanager
def loaded(
    options: Options, submit: Callable[[Rig, Iterable[Object]], object] = Rig.submit
) -> Iterator[tuple[Rig, str]]:
    """The cluster under its standing load, and its size in words."""
    nodes, waiting = _TEAMS * options.sized(1000 // _TEAMS), options.sized(5000)
    teams = [gangs.team(_team(n), nodes // _TEAMS * _WORKERS, borrowLimit=0) for n in range(_TEAMS)]
    with cluster(nodes, teams=[*teams, gangs.team(gangs.TEAM, nodes)]) as rig:
        submit(rig, (_running(n) for n in range(nodes)))
        rig.bound("running", nodes * (_WORKERS + 1))
        submit(rig, (_waiting(f"waiting-{n}", n, args=f"--trial {n}") for n in range(waiting)))
        _await_reasons(rig, nodes, waiting)
        yield rig, f"{nodes:,} nodes, {nodes * (_WORKERS + 1):,} pods, {waiting:,} waiting"


def _team(number: int) -> str:
    return f"full-{number % _TEAMS}"


def _running(number: int) -> Object:
    workers = task(_WORKERS, template("running", args=f"--seed {number}"))
    launcher = task(1, template("running", gpus=0), "launcher")
    return gpu_job(f"running-{number}", workers, launcher, team=_team(number))


def _waiting(name: str, number: int, args: str = "") -> Object:
    return gpu_job(
        name, task(1 + number % 3, template("waiting", 1 + number % 2, args=args)), team=_team(number)
    )


def _await_reasons(rig: Rig, running: int, waiting: int) -> None:
    def as_planned() -> bool:
        rig.settle(_QUIET)
        jobs = rig.sandbox.call(rig.sandbox.kube.list(resources.GPU_JOBS))
        statuses = [job.get("status", {}) for job in jobs]
        told = sum(status.get("phase") == "Pending" and "reason" in status for status in statuses)
        return (sum(status.get("phase") == "Running" for status in statuses), told) == (running, waiting)

    rig.wait(f"{running} jobs to run and {waiting} to say why they wait", as_planned)


def _idle(rig: Rig, seconds: int) -> Iterator[Figure]:
    """At full size it lasts from one check of the watches to the next, and so includes one."""
    position = rig.sandbox.audit_position()
    yield Figure(f"Idle for {seconds} s: CPU", idle := _percent(rig, seconds), "%", at_most=2)
    writes = rig.writes(position).items()
    count = sum(n for (user, resource), n in writes if user == OPERATOR and resource != "leases")
    yield Figure("Idle: writes other than a lease", count, at_most=0)
    yield _dashboard(rig, seconds, idle)


def _dashboard(rig: Rig, seconds: int, idle: float) -> Figure:
    """It lasts as long as the idle time, so that each has one check of the watches."""
    with browsing(rig):
        busy = _percent(rig, seconds)
    title = f"CPU for {len(TABS)} open dashboards"
    return Figure(title, busy - idle, "%", at_most=4, baseline=f"beside {show(idle, '%')} with none")


def _percent(rig: Rig, seconds: int) -> float:
    cpu = rig.operator_cpu()
    time.sleep(seconds)
    return (rig.operator_cpu() - cpu) / seconds * 100


def restart(rig: Rig, at_most: float | None = None) -> Iterator[Figure]:
    rig.kill_operator()
    started = time.monotonic()
    rig.start_operator()
    rig.run_gangs("newcomer", 1, 2, plain=False)
    yield Figure(
        "From kill -9 to a new job's pods bound", rig.bound("newcomer", 2) - started, "s", at_most=at_most
    )
    yield Figure("The operator's CPU in that time", rig.operator_cpu(), "s")
    rig.settle(_QUIET)


def _churn(rig: Rig, per_wave: int) -> Iterator[Figure]:
    before, cpu, total = rig.operator_megabytes(), rig.operator_cpu(), _WAVES * per_wave
    readings = []
    for wave in range(_WAVES):
        _wave(rig, f"wave-{wave}", per_wave)
        readings.append(rig.operator_megabytes())
    rig.settle(_QUIET)
    after, halfway = rig.operator_megabytes(), readings[_WAVES // 2 - 1]
    baseline = f"{show(before, 'MB')} before, {show(halfway, 'MB')} halfway"
    yield Figure(f"Memory after {total:,} jobs came and went", after, "MB", baseline=baseline)
    yield Figure("Against before", after / before, at_most=1.1)
    yield Figure("The operator's CPU for each", (rig.operator_cpu() - cpu) / total * 1000, "ms")


def _wave(rig: Rig, name: str, count: int) -> None:
    """Most join a queue and are cancelled. The rest run, succeed, and are deleted by their TTL.

    Jobs reach the engine in their order of arrival, so once the last have run, it has seen them all.
    """
    sandbox, kube = rig.sandbox, rig.sandbox.kube
    runs = max(1, count // _ONE_RUNS_IN)
    cancelled = [f"{name}-cancelled-{n}" for n in range(count - runs)]
    rig.submit(_waiting(job, n, args=name) for n, job in enumerate(cancelled))
    brief = task(1, template(name, duration="0s"))
    rig.submit(gpu_job(f"{name}-{n}", brief, ttlSecondsAfterFinished=0) for n in range(runs))
    rig.bound(name, runs)
    sandbox.call_all(kube.delete(resources.GPU_JOBS, job, "default") for job in cancelled)

    def collected() -> bool:
        time.sleep(0.2)  # each look makes the API server go through every pod
        return not sandbox.call(kube.list(resources.PODS, labels=f"{gangs.LABEL}={name}", metadata_only=True))

    rig.wait(f"the pods of {name} to be deleted", collected)
