"""A generated cluster around the bare engine, whose pods start and stop at once."""

import random
from collections.abc import Sequence

from gpuyard.engine.model import (
    Amounts,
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
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.scheduler import Scheduler, Solver

GPU = "nvidia.com/gpu"
NODE_GPUS = 8
RACK = 16
SIZES = {(1, 1): 50, (1, 2): 15, (1, 4): 14, (1, 8): 12, (2, 4): 3, (2, 8): 3, (4, 8): 2, (8, 8): 1}
"""Pods and GPUs a pod, with how many jobs in a hundred are of that size."""


def resources(gpus: int, pods: int) -> Amounts:
    return (("cpu", 8000 * gpus), ("memory", gpus << 35), (GPU, gpus), ("pods", pods))


class Cluster:
    def __init__(self, nodes: int, teams: Sequence[Team], settings: Settings, seed: int = 1) -> None:
        self.state = Scheduler(settings)
        self.random = random.Random(seed)
        self.now = 0.0
        self.submitted = 0
        self.pods: dict[str, list[Pod]] = {}
        """By running job."""
        self.state.set_flavor(Flavor("gpu", topology=(Level("rack", "rack"),)))
        for index in range(nodes):
            self.state.set_node(
                Node(f"n{index}", resources(NODE_GPUS, 110), labels=(("rack", f"r{index // RACK}"),))
            )
        for team in teams:
            self.state.set_team(team)

    def submit(
        self,
        team: str,
        size: tuple[int, int] | None = None,
        kind: SchedulingClass = SchedulingClass.FLEXIBLE,
        priority: int = 0,
    ) -> str:
        pods, gpus = size or self.random.choices(list(SIZES), list(SIZES.values()))[0]
        self.submitted += 1
        uid, task = f"j{self.submitted}", Task("worker", resources(gpus, 1), GPU, pods, pods)
        portability = 0 if kind is SchedulingClass.GUARANTEED else self.state.settings.portability
        self.state.set_job(
            JobSpec(
                uid,
                uid,
                team,
                (task,),
                self.now,
                self.submitted,
                kind,
                priority,
                portability,
                needs_vetting=False,
            )
        )
        return uid

    def remove(self, uid: str) -> None:
        self.state.remove_job(uid)
        self._delete_pods(uid)

    def _delete_pods(self, uid: str) -> None:
        for pod in self.pods.pop(uid, ()):
            self.state.remove_pod(pod.name)

    def run(self, solve: Solver | None = None) -> list[Decision]:
        """Cycle, and do what the plans say, until all is quiet."""
        done: list[Decision] = []
        while True:
            plan = self.state.settle(self.now, solve)
            done += plan.decisions
            for decision in plan.decisions:
                if decision.action is Action.START:
                    self._create_pods(decision)
                elif decision.action in (Action.EVICT, Action.MOVE):
                    self._delete_pods(decision.job)
            if not plan.decisions and plan.wake_at != self.now:
                return done

    def _create_pods(self, start: Decision) -> None:
        uid, serial = start.job, start.run.serial
        requests = self.state.spec(uid).tasks[0].requests
        self.pods[uid] = [
            Pod(
                f"{uid}-{serial}-{spot.replica}",
                spot.node,
                requests,
                Owner(uid, serial, spot.task, spot.replica),
                PodPhase.RUNNING,
                ready=True,
            )
            for spot in start.run.spots
        ]
        for pod in self.pods[uid]:
            self.state.set_pod(pod)
        self.state.pods_created(uid, serial)

    @property
    def fullness(self) -> float:
        report = self.state.flavor_report("gpu")
        return report.used / report.capacity
