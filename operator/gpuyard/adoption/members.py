"""A pod that has joined the queue, and the part of a pod's spec that decides where it can run."""

import hashlib
import json
from dataclasses import dataclass, field, replace

from gpuyard.api import names
from gpuyard.engine.model import Owner, PodPhase
from gpuyard.intake.containers import Containers
from gpuyard.intake.lenient import Json, mapping, mappings, number, text
from gpuyard.intake.pods import HALTED, problem_of, seat_of

_OF_POD = (
    "affinity",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "overhead",
    "resourceClaims",
    "resources",
    "schedulerName",
    "terminationGracePeriodSeconds",
    "tolerations",
)
_OF_CONTAINER = ("name", "ports", "resources", "restartPolicy")
_INDEXES = ("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index")


@dataclass(frozen=True, slots=True)
class Member:
    meta: Json
    spec: Json
    """See `footprint`."""
    task: str
    """Equal for pods that can take each other's place."""
    gates: tuple[str, ...]
    seat: Owner | None
    phase: str
    outcome: PodPhase | None = None
    ended_at: float = 0
    """These two tell of its main containers, if they have ended while others run on."""
    problem: str = ""
    """Why it failed."""
    halted: bool = False
    ties: Json = field(default_factory=dict)
    """See `ties_of`."""

    @property
    def name(self) -> str:
        return str(self.meta["name"])

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.finished and "deletionTimestamp" not in self.meta

    @property
    def waiting(self) -> bool:
        """Nothing but gpuyard keeps it from running."""
        return self.live and self.gates == (names.ADMISSION_GATE,)

    @property
    def own_task(self) -> str:
        """Its task's name, where pods of one size mount different claims."""
        return f"{self.task}-{digest(json.dumps(self.ties.get('volumes'), sort_keys=True))}"

    @property
    def order(self) -> tuple[int, str, str]:
        """Neighbouring ranks get neighbouring spots."""
        labels = mapping(self.meta, "labels")
        index = next((number(labels[key]) or 0 for key in _INDEXES if key in labels), 0)
        return index, self.meta["creationTimestamp"], self.name


def read_member(pod: Json, *also: str) -> Member:
    """`also` are others' annotations to keep."""
    whole, phase = pod["spec"], text(mapping(pod, "status").get("phase"))
    meta = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    meta["annotations"] = own_annotations(meta, *also, *names.PROTECTION)
    spec = footprint(whole)
    task = "pods-" + digest(json.dumps(spec, sort_keys=True))
    member = Member(meta, spec, task, gates_of(whole), seat_of(pod), phase, ties=ties_of(whole))
    if member.seat is None or phase == "Succeeded":
        return member
    containers = Containers(pod)
    if phase == "Failed":
        return replace(member, problem=problem_of(pod, containers))
    halted = whole.get("activeDeadlineSeconds") == HALTED
    return replace(member, outcome=containers.outcome, ended_at=containers.ended_at, halted=halted)


def footprint(spec: Json) -> Json:
    """What it costs and where it may go; no command, variable or volume."""
    kept = {key: spec[key] for key in _OF_POD if key in spec}
    for key in ("containers", "initContainers"):
        if containers := mappings(spec.get(key)):
            kept[key] = [{k: one[k] for k in _OF_CONTAINER if one.get(k)} for one in containers]
    return kept


def ties_of(spec: Json) -> Json:
    """What else decides when and where it starts. Pods that differ only in this can share a task."""
    claims = [v for v in mappings(spec.get("volumes")) if v.keys() & {"persistentVolumeClaim", "ephemeral"}]
    kept = {key: spec.get(key) for key in ("priorityClassName", "topologySpreadConstraints")}
    return {key: value for key, value in (kept | {"volumes": claims}).items() if value}


def template_of(meta: Json, spec: Json) -> Json:
    labels = mapping(meta, "labels")
    return {"metadata": {"labels": labels}, "spec": spec} if labels else {"spec": spec}


def gates_of(spec: Json) -> tuple[str, ...]:
    return tuple(gate["name"] for gate in spec.get("schedulingGates") or ())


def gated_spec(spec: Json) -> Json:
    gates = dict.fromkeys((*gates_of(spec), names.ADMISSION_GATE))
    return spec | {"schedulingGates": [{"name": name} for name in gates]}


def with_gate(template: Json, mark: str) -> Json:
    """A template whose pods are born gated, and don't queue by themselves."""
    meta = mapping(template, "metadata")
    return template | {
        "metadata": meta | {"annotations": mapping(meta, "annotations") | {names.OF_JOB_ANNOTATION: mark}},
        "spec": gated_spec(template["spec"]),
    }


def own_annotations(meta: Json, *also: str) -> dict[str, str]:
    notes = mapping(meta, "annotations").items()
    return {key: value for key, value in notes if key.startswith(f"{names.GROUP}/") or key in also}


def controller_of(meta: Json) -> Json | None:
    return next((owner for owner in meta.get("ownerReferences") or () if owner.get("controller")), None)


def digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:6]
