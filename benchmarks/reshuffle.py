"""The reshuffle: its time, and its victims against greedy's, the plain model's and a naive choice's."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.figures import Figure, Options
from benchmarks.synthetic import GPU, NODE_GPUS, Cluster
from gpuyard.engine.model import Quota, Settings, Team
from gpuyard.engine.plan import Action
from gpuyard.engine.problem import Pods, Problem, Running, Waiting
from gpuyard.engine.reshuffle.program import solve
from gpuyard.engine.scheduler import Solver
from tests.engine.plain_model import plain_gain

ARRIVALS = [(1, 8), (2, 8), (1, 6), (4, 8), (3, 7)]
"""The entitled gangs that need room: pods, and GPUs a pod."""
TRIALS = {16: 40, 128: 40, 1024: 20}
SETTINGS = Settings()


@dataclass
class Result:
    seconds: float
    loss: float
    """By the objective: a stopped GPU costs 1, a moved one 1 less the portability."""
    gpus: int
    """Stopped or moved."""


def run(options: Options) -> Iterator[Figure]:
    for nodes, trials in TRIALS.items():
        full, greedy, naive, astute, optimal = [], [], 0, 0, 0
        for seed in range(options.sized(trials)):
            size, cluster = ARRIVALS[seed % len(ARRIVALS)], _fragmented(nodes, seed)
            naive += _fewest_victims(cluster, size, emptiest=False)
            astute += _fewest_victims(cluster, size, emptiest=True)
            best = plain_gain(_whole_problem(cluster, size)) if nodes == 16 else 0
            full.append(_reclaim(cluster, size, solve))
            greedy.append(_reclaim(_fragmented(nodes, seed), size, None))
            optimal += abs(size[0] * size[1] * SETTINGS.portability - full[-1].loss - best) < 1e-6
        times = [1000 * result.seconds for result in full]
        p95 = statistics.quantiles(times, n=20, method="inclusive")[-1] if len(times) > 1 else times[0]
        yield Figure(f"{nodes} nodes: p95", p95, "ms", at_most=250)
        worse = sum(ours.loss > theirs.loss + 1e-6 for ours, theirs in zip(full, greedy, strict=True))
        losses = f"total loss {sum(r.loss for r in full):.1f} against {sum(r.loss for r in greedy):.1f}"
        yield Figure(f"{nodes} nodes: plans worse than greedy's", worse, at_most=0, baseline=losses)
        if nodes == 16:
            yield Figure("16 nodes: plans at the plain model's optimum", optimal, at_least=len(full))
        gpus = sum(result.gpus for result in full)
        yield Figure(
            f"{nodes} nodes: fewer GPUs evicted or moved than by fewest victims",
            100 * (1 - gpus / max(naive, 1)),
            "%",
            at_least=25 if nodes > 16 else None,
            baseline=f"{gpus} against {naive}; {astute} if its ties go to the emptiest node",
        )


def _fragmented(nodes: int, seed: int) -> Cluster:
    """Borrowers fill the cluster. Then one in ten leaves, unless that leaves a node over half empty."""
    teams = [Team("owner", (Quota("gpu", nodes * NODE_GPUS),)), Team("guest", (Quota("gpu"),))]
    cluster = Cluster(nodes, teams, SETTINGS, seed)
    for _ in range(3 * nodes):
        cluster.submit("guest")
    cluster.run()
    for uid in [uid for uid in cluster.state.jobs if uid not in cluster.pods]:
        cluster.remove(uid)
    free = _free(cluster)
    for uid in cluster.random.sample(sorted(cluster.pods), len(cluster.pods) // 10):
        after = free + _holds(cluster, uid)
        if all(after[pod.node] <= NODE_GPUS // 2 for pod in cluster.pods_of(uid)):
            free = after
            cluster.remove(uid)
    cluster.run()
    return cluster


def _holds(cluster: Cluster, uid: str) -> Counter[str]:
    return Counter(pod.node for pod in cluster.pods_of(uid) for _ in range(dict(pod.requests)[GPU]))


def _free(cluster: Cluster) -> Counter[str]:
    free = Counter(dict.fromkeys(cluster.state.nodes, NODE_GPUS))
    for uid in cluster.pods:
        free.subtract(_holds(cluster, uid))
    return free


def _reclaim(cluster: Cluster, size: tuple[int, int], solver: Solver | None) -> Result:
    gpus = {uid: _holds(cluster, uid).total() for uid in cluster.pods}
    uid = cluster.submit("owner", size)
    start = time.perf_counter()
    decisions = [decision for decision in cluster.run(solver) if decision.by == uid]
    seconds = time.perf_counter() - start
    assert uid in cluster.pods, "the entitled job did not start"
    price = {Action.EVICT: 1, Action.MOVE: 1 - SETTINGS.portability}
    loss = sum(price[decision.action] * gpus[decision.job] for decision in decisions)
    return Result(seconds, loss, sum(gpus[decision.job] for decision in decisions))


def _fewest_victims(cluster: Cluster, size: tuple[int, int], emptiest: bool) -> int:
    """The GPUs evicted if each pod takes the node with fewest victims: of equals, the first or emptiest."""
    free, holds, evicted = _free(cluster), {uid: _holds(cluster, uid) for uid in cluster.pods}, 0
    for _ in range(size[0]):
        options = []
        for node, there in _by_node(holds, free).items():
            victims, room = [], free[node]
            while room < size[1] and there:
                victims.append(there.pop())
                room += holds[victims[-1]][node]
            if room >= size[1]:
                options.append((len(victims), -free[node] if emptiest else 0, node, victims))
        _, _, node, victims = min(options)
        for victim in victims:
            evicted += holds[victim].total()
            free.update(holds.pop(victim))
        free[node] -= size[1]
    return evicted


def _by_node(holds: dict[str, Counter[str]], free: Counter[str]) -> dict[str, list[str]]:
    """On each node, the largest job last."""
    jobs: dict[str, list[str]] = {node: [] for node in free}
    for uid, nodes in holds.items():
        for node in nodes:
            jobs[node].append(uid)
    return {node: sorted(there, key=lambda uid: holds[uid][node]) for node, there in jobs.items()}


def _whole_problem(cluster: Cluster, size: tuple[int, int]) -> Problem:
    """Every job and node, read from the pods and not from the engine. Only GPUs are scarce here."""
    nodes, running = tuple(cluster.state.nodes), []
    for key, pods in enumerate(map(cluster.pods_of, cluster.pods)):
        each = ((GPU, gpus := dict(pods[0].requests)[GPU]),)
        holds = tuple((pod.node, each) for pod in pods)
        running.append(
            Running(key, gpus * len(pods), SETTINGS.portability, True, holds, (Pods(each, len(pods), nodes),))
        )
    waiting = Waiting(0, size[0] * size[1], (Pods(((GPU, size[1]),), size[0], nodes),), required=True)
    free = tuple((node, ((GPU, gpus),)) for node, gpus in _free(cluster).items())
    return Problem(free, tuple(running), (waiting,), SETTINGS.portability)
