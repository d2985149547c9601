"""The life of a simulated pod: from its annotations and the time to its state. No I/O."""

import math
from dataclasses import dataclass, replace

from gpuyard.kube import Object
from gpuyard.sandbox.script import ENDINGS, Script, read_script, scripted_containers

_KILLED = 137
_FOUND_GONE = 255
MOUNT_ERROR = 'MountVolume.SetUp failed for volume "data" : configmap "data" not found'
"""Told only by an Event, as by a real kubelet."""


@dataclass(frozen=True, slots=True)
class State:
    """Of one container, of several that act as one, or of a whole pod."""

    phase: str = "Pending"
    ready: bool = False
    waiting: str | None = "ContainerCreating"
    started: float | None = None
    finished: float | None = None
    exit_code: int | None = None
    restarts: int = 0
    reason: str | None = None
    message: str | None = None
    ended_by: str = ""
    unmounted: bool = False

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Life:
    """Containers that act as one. After `advance`, `wake` is when the state next changes by itself."""

    def __init__(self, now: float, container: str = "") -> None:
        self._container = container
        self.accepted = now
        self.state = State()
        self.wake = math.inf
        self._now = now
        self._script = Script()
        self._told_to_stop: float | None = None

    @property
    def ended_for_all(self) -> bool:
        return bool(self.state.ended_by or self.state.reason)

    def advance(self, pod: Object, now: float, policy: str = "", doomed: bool = False) -> None:
        self._now, self.wake = now, math.inf
        if self.state.ended:
            return
        problem = None
        try:
            self._script = Script(duration=0, exit_code=1) if doomed else read_script(pod, self._container)
        except ValueError as error:
            problem = str(error)
        if self._script.ended_by and not self.state.waiting and self._reached(self._exit_time):
            self._end_by(self._script.ended_by, pod["spec"].get("terminationGracePeriodSeconds", 30))
        elif "deletionTimestamp" in pod["metadata"]:
            self._stop(pod["metadata"].get("deletionGracePeriodSeconds", 30))
        elif self._reached(self.accepted + pod["spec"].get("activeDeadlineSeconds", math.inf)):
            self._stop(pod["spec"].get("terminationGracePeriodSeconds", 30))
            if self.state.ended:
                self.fail("DeadlineExceeded", "The pod ran for longer than its activeDeadlineSeconds")
        else:
            if self.state.waiting:
                self._start(problem)
            if not self.state.waiting:
                self.state = replace(self.state, message=problem)
                self._run(policy or pod["spec"].get("restartPolicy", "Always"))

    def end_with(self, other: "Life") -> None:
        if not self.state.ended:
            self.state = replace(other.state, started=self.state.started, restarts=self.state.restarts)

    def fail(self, reason: str, message: str) -> None:
        self.state = replace(self.state, phase="Failed", ready=False, reason=reason, message=message)

    @property
    def _exit_time(self) -> float:
        return (self.state.started or self._now) + self._script.duration

    def _end_by(self, ending: str, grace: float) -> None:
        if ending == "reboot":
            self._end(_FOUND_GONE)
        else:
            self._stop(grace)
        if self.state.ended:
            reason, message = ENDINGS[ending]
            self.state = replace(self.state, phase="Failed", reason=reason, message=message, ended_by=ending)

    def _reached(self, instant: float) -> bool:
        if instant > self._now:
            self.wake = min(self.wake, instant)
        return instant <= self._now

    def _start(self, problem: str | None) -> None:
        state = self.state
        if state.finished is not None:
            backoff = min(10 * 2 ** (state.restarts - 1), 300) if state.restarts else 1
            if self._reached(state.finished + backoff):
                self.state = replace(state, waiting=None, started=self._now, restarts=state.restarts + 1)
        elif problem:
            self.state = State(waiting="CreateContainerConfigError", message=problem)
        elif self._script.mount_error:
            self.state = State(unmounted=True)
        elif self._script.image_pull_error:
            self.state = State(waiting="ImagePullBackOff", message="The image cannot be pulled (simulated)")
        elif self._reached(self.accepted + self._script.start_delay):
            self.state = State("Running", waiting=None, started=self._now)
        else:
            self.state = State()

    def _run(self, restart_policy: str) -> None:
        script, started = self._script, self.state.started or self._now
        if script.ended_by:
            self.wake = min(self.wake, self._exit_time)
        if script.ended_by or not self._reached(self._exit_time):
            warm = self._reached(started + script.ready_after)
            lost = self._reached(started + script.unready_after)
            self.state = replace(self.state, ready=script.ready and warm and not lost)
        elif restart_policy == "Always" or (restart_policy == "OnFailure" and script.exit_code):
            self._end(script.exit_code)
            self.state = replace(self.state, phase="Running", waiting="CrashLoopBackOff")
            self._start(None)
        else:
            self._end(script.exit_code)

    def _stop(self, grace: float) -> None:
        self._told_to_stop = self._told_to_stop or self._now
        delay = self._script.stop_delay
        if delay == math.inf:
            return
        if self.state.waiting:
            self._end(_KILLED)
        elif self._reached(self._told_to_stop + min(delay, grace)):
            self._end(self._script.stop_exit_code if delay <= grace else _KILLED)

    def _end(self, code: int) -> None:
        phase = "Failed" if code else "Succeeded"
        self.state = replace(
            self.state, phase=phase, ready=False, waiting=None, finished=self._now, exit_code=code
        )


