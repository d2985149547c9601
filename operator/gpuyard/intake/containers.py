"""What a pod's containers say about it, which is often more than its phase and its Ready condition do."""

from collections.abc import Container as Names
from dataclasses import dataclass
from enum import IntEnum

from gpuyard.api import names
from gpuyard.engine.model import PodPhase
from gpuyard.intake.lenient import Json, conditions, mapping, mappings, text, time
from gpuyard.intake.tasks import gpu_resources

_STILL_STARTING = ("", "ContainerCreating", "PodInitializing")
_VANISHED = ("Unknown", "ContainerStatusUnknown")
"""How a kubelet reports a container that it found gone, as after a reboot."""


class Role(IntEnum):
    """In the order in which they are blamed. A sidecar is killed whenever its pod ends."""

    INIT = 0
    MAIN = 1
    HELPER = 2
    SIDECAR = 3


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    role: Role
    spec: Json
    status: Json
    policy: str
    """When its kubelet restarts it."""

    @property
    def running(self) -> Json:
        return mapping(self.status, "state", "running")

    @property
    def ended(self) -> Json:
        return mapping(self.status, "state", "terminated")

    @property
    def waiting(self) -> Json:
        return mapping(self.status, "state", "waiting")

    @property
    def last_end(self) -> Json:
        return self.ended or mapping(self.status, "lastState", "terminated")

    @property
    def succeeded(self) -> bool:
        return bool(self.ended) and not self.ended.get("exitCode") and self.policy != "Always"

    @property
    def down(self) -> bool:
        """It has failed, and has not been started again."""
        return not self.running and bool(self.last_end.get("exitCode"))

    @property
    def crashes(self) -> int:
        return _whole(self.status.get("restartCount"), 0) + self.down if self.policy != "Never" else 0

    @property
    def started_at(self) -> float | None:
        return time((self.running or self.last_end).get("startedAt"))

    @property
    def ended_at(self) -> float:
        return time(self.last_end.get("finishedAt")) or 0

    @property
    def probe_time(self) -> float:
        """From its start. Its readiness is probed only once its startup probe has passed."""
        startup, readiness = mapping(self.spec, "startupProbe"), mapping(self.spec, "readinessProbe")
        started = _whole(startup.get("initialDelaySeconds"), 0) + _rounds(startup)
        return max(started, _whole(readiness.get("initialDelaySeconds"), 0)) + _rounds(readiness)

    def __str__(self) -> str:
        return f"{'init ' * (self.role is Role.INIT)}container {self.name}"


def _whole(value: object, usual: int) -> int:
    return value if isinstance(value, int) and value > 0 else usual


def _rounds(probe: Json) -> int:
    tries = max(_whole(probe.get("failureThreshold"), 3), _whole(probe.get("successThreshold"), 1))
    longest = max(_whole(probe.get("periodSeconds"), 10), _whole(probe.get("timeoutSeconds"), 1))
    return tries * longest if probe else 0


def main_containers(spec: Json, offered: Names[str] = ()) -> list[str]:
    """Those with GPUs, or else all. `offered` are the flavors' resources."""
    listed = mappings(spec.get("containers"))
    with_gpus = [
        one
        for one in listed
        if gpu_resources(
            [(key, 1) for key, n in mapping(one, "resources", "limits").items() if str(n) != "0"], offered
        )
    ]
    return [text(one.get("name")) for one in with_gpus or listed]


def because(part: Json) -> str:
    return ": ".join(filter(None, (text(part.get("reason")), text(part.get("message")))))


