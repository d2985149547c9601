"""An object of a kind in the table. Its controller makes, replaces and judges its pods.

Before it is resumed, each of its templates gets the gate, and a mark that leads from a pod to its task. The
whole gang has its room by then, so each pod is let through as it comes: some come only once others run.
"""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Self

from gpuyard.adoption.expressions import Scope, at, nested
from gpuyard.adoption.members import Member, footprint, gates_of, template_of, ties_of, with_gate
from gpuyard.adoption.pod_sets import Part, parts_of
from gpuyard.adoption.steps import Steps
from gpuyard.adoption.table import Row
from gpuyard.adoption.workload import Workload, dry_run_pod, reference, specify, within_its_task
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Reason, Run
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping, text
from gpuyard.workloads.refusal import refusals


def mark_of(meta: Json) -> list[str]:
    """The kind, name and UID of the object that a pod or a template is marked for, and its part; or empty."""
    mark = text(mapping(meta, "annotations").get(names.OF_JOB_ANNOTATION)).split("/")
    return mark if len(mark) == 4 else []


@dataclass(kw_only=True)
class Suspendable(Workload):
    makes_pods = piecemeal = True

    row: Row
    obj: Json
    holder: Json | None = None
    """The object that has the templates: itself, or one that its controller has made."""
    parts: dict[str, Part] = field(default_factory=dict)
    templates: dict[str, Json] = field(default_factory=dict)
    wanted: Counter[str] = field(default_factory=Counter)
    """By task, how many pods it still runs at once."""

    @classmethod
    def of(cls, rows: Mapping[str, Row], row: Row, obj: Json, made: Json | None, pods: list[Member]) -> Self:
        meta = obj["metadata"]
        owner = reference(row.api_version, row.kind, meta)
        workload = cls(owner, meta, [owner], pods, row=row, obj=obj, holder=made if row.pods_of else obj)
        workload.kind, scope = row.kind, Scope(obj)
        try:
            workload.outcome = row.outcome(obj)
            workload.problem = next((one.because for one in row.refuse if scope.read(one.when, bool)), "")
            if workload.holder and not workload.problem:
                workload._count(parts_of(rows[row.pods_of or row.kind], workload.holder))
        except Invalid as error:
            workload.problem = f"gpuyard can't read the {row.kind}: {error}"
        workload._judge()
        tasks = [
            {
                "name": name,
                "replicas": min(pods, names.MAX_PODS),
                "template": _placed(workload.templates[name]),
            }
            for name, pods in workload.wanted.items()
        ]
        specify(workload, tasks if tasks and not workload.problem else [{"name": "pods", "template": {}}])
        return workload

    def _count(self, parts: list[Part]) -> None:
        self.parts = {part.name: part for part in parts}
        succeeded = Counter(self._task(pod) for pod in self.members if pod.phase == "Succeeded")
        for part in parts:
            for name, template, pods, completions in part.tasks(self.meta["uid"]):
                if (left := min(pods, completions - succeeded[name])) > 0:
                    self.wanted[name], self.templates[name] = left, template
                    self.followers += (name,) if part.follows else ()
        self.size = self.wanted.total()

    def _judge(self) -> None:
        kind, templates = self.kind, [part.template for part in self.parts.values()]
        marked = any(mark_of(mapping(one, "metadata")) for one in templates)
        admitted = names.ADMISSION_ANNOTATION in self.meta["annotations"]
        self.outside = not (self.row.suspended(self.obj) or marked or admitted)
        gates = {gate for one in templates for gate in gates_of(one["spec"])} - {names.ADMISSION_GATE}
        if self.outside:
            self.problem = (
                f"the {kind} was not suspended, so it runs outside the queue: its GPUs count against the "
                f"team of its namespace; set {self.row.suspend} to true to stop it and queue it"
            ) + (f"; but {self.problem}" if self.problem else "")
        elif gates:
            self.problem = (
                f"its pods would hold GPUs behind the scheduling gate {min(gates)}; remove that gate"
            )
        elif self.size > names.MAX_PODS:
            self.problem = f"it has {self.size} pods, above the {names.MAX_PODS} that start together"
        elif len(self.wanted) > names.MAX_TASKS:
            self.problem = f"it has more than {names.MAX_TASKS} templates, or copies that need a domain each"
        elif self.holder is None:
            self.missing = f"its controller has not made its {self.row.pods_of} yet"
        elif not self.wanted:
            self.missing = f"the {kind} has no pods left to run"

    @property
    def may_run(self) -> bool:
        return not self.outcome

    def probes(self) -> dict[str, Json]:
        return {name: dry_run_pod(template) for name, template in self.templates.items()}

    def task_of(self, pod: Member, spec: JobSpec | None) -> str | None:
        return within_its_task(pod, self._task(pod), spec)

    def _task(self, pod: Member) -> str:
        part = self.parts.get(mark_of(pod.meta)[3])
        return part.task_of(mapping(pod.meta, "labels")) if part else ""

    async def stop(self, steps: Steps) -> bool:
        if self.outcome:  # Some controllers leave their workers running.
            await steps.delete(self.unwanted(steps))
        elif self.outside:
            steps.requeue(Reason.INVALID_SPEC, self.problem)
        elif steps.run and not self.unwanted(steps):
            return False
        elif not self.row.suspended(self.obj) or names.ADMISSION_ANNOTATION in self.meta["annotations"]:
            await steps.patch(self._change(None))
            steps.tell_stop()
        return True

    async def start(self, steps: Steps, run: Run) -> None:
        admission, suspended = f"{steps.uid}/{run.serial}", self.row.suspended(self.obj)
        if self.meta["annotations"].get(names.ADMISSION_ANNOTATION) != admission:
            await self._resume(steps, admission if suspended else None)
        elif suspended:
            message = (
                f"its {self.kind} was suspended by someone else, which sends it to the back of the queue"
            )
            steps.tell("Requeued", f"attempt {steps.record.attempt}: {message}")
            steps.requeue(Reason.SUSPENDED, message)
        elif self.parts and self._gated() != mapping(self.holder, "spec"):
            steps.requeue(Reason.POD_DELETED, f"its {self.kind}'s templates have lost their gate")
        elif self.parts:
            await self._follow(steps, run)

    async def _resume(self, steps: Steps, admission: str | None) -> None:
        """A template can be changed only while it is suspended, so with no `admission` that comes first."""
        if not (self.holder and self.wanted) or self.problem:
            steps.requeue(Reason.INVALID_SPEC, self.problem or self.missing)
            return
        with refusals(f"its {self.kind} can't be started"):
            if admission and (spec := self._gated()) != self.holder["spec"]:
                await steps.patch({"spec": spec}, of=self.holder)
            else:
                await steps.admit()
                await steps.patch(self._change(admission))

    async def _follow(self, steps: Steps, run: Run) -> None:
        done, vacant, spare = steps.record.succeeded, self.vacant(steps, run), []
        open_ = Counter(spot.task for spot in run.spots if (spot.task, spot.replica) not in done)
        for spot in reversed(vacant):
            if open_[spot.task] > self.wanted[spot.task] and open_.total() > 1:
                open_[spot.task] -= 1
                spare.append(spot)
        steps.release(spare)
        for pod in self.members:
            if pod.waiting and self.wanted[task := self._task(pod)] > open_[task]:
                if not self.parts[mark_of(pod.meta)[3]].terms.resizable:
                    steps.requeue(Reason.POD_DELETED, f"it needs more pods of {task} than it has room for")
                    return
                more = f"the added pods of {task} wait for its next admission; suspend it to have one"
                steps.tell("PodsWaiting", more, warning=True)
        await steps.fill([spot for spot in vacant if spot not in spare])

    def _change(self, admission: str | None) -> Json:
        notes = {names.ADMISSION_ANNOTATION: admission}
        return {"metadata": {"annotations": notes}} | nested(self.row.suspend, admission is None)

    def _gated(self) -> Json:
        """The holder's spec, with the gate and the mark in each template."""
        spec = deepcopy(mapping(self.holder, "spec"))
        for part in self.parts.values():
            mark = "/".join((self.kind, self.meta["name"], self.meta["uid"], part.name))
            at({"spec": spec}, part.path[:-1], {})[part.path[-1]] = with_gate(part.template, mark)
        return spec


def _placed(template: Json) -> Json:
    return template_of(template["metadata"], footprint(template["spec"]) | ties_of(template["spec"]))
