"""The annotations that tell a simulated pod, or one of its containers, what to do."""

import math
import re
from dataclasses import dataclass
from typing import Any

from gpuyard.kube import Object
from gpuyard.sandbox.nodes import PREFIX

ENDINGS = {
    "own-memory": (
        "Evicted",
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 52Mi. "
        "Container main was using 900Mi, request is 0, has larger consumption of memory. ",
    ),
    "node-memory": (
        "Evicted",
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 52Mi. ",
    ),
    "own-disk": ("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "),
    "shutdown": ("Terminated", "Pod was terminated in response to imminent node shutdown."),
    "reboot": (None, None),
}
"""The pod's reason and message, as a real kubelet gives them."""
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|$)"


def _seconds(text: str) -> float:
    if text == "never":
        return math.inf
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("must be a duration such as 500ms, 30s or 1h5m, or never")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def _flag(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError("must be true or false")
    return text == "true"


def _code(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) > 255:
        raise ValueError("must be a number from 0 to 255")
    return int(text)


def _ending(text: str) -> str:
    if text not in ENDINGS:
        raise ValueError(f"must be one of {', '.join(ENDINGS)}")
    return text


_PARSERS = {
    "ended-by": _ending,
    "mount-error": _flag,
    "image-pull-error": _flag,
    "start-delay": _seconds,
    "ready": _flag,
    "ready-after": _seconds,
    "unready-after": _seconds,
    "duration": _seconds,
    "exit-code": _code,
    "stop-delay": _seconds,
    "stop-exit-code": _code,
}


@dataclass(frozen=True, slots=True)
class Script:
    """What the pod's annotations tell it to do."""

    ended_by: str = ""
    mount_error: bool = False
    image_pull_error: bool = False
    start_delay: float = 0
    ready: bool = True
    ready_after: float = 0
    unready_after: float = math.inf
    duration: float = math.inf
    exit_code: int = 0
    stop_delay: float = 0
    stop_exit_code: int = 143


def scripted_containers(pod: Object) -> set[str]:
    """Those that have annotations of their own, such as `sandbox.gpuyard.io/main.exit-code`."""
    keys = (
        key.removeprefix(PREFIX) for key in pod["metadata"].get("annotations", {}) if key.startswith(PREFIX)
    )
    return {key.partition(".")[0] for key in keys if "." in key}


def read_script(pod: Object, container: str = "") -> Script:
    """That container's own, or else the pod's. Raises ValueError, naming the annotation."""
    values: dict[str, Any] = {}
    known = [one["name"] for key in ("initContainers", "containers") for one in pod["spec"].get(key, ())]
    for key, text in pod["metadata"].get("annotations", {}).items():
        if not key.startswith(PREFIX):
            continue
        whose, _, name = key.removeprefix(PREFIX).rpartition(".")
        if name not in _PARSERS:
            raise ValueError(f"annotation {key} is unknown; the sandbox knows {', '.join(_PARSERS)}")
        if whose and (whose not in known or name in ("ended-by", "mount-error")):
            raise ValueError(f"annotation {key} names no container of the pod, or is only for a whole pod")
        try:
            value = _PARSERS[name](text.strip().lower())
        except ValueError as error:
            raise ValueError(f"annotation {key} is {text!r} but {error}") from None
        if whose == container:
            values[name.replace("-", "_")] = value
    if "exit_code" in values or "ended_by" in values:
        values.setdefault("duration", 0)
    return Script(**values)