class Containers:
    def __init__(self, pod: Json) -> None:
        spec, status = self._spec, self._status = mapping(pod, "spec"), mapping(pod, "status")
        noted = text(mapping(pod, "metadata", "annotations").get(names.MAIN_ANNOTATION)).split(",")
        regular = [text(one.get("name")) for one in mappings(spec.get("containers"))]
        main = [name for name in noted if name in regular] or main_containers(spec)
        policy = text(spec.get("restartPolicy")) or "Never"
        self.all: list[Container] = []
        for key, reported in (
            ("initContainers", "initContainerStatuses"),
            ("containers", "containerStatuses"),
        ):
            specs = {text(one.get("name")): one for one in mappings(spec.get(key))}
            states = {text(one.get("name")): one for one in mappings(status.get(reported))}
            for name in specs | states:
                own = text(specs.get(name, {}).get("restartPolicy"))
                role = Role.MAIN if name in main else Role.HELPER
                if key == "initContainers":
                    role = Role.SIDECAR if own == "Always" else Role.INIT
                restarts = "OnFailure" if role is Role.INIT and policy == "Always" else own or policy
                self.all.append(Container(name, role, specs.get(name, {}), states.get(name, {}), restarts))
        self.main = [one for one in self.all if one.role is Role.MAIN]
        down = (one for one in self.all if one.down)
        self.culprit = min(down, key=lambda one: (_vanished(one), one.role, one.ended_at), default=None)

    @property
    def outcome(self) -> PodPhase | None:
        if any(one.down and one.policy == "Never" for one in self.main):
            return PodPhase.FAILED
        return PodPhase.SUCCEEDED if self.main and all(one.succeeded for one in self.main) else None

    @property
    def vanished(self) -> bool:
        """Whether nothing but the loss of its containers explains its end."""
        culprit = self.culprit
        return bool(
            culprit and _vanished(culprit) and culprit.policy != "Always" and culprit.role <= Role.MAIN
        )

    @property
    def came_back(self) -> bool:
        """Whether a main container was started again after it had vanished."""
        return any(one.policy == "OnFailure" and _vanished(one) for one in self.main)

    @property
    def ready(self) -> bool:
        """As Kubernetes has it, except that a container which has succeeded is not waited for."""
        known = conditions(self._status)
        if known.get("Ready", {}).get("status") == "True" or self.outcome is PodPhase.SUCCEEDED:
            return True
        serving = [one for one in self.all if one.role is not Role.INIT]
        gates = (text(gate.get("conditionType")) for gate in mappings(self._spec.get("readinessGates")))
        return (
            any(one.succeeded for one in serving)
            and all(one.succeeded or one.status.get("ready") for one in serving)
            and all(known.get(gate, {}).get("status") == "True" for gate in gates)
        )

    @property
    def started_at(self) -> float | None:
        return max((at for one in self.main if (at := one.started_at) is not None), default=None)

    @property
    def ended_at(self) -> float:
        if self.outcome is PodPhase.SUCCEEDED:
            return max(one.ended_at for one in self.main)
        return self.culprit.ended_at if self.culprit else 0

    @property
    def crashes(self) -> int:
        return max((one.crashes for one in self.all if one.role <= Role.MAIN), default=0)

    @property
    def pulling(self) -> bool:
        waits = [text(one.waiting.get("reason")) for one in self.all if one.waiting]
        busy = any(
            one.running and one.role in (Role.INIT, Role.SIDECAR) and not one.status.get("ready")
            for one in self.all
        )
        return bool(waits) and not busy and all(reason in _STILL_STARTING for reason in waits)

    def probing(self) -> tuple[float, float]:
        """How long its probes ask for, and when that ends for what runs now. Sidecars start one by one."""
        regular = [one for one in self.all if one.role in (Role.MAIN, Role.HELPER)]
        total = max((one.probe_time for one in regular), default=0)
        ends = [(one.started_at or 0) + one.probe_time for one in regular if one.running and one.probe_time]
        for one in reversed(self.all):
            if one.role is Role.SIDECAR and (total := total + one.probe_time) and one.running:
                ends.append((one.started_at or 0) + total)
        return total, max(ends, default=0)

    def problem(self) -> str:
        """What went wrong, or what keeps it from being ready, as far as its containers tell."""
        crashed = max(self.all, key=lambda one: one.crashes * (one.role <= Role.MAIN), default=None)
        culprit = self.culprit or (crashed if self.crashes else None)
        if culprit and _vanished(culprit):
            return f"{culprit} was found gone, as after a reboot"
        if culprit and (code := culprit.last_end.get("exitCode")):
            why = because(culprit.last_end)
            again = f", which is its crash {culprit.crashes}" if culprit.crashes > 1 else ""
            return f"{culprit} exited with code {code}" + (f" ({why})" if why else "") + again
        for one in self.all:
            if text(one.waiting.get("reason")) not in _STILL_STARTING:
                return f"{one}: {because(one.waiting)}"
        return next(
            (f"{one} is still running" for one in self.all if one.role is Role.INIT and one.running), ""
        )


def _vanished(container: Container) -> bool:
    return container.last_end.get("reason") in _VANISHED
