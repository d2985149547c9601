"""A batch/v1 Job as work for the queue. The Job controller makes, replaces and judges its pods.

It is stopped by being suspended, which spends none of its backoffLimit. A Job that is stopped for good is
then let go with a deadline of zero, so that the Job controller fails it and whoever waits for its end can
go on.
"""

import time
from dataclasses import dataclass, field
from typing import Self

from gpuyard.adoption import retries
from gpuyard.adoption.members import (
    Member,
    controller_of,
    footprint,
    gates_of,
    template_of,
    ties_of,
    with_gate,
)
from gpuyard.adoption.steps import Steps
from gpuyard.adoption.workload import Workload, dry_run_pod, reference, specify, within_its_task
from gpuyard.api import names
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Reason, Run
from gpuyard.intake.lenient import Json, conditions, mapping
from gpuyard.intake.placement import read_ranges
from gpuyard.workloads.refusal import refusals

_TASK = "pods"
_DEADLINE = "activeDeadlineSeconds"
_OUT_OF_RETRIES = "more pods have failed than its Job's backoff limit allows"


@dataclass
class BatchJob(Workload):
    kind = "Job"
    makes_pods = counts_failures = True

    job: Json = field(kw_only=True)

    @staticmethod
    def identify(pod: Json) -> tuple[str, str] | None:
        labels, owner = mapping(pod, "labels"), controller_of(pod)
        unmarked = names.TEAM_LABEL not in labels and "batch.kubernetes.io/job-name" in labels
        of_a_job = unmarked or names.OF_JOB_ANNOTATION in mapping(pod, "annotations")
        return (owner["name"], owner["uid"]) if of_a_job and owner and owner["kind"] == "Job" else None

    @staticmethod
    def joins(obj: Json) -> bool:
        """Not if its pods join by themselves. Kubernetes copies their labels onto a Job that has none."""
        template = obj["spec"]["template"]
        labelled = names.TEAM_LABEL in mapping(template, "metadata", "labels")
        own_gate = names.ADMISSION_GATE in gates_of(template["spec"]) and not gated(obj)
        return not (labelled and own_gate) or suspended(obj)

    @classmethod
    def read(cls, obj: Json, members: list[Member]) -> Self:
        meta, template = obj["metadata"], obj["spec"]["template"]
        owner = reference("batch/v1", "Job", meta)
        workload = cls(owner, meta, [owner], members, size=_width(obj), outcome=_outcome(obj), job=obj)
        workload.outside = not suspended(obj) and not gated(obj)
        workload.problem = _problem(workload, obj)
        replicas = min(max(workload.size, 1), names.MAX_PODS)
        pod = template_of(
            mapping(template, "metadata"), footprint(template["spec"]) | ties_of(template["spec"])
        )
        specify(workload, [{"name": _TASK, "replicas": replicas, "template": pod}])
        return workload

    @property
    def may_run(self) -> bool:
        return not self.outcome and not failing(self.job)

    def probes(self) -> dict[str, Json]:
        return {_TASK: dry_run_pod(self.job["spec"]["template"])}

    def task_of(self, pod: Member, spec: JobSpec | None) -> str | None:
        return within_its_task(pod, _TASK, spec)

    async def stop(self, steps: Steps) -> bool:
        job, record = self.job, steps.record
        ended_by = record.reason if record.phase.finished else None
        for_good = ended_by in (Reason.TIME_LIMIT, Reason.USER_AT_LIMIT)
        if self.outcome:
            return True
        if self.outside:
            steps.requeue(Reason.INVALID_SPEC, self.problem)
        elif await self._count_retries(steps):
            pass
        elif for_good and (suspended(job) or job["spec"].get(_DEADLINE) == 0):
            if suspended(job):
                await self._unsuspend(steps, None, {_DEADLINE: 0})
        elif steps.run is None or self.unwanted(steps):
            if not suspended(job) and ended_by is not Reason.POD_FAILED:
                await steps.patch(_change({"suspend": True}, None))
                steps.tell_stop()
        else:
            return False
        return True

    async def start(self, steps: Steps, run: Run) -> None:
        record, admission = steps.record, f"{steps.uid}/{run.serial}"
        if mapping(self.meta, "annotations").get(names.ADMISSION_ANNOTATION) != admission:
            await steps.admit()
            await self._unsuspend(steps, admission)
        elif suspended(self.job):
            message = "its Job was suspended by someone else, which sends it to the back of the queue"
            steps.tell("Requeued", f"attempt {record.attempt}: {message}")
            steps.requeue(Reason.SUSPENDED, message)
        elif self.job["spec"].get("parallelism") == 0:
            steps.requeue(Reason.SUSPENDED, self.problem)
        else:
            vacant, open_ = self.vacant(steps, run), len(run.spots) - len(record.succeeded)
            spare = min(max(open_ - max(self.size, 1), 0), len(vacant))
            steps.release(vacant[len(vacant) - spare :])
            if self.size > len(run.spots):
                steps.tell("PodsWaiting", "a higher parallelism counts from the next admission")
            if not any(pod.waiting for pod in self.members) or steps.may_replace():
                await steps.fill(vacant[: len(vacant) - spare])

    async def _count_retries(self, steps: Steps) -> bool:
        """Returns whether that is all there is to do for now."""
        job, record = self.job, steps.record
        counted = retries.read_retries(job)
        if counted is None or not retries.in_care(job) or failing(job):
            return False
        recent = record.disrupted_at is not None and time.time() < record.disrupted_at + retries.AFTERMATH
        current = counted.disrupted() if recent and not record.phase.finished else counted
        if record.phase.finished and record.reason is Reason.POD_FAILED:
            await steps.patch(_change({"suspend": False}, None, current.exhausted().handing_back()))
        elif current.spent and steps.run:
            steps.requeue(Reason.POD_FAILED, _OUT_OF_RETRIES)
        elif current.spent and suspended(job) and not record.failure:
            steps.finish(False, _OUT_OF_RETRIES)
        elif current != counted or job["spec"].get("backoffLimit") != current.limit + retries.HEADROOM:
            await steps.patch(current.patch())
        else:
            return False
        return True

    async def _unsuspend(self, steps: Steps, admission: str | None, more: Json | None = None) -> None:
        job, spec = self.job, {"suspend": False, **(more or {})}
        counted = retries.read_retries(job) if admission else None
        care = counted.admitted().patch() if counted else None
        with refusals("its Job can't be started"):
            if gated(job):
                await steps.patch(_change(spec, admission, care))
            elif mapping(job, "status").get("startTime"):
                # The template of a Job that has run can be changed only once that is forgotten.
                await steps.patch({"status": {"startTime": None}}, "status")
            elif not mapping(job, "status").get("active"):
                await steps.patch(_change(spec | {"template": _gate(job)}, admission, care))


