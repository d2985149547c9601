"""Which container of a pod has the log that a user wants, or why none has one. From the pod alone."""

from dataclasses import dataclass

from gpuyard.intake.cost import pod_requests
from gpuyard.intake.lenient import Json, mapping, mappings
from gpuyard.intake.tasks import gpu_resources
from gpuyard.kube import KubeError

_DEFAULT = "kubectl.kubernetes.io/default-container"
_NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")
"""Reasons of a container that counts as ended and has left no log."""


@dataclass(frozen=True, slots=True)
class Source:
    """One run of one container."""

    container: str
    restarts: int
    previous: bool = False
    """The kubelet knows it as the run before the current one."""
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
    main = next(filter(_has_gpus, containers), containers[0])
    return str(named or (default if default in every else main["name"]))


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
    if words := words_of(status):
        return words
    blocker = _blocker(pod)
    for container in [blocker] if blocker else pod["spec"]["containers"]:
        own = _status(pod, container["name"])
        last, state = mapping(own, "lastState", "terminated"), mapping(own, "state")
        if words := words_of(mapping(state, "terminated") or last or mapping(state, "waiting")):
            return f"{'init ' if blocker else ''}container {container['name']}: {words}"
    unmet = (one for one in mappings(status.get("conditions")) if one["status"] == "False")
    return next(filter(None, map(words_of, unmet)), "")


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
    if not previous and ("running" in state or _has_log(mapping(state, "terminated"))):
        return Source(name, restarts)
    if not _has_log(last):
        return None
    note = f"{called} {_state(state)}, and this is its last run, which {_state({'terminated': last})}"
    return Source(name, restarts, True, "" if previous else note)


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


def words_of(said: Json) -> str:
    return ": ".join(filter(None, (said.get("reason"), said.get("message"))))


def _status(pod: Json, name: str) -> Json:
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    statuses = (one for key in lists for one in mappings(mapping(pod, "status").get(key)))
    return next((one for one in statuses if one["name"] == name), {})


def _inits(pod: Json) -> list[Json]:
    return mappings(pod["spec"].get("initContainers"))


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _has_gpus(container: Json) -> bool:
    """With DRA a container has a claim instead of a number."""
    claims = mapping(container, "resources").get("claims")
    return bool(claims or gpu_resources(pod_requests({"containers": [container]}), ()))
