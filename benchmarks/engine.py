"""The engine alone: what an event costs at 500 nodes and at 5,000."""

import gc
import statistics
import time
from collections.abc import Iterator

from benchmarks.figures import Figure, Options, show
from benchmarks.synthetic import NODE_GPUS, Cluster
from gpuyard.engine.model import Quota, SchedulingClass, Settings, Team

TEAMS = 20
WAITING_PER_NODE = 4
EVENTS = 1000


def run(options: Options) -> Iterator[Figure]:
    small, large = options.sized(500), options.sized(5000)
    (base, _), (costs, full) = _measure(small, capped=True), _measure(large, capped=True)
    both = (
        f"{show(statistics.mean(costs), 'ms')} against {show(statistics.mean(base), 'ms')}, {full:.0%} full"
    )
    growth = statistics.mean(costs) / statistics.mean(base)
    yield Figure(f"mean cost of an event, {large} nodes / {small}", growth, at_most=2, baseline=both)
    yield Figure(f"p95 at {small} nodes", _p95(base), "ms", at_most=20)
    yield Figure(f"p95 at {large} nodes", _p95(costs), "ms", at_most=20)
    costs, full = _measure(large, capped=False)
    mean = f"mean {show(statistics.mean(costs), 'ms')}, {full:.0%} full"
    yield Figure(f"p95 at {large} nodes with no borrow limits", _p95(costs), "ms", baseline=mean)


def _p95(costs: list[float]) -> float:
    return statistics.quantiles(costs, n=20)[-1]


def _teams(nodes: int, capped: bool) -> list[Team]:
    """Four fifths of the GPUs are promised, half of them as node cells. Borrowing may add a tenth."""
    own = max(nodes * 4 // 5 // TEAMS, 1)
    limit = own * NODE_GPUS // 8 if capped else None
    quotas = Quota("gpu", own * NODE_GPUS, (), limit), Quota("gpu", 0, (("node", own),), limit)
    return [Team(f"t{index}", (quotas[index % 2],)) for index in range(TEAMS)]


def _submit(cluster: Cluster) -> None:
    draw = cluster.random
    kind, priority = draw.choices(list(SchedulingClass), [8, 1, 1])[0], draw.choices([0, 1, 2], [8, 1, 1])[0]
    cluster.submit(f"t{draw.randrange(TEAMS)}", None, kind, priority)


def _measure(nodes: int, capped: bool) -> tuple[list[float], float]:
    """Milliseconds for each event, a job ending or one arriving, and how full the cluster is."""
    cluster = Cluster(nodes, _teams(nodes, capped), Settings())
    while (lacking := WAITING_PER_NODE * nodes - cluster.submitted + len(cluster.pods)) > 0:
        for _ in range(max(lacking, TEAMS)):
            _submit(cluster)
        cluster.run()
    cluster.now += 3600
    cluster.run()
    cluster.state.explain(cluster.now)
    gc.collect()
    gc.freeze()
    costs = []
    for event in range(EVENTS):
        cluster.now += 1
        ending = cluster.random.choice(list(cluster.pods))
        start = time.perf_counter()
        if event % 2:
            _submit(cluster)
        else:
            cluster.remove(ending)
        cluster.run()
        cluster.state.explain(cluster.now, limit=10)
        costs.append(1000 * (time.perf_counter() - start))
    gc.unfreeze()
    return costs, cluster.fullness
