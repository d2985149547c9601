"""What a pod's Events say keeps it from being Ready."""

from dataclasses import dataclass, replace

from gpuyard.engine.model import Pod
from gpuyard.intake.containers import because
from gpuyard.intake.lenient import Json, mapping, text, time
from gpuyard.intake.pods import one_line

_PROGRESS = ("Pulling", "Pulled", "Created", "Started")
_OF_NO_HELP = ("FailedScheduling", "BackOff", "DNSConfigForming", "MissingClusterDNS", "NodeNotReady")


@dataclass(frozen=True, slots=True)
class Cause:
    text: str
    pulling: bool

    def explaining(self, pod: Pod) -> Pod:
        """A container's own error says more than an Event."""
        vague = pod.pulling or pod.problem.startswith("containers with unready status")
        if pod.ready or not (vague or not pod.problem):
            return pod
        return replace(pod, problem=self.text, pulling=pod.pulling and self.pulling)


def read_cause(events: list[Json]) -> Cause | None:
    """The newest warning or pull, unless the pod has got further since."""
    telling = [
        event
        for event in events
        if event.get("reason") in _PROGRESS
        or (event.get("type") == "Warning" and event.get("reason") not in _OF_NO_HELP)
    ]
    newest = max(telling, key=_order, default=None)
    if newest is None or newest.get("reason") in _PROGRESS[1:]:
        return None
    if newest.get("reason") == "Pulling":
        return Cause(one_line(text(newest.get("message"))), pulling=True)
    return Cause(one_line(because(newest)), pulling=False)


def _order(event: Json) -> tuple[float, int]:
    """Times are in whole seconds, so the order of the writes decides between equal ones."""
    meta = mapping(event, "metadata")
    seen = (
        mapping(event, "series").get("lastObservedTime"),
        event.get("lastTimestamp"),
        event.get("eventTime"),
    )
    return time(*seen, meta.get("creationTimestamp")) or 0, int(meta.get("resourceVersion", 0))
