"""What each kind of workload has to say and do, and the stand-in that follows from it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from gpuyard.adoption.members import Member, controller_of, digest, with_gate
from gpuyard.adoption.steps import Steps
from gpuyard.api import job as api
from gpuyard.api import names
from gpuyard.engine.model import JobSpec, Owner
from gpuyard.engine.record import Run, Spot
from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.tasks import gpu_resources

IMMUTABLE = ("adopted", "user")
FIXED = (*IMMUTABLE, *api.FIXED_ONCE_PLACED)
_SPEC: TypeAdapter[api.JobSpec] = TypeAdapter(api.CheckedJobSpec)
_ANY_TASKS = [{"name": "pods", "template": {}}]
_ANNOTATIONS = {
    "schedulingClass": f"{names.GROUP}/scheduling-class",
    "priority": f"{names.GROUP}/priority",
    "timeLimit": f"{names.GROUP}/time-limit",
    "user": f"{names.GROUP}/user",
}
_CONTAINERS = {"containers", "initContainers"}
_PER_JOB = ("controller-uid", "job-name")
_FLAVORS = f"{names.GROUP}/flavors"
_READY_TIMEOUT = f"{names.GROUP}/ready-timeout"


@dataclass
class Workload(ABC):
    """One Job, pod, gang or object of the table, as it is now."""

    kind = ""
    """As its stand-in's `spec.adopted` has it."""
    makes_pods = False
    """It is an object that does, and not mere pods."""
    counts_failures = False
    piecemeal = False
    """Its pods are let through as they come, since some may come only once others run."""

    subject: Json
    """The object that hears its Events: the Job, or the oldest pod."""
    meta: Json
    """That object's metadata."""
    owners: list[Json]
    members: list[Member]
    spec: Json = field(default_factory=dict)
    """Of its stand-in."""
    size: int = 1
    """How many pods it still runs at once."""
    problem: str = ""
    """Why it can't be admitted as written."""
    outside: bool = False
    """It started without waiting for the queue."""
    missing: str = ""
    """Which pods it lacks to start."""
    outcome: tuple[bool, str] | None = None
    """Once it has finished: whether it succeeded, and how."""
    followers: tuple[str, ...] = ()
    """See `JobSpec.followers`."""

    @abstractmethod
    async def stop(self, steps: Steps) -> bool:
        """Stop what the record does not want. Returns whether that is all there is to do for now."""

    @abstractmethod
    async def start(self, steps: Steps, run: Run) -> None:
        """See that the run has its pods. It is called at every change for as long as the run lasts."""

    def probes(self) -> dict[str, Json]:
        """By task, a pod for a dry run. Pods that exist need none."""
        return {}

    def task_of(self, pod: Member, spec: JobSpec | None) -> str | None:
        """Whose spots a waiting pod may take."""
        return pod.own_task if spec and any(task.name == pod.own_task for task in spec.tasks) else pod.task

    def notes(self) -> dict[str, str]:
        """Annotations for a new stand-in."""
        return {}

    def starts_over(self, notes: Json) -> bool:
        """Whether a finished stand-in with these annotations is to make way for a new one."""
        return False

    @property
    def may_run(self) -> bool:
        return not self.outcome and any(pod.live for pod in self.members)

    @property
    def family(self) -> str:
        """See `JobSpec.family`."""
        return ""

    @property
    def service(self) -> bool:
        kinds = {(controller_of(pod.meta) or {}).get("kind") for pod in self.members}
        return bool(kinds) and kinds <= {"ReplicaSet", "StatefulSet"}

    @property
    def rejectable(self) -> bool:
        """Nobody can submit a controller's pods again, so they wait at a limit that would reject them."""
        return self.makes_pods or not any(controller_of(pod.meta) for pod in self.members)

    def seated(self, steps: Steps) -> list[tuple[Owner, Member]]:
        ours = (steps.uid, steps.run.serial) if steps.run else None
        return [(p.seat, p) for p in self.members if p.seat and (p.seat.job, p.seat.serial) == ours]

    def unwanted(self, steps: Steps) -> list[Member]:
        """The pods that were let go for another run than this."""
        wanted = {pod.name for _, pod in self.seated(steps)}
        return [pod for pod in self.members if pod.seat and pod.live and pod.name not in wanted]

    def vacant(self, steps: Steps, run: Run) -> list[Spot]:
        """A pod that is terminating still has its spot."""
        taken = {(seat.task, seat.replica) for seat, pod in self.seated(steps) if not pod.finished}
        taken |= steps.record.succeeded
        return [spot for spot in run.spots if (spot.task, spot.replica) not in taken]


