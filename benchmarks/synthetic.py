"""A generated cluster around the bare engine, whose pods start and stop at once."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpuyard.engine.model import (
    Amounts,
    Device,
    Flavor,
    JobSpec,
    Level,
    Node,
    Owner,
    Pod,
    PodPhase,
    SchedulingClass,
    Settings,
    Task,
    Team,
)
from gpuyard.engine.plan import Action, Decision, Plan
from gpuyard.engine.scheduler import Scheduler, Solver

GPU = "nvidia.com/gpu"
NODE_GPUS = 8
RACK, ZONES = 16, 3
SIZES = {(1, 1): 50, (1, 2): 15, (1, 4): 14, (1, 8): 12, (2, 4): 3, (2, 8): 3, (4, 8): 2, (8, 8): 1}
"""Pods and GPUs a pod, with how many jobs in a hundred are of that size."""


def resources(gpus: int, pods: int, cpu: int = 8000) -> Amounts:
    return (("cpu", cpu * gpus), ("memory", gpus << 35), (GPU, gpus), ("pods", pods))


def node(index: int) -> Node:
    labels = ("rack", f"r{index // RACK}"), ("zone", f"z{index // RACK % ZONES}")
    return Node(f"n{index}", resources(NODE_GPUS, 110), labels=labels)


def with_cards(plain: Node) -> Node:
    cards = range(dict(plain.allocatable)[GPU])
    return replace(
        plain, devices=tuple(Device(f"{plain.name}/{n}", GPU, str(n), memory=80 << 30) for n in cards)
    )


class Cluster:
    def __init__(self, nodes: int, teams: Sequence[Team], settings: Settings, seed: int = 1) -> None:
        self.state = Scheduler(settings)
        self.random = random.Random(seed)
        self.now = 0.0
        self.submitted = 0
        self.longest = 0.0
        """Seconds that the longest cycle took."""
        self.pods: dict[str, dict[int, list[Pod]]] = {}
        """By running job and run."""
        self.after_a_cycle: Callable[[Plan], None] = lambda plan: None
        self.state.set_flavor(Flavor("gpu", topology=(Level("rack", "rack"),)))
        for index in range(nodes):
            self.state.set_node(node(index))
        for team in teams:
            self.state.set_team(team)

    def submit(
        self,
        team: str,
        size: tuple[int, int] | None = None,
        kind: SchedulingClass = SchedulingClass.FLEXIBLE,
        cpu: int = 8000,
        task: dict[str, Any] | None = None,
        **fields: Any,
    ) -> str:
        """`cpu` is in millicores for each GPU. `task` and `fields` change the task and the job."""
        pods, gpus = size or self.random.choices(list(SIZES), list(SIZES.values()))[0]
        self.submitted += 1
        uid, work = f"j{self.submitted}", Task("worker", resources(gpus, 1, cpu), GPU, pods, pods)
        fields["portability"] = 0 if kind is SchedulingClass.GUARANTEED else self.state.settings.portability
        tasks = (replace(work, **task) if task else work,)
        self.state.set_job(
            JobSpec(uid, uid, team, tasks, self.now, self.submitted, kind, needs_vetting=False, **fields)
        )
        return uid

    def pods_of(self, uid: str) -> list[Pod]:
        return [pod for pods in self.pods[uid].values() for pod in pods]

    def remove(self, uid: str) -> None:
        self.state.remove_job(uid)
        for serial in list(self.pods.get(uid, ())):
            self._delete_pods(uid, serial)

    def _delete_pods(self, uid: str, serial: int) -> None:
        for pod in self.pods.get(uid, {}).pop(serial, ()):
            self.state.remove_pod(pod.name)
        if not self.pods.get(uid):
            self.pods.pop(uid, None)

    def run(self, solve: Solver | None = None) -> list[Decision]:
        """Cycle, and do what the plans say, until all is quiet."""
        done: list[Decision] = []
        while True:
            start = time.perf_counter()
            plan = self.state.cycle(self.now)
            self.longest = max(self.longest, time.perf_counter() - start)
            done += plan.decisions
            for question in plan.questions:
                self.state.answer(question.key, solve(question.problem) if solve else None)
            for decision in plan.decisions:
                if decision.action is Action.START:
                    self._create_pods(decision)
                elif decision.action in (Action.EVICT, Action.MOVE, Action.RELEASE):
                    self._delete_pods(decision.job, decision.run.serial)
            self.after_a_cycle(plan)
            if not (plan.decisions or plan.questions or plan.unfinished or plan.wake_at == self.now):
                return done

    def _create_pods(self, start: Decision) -> None:
        uid, serial = start.job, start.run.serial
        requests = self.state.spec(uid).tasks[0].requests
        pods = self.pods.setdefault(uid, {})[serial] = [
            Pod(
                f"{uid}-{serial}-{spot.replica}",
                spot.node,
                requests,
                Owner(uid, serial, spot.task, spot.replica),
                PodPhase.RUNNING,
                ready=True,
                devices=spot.devices,
                part=spot.part,
            )
            for spot in start.run.spots
        ]
        for pod in pods:
            self.state.set_pod(pod)
        self.state.pods_created(uid, serial)

    @property
    def fullness(self) -> float:
        report = self.state.flavor_report("gpu")
        return report.used / report.capacity
