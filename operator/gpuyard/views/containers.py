"""Which container of a pod has the log that a user wants, or why none has one. From the pod alone."""

from dataclasses import dataclass

from gpuyard.intake.containers import because, main_containers
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.kube import KubeError

_DEFAULT = "kubectl.kubernetes.io/default-container"
_CANNOT_START = ("StartError", "ContainerCannotRun")
_NEVER_RAN = (*_CANNOT_START, "ContainerStatusUnknown")
"""Reasons of a container that counts as ended and has left no log."""


@dataclass(frozen=True, slots=True)
class Source:
    """One run of one container."""

    container: str
    restarts: int
    previous: bool = False
    """It is the run before the one that is running."""
    note: str = ""
    """What to tell the user, if this is not plainly what was asked for."""
    prelude: bool = False
    """It is an init container that keeps the wanted one from starting."""
    sidecar: bool = False


def wanted(pod: Json, named: str | None) -> str:
    containers = pod["spec"]["containers"]
    every = [
        one["name"] for one in (*containers, *_inits(pod), *mappings(pod["spec"].get("ephemeralContainers")))
    ]
    if named and named not in every:
        raise KubeError(f"{pod['metadata']['name']} has no container {named}; it has {', '.join(every)}")
    default = mapping(pod, "metadata", "annotations").get(_DEFAULT)
    mains = main_containers(pod["spec"])
    claiming = (
        one["name"] for one in containers if one["name"] in mains and mapping(one, "resources").get("claims")
    )
    return str(named or (default if default in every else next(claiming, mains[0])))


def source(pod: Json, named: str | None, *, previous: bool = False) -> Source | None:
    """None if there is no log yet. Unless a container is named, an init container in the way stands in."""
    name = wanted(pod, named)
    if found := _run_of(pod, name, previous, f"container {name}"):
        return found
    blocker = None if named else _blocker(pod)
    if blocker and (found := _run_of(pod, blocker["name"], previous, "it")):
        state = found.note or f"it {_state(mapping(_status(pod, found.container), 'state'))}"
        note = f"{name} has not started, so this is the log of init container {found.container}; {state}"
        return Source(found.container, found.restarts, found.previous, note, True, _is_sidecar(blocker))
    return None


def obstacle(pod: Json) -> str:
    """Why there is no log, in the words of the kubelet or the scheduler; empty if they have said nothing."""
    status = mapping(pod, "status")
    blocker, of_pod = _blocker(pod), because(status)
    for container in [blocker] if blocker else pod["spec"]["containers"]:
        own = _status(pod, container["name"])
        last, state = mapping(own, "lastState", "terminated"), mapping(own, "state")
        said = mapping(state, "terminated") or last or mapping(state, "waiting")
        # A pod that is ended for a container's sake, as by a deadline, would hide the cause.
        if (words := because(said)) and (not of_pod or said.get("reason") in _CANNOT_START):
            return f"{'init ' if blocker else ''}container {container['name']}: {words}"
    unmet = (one for one in mappings(status.get("conditions")) if one["status"] == "False")
    return of_pod or next(filter(None, map(because, unmet)), "")


def is_being_made(pod: Json) -> bool:
    """Whether its status gives no cause for a wait."""
    status = mapping(pod, "status")
    own = (*mappings(status.get("initContainerStatuses")), *mappings(status.get("containerStatuses")))
    explained = any(mapping(one, "state", "waiting").get("message") for one in own)
    return status.get("phase") == "Pending" and not explained


def _run_of(pod: Json, name: str, previous: bool, called: str) -> Source | None:
    status = _status(pod, name)
    state, last = mapping(status, "state"), mapping(status, "lastState", "terminated")
    restarts = status.get("restartCount", 0)
    # The kubelet keeps one ended run of a container, and gives that unless another is running.
    if (not previous and "running" in state) or (
        _has_log(mapping(state, "terminated")) and (last or not previous)
    ):
        return Source(name, restarts)
    if not _has_log(last):
        return None
    note = f"{called} {_state(state)}, and this is its last run, which {_state({'terminated': last})}"
    return Source(name, restarts, "running" in state, "" if previous else note)


def _has_log(ended: Json) -> bool:
    return bool(ended) and ended.get("reason") not in _NEVER_RAN


def _blocker(pod: Json) -> Json | None:
    """The first init container that the rest of the pod waits for."""
    if any(map(_ran, mappings(mapping(pod, "status").get("containerStatuses")))):
        return None
    inits = _inits(pod)
    # The kubelet goes in order, so those before the last that has run are through, whatever they did since.
    first = max((at for at, one in enumerate(inits) if _ran(_status(pod, one["name"]))), default=0)
    for container in inits[first:]:
        status = _status(pod, container["name"])
        succeeded = mapping(status, "state", "terminated").get("exitCode") == 0
        if not (status.get("started") if _is_sidecar(container) else succeeded):
            return container
    return None


def _ran(status: Json) -> bool:
    ends = (mapping(status, key, "terminated") for key in ("state", "lastState"))
    return "running" in mapping(status, "state") or any(map(_has_log, ends))


def _state(state: Json) -> str:
    if ended := mapping(state, "terminated"):
        reason = ended.get("reason")
        return f"exited with {ended['exitCode']}" + (f" ({reason})" if reason not in (None, "Error") else "")
    return "is running" if "running" in state else f"waits ({mapping(state, 'waiting').get('reason')})"


def _status(pod: Json, name: str) -> Json:
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    statuses = (one for key in lists for one in mappings(mapping(pod, "status").get(key)))
    return next((one for one in statuses if one["name"] == name), {})


def _inits(pod: Json) -> list[Json]:
    return mappings(pod["spec"].get("initContainers"))


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"
