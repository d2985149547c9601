"""A Pod as the engine sees it: its cost and, if it is ours, whose it is and how it fares."""

import sys
from dataclasses import replace

from gpuyard.api import names
from gpuyard.engine.model import PORT, Disruption, Owner, Pod, PodPhase
from gpuyard.intake.containers import Containers, because
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.fractions import part_in
from gpuyard.intake.lenient import Json, conditions, mapping, mappings, number, shared, text, texts, time
from gpuyard.intake.selection import required_node_terms

_PHASES = {phase.value: phase for phase in PodPhase} | {"Unknown": PodPhase.RUNNING}
_KUBELET_REFUSALS = (
    "OutOf",
    "UnexpectedAdmissionError",
    "NodeAffinity",
    "NodeName",
    "NodePorts",
    "TaintToleration",
    "TopologyAffinityError",
    "SMTAlignmentError",
)
_NODE_ENDED_IT = ("Shutdown", "NodeShutdown", "Terminated", "NodeLost", "Preempting")
_BEFORE_A_KUBELET = {"phase", "conditions", "qosClass", "observedGeneration"}
HALTED = 1
"""The `activeDeadlineSeconds` by which gpuyard has a kubelet stop a pod and keep its logs."""
_LONGEST_PROBLEM = 500


def is_placeholder(obj: Json) -> bool:
    meta = mapping(obj, "metadata")
    return meta.get("namespace") == names.SYSTEM_NAMESPACE and names.PLACEHOLDER_LABEL in mapping(
        meta, "labels"
    )


def read_pod(obj: Json) -> Pod | None:
    """None for a pod that is not ours and holds nothing: one that is unbound or has finished."""
    metadata, spec, status = mapping(obj, "metadata"), mapping(obj, "spec"), mapping(obj, "status")
    owner = _owner(metadata) or seat_of(obj)
    node = sys.intern(text(spec.get("nodeName")))
    phase = _PHASES.get(text(status.get("phase")), PodPhase.PENDING)
    if owner is None and (not node or phase in (PodPhase.SUCCEEDED, PodPhase.FAILED)):
        return None
    name = f"{text(metadata.get('namespace'))}/{text(metadata.get('name'))}"
    requests = pod_requests(spec, status)
    deleted_by = time(metadata.get("deletionTimestamp"))
    if owner is None:
        return Pod(name, node, requests, phase=phase, deleted_by=deleted_by, placeholder=is_placeholder(obj))

    if phase is not PodPhase.SUCCEEDED:  # A kubelet calls every pod that it halts Failed, whatever its exit.
        deleted_by = min(filter(None, (deleted_by, kept_until(obj))), default=None)
    resource, _, uuids = text(mapping(metadata, "annotations").get(names.ASSIGNED_ANNOTATION)).partition("=")
    devices = tuple(uuids.split(",")) if uuids else ()
    if devices:
        requests = shared(tuple(sorted((dict(requests) | {resource: len(devices)}).items())))
    pod = Pod(
        name, node or _pin(spec), requests, owner, phase, bool(node), deleted_by=deleted_by, devices=devices
    )
    if len(devices) == 1 and (fraction := metadata["annotations"].get(names.FRACTION_ANNOTATION)):
        pod = replace(pod, part=part_in(fraction))
    scheduled = conditions(status).get("PodScheduled", {})
    if not node and scheduled.get("reason") == "Unschedulable":
        since = time(scheduled.get("lastTransitionTime"), metadata.get("creationTimestamp")) or 0
        return replace(pod, refused_since=since, problem=one_line(because(scheduled)))
    if phase is PodPhase.FAILED and _kubelet_refused(status):
        since = time(status.get("startTime"), metadata.get("creationTimestamp")) or 0
        return replace(pod, refused_since=since, problem=one_line(because(status)))
    return _with_its_life(pod, obj) if status.keys() - _BEFORE_A_KUBELET or _targeted(status) else pod


def kept_until(obj: Json) -> float | None:
    """For a pod that gpuyard halted in place of deleting it, the end of its grace period."""
    halted = mapping(obj, "spec").get("activeDeadlineSeconds") == HALTED
    return time(mapping(obj, "metadata", "annotations").get(names.GONE_BY_ANNOTATION)) if halted else None


def _targeted(status: Json) -> bool:
    return status.get("phase", "Pending") != "Pending" or "DisruptionTarget" in conditions(status)