def _change(spec: Json, admission: str | None, more: Json | None = None) -> Json:
    notes = {names.ADMISSION_ANNOTATION: admission} | mapping(more, "metadata", "annotations")
    return {"metadata": {"annotations": notes}, "spec": spec | mapping(more, "spec")}


def suspended(job: Json) -> bool:
    return bool(job["spec"].get("suspend"))


def failing(job: Json) -> bool:
    """It will make no more pods, and fails once the last has gone."""
    return bool(conditions(mapping(job, "status")).get("FailureTarget", {}).get("status") == "True")


def gated(job: Json) -> bool:
    """Whether its pods are born with the gate, and known as the Job's."""
    template = job["spec"]["template"]
    marked = names.OF_JOB_ANNOTATION in mapping(template, "metadata", "annotations")
    return marked and names.ADMISSION_GATE in gates_of(template["spec"])


def _gate(job: Json) -> Json:
    """The merge patch of its template that makes it `gated`."""
    gates = gates_of(job["spec"]["template"]["spec"])
    return with_gate({"spec": {"schedulingGates": [{"name": name} for name in gates]}}, "true")


def _width(job: Json) -> int:
    """Its status lags behind its pods, so this errs on the high side."""
    spec, status = job["spec"], mapping(job, "status")
    parallelism, done = int(spec.get("parallelism", 1)), int(status.get("succeeded", 0))
    if "completions" not in spec:  # a work queue, which gets no new pods after the first success
        return min(parallelism, int(status.get("active", 0))) if done else parallelism
    completions, given_up = int(spec["completions"]), status.get("failedIndexes")
    done += len(read_ranges(given_up, completions)) if given_up else 0
    return max(min(parallelism, completions - done), 0)


def _outcome(job: Json) -> tuple[bool, str] | None:
    """A Job's final condition waits for its terminating pods, which on a lost node is for ever."""
    status = mapping(job, "status")
    true = {kind: one for kind, one in conditions(status).items() if one.get("status") == "True"}
    idle = not status.get("active")
    if "Complete" in true or (idle and "SuccessCriteriaMet" in true):
        return True, "its Job completed"
    if failed := true.get("Failed") or (idle and true.get("FailureTarget")):
        return False, f"its Job failed: {failed.get('message') or failed.get('reason')}"
    return None


def _problem(workload: Workload, job: Json) -> str:
    if workload.outside:
        return (
            "the Job was not suspended, so it runs outside the queue: its GPUs count against the "
            "team of its namespace; set spec.suspend to true to stop it and queue it"
        )
    if job["spec"].get("parallelism") == 0:
        return "the Job's spec.parallelism is 0, so it has no pods to run"
    if workload.size > names.MAX_PODS:
        return f"the Job's spec.parallelism is above {names.MAX_PODS}, the most pods that start together"
    if others := set(gates_of(job["spec"]["template"]["spec"])) - {names.ADMISSION_GATE}:
        return f"the Job's pods would hold GPUs behind the scheduling gate {min(others)}; remove that gate"
    return ""
