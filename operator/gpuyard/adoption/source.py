"""What a workload asks for, whatever its kind, and the stand-in that follows from it."""

import re
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from gpuyard.adoption.members import Member, controller_of, digest
from gpuyard.api import job as api
from gpuyard.api import names
from gpuyard.intake.lenient import Json, mapping

JOB, POD, GANG = "Job", "Pod", "Gang"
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
_FLAVORS = f"{names.GROUP}/flavors"
_READY_TIMEOUT = f"{names.GROUP}/ready-timeout"


@dataclass(slots=True)
class Source:
    kind: str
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
    job: Json | None = None

    @property
    def family(self) -> str:
        """The same for the single pods that one controller makes from one template; else empty."""
        owner = controller_of(self.meta) if self.kind == POD else None
        return (
            f"{owner['uid']}/{mapping(self.meta, 'labels').get('controller-revision-hash', '')}"
            if owner
            else ""
        )

    @property
    def rejectable(self) -> bool:
        """Nobody can submit a controller's pods again, so they wait at a limit that would reject them."""
        return self.kind == JOB or not any(controller_of(pod.meta) for pod in self.members)


def stand_in_name(kind: str, name: str, identity: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", f"{kind}-{name}".lower())[: names.MAX_NAME - 7].rstrip("-")
    return f"{stem}-{digest(identity)}"


def reference(api_version: str, kind: str, of: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "name": of["name"], "uid": of["uid"]}


def specify(source: Source, tasks: list[Json]) -> None:
    """Fill in the stand-in's spec. A field that can't be read is left out, and becomes the problem."""
    meta, spec = source.meta, {"adopted": source.kind, "portability": 0, "tasks": tasks}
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
            source.problem = source.problem or f"the {where} is {value[:60]!r}: {fault}"
        else:
            spec |= fields
    if controller_of(meta):
        spec.setdefault("user", f"namespace:{meta['namespace']}")
    elif source.kind != JOB and spec.get("priority") != -1:
        spec.setdefault("schedulingClass", "Guaranteed")  # nobody would make an evicted bare pod again
    source.spec = normal(spec)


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
