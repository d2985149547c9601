"""The engine alone: the longest cycle under the heaviest inputs that the limits allow."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.figures import Figure, Options, show
from benchmarks.synthetic import NODE_GPUS, Cluster, node
from gpuyard.engine.model import Autoscale, Flavor, Quota, Requirement, Reservation, Settings, Team
from gpuyard.engine.plan import Plan
from gpuyard.serve import tune_collector

LONGEST = 0.5
SPARE = 40


def run(options: Options) -> Iterator[Figure]:
    tune_collector()
    replicas = options.sized(2000)
    rounds = [(_elastic(replicas // 2), _elastic(replicas)) for _ in range(3)]
    half, whole = (statistics.median(seconds for seconds, _ in kind) for kind in zip(*rounds, strict=True))
    longest = max(cycle for _, (_, cycle) in rounds)
    yield Figure(f"an elastic job takes {replicas} replicas from another", longest, "s", at_most=LONGEST)
    times = f"{show(whole, 's')} against {show(half, 's')}"
    yield Figure(
        "the time that takes in all / that for half as many", whole / half, at_most=2.6, baseline=times
    )
    yield Figure(
        f"a gang of {(pods := options.sized(5000))} pods takes its GPUs back",
        _gang(pods),
        "s",
        at_most=LONGEST,
    )
    nodes = options.sized(5000)
    yield Figure(
        f"a gang asks for {nodes} new nodes, and 50 come at once", _growing(nodes), "s", at_most=LONGEST
    )
    yield Figure("150 jobs of 500 selector terms arrive, and nodes change", _choosy(), "s", at_most=LONGEST)
    for name, (team, event) in _WHOLE_CLUSTER.items():
        yield from _among_small_jobs(f"among {nodes * NODE_GPUS} jobs, {name}", nodes, team, event)


def _cluster(gpus: int) -> Cluster:
    nodes = -(-gpus // NODE_GPUS)
    teams = [Team("owner", (Quota("gpu", nodes * NODE_GPUS),)), Team("guest", (Quota("gpu"),))]
    return Cluster(nodes, teams, Settings())


def _elastic(replicas: int) -> tuple[float, float]:
    cluster = _cluster(replicas)
    cluster.submit("guest", (replicas, 1), task={"min_replicas": 1})
    cluster.run()
    uid, start = cluster.submit("owner", (replicas, 1), task={"min_replicas": 1}), time.perf_counter()
    cluster.run()
    assert len(cluster.pods_of(uid)) == replicas
    return time.perf_counter() - start, cluster.longest


def _gang(pods: int) -> float:
    cluster = _cluster(pods)
    for _ in range(pods):
        cluster.submit("guest", (1, 1))
    cluster.run()
    uid = cluster.submit("owner", (pods, 1))
    cluster.run()
    assert len(cluster.pods_of(uid)) == pods
    return cluster.longest


def _growing(nodes: int) -> float:
    cluster = Cluster(0, [Team("owner", (Quota("gpu", nodes * NODE_GPUS),))], Settings())
    cluster.state.set_flavor(Flavor("gpu", autoscale=Autoscale(nodes, node(0).allocatable, 900)))
    uid = cluster.submit("owner", (nodes, NODE_GPUS))
    cluster.run()
    for index in range(come := min(50, nodes - 1)):
        cluster.state.set_node(node(index))
    cluster.run()
    assert [one.nodes for one in cluster.state.purchases()[uid]] == [nodes - come]
    return cluster.longest


def _choosy() -> float:
    cluster = _cluster(200 * NODE_GPUS)
    for job in range(150):
        terms = tuple((Requirement("rack", "In", (f"r{job}-{term}",)),) for term in range(500))
        cluster.submit("guest", (1, 1), task={"affinity": terms})
    for change in (node(0), replace(node(0), cordoned=True), replace(node(0), labels=()), node(200)):
        cluster.state.set_node(change)
        cluster.run()
    return cluster.longest


def _among_small_jobs(
    name: str, nodes: int, team: str, event: Callable[[Cluster, int], None]
) -> Iterator[Figure]:
    """Each GPU has a job of that team, but for those of a third team, which goes on submitting."""
    gc.collect()  # the last case's cluster
    cluster = _cluster(nodes * NODE_GPUS)
    for _ in range(nodes * NODE_GPUS):
        cluster.submit(team, (1, 1), time_limit=3600)
    cluster.run()
    bystander = _Bystander(cluster, nodes)
    start = time.perf_counter()
    gc.collect()
    collection, cluster.longest, start = time.perf_counter() - start, 0, time.perf_counter()
    event(cluster, nodes)
    beside = f"{show(time.perf_counter() - start, 's')} in all; a full collection: {show(collection, 's')}"
    yield Figure(name, cluster.longest, "s", at_most=LONGEST, baseline=beside)
    waits = bystander.waits
    assert not bystander.waiting
    beside = f"of {len(waits)}; median {show(statistics.median(waits), 's')}"
    yield Figure("the longest that another team's job waits meanwhile", max(waits), "s", baseline=beside)


class _Bystander:
    """A team with an idle flavor. Whenever its job has started, and work is unfinished, it submits one."""

    def __init__(self, cluster: Cluster, nodes: int) -> None:
        self._cluster, self.waiting, self._since = cluster, "", 0.0
        self.waits: list[float] = []
        spare = Flavor("spare", labels=(("spare", "true"),))
        for index in range(nodes, nodes + SPARE):
            cluster.state.set_node(replace(node(index), labels=spare.labels))
        cluster.state.set_flavor(spare)
        cluster.state.set_team(Team("third", (Quota(spare.name, SPARE * NODE_GPUS),)))
        cluster.run()
        cluster.after_a_cycle = self._go_on

    def _go_on(self, plan: Plan) -> None:
        cluster = self._cluster
        if self.waiting in cluster.pods:
            self.waits.append(time.perf_counter() - self._since)
            self.waiting = ""
        if not self.waiting and plan.unfinished and len(self.waits) < SPARE * NODE_GPUS:
            self.waiting, self._since = cluster.submit("third", (1, 1)), time.perf_counter()


def _running(cluster: Cluster) -> list[str]:
    """All but the bystander's."""
    return [uid for uid in cluster.pods if cluster.state.spec(uid).team != "third"]


def _take_all(cluster: Cluster, nodes: int) -> None:
    uid = cluster.submit("owner", (nodes, NODE_GPUS), priority=1)
    cluster.run()
    assert _running(cluster) == [uid]


def _hold_all(cluster: Cluster, nodes: int) -> None:
    uid = cluster.submit("owner", (nodes, NODE_GPUS))
    cluster.run()
    cluster.now += cluster.state.teams["owner"].hold_after
    cluster.run()
    assert cluster.state.record(uid).held


def _reserve_all(cluster: Cluster, nodes: int) -> None:
    names = tuple(node(index).name for index in range(nodes))
    cluster.state.set_reservation(Reservation("works", "gpu", nodes=names, start=cluster.now))
    cluster.run()
    assert not _running(cluster)


_WHOLE_CLUSTER = {
    "a gang takes every GPU back": ("guest", _take_all),
    "a gang takes every GPU from its teammates": ("owner", _take_all),
    "a gang holds every node": ("owner", _hold_all),
    "maintenance clears every node": ("guest", _reserve_all),
}