def _with_its_life(pod: Pod, obj: Json) -> Pod:
    status, containers = mapping(obj, "status"), Containers(obj)
    live = pod.phase in (PodPhase.PENDING, PodPhase.RUNNING)
    ready = pod.phase is PodPhase.RUNNING and containers.ready
    condition = conditions(status).get("Ready", {})
    turned = time(condition.get("lastTransitionTime")) if condition.get("status") == "True" else None
    probe_time, probing_until = containers.probing() if live and not ready else (0, 0)
    started_at, crashes = containers.started_at, containers.crashes
    return replace(
        pod,
        ready=ready,
        ready_since=max(turned or 0, started_at or 0) if ready else 0,
        started_at=started_at,
        outcome=containers.outcome if live else None,
        ended_at=containers.ended_at,
        crashes=crashes,
        pulling=pod.phase is PodPhase.PENDING and containers.pulling,
        probe_time=probe_time,
        probing_until=probing_until,
        disruption=_disruption(status, containers, own=seat_of(obj) is None),
        problem="" if ready and not crashes else problem_of(obj, containers),
    )


def holds_devices(pod: Pod) -> bool:
    return any(amount and "/" in name and not name.startswith(PORT) for name, amount in pod.requests)


def _owner(metadata: Json) -> Owner | None:
    labels = mapping(metadata, "labels")
    task = text(labels.get(names.TASK_LABEL))
    serial, replica = number(labels.get(names.RUN_LABEL)), number(labels.get(names.REPLICA_LABEL))
    if not task or serial is None or replica is None:
        return None
    for reference in mappings(metadata.get("ownerReferences")):
        ours = reference.get("kind") == names.JOB_KIND and reference.get("controller")
        if ours and text(reference.get("apiVersion")).startswith(f"{names.GROUP}/"):
            return Owner(sys.intern(text(reference.get("uid"))), serial, sys.intern(task), replica)
    return None


def seat_text(seat: Owner) -> str:
    return f"{seat.job}/{seat.serial}/{seat.task}/{seat.replica}"


def seat_of(pod: Json) -> Owner | None:
    """The spot of an adopted pod. On one that is still gated, the annotation was copied from another."""
    written = mapping(pod, "metadata", "annotations").get(names.SEAT_ANNOTATION)
    if not written or mapping(pod, "spec").get("schedulingGates") or text(written).count("/") != 3:
        return None
    job, run, task, index = written.split("/")
    serial, replica = number(run), number(index)
    if serial is None or replica is None:
        return None
    return Owner(sys.intern(job), serial, sys.intern(task), replica)


def _pin(spec: Json) -> str:
    """The pin is added last to every term, after any field match of the template's own."""
    for term in required_node_terms(spec):
        for match in reversed(mappings(term.get("matchFields"))):
            values = texts(match.get("values"))
            if match.get("key") == "metadata.name" and match.get("operator") == "In" and len(values) == 1:
                return sys.intern(values[0])
    return ""


def _kubelet_refused(status: Json) -> bool:
    reason, message = text(status.get("reason")), text(status.get("message"))
    return reason.startswith(_KUBELET_REFUSALS) or message.startswith("Pod was rejected")


def _disruption(status: Json, containers: Containers, own: bool) -> Disruption | None:
    reason, message = status.get("reason"), text(status.get("message"))
    # A kubelet also evicts a pod that outgrows its own storage limit, which is the pod's failure.
    if reason == "Evicted" and message.startswith("The node"):
        return Disruption.OWN_USE if "has larger consumption of" in message else Disruption.PRESSURE
    if conditions(status).get("DisruptionTarget", {}).get("status") == "True" or reason in _NODE_ENDED_IT:
        return Disruption.OUTSIDE
    lost = containers.vanished or (own and containers.came_back)
    return Disruption.OUTSIDE if lost and not reason else None


def problem_of(obj: Json, containers: Containers) -> str:
    status = mapping(obj, "status")
    halted = mapping(obj, "spec").get("activeDeadlineSeconds") == HALTED and containers.culprit
    if status.get("reason") and not (halted and status["reason"] == "DeadlineExceeded"):
        return one_line(because(status))
    unready = conditions(status).get("Ready", {}) if status.get("phase") == "Running" else {}
    return one_line(containers.problem() or text(unready.get("message")))


def one_line(problem: str) -> str:
    return " ".join(problem.split())[:_LONGEST_PROBLEM]
