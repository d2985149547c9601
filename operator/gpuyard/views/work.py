"""Jobs resolved against their teams: the queue's order, and who holds which GPUs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from gpuyard.api import names
from gpuyard.engine.model import JobSpec, Settings, Task, in_gpus
from gpuyard.engine.record import Record, Run, Spot, Stage
from gpuyard.engine.wording import moment
from gpuyard.intake.arrays import is_array
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping, time
from gpuyard.intake.rows import team_of
from gpuyard.intake.shares import in_force
from gpuyard.intake.status import read_record
from gpuyard.preview.live import Live
from gpuyard.views.usage import Counters


def catalog_of(live: Live) -> Catalog:
    catalog = Catalog(Settings())
    for namespace in live["Namespace"]:
        catalog.set_namespace(namespace)
    for kind, put in ((names.FLAVOR_KIND, catalog.set_flavor), (names.TEAM_KIND, catalog.set_team)):
        for obj in live[kind]:
            with suppress(Invalid):
                put(in_force(kind, obj))
    return catalog


def waits(job: Json) -> bool:
    """Whether it stands in its team's queue."""
    status = mapping(job, "status")
    unqueued = ("InvalidSpec", "NeverFits", "WaitingForPods", "WaitingForVolume", "WaitingForJob")
    aside = is_array(job) or status.get("reason") in unqueued or status.get("placement")
    aside = aside or (
        status.get("reason") == "BudgetSpent" and "only borrows" not in status.get("message", "")
    )
    return status.get("phase") == "Pending" and not aside and not mapping(status, "requeue").get("at")


def queue_order(job: Json, catalog: Catalog, counters: Counters) -> tuple[int, float, float, int]:
    notes, stated = mapping(job, "status", "scheduler"), job["spec"].get("priority")
    priority = (catalog.person(job).priority or 0) if stated is None else stated
    use = -inf if notes.get("overdue") else counters.weight(team_of(job), job["spec"].get("user", ""))
    return -priority, use, time(notes.get("queuedAt")) or 0, notes.get("sequence", 0)


@dataclass(frozen=True)
class Work:
    """A job that has not finished."""

    spec: JobSpec
    record: Record
    team: str

    def seats(self) -> Iterator[tuple[Run, Spot, Task]]:
        """Its pods that hold room now."""
        tasks = {task.name: task for task in self.spec.tasks}
        for run in self.record.runs:
            for spot in run.spots if run.stage is not Stage.CLAIMED else ():
                if spot.task in tasks and (spot.task, spot.replica) not in self.record.succeeded:
                    yield run, spot, tasks[spot.task]

    def use(self) -> Counter[str]:
        """`gpus` and `borrowed` as loads, and `cpu` and `memory` as personal limits count them."""
        total: Counter[str] = Counter()
        for run, spot, task in self.seats():
            load = spot.part or task.load
            total.update(dict(task.limits), gpus=load, borrowed=load * (run.entitlement == "Borrowed"))
        return total

    def row(self) -> Json:
        return {
            "job": self.spec.name,
            "team": self.team,
            "user": self.spec.user,
            "priority": self.spec.priority,
            "gpus": in_gpus(
                self.use()["gpus"] or sum(task.load * task.min_replicas for task in self.spec.tasks)
            ),
            "phase": self.record.phase.value,
            "entitlement": self.record.entitlement,
            "nodes": list(dict.fromkeys(spot.node for _, spot, _ in self.seats())),
            "idle_since": moment(self.record.idle.since) if self.record.idle else None,
            "reason": self.record.reason,
            "message": self.record.message,
        }


def unfinished(live: Live, catalog: Catalog, counters: Counters) -> list[Work]:
    """By team, and then in the order of its queue."""
    found = []
    for job in live[names.JOB_KIND]:
        record = read_record(job) or Record()
        if not (record.phase.finished or is_array(job)):
            work = Work(catalog.read_job(job), record, team_of(job))
            use = queue_order(job, catalog, counters)[1]
            found.append(
                ((work.team, -work.spec.priority, 0 if record.entitlement else use, record.queued), work)
            )
    return [work for _, work in sorted(found, key=lambda pair: pair[0])]
