"""Finds the pods of a job that a user means, and streams their logs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from gpuyard.api import names
from gpuyard.intake.containers import because
from gpuyard.intake.lenient import Json, mapping, mappings, number
from gpuyard.intake.pods import seat_of
from gpuyard.kube import ApiError, Client, KubeError, resources
from gpuyard.preview.live import get_job
from gpuyard.views import containers
from gpuyard.views.containers import Source

MOST_FOLLOWED = 100
_OVER = ("Succeeded", "Failed", "Deactivated")
_LOOK_EVERY = 0.5


@dataclass(frozen=True)
class Choice:
    task: str | None = None
    replica: int | None = None
    attempt: int | None = None
    container: str | None = None
    every: bool = False
    """All the pods that match, not only the first."""
    previous: bool = False
    """The last run that has ended, of a container that has been restarted."""

    def source(self, pod: Json) -> Source | None:
        return containers.source(pod, self.container, previous=self.previous)


def _label(pod: Json, key: str) -> int:
    return number(mapping(pod, "metadata", "labels").get(key)) or 0


def _task(pod: Json) -> str:
    return str(mapping(pod, "metadata", "labels").get(names.TASK_LABEL, ""))


def _address(pod: Json) -> str:
    return f"{_task(pod)}-{_label(pod, names.REPLICA_LABEL)}"


def _check(job: Json, choice: Choice) -> None:
    name = job["metadata"]["name"]
    sizes = {task["name"]: task.get("replicas", 1) for task in job["spec"]["tasks"]}
    if choice.task is not None and choice.task not in sizes:
        raise KubeError(f"{name} has no task {choice.task}; it has {', '.join(sizes)}")
    most = sizes[choice.task] if choice.task else max(sizes.values())
    if (choice.replica or 0) >= most:
        raise KubeError(f"{name} has no replica {choice.replica}; they are numbered 0 to {most - 1}")


def chosen(job: Json, pods: list[Json], choice: Choice) -> list[Json]:
    """Of the newest attempt unless one is named; by task and replica, with a task named master first."""
    tasks = sorted((task["name"] for task in job["spec"]["tasks"]), key=lambda name: name != "master")
    pods = [pod for pod in pods if _belongs(pod, job) and _task(pod) in tasks]
    attempt = choice.attempt or max((_label(pod, names.ATTEMPT_LABEL) for pod in pods), default=0)
    newest = {
        (tasks.index(_task(pod)), _label(pod, names.REPLICA_LABEL)): pod
        for pod in sorted(pods, key=lambda pod: _label(pod, names.RUN_LABEL))
        if _label(pod, names.ATTEMPT_LABEL) == attempt
        and choice.task in (None, _task(pod))
        and choice.replica in (None, _label(pod, names.REPLICA_LABEL))
    }
    return [newest[key] for key in sorted(newest)][: None if choice.every else 1]


def _belongs(pod: Json, job: Json) -> bool:
    """An earlier job of the same name may have left pods behind."""
    meta = pod["metadata"]
    owners = {o["uid"] for o in mappings(meta.get("ownerReferences")) if o["kind"] == names.JOB_KIND}
    return names.TRIAL_LABEL not in meta["labels"] and owners <= {job["metadata"]["uid"]}


async def pods_of(kube: Client, job: Json, *, kept: bool) -> list[Json]:
    """With `kept`, also those that were stopped and are kept for their logs.

    Adopted pods lack gpuyard's labels, so those of the newest run are given them from their seats.
    """
    meta = job["metadata"]
    if not job["spec"].get("adopted"):
        pods = []
        for label in (names.JOB_LABEL, names.LOG_LABEL) if kept else (names.JOB_LABEL,):
            pods += await kube.list(resources.PODS, meta["namespace"], labels=f"{label}={meta['name']}")
        return pods
    pods = await kube.list(resources.PODS, meta["namespace"])
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    seated = [(seat, pod) for pod in pods if (seat := seat_of(pod)) and seat.job == meta["uid"]]
    newest = max((seat.serial for seat, _ in seated), default=0)
    attempt = job.get("status", {}).get("attempt")
    for seat, pod in seated:
        pod["metadata"]["labels"] = {
            names.TASK_LABEL: seat.task,
            names.REPLICA_LABEL: str(seat.replica),
            names.ATTEMPT_LABEL: str(attempt),
        }
    return [pod for seat, pod in seated if seat.serial == newest]


async def find_pods(
    kube: Client, name: str, namespace: str, choice: Choice, wait: Callable[[str], None] | None
) -> list[Json]:
    """With `wait`, which is told why, it waits until each pod has a log or has ended."""
    told = ""
    while True:
        job = await get_job(kube, name, namespace)
        _check(job, choice)
        status = mapping(job, "status")
        attempt, over = status.get("attempt", 0), status.get("phase") in _OVER
        pods = chosen(job, await pods_of(kube, job, kept=bool(over or choice.attempt or not wait)), choice)
        silent = [pod for pod in pods if not choice.source(pod)]
        final = over or not wait or choice.previous
        if len(silent) < len(pods) and (final or all(map(_has_ended, silent))):
            return pods
        if not pods and (over or (choice.attempt or attempt) < attempt):
            raise KubeError(
                f"{name} has no such pod in attempt {choice.attempt or attempt}; "
                "of the pods that were stopped, only a GpuJob's first is kept, for its last three attempts"
            )
        state = ": ".join(filter(None, (status.get("phase", "Pending"), status.get("message"))))
        if silent:
            state = await _why_no_log(kube, silent[0], choice)
        if final or not wait:
            hint = "" if over or choice.previous else "; --follow waits for it"
            raise KubeError(
                (state if silent else f"{name} has no such pod that has started ({state})") + hint
            )
        if state != told:
            wait(told := state)
        await asyncio.sleep(_LOOK_EVERY)


def _has_ended(pod: Json) -> bool:
    return mapping(pod, "status").get("phase") in _OVER


async def _why_no_log(kube: Client, pod: Json, choice: Choice) -> str:
    meta, container = pod["metadata"], containers.wanted(pod, choice.container)
    if choice.previous:
        return f"container {container} of {meta['name']} has no earlier run"
    # For some causes, such as a volume that can't be mounted, the status only says ContainerCreating.
    said = containers.obstacle(pod), await _last_warning(kube, pod) if containers.is_being_made(pod) else ""
    words = "; ".join(filter(None, said))
    return f"{meta['name']} has no log of {container}: {words or 'its node has not reported on it yet'}"


async def _last_warning(kube: Client, pod: Json) -> str:
    meta = pod["metadata"]
    fields = f"involvedObject.uid={meta['uid']},type=Warning"
    try:
        events = await kube.list(resources.EVENTS, meta["namespace"], fields=fields)
    except ApiError as error:
        if error.status != 403:
            raise
        return "its Events may say more, but you may not list them"
    events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    return because(events[-1]) if events else ""


@dataclass(frozen=True)
class Printer:
    kube: Client
    choice: Choice
    params: Json
    """Those of the API's log endpoint."""
    write: Callable[[bytes], None]
    tell: Callable[[str], None]
    """Takes what is said about a log, and is no part of it."""

    async def print(self, pods: list[Json]) -> None:
        if not self.params.get("follow"):
            for pod in pods:
                await self._print_one(pod)
        elif len(pods) > MOST_FOLLOWED:
            raise KubeError(
                f"{len(pods)} pods match and at most {MOST_FOLLOWED} can be followed; name a --task"
            )
        else:
            await asyncio.gather(*map(self._follow, pods))

    async def _print_one(self, pod: Json) -> None:
        if source := self.choice.source(pod):
            await self._copy(pod, source)
        else:
            self.tell(await _why_no_log(self.kube, pod, self.choice))

    async def _follow(self, pod: Json) -> None:
        """Through its init containers, and then to the end of the wanted one."""
        while (source := self.choice.source(pod)) and source.prelude and not self.choice.previous:
            copying = asyncio.create_task(self._copy(pod, source))
            pod = await self._after(pod, source, copying)
            if source.sidecar and not copying.done() and not _has_ended(pod):
                copying.cancel()  # it runs on beside the others
            else:
                await copying
            if not pod:
                return
        await self._print_one(pod)

    async def _after(self, pod: Json, shown: Source, copying: asyncio.Task[None]) -> Json:
        """The pod once it has another log to show; empty if it never will."""
        meta, told = pod["metadata"], ""
        while not _has_ended(pod):
            await asyncio.sleep(_LOOK_EVERY)
            if copying.done():
                copying.result()
            found = await self.kube.list(
                resources.PODS, meta["namespace"], fields=f"metadata.name={meta['name']}"
            )
            if not found or found[0]["metadata"]["uid"] != meta["uid"]:
                self.tell(f"{meta['name']} was deleted")
                return {}
            pod = found[0] | {"metadata": meta}  # an adopted pod keeps the labels that it was given here
            source = self.choice.source(pod)
            if source and (source.container, source.restarts) != (shown.container, shown.restarts):
                return pod
            if source is None and (why := await _why_no_log(self.kube, pod, self.choice)) != told:
                self.tell(told := why)
        await copying
        self.tell(await _why_no_log(self.kube, pod, self.choice))
        return {}

    async def _copy(self, pod: Json, source: Source) -> None:
        meta = pod["metadata"]
        prefix = f"[{_address(pod)}] " if self.choice.every else ""
        if source.note:
            self.tell(prefix + source.note)
        path = resources.PODS.path(meta["name"], meta["namespace"], "log")
        params = self.params | {
            "container": source.container,
            "previous": "true" if source.previous else None,
        }
        try:
            async for line in self.kube.lines(path, params=params):
                self.write(prefix.encode() + line + b"\n")
        except ApiError as error:
            if error.status < 500:
                raise
            node = pod["spec"].get("nodeName")
            raise KubeError(
                f"the kubelet of {node} gave no log for {meta['name']}: {error.message}"
            ) from None