@dataclass(frozen=True, slots=True)
class PodState:
    """Each new one costs one write."""

    whole: State
    shared: State
    """Of the containers that have no annotations of their own."""
    own: tuple[tuple[str, State], ...] = ()


class PodLife:
    """One pod on its kubelet, which reports its end only when all its containers have stopped."""

    def __init__(self, now: float) -> None:
        self.accepted = now
        self.shared = Life(now)
        self.state = PodState(State(), State())
        self.wake = math.inf
        self._own: dict[str, Life] = {}

    def advance(self, pod: Object, now: float, doomed: bool = False) -> None:
        """On a `doomed` node every container fails as it starts."""
        spec, scripted = pod["spec"], scripted_containers(pod)
        inits = [one for one in spec.get("initContainers", ()) if one["name"] in scripted]
        lives: list[Life] = []
        for init in inits:
            lives.append(life := self._life(init["name"], now))
            policy = init.get("restartPolicy") or (
                "Never" if spec.get("restartPolicy") == "Never" else "OnFailure"
            )
            life.advance(pod, now, policy)
            if "restartPolicy" not in init and life.state.phase != "Succeeded":
                whole = replace(life.state, ready=False, phase="Failed" if life.state.ended else "Pending")
                self._settle(whole, State(waiting="PodInitializing"), lives)
                return
        names = dict.fromkeys(one["name"] if one["name"] in scripted else "" for one in spec["containers"])
        regular = [self._life(name, now) if name else self.shared for name in names]
        for life in (*regular, *([] if "" in names else [self.shared])):
            life.advance(pod, now, doomed=doomed)
        if self.shared.state.ended and self.shared.ended_for_all:
            for life in regular:
                life.end_with(self.shared)
        states = [life.state for life in regular]
        self._settle(_together(states), self.shared.state, [*lives, *regular, self.shared])

    def _life(self, container: str, now: float) -> Life:
        if container not in self._own:
            life = self._own[container] = Life(self.accepted, container)
            life.state = self.shared.state  # it may have got its annotations while it ran
        return self._own[container]

    def _settle(self, whole: State, shared: State, lives: list[Life]) -> None:
        self.state = PodState(whole, shared, tuple((name, life.state) for name, life in self._own.items()))
        self.wake = math.inf if whole.ended else min(life.wake for life in lives)


def _together(states: list[State]) -> State:
    if len(states) == 1:
        return states[0]
    if all(state.ended for state in states):
        return next((state for state in states if state.phase == "Failed"), states[0])
    pending = any(state.phase == "Pending" for state in states)
    message = next((state.message for state in states if state.message), None)
    return State(
        "Pending" if pending else "Running", all(state.ready for state in states), None, message=message
    )
