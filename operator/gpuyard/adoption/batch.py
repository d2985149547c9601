"""A batch/v1 Job as work for the queue. The Job controller makes, replaces and judges its pods."""

from gpuyard.adoption.members import Member, footprint, gates_of, template_of
from gpuyard.adoption.source import JOB, Source, reference, specify
from gpuyard.api import names
from gpuyard.intake.lenient import Json, conditions, mapping
from gpuyard.intake.placement import read_ranges

TASK = "pods"
_PER_JOB = ("controller-uid", "job-name")


def job_source(job: Json, members: list[Member]) -> Source:
    meta, template = job["metadata"], job["spec"]["template"]
    owner = reference("batch/v1", "Job", meta)
    source = Source(JOB, owner, meta, [owner], members, size=_width(job), outcome=_outcome(job), job=job)
    source.outside = not suspended(job) and not gated(job)
    source.problem = _problem(source, job)
    replicas = min(max(source.size, 1), names.MAX_PODS)
    pod = template_of(mapping(template, "metadata"), footprint(template["spec"]))
    specify(source, [{"name": TASK, "replicas": replicas, "template": pod}])
    return source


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


def queues_by_pod(job: Json) -> bool:
    """Its pods join by themselves. Kubernetes copies their labels onto a Job that has none."""
    template = job["spec"]["template"]
    labelled = names.TEAM_LABEL in mapping(template, "metadata", "labels")
    own_gate = names.ADMISSION_GATE in gates_of(template["spec"]) and not gated(job)
    return labelled and own_gate and not suspended(job)


def gate(job: Json) -> Json:
    """The merge patch of its template that makes it `gated`."""
    gates = dict.fromkeys((*gates_of(job["spec"]["template"]["spec"]), names.ADMISSION_GATE))
    return {
        "metadata": {"annotations": {names.OF_JOB_ANNOTATION: "true"}},
        "spec": {"schedulingGates": [{"name": name} for name in gates]},
    }


def probe(job: Json) -> Json:
    """A pod for a dry run, the same for Jobs with the same template, before and after they are gated."""
    template = job["spec"]["template"]
    labels, notes = (mapping(template, "metadata", key) for key in ("labels", "annotations"))
    meta = {
        "name": "gpuyard-dry-run",
        "labels": {key: value for key, value in labels.items() if key.rpartition("/")[2] not in _PER_JOB},
        "annotations": {key: value for key, value in notes.items() if not key.startswith(f"{names.GROUP}/")},
    }
    spec = {**template["spec"], **gate(job)["spec"]}
    spec.pop("nodeName", None)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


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


def _problem(source: Source, job: Json) -> str:
    if source.outside:
        return (
            "the Job was not suspended, so it runs outside the queue: its GPUs count against the "
            "team of its namespace; set spec.suspend to true to stop it and queue it"
        )
    if job["spec"].get("parallelism") == 0:
        return "the Job's spec.parallelism is 0, so it has no pods to run"
    if source.size > names.MAX_PODS:
        return f"the Job's spec.parallelism is above {names.MAX_PODS}, the most pods that start together"
    if others := set(gates_of(job["spec"]["template"]["spec"])) - {names.ADMISSION_GATE}:
        return f"the Job's pods would hold GPUs behind the scheduling gate {min(others)}; remove that gate"
    return ""
