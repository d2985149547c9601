"""Gated pods as work for the queue: one by one, or as a gang."""

from typing import Self

from gpuyard.adoption.members import Member, controller_of, digest, template_of
from gpuyard.adoption.steps import Steps
from gpuyard.adoption.workload import Workload, reference, specify, stand_in_name
from gpuyard.api import names
from gpuyard.engine.record import Reason, Run, Stage
from gpuyard.intake.lenient import Json, mapping, number

_AGREED = ("gang-size", "scheduling-class", "priority", "flavors", "user", "time-limit", "ready-timeout")
_MADE_FOR = f"{names.GROUP}/made-for"
"""On a gang's GpuJob: which pods were waiting when it was created."""


class _GatedPods(Workload):
    """They start by being pinned and ungated, and stop by being deleted."""

    async def stop(self, steps: Steps) -> bool:
        def is_ours(pod: Member) -> bool:
            return bool(controller_of(pod.meta) or (pod.seat and steps.knows(pod.seat.job)))

        if unwanted := list(filter(is_ours, self.unwanted(steps))):
            steps.tell_stop()
            await steps.delete(unwanted)
        return False

    async def start(self, steps: Steps, run: Run) -> None:
        seated, counted = self.seated(steps), steps.record.succeeded
        won = {(seat.task, seat.replica) for seat, pod in seated if _ended(pod, "Succeeded")}
        done = won | counted
        if len(done) == len(run.spots):
            steps.finish(True, "all its pods succeeded")
        elif all(pod.finished for _, pod in seated) and (run.stage is Stage.CREATED or self.missing):
            steps.requeue(Reason.POD_DELETED, "its pods are gone")
        else:
            steps.release([spot for spot in run.spots if (spot.task, spot.replica) in won - counted])
            vacant = [spot for spot in self.vacant(steps, run) if (spot.task, spot.replica) not in done]
            if not await steps.fill(vacant) and not seated:
                steps.requeue(Reason.POD_DELETED, "its pods changed as it was admitted")
            elif sum(pod.live for pod in self.members) > self.size:
                message = "the gang has more pods than its size; the others wait for one of them to go"
                steps.tell("PodsWaiting", message, warning=True)


class SinglePod(_GatedPods):
    kind = "Pod"

    @staticmethod
    def identify(pod: Json) -> tuple[str, str] | None:
        return (pod["name"], pod["uid"]) if queues_itself(pod) else None

    @classmethod
    def read(cls, pod: Member) -> Self:
        owner = reference("v1", "Pod", pod.meta)
        workload = cls(owner, pod.meta, [owner], [pod])
        if pod.finished:
            workload.outcome = (pod.phase == "Succeeded", f"pod {pod.name} {pod.phase.lower()}{_why(pod)}")
        if not pod.waiting:
            workload.missing = _behind_other_gates([pod]) or f"pod {pod.name} was stopped"
        if names.GANG_SIZE_ANNOTATION in pod.meta["annotations"]:
            workload.problem = (
                f"it has the annotation {names.GANG_SIZE_ANNOTATION} but no label {names.GANG_LABEL}"
            )
        _note_outsiders(workload)
        specify(workload, _tasks([pod], 1))
        return workload

    @property
    def family(self) -> str:
        """The same for the pods that one controller makes from one template."""
        owner, labels = controller_of(self.meta), mapping(self.meta, "labels")
        return f"{owner['uid']}/{labels.get('controller-revision-hash', '')}" if owner else ""


class Gang(_GatedPods):
    kind = "Gang"

    @staticmethod
    def identify(pod: Json) -> tuple[str, str] | None:
        gang = mapping(pod, "labels").get(names.GANG_LABEL)
        return (gang, gang) if gang and queues_itself(pod) else None

    @classmethod
    def read(cls, members: list[Member], stand_in: str) -> Self | None:
        if workload := cls.gather(members, stand_in):
            specify(
                workload,
                workload.count(workload.meta["labels"][names.GANG_LABEL], names.GANG_SIZE_ANNOTATION),
            )
        return workload

    @classmethod
    def gather(cls, members: list[Member], stand_in: str) -> Self | None:
        """Pods that finished under an earlier stand-in belong to an earlier gang."""
        pods = [pod for pod in members if not pod.finished or (pod.seat and pod.seat.job == stand_in)]
        if not pods:
            return None
        first = _present(pods)[0]
        return cls(reference("v1", "Pod", first.meta), first.meta, _owners(pods), pods)

    def count(self, gang: str, size_annotation: str) -> list[Json]:
        """Work out how it stands, and return its tasks."""
        pods, present = self.members, _present(self.members)
        first = present[0]
        written = first.meta["annotations"].get(size_annotation, "")
        size = number(written.strip()) or 0
        if not 1 <= size <= names.MAX_PODS:
            self.problem = (
                f"the annotation {size_annotation} of pod {first.name} is {written[:60]!r}: "
                f"it must be the number of pods in the gang, from 1 to {names.MAX_PODS}"
            )
            size = 1
        self.problem = self.problem or _disagreement(present, stand_in_name(self.kind, gang, gang))
        succeeded = sum(_ended(pod, "Succeeded") for pod in pods)
        failed = [pod for pod in pods if _ended(pod, "Failed")]
        self.size = max(size - succeeded, 1)
        if succeeded >= size:
            self.outcome = (True, "all its pods succeeded")
        elif bare := [pod for pod in failed if not controller_of(pod.meta)]:
            self.outcome = (
                False,
                f"pod {bare[0].name} failed{_why(bare[0])}, and has no controller to replace it",
            )
        waiting = [pod for pod in pods if pod.waiting][: self.size]
        if len(waiting) < self.size:
            self.missing = _shortage(self, gang, len(waiting))
        _note_outsiders(self)
        tasks = _tasks(waiting or [first], self.size)
        if len(tasks) > names.MAX_TASKS:
            self.problem = f"the gang's pods are of {len(tasks)} sizes or placements, above {names.MAX_TASKS}"
        return tasks[: names.MAX_TASKS]

    def notes(self) -> dict[str, str]:
        uids = sorted(pod.meta["uid"] for pod in self.members if pod.waiting)
        return {_MADE_FOR: digest(" ".join(uids)) if uids else ""}

    def starts_over(self, notes: Json) -> bool:
        """Never for the same pods again: they would fail the same way, without end."""
        others_wait = self.notes()[_MADE_FOR] not in ("", notes.get(_MADE_FOR))
        return others_wait and not any(pod.seat and pod.live for pod in self.members)


