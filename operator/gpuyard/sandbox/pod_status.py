"""The status that a kubelet writes for a simulated pod."""

from contextlib import suppress
from dataclasses import replace

from gpuyard.kube import Object
from gpuyard.sandbox.nodes import timestamp
from gpuyard.sandbox.pods import PodState, State

_TARGETED = ("own-memory", "node-memory", "shutdown")


def status(pod: Object, states: PodState, accepted: float) -> Object:
    """The strategic merge patch of the pod's status that reports `states`."""
    state, own, spec = states.whole, dict(states.own), pod["spec"]
    patch: Object = {"phase": state.phase, "reason": state.reason, "message": state.message}
    patch["startTime"] = timestamp(accepted)
    if state.ended and state.exit_code is None:
        return patch
    reason = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(state.phase, "ContainersNotReady")
    regular = [own.get(container["name"], states.shared) for container in spec["containers"]]
    initialized = any(one.started is not None for one in regular) or "initContainers" not in spec
    patch["conditions"] = [
        condition(pod, "Initialized", initialized, "ContainersNotInitialized"),
        condition(pod, "ContainersReady", state.ready, reason),
        condition(pod, "Ready", state.ready, reason),
    ]
    if state.ended_by in _TARGETED:
        patch["conditions"].append(
            condition(pod, "DisruptionTarget", True, "") | {"reason": "TerminationByKubelet"}
        )
    patch["containerStatuses"] = list(map(_container, spec["containers"], regular))
    if "initContainers" in spec and (initialized or own):
        done = State("Succeeded", True, None, accepted, accepted, 0)
        sidecar = State("Running", True, None, accepted)
        if state.ended:  # a kubelet kills it, and many a sidecar ignores SIGTERM
            sidecar = replace(sidecar, phase="Failed", ready=False, finished=state.finished, exit_code=137)
        patch["initContainerStatuses"] = [
            _container(one, own.get(one["name"], sidecar if one.get("restartPolicy") == "Always" else done))
            for one in spec["initContainers"]
        ]
    return patch


def condition(pod: Object, kind: str, holds: bool, why_not: str) -> Object:
    since = timestamp()
    with suppress(StopIteration, KeyError):
        old = (c for c in pod["status"]["conditions"] if (c["type"], c["status"]) == (kind, str(holds)))
        since = next(old)["lastTransitionTime"]
    return {
        "type": kind,
        "status": str(holds),
        "reason": None if holds else why_not,
        "lastTransitionTime": since,
    }


def _container(container: Object, state: State) -> Object:
    started = None if state.started is None else timestamp(state.started)
    last: Object = {}
    if state.finished is not None:
        reason = "Unknown" if state.ended_by == "reboot" else "Error" if state.exit_code else "Completed"
        times = {"startedAt": started, "finishedAt": timestamp(state.finished)}
        last = {"terminated": {"exitCode": state.exit_code, "reason": reason, **times}}
    if state.ended:
        current, last = last, {}
    elif state.waiting:
        current = {"waiting": {"reason": state.waiting, "message": state.message or ""}}
    else:
        current = {"running": {"startedAt": started}}
    return {
        "name": container["name"],
        "image": container.get("image", ""),
        "imageID": "",
        "ready": state.ready,
        "started": "running" in current,
        "restartCount": state.restarts,
        "state": current,
        "lastState": last,
    }
