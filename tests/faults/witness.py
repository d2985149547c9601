"""Watches pods and jobs on its own, and notes whatever must never happen, not even for an instant.

It shares no code with the operator but the client. The two watches overtake each other, so events are
ordered by resourceVersion, which is one counter for the whole sandbox.
"""

import asyncio
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

from gpuyard.kube import Listing, resources, watch

ENDED = ("Succeeded", "Failed")
EVICTED = {"Preempted", "Moved"}


@dataclass
class Story:
    """What became of one job."""

    status: dict = field(default_factory=dict)
    gone: bool = False
    finished: float = inf
    """The version at which it was first seen finished."""
    last_pod: int = 0
    """The version at which its newest pod was created."""
    stops: list = field(default_factory=list)
    """Each time that it lost its pods, why."""
    completed: defaultdict = field(default_factory=lambda: defaultdict(Counter))
    """By attempt, how many pods of each replica ran to their end."""


class Witness:
    def __init__(self, sandbox, gpus_per_node):
        self._sandbox = sandbox
        self._capacity = gpus_per_node
        self._uid_by_name = {}
        self._completed = set()
        self.pods = {}
        self.jobs = defaultdict(Story)
        self.seen = Counter()
        self.offences = []

    def __enter__(self):
        async def start():
            kinds = (resources.PODS, self._see_pods), (resources.GPU_JOBS, self._see_jobs)
            return [asyncio.create_task(self._follow(*kind)) for kind in kinds]

        self._listed = set()
        self._tasks = self._sandbox.call(start())
        self._sandbox.wait("the witness's listings", lambda: len(self._listed) == len(self._tasks))
        return self

    def __exit__(self, *_):
        async def stop():
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

        self._sandbox.call(stop())

    @contextmanager
    def away(self):
        """For a stretch of history that will be undone."""
        self.check()
        self.__exit__()
        yield
        self.__enter__()

    def check(self):
        for task in self._tasks:
            assert not task.done(), task.exception()
        assert not self.offences, self.offences

    def live_pods(self, job):
        return [pod for pod in list(self.pods.values()) if _job_of(pod) == job and _live(pod)]

    async def _follow(self, resource, see):
        async for event in watch(self._sandbox.kube, resource):
            if isinstance(event, Listing):
                see("LISTED", event.items)
                self._listed.add(resource)
            else:
                see(event.type, [event.object])

    def _see_pods(self, how, pods):
        if how == "LISTED":
            self.pods = {}
        for pod in pods:
            self._see_pod(how, pod)
        taken = Counter()
        for pod in self.pods.values():
            if pod["status"]["phase"] not in ENDED:
                taken[_node(pod)] += int(
                    pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
                )
        self.offences += [f"{node} has pods for {n} GPUs" for node, n in taken.items() if n > self._capacity]

    def _see_pod(self, how, pod):
        meta, status, story = pod["metadata"], pod["status"], self.jobs[_job_of(pod)]
        name, uid = meta["name"], meta["uid"]
        if "schedulingGates" in pod["spec"]:
            return
        self.pods[uid] = pod
        if how == "DELETED":
            del self.pods[uid]
        if how == "ADDED":
            story.last_pod = int(meta["resourceVersion"])
        if self._uid_by_name.setdefault(name, uid) != uid:
            self.offences.append(f"pod {name} was created twice")
        kept = "gpuyard.io/stopped-by" in meta.get("annotations", ())
        if status.get("reason") and not (kept and status["reason"] == "DeadlineExceeded"):
            self.offences.append(f"the kubelet refused pod {name}: {status.get('message')}")
        if status["phase"] == "Succeeded" and uid not in self._completed:
            self._completed.add(uid)
            if "deletionTimestamp" in meta:  # It may only have saved its work. No Job counts it either.
                return
            if "gpuyard.io/replica" not in meta["labels"]:  # an adopted pod counts whatever the attempt
                story.completed[0][len(story.completed[0])] += 1
            else:
                story.completed[int(_label(pod, "attempt"))][int(_label(pod, "replica"))] += 1

    def _see_jobs(self, how, jobs):
        if how == "LISTED":
            present = set(map(_name_of, jobs))
            for name, story in list(self.jobs.items()):
                story.gone = name not in present
        for job in jobs:
            name = _name_of(job)
            story = self.jobs[name]
            status = job.get("status", story.status)  # a restored job has none for a moment
            before, story.status, story.gone = story.status, status, how == "DELETED"
            if status.get("attempt", 0) < before.get("attempt", 0):
                self.offences.append(f"job {name} went back to an earlier attempt")
            if story.finished < inf and _outcome(status) != _outcome(before):
                self.offences.append(f"job {name} had finished, and is now {_outcome(status)}")
            if status.get("phase") in ENDED:
                story.finished = min(story.finished, int(job["metadata"]["resourceVersion"]))
            if (stop := status.get("lastStop")) != before.get("lastStop") and stop:
                story.stops.append(stop["reason"])
                self.seen[stop["reason"]] += 1


def verdict(name, story, replicas, *, protected, disturbed):
    """What is wrong with how a job ran. `disturbed` is how many of its pods the test has deleted."""
    stops = Counter(story.stops)
    if story.status.get("phase") != "Succeeded" or story.status.get("failures"):
        yield f"{name} ended as {story.status}"
    whole = [done for done in story.completed.values() if len(done) == replicas]
    if whole != [Counter(range(replicas))]:
        yield f"of {name}'s {replicas} replicas, these ran to their end, by attempt: {dict(story.completed)}"
    if story.last_pod > story.finished:
        yield f"{name} got a pod after it had finished"
    if stops.pop("PodDeleted", 0) > disturbed or stops.keys() - (set() if protected else EVICTED):
        yield f"{name} was stopped for {story.stops}"


def _outcome(status):
    return status.get("phase"), status.get("attempt"), status.get("finishedAt")


def _name_of(job):
    """A stand-in goes by the name of its Job or pod."""
    meta = job["metadata"]
    return meta["ownerReferences"][0]["name"] if job["spec"].get("adopted") else meta["name"]


def _job_of(pod):
    labels = pod["metadata"]["labels"]
    return (
        labels.get("gpuyard.io/job") or labels.get("batch.kubernetes.io/job-name") or pod["metadata"]["name"]
    )


def _label(pod, name):
    return pod["metadata"]["labels"][f"gpuyard.io/{name}"]


def _live(pod):
    return pod["status"]["phase"] not in ENDED and "deletionTimestamp" not in pod["metadata"]


def _node(pod):
    """Where it is pinned, which kube-scheduler would hide by not binding it."""
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