def queues_itself(pod: Json) -> bool:
    """Not so a pod that its Job has orphaned."""
    marked = names.OF_JOB_ANNOTATION in mapping(pod, "annotations")
    return names.TEAM_LABEL in mapping(pod, "labels") and not marked


def _present(pods: list[Member]) -> list[Member]:
    """The live ones if there are any, oldest first."""
    present = [pod for pod in pods if pod.live] or pods
    return sorted(present, key=lambda pod: (pod.meta["creationTimestamp"], pod.name))


def _ended(pod: Member, phase: str) -> bool:
    return pod.phase == phase and "deletionTimestamp" not in pod.meta


def _why(pod: Member) -> str:
    return f" ({pod.problem})" if pod.problem else ""


def _tasks(pods: list[Member], size: int) -> list[Json]:
    """Pods that are still to come are taken to be like the first."""
    tasks: dict[str, Json] = {}
    kinds = len({pod.own_task for pod in pods})
    divided = len({pod.task for pod in pods}) < kinds <= names.MAX_TASKS
    for pod in pods:
        name = pod.own_task if divided else pod.task
        template = template_of(pod.meta, pod.spec | pod.ties)
        task = tasks.setdefault(name, {"name": name, "replicas": 0, "template": template})
        task["replicas"] += 1 if pod is not pods[0] else 1 + size - len(pods)
        if volumes := task["template"]["spec"].get("volumes"):  # with too many to divide, the common ones
            task["template"]["spec"]["volumes"] = [
                one for one in volumes if one in pod.ties.get("volumes", ())
            ]
    return [tasks[name] for name in sorted(tasks)]


def _owners(pods: list[Member]) -> list[Json]:
    """A controller outlives its pods, so the gang keeps its place and its backoff while they are replaced."""
    owners = {}
    for pod in pods:
        one = controller_of(pod.meta) or reference("v1", "Pod", pod.meta)
        owners[one["uid"]] = reference(one["apiVersion"], one["kind"], one)
    return list(owners.values())


def _shortage(workload: Workload, gang: str, waiting: int) -> str:
    lacking = workload.size - waiting
    text = f"the gang {gang} has {waiting} of its {workload.size} pods; "
    text += "1 is missing" if lacking == 1 else f"{lacking} are missing"
    if hint := _behind_other_gates(workload.members):
        return f"{text}; {hint}"
    if workload.kind != Gang.kind:
        return f"{text}; both of a {workload.kind}'s templates need the label and the gate"
    if workload.owners[0]["kind"] == "StatefulSet":
        return f"{text}; a StatefulSet makes them all only with podManagementPolicy: Parallel"
    return text


def _behind_other_gates(pods: list[Member]) -> str:
    gates = ((pod, gate) for pod in pods if pod.live for gate in pod.gates if gate != names.ADMISSION_GATE)
    return next((f"pod {pod.name} is still behind the scheduling gate {gate}" for pod, gate in gates), "")


def _terms(pod: Member) -> dict[str, str | None]:
    terms = {key: pod.meta["annotations"].get(key) for key in (f"{names.GROUP}/{end}" for end in _AGREED)}
    return terms | {names.TEAM_LABEL: mapping(pod.meta, "labels").get(names.TEAM_LABEL)}


def _disagreement(pods: list[Member], stand_in: str) -> str:
    first, agreed = pods[0], _terms(pods[0])
    for pod in pods:
        if (own := _terms(pod)) != agreed:
            key = next(key for key in agreed if own[key] != agreed[key])
            text = f"the pods {first.name} and {pod.name} of one gang differ in {key}"
            if (first.seat and pod.waiting) or (pod.seat and first.waiting):
                text += (
                    "; to have the running pods deleted, so that the gang starts anew: "
                    f"kubectl delete -n {first.meta['namespace']} gpujob {stand_in}"
                )
            return text
    return ""


def _note_outsiders(workload: Workload) -> None:
    for pod in workload.members:
        if pod.live and not pod.seat and names.ADMISSION_GATE not in pod.gates:
            workload.outside = True
            workload.problem = (
                f"pod {pod.name} has no scheduling gate {names.ADMISSION_GATE}, so it runs outside the "
                "queue: its GPUs count against the team of its namespace; create it with the gate"
            )
            return
