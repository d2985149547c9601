"""Jobs and CronJobs, from Kueue's queues into gpuyard's, and WorkloadPriorityClasses as priorities."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from gpuyard.api.names import ADMISSION_GATE, GROUP, MAX_PODS, MAX_PRIORITY
from gpuyard.importers.kueue.teams import TEAM_LABEL, LocalQueues
from gpuyard.importers.source import Field
from gpuyard.importers.translation import BOOKKEEPING, LAST_APPLIED, filled
from gpuyard.intake import templates

KUEUE = "kueue.x-k8s.io/"
QUEUE_LABEL = f"{KUEUE}queue-name"
_PRIORITY, _TIME_LIMIT = f"{GROUP}/priority", f"{GROUP}/time-limit"
_ENDS = ("Complete", "Completed", "Succeeded", "Failed")
_GENERATED = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
)


def priorities_of(classes: Mapping[str, Field]) -> dict[str, int]:
    """The values themselves if they are all in range, and otherwise their ranks, spread over the range."""
    values = {name: each["value"].integer(least=None) for name, each in classes.items()}
    ranked = sorted({0, *(value for value in values.values() if value > 0)})
    priorities = {}
    for name, value in values.items():
        priority = max(value, 0)
        if ranked[-1] > MAX_PRIORITY:
            priority = ranked.index(priority) * MAX_PRIORITY // (len(ranked) - 1)
        if priority != value:
            classes[name]["value"].approximate(
                f"is {priority}, since priorities run from 0 to {MAX_PRIORITY}"
            )
        classes[name]["metadata"]["name"].to_do(f"annotate this class's jobs {_PRIORITY}={priority}")
        if name == "default":
            classes[name].approximate("a job that names no class has the priority 0, and not this one")
        priorities[name] = priority
    return priorities


def job_for(job: Field, local_queues: LocalQueues, priorities: Mapping[str, int]) -> dict[str, Any] | None:
    team = team_for(job, job, local_queues)
    return {"apiVersion": "batch/v1", "kind": "Job", **_queued(job, team, priorities)} if team else None


def cron_job_for(
    cron: Field, local_queues: LocalQueues, priorities: Mapping[str, int]
) -> dict[str, Any] | None:
    template = cron["spec"]["jobTemplate"]
    if (team := team_for(cron, template, local_queues)) is None:
        return None
    spec = {key: field.take() for key, field in cron["spec"].entries().items() if key != "jobTemplate"}
    spec["jobTemplate"] = _queued(template, team, priorities)
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": metadata_of(cron["metadata"]),
        "spec": spec,
    }


def _queued(job: Field, team: str, priorities: Mapping[str, int]) -> dict[str, Any]:
    _note_obstacles(job["spec"])
    annotations = annotations_of(job, priorities)
    generated = not job["spec"]["manualSelector"].flag() and bool(job["spec"]["selector"])
    metadata = joined(metadata_of(job["metadata"], generated), team, annotations)
    return {"metadata": metadata, "spec": _spec(job["spec"], generated)}


def joined(metadata: dict[str, Any], team: str, annotations: dict[str, str]) -> dict[str, Any]:
    labels = metadata.get("labels", {}) | {TEAM_LABEL: team}
    return metadata | filled(labels=labels, annotations=metadata.get("annotations", {}) | annotations)


def team_for(root: Field, labelled: Field, local_queues: LocalQueues) -> str | None:
    """None if the object is not converted, which is then reported."""
    meta, team = root["metadata"], _team(root, labelled, local_queues)
    if why := _why_not(root, team):
        root.drop(why)
        return None
    if not meta["name"]:
        meta["generateName"].to_do("kubectl apply needs a name, so use kubectl create")
    if meta["uid"] and root is labelled:
        root.to_do(
            f"this {root['kind'].raw} is in a cluster already; delete it there before you apply this one"
        )
    return team


def _team(root: Field, labelled: Field, local_queues: LocalQueues) -> str | None:
    namespace = root["metadata"]["namespace"].text("default")
    label = labelled["metadata"]["labels"][QUEUE_LABEL]
    if queue := local_queues.get((namespace, label.text("default"))):
        return queue.team
    if label.raw:
        label.to_do(
            f"the LocalQueue {namespace}/{label.raw} is not in the input; check that it is the team's name"
        )
    return label.text("") or None


def _why_not(job: Field, team: str | None) -> str | None:
    conditions = job["status"]["conditions"].items()
    if team is None:
        return f"it has no label {QUEUE_LABEL}"
    ended = job["status"]["jobDeploymentStatus"].raw in _ENDS
    if ended or any(c["type"].raw in _ENDS and c["status"].raw == "True" for c in conditions):
        return "it has finished, and would run again"
    if job["metadata"]["ownerReferences"].raw:
        return "another object made it; change that object's template instead"
    return None


def _note_obstacles(spec: Field) -> None:
    """What Kueue takes and the operator refuses."""
    pod = spec["template"]["spec"]
    until = "the Job can't run until you change this"
    if pod["resourceClaims"].raw:
        pod["resourceClaims"].to_do("the Job can't run if one of these asks for GPUs; use a resource limit")
    for fault in templates.faults({"spec": pod.raw}):
        path, _, problem = fault.partition(": ")
        key = path.removeprefix("spec.")
        if key in pod.entries() and key != "schedulingGates":
            pod[key].to_do(f"{until}: {problem}")
        elif key not in ("schedulingGates", "containers"):
            pod.to_do(f"{until}: {key}: {problem}")
    for gate in pod["schedulingGates"].items():
        if not gate["name"].text().startswith(KUEUE) and gate["name"].raw != ADMISSION_GATE:
            gate.to_do(f"{until}: its pods would hold GPUs behind this gate; remove it")
    width = [spec[key].integer() for key in ("parallelism", "completions") if spec[key]]
    if spec["parallelism"] and min(width) > MAX_PODS:
        spec["parallelism"].to_do(f"{until}: at most {MAX_PODS} pods start together")


def annotations_of(job: Field, priorities: Mapping[str, int]) -> dict[str, str]:
    labels, found = job["metadata"]["labels"], {}
    priority, limit = labels[f"{KUEUE}priority-class"], labels[f"{KUEUE}max-exec-time-seconds"]
    if priority.text("") in priorities:
        found[_PRIORITY] = str(priorities[priority.raw])
    elif priority:
        priority.drop(f"the WorkloadPriorityClass {priority.raw} is not in the input")
    elif pod_class := job["spec"]["template"]["spec"]["priorityClassName"]:
        pod_class.approximate(f"stays on the pods but does not order the queue; set {_PRIORITY}")
    if limit:
        if not (limit.text().isdecimal() and limit.raw.strip("0")):
            limit.fail("must be a number of seconds above 0")
        found[_TIME_LIMIT] = f"{limit.raw}s"
        limit.approximate("the time limit counts each attempt on its own")
    return found


def metadata_of(meta: Field, generated: bool = False) -> dict[str, Any]:
    """All but what Kueue and the API server have put there."""
    kept = {}
    for key, field in meta.entries().items():
        if key in ("labels", "annotations"):
            kept[key] = _without_kueue(field, generated)
        elif key not in (*BOOKKEEPING, "finalizers", "deletionTimestamp", "deletionGracePeriodSeconds"):
            kept[key] = field.take()
    return filled(**kept)


def _without_kueue(field: Field, generated: bool) -> dict[str, str]:
    """Kueue's keys are left unread here, so those that were not translated get reported."""
    kept = {}
    for key, value in field.entries().items():
        if generated and key in _GENERATED:
            value.take()
        elif KUEUE not in key and key != LAST_APPLIED:
            kept[key] = value.text("")
    return kept


def _spec(spec: Field, generated: bool) -> dict[str, Any]:
    template = spec["template"]
    if not template["spec"]["containers"].items():
        template["spec"]["containers"].fail("is required")
    pod = deepcopy(template["spec"].take())
    gates = template["spec"]["schedulingGates"].items()
    for gate in gates:
        if gate["name"].text().startswith(KUEUE):
            gate.drop("only Kueue would remove this gate")
            pod["schedulingGates"].remove(gate.raw)
    if spec["suspend"].raw is False and spec.source.root["status"].raw and pod.get("nodeSelector"):
        template["spec"]["nodeSelector"].to_do("remove the labels that Kueue added when it admitted the Job")
    kept = {key: field.take() for key, field in spec.entries().items() if key != "template"}
    if generated:
        spec["selector"].drop("the API server makes a new one, and the labels that go with it")
        del kept["selector"]
    if str(kept.get("managedBy")).startswith(KUEUE):
        spec["managedBy"].drop("the Job runs in this cluster")
        del kept["managedBy"]
    return kept | {
        "suspend": True,
        "template": filled(metadata=metadata_of(template["metadata"], generated), spec=pod),
    }
