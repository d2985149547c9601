"""Gated pods as work for the queue: one by one, or as a gang."""

from gpuyard.adoption.members import Member, controller_of, template_of
from gpuyard.adoption.source import GANG, POD, Source, reference, specify, stand_in_name
from gpuyard.api import names
from gpuyard.intake.lenient import Json, mapping, number

_AGREED = ("gang-size", "scheduling-class", "priority", "flavors", "user", "time-limit", "ready-timeout")


def pod_source(pod: Member) -> Source:
    owner = reference("v1", "Pod", pod.meta)
    source = Source(POD, owner, pod.meta, [owner], [pod])
    if pod.finished:
        source.outcome = (pod.phase == "Succeeded", f"pod {pod.name} {pod.phase.lower()}{_why(pod)}")
    if not pod.waiting:
        source.missing = _behind_other_gates([pod]) or f"pod {pod.name} was stopped"
    if names.GANG_SIZE_ANNOTATION in pod.meta["annotations"]:
        source.problem = f"it has the annotation {names.GANG_SIZE_ANNOTATION} but no label {names.GANG_LABEL}"
    _note_outsiders(source)
    specify(source, _tasks([pod], 1))
    return source


def gang_source(pods: list[Member], stand_in: str) -> Source | None:
    """`stand_in` is its UID: pods that finished under an earlier one belong to an earlier gang."""
    pods = [pod for pod in pods if not pod.finished or (pod.seat and pod.seat.job == stand_in)]
    if not pods:
        return None
    present = [pod for pod in pods if pod.live] or pods
    first = min(present, key=lambda pod: (pod.meta["creationTimestamp"], pod.name))
    source = Source(GANG, reference("v1", "Pod", first.meta), first.meta, _owners(pods), pods)
    written = first.meta["annotations"].get(names.GANG_SIZE_ANNOTATION, "")
    size = number(written.strip()) or 0
    if not 1 <= size <= names.MAX_PODS:
        source.problem = (
            f"the annotation {names.GANG_SIZE_ANNOTATION} of pod {first.name} is {written[:60]!r}: "
            f"it must be the number of pods in the gang, from 1 to {names.MAX_PODS}"
        )
        size = 1
    source.problem = source.problem or _disagreement(first, present)
    succeeded = sum(pod.phase == "Succeeded" and "deletionTimestamp" not in pod.meta for pod in pods)
    failed = [pod for pod in pods if pod.phase == "Failed" and "deletionTimestamp" not in pod.meta]
    source.size = max(size - succeeded, 1)
    if succeeded >= size:
        source.outcome = (True, "all its pods succeeded")
    elif bare := [pod for pod in failed if not controller_of(pod.meta)]:
        source.outcome = (
            False,
            f"pod {bare[0].name} failed{_why(bare[0])}, and has no controller to replace it",
        )
    waiting = [pod for pod in pods if pod.waiting][: source.size]
    if len(waiting) < source.size:
        source.missing = _shortage(source, len(waiting))
    _note_outsiders(source)
    tasks = _tasks(waiting or [first], source.size)
    if len(tasks) > names.MAX_TASKS:
        source.problem = f"the gang's pods are of {len(tasks)} sizes or placements, above {names.MAX_TASKS}"
    specify(source, tasks[: names.MAX_TASKS])
    return source


def _why(pod: Member) -> str:
    return f" ({pod.problem})" if pod.problem else ""


def _tasks(pods: list[Member], size: int) -> list[Json]:
    """Pods that are still to come are taken to be like the first."""
    tasks: dict[str, Json] = {}
    for pod in pods:
        if pod.task not in tasks:
            tasks[pod.task] = {"name": pod.task, "replicas": 0, "template": template_of(pod.meta, pod.spec)}
        tasks[pod.task]["replicas"] += 1
    tasks[pods[0].task]["replicas"] += size - len(pods)
    return [tasks[name] for name in sorted(tasks)]


def _owners(pods: list[Member]) -> list[Json]:
    """A controller outlives its pods, so the gang keeps its place and its backoff while they are replaced."""
    owners = {}
    for pod in pods:
        one = controller_of(pod.meta) or reference("v1", "Pod", pod.meta)
        owners[one["uid"]] = reference(one["apiVersion"], one["kind"], one)
    return list(owners.values())


def _shortage(source: Source, waiting: int) -> str:
    lacking = source.size - waiting
    gang = source.meta["labels"][names.GANG_LABEL]
    text = f"the gang {gang} has {waiting} of its {source.size} pods; "
    text += "1 is missing" if lacking == 1 else f"{lacking} are missing"
    if hint := _behind_other_gates(source.members):
        return f"{text}; {hint}"
    if source.owners[0]["kind"] == "StatefulSet":
        return f"{text}; a StatefulSet makes them all only with podManagementPolicy: Parallel"
    return text


def _behind_other_gates(pods: list[Member]) -> str:
    gates = ((pod, gate) for pod in pods if pod.live for gate in pod.gates if gate != names.ADMISSION_GATE)
    return next((f"pod {pod.name} is still behind the scheduling gate {gate}" for pod, gate in gates), "")


def _terms(pod: Member) -> dict[str, str | None]:
    terms = {key: pod.meta["annotations"].get(key) for key in (f"{names.GROUP}/{end}" for end in _AGREED)}
    return terms | {names.TEAM_LABEL: mapping(pod.meta, "labels").get(names.TEAM_LABEL)}


def _disagreement(first: Member, pods: list[Member]) -> str:
    agreed = _terms(first)
    for pod in pods:
        if (own := _terms(pod)) != agreed:
            key = next(key for key in agreed if own[key] != agreed[key])
            text = f"the pods {first.name} and {pod.name} of one gang differ in {key}"
            if (first.seat and pod.waiting) or (pod.seat and first.waiting):
                gang = first.meta["labels"][names.GANG_LABEL]
                text += (
                    "; to have the running pods deleted, so that the gang starts anew: "
                    f"kubectl delete -n {first.meta['namespace']} gpujob {stand_in_name(GANG, gang, gang)}"
                )
            return text
    return ""


def _note_outsiders(source: Source) -> None:
    for pod in source.members:
        if pod.live and not pod.seat and names.ADMISSION_GATE not in pod.gates:
            source.outside = True
            source.problem = (
                f"pod {pod.name} has no scheduling gate {names.ADMISSION_GATE}, so it runs outside the "
                "queue: its GPUs count against the team of its namespace; create it with the gate"
            )
            return