def within_its_task(pod: Member, name: str, spec: JobSpec | None) -> str | None:
    """Anyone can make a pod that passes for a workload's, but must not get more GPUs than were admitted."""
    task = next((task for task in spec.tasks if task.name == name), None) if spec else None
    asked = dict(pod_requests(pod.spec))
    gpus = sum(asked[one] for one in gpu_resources(list(asked.items()), [task.resource] if task else []))
    return name if task and gpus <= task.gpus else None


def dry_run_pod(template: Json) -> Json:
    """The same for equal templates, before and after they are gated."""
    labels, notes = (mapping(template, "metadata", key) for key in ("labels", "annotations"))
    meta = {
        "name": "gpuyard-dry-run",
        "labels": {key: value for key, value in labels.items() if key.rpartition("/")[2] not in _PER_JOB},
        "annotations": {key: value for key, value in notes.items() if not key.startswith(f"{names.GROUP}/")},
    }
    spec = with_gate(template, "")["spec"]
    spec.pop("nodeName", None)
    volumes = {volume.get("name") for volume in mappings(spec.get("volumes"))}

    def mounted(container: Json) -> Json:
        """Its controller may add the other volumes."""
        mounts = [one for one in mappings(container.get("volumeMounts")) if one.get("name") in volumes]
        return container | {"volumeMounts": mounts}

    spec |= {key: list(map(mounted, mappings(spec[key]))) for key in spec.keys() & _CONTAINERS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def stand_in_name(kind: str, name: str, identity: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", f"{kind}-{name}".lower())[: names.MAX_NAME - 7].rstrip("-")
    return f"{stem}-{digest(identity)}"


def reference(api_version: str, kind: str, of: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "name": of["name"], "uid": of["uid"]}


def specify(workload: Workload, tasks: list[Json]) -> None:
    """Fill in the stand-in's spec. A field that can't be read is left out, and becomes the problem."""
    meta, spec = workload.meta, {"adopted": workload.kind, "portability": 0, "tasks": tasks}
    written = {key: value.strip() for key, value in mapping(meta, "annotations").items()}
    stated = [
        (f"annotation {key}", written[key], {name: _typed(name, written[key])})
        for name, key in _ANNOTATIONS.items()
        if written.get(key)
    ]
    if team := mapping(meta, "labels").get(names.TEAM_LABEL):
        stated.append((f"label {names.TEAM_LABEL}", team, {"virtualCluster": team}))
    if flavors := re.findall(r"[^\s,;\[\]\"']+", written.get(_FLAVORS, "")):
        flavored = [{**task, "flavors": flavors} for task in tasks]
        stated.append((f"annotation {_FLAVORS}", written[_FLAVORS], {"tasks": flavored}))
    if timeout := written.get(_READY_TIMEOUT):
        stated.append((f"annotation {_READY_TIMEOUT}", timeout, {"waitForPodsReady": {"timeout": timeout}}))
    for where, value, fields in stated:
        if fault := _fault({**spec, "tasks": _ANY_TASKS, **fields}):
            workload.problem = workload.problem or f"the {where} is {value[:60]!r}: {fault}"
        else:
            spec |= fields
    if controller_of(meta):
        spec.setdefault("user", f"namespace:{meta['namespace']}")
    elif not workload.makes_pods and spec.get("priority") != -1:
        spec.setdefault("schedulingClass", "Guaranteed")  # nobody would make an evicted bare pod again
    workload.spec = normal(spec)


def in_its_terms(fault: str) -> str:
    """A fault of the stand-in, naming what the workload's owner wrote instead of the GpuJob's field."""
    field_, colon, rest = fault.partition(": ")
    name = field_.removeprefix("spec.")
    if name in _ANNOTATIONS:
        return f"the annotation {_ANNOTATIONS[name]}: {rest}"
    if name == "virtualCluster":
        return f"the label {names.TEAM_LABEL}: {rest}"
    if re.fullmatch(r"tasks\[\d+\]\.flavors", name):
        return f"the annotation {_FLAVORS}: {rest}"
    return re.sub(r"^spec\.tasks\[\d+\]\.template\.?", "the pod's ", field_).strip() + colon + rest


def normal(spec: Json) -> Json:
    """Without the defaults, which the API server fills in, so that equal specs compare equal."""
    try:
        return _SPEC.validate_python(spec).model_dump(by_alias=True, exclude_defaults=True)
    except ValidationError:
        return spec


def differing(stored: Json, wanted: Json) -> set[str]:
    stored = normal(stored)
    return {name for name in stored.keys() | wanted.keys() if stored.get(name) != wanted.get(name)}


def _typed(name: str, value: str) -> object:
    if name == "priority" and re.fullmatch(r"[-+]?[0-9]{1,9}", value):
        return int(value)
    return value.capitalize() if name == "schedulingClass" else value


def _fault(spec: Json) -> str:
    try:
        _SPEC.validate_python(spec)
    except ValidationError as error:
        return error.errors()[0]["msg"].removeprefix("Value error, ")
    return ""
