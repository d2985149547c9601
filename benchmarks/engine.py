"""The engine alone: what an event costs as nodes, jobs and teams grow, and what a node's change costs."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from benchmarks.figures import Figure, Options, show
from benchmarks.synthetic import NODE_GPUS, Cluster, node
from gpuyard.engine.model import Node, Quota, Reservation, SchedulingClass, Settings, Team
from gpuyard.engine.usage import Allowance
from gpuyard.serve import tune_collector

TEAMS = 20
EVENTS, TURN = 1000, 100
SEEDS = (1, 2, 3)
HOUR = 3600


def run(options: Options) -> Iterator[Figure]:
    return measure(options, Load)


def measure(options: Options, build: "type[Load]") -> Iterator[Figure]:
    tune_collector()
    yield from _nodes_grow(options, build)
    yield from _jobs_differ(options, build)
    yield from _teams_grow(options, build)


def _nodes_grow(options: Options, build: "type[Load]") -> Iterator[Figure]:
    small, large = options.sized(500), options.sized(5000)
    base, grown = _sample(partial(build, small, capped=True), partial(build, large, capped=True))
    yield _growth(f"{large} nodes / {small}", grown, base)
    yield Figure(f"p95 at {small} nodes", base.p95, "ms", at_most=20)
    yield Figure(f"p95 at {large} nodes", grown.p95, "ms", at_most=20)
    full = Sample()
    _by_turns([(load := build(large), full)])
    yield Figure(f"p95 at {large} nodes with no borrow limits", full.p95, "ms", baseline=full.text)
    yield from _nodes_change(load, large)


def _jobs_differ(options: Options, build: "type[Load]") -> Iterator[Figure]:
    small, large = options.sized(100), options.sized(1000)
    base, grown = _sample(partial(build, small, distinct=True), partial(build, large, distinct=True))
    yield _growth(f"all jobs distinct, {large} nodes / {small}", grown, base)
    jobs = f"{grown.jobs} jobs"
    yield Figure(f"p95 at {large} nodes, all jobs distinct", grown.p95, "ms", at_most=20, baseline=jobs)


def _teams_grow(options: Options, build: "type[Load]") -> Iterator[Figure]:
    teams, plain = options.sized(1000), partial(build, options.sized(500), cells=False)
    base, flat, tree = _sample(plain, partial(plain, teams), partial(plain, teams, organized=True))
    yield _growth(f"{teams} teams / {TEAMS}", flat, base)
    yield _growth(f"{teams} teams in a tree / {TEAMS} in none", tree, base)
    yield Figure(f"p95 with {teams} teams in a tree", tree.p95, "ms", at_most=20)
    yield Figure(f"longest cycle with {teams} teams in a tree", tree.longest, "s", at_most=0.5)


def _nodes_change(load: "Load", nodes: int) -> Iterator[Figure]:
    cluster, state, now = load.cluster, load.cluster.state, load.cluster.now
    state.set_reservation(Reservation("past", "gpu", team="t0", node_count=1, start=0, end=1))
    state.set_reservation(Reservation("next", "gpu", team="t1", node_count=4, start=now + 99 * HOUR))
    state.set_reservation(Reservation("repair", "gpu", nodes=(node(0).name,), start=now + 99 * HOUR))
    cluster.longest = 0
    gc.freeze()
    cluster.run()
    yield Figure(f"longest cycle of a rebuild at {nodes} nodes", cluster.longest, "s", at_most=0.5)
    changes: dict[str, Callable[[int], object]] = {
        "relabelled": lambda n: state.set_node(
            replace(load.node(n), labels=(("foo", "bar"), *node(n).labels))
        ),
        "cordoned": lambda n: state.set_node(replace(load.node(n), cordoned=True)),
        "removed": lambda n: state.remove_node(node(n).name),
        "added": lambda n: state.set_node(load.node(n)),
    }
    costs: dict[str, list[float]] = {name: [] for name in changes}
    others = 0
    for index in cluster.random.sample(range(1, nodes), min(20, nodes - 1)):
        for name, change in changes.items():
            cluster.now += 1
            cluster.run()
            start = time.perf_counter()
            change(index)
            decisions = cluster.run()
            costs[name].append(1000 * (time.perf_counter() - start))
            others += len(decisions) if name in ("relabelled", "cordoned") else 0
    gc.unfreeze()
    for name, cost in costs.items():
        worst = f"at worst {show(max(cost), 'ms')}"
        yield Figure(f"a node is {name}, median", statistics.median(cost), "ms", at_most=20, baseline=worst)
    yield Figure("decisions that a label or a cordon caused", others, at_most=0)


@dataclass
class Sample:
    """The events of one kind of cluster."""

    draws: list[list[float]] = field(default_factory=list)
    """Their milliseconds, by seed."""
    longest: float = 0
    fullness: float = 0
    jobs: int = 0

    @property
    def mean(self) -> float:
        return statistics.mean(chain(*self.draws))

    @property
    def p95(self) -> float:
        return statistics.quantiles(chain(*self.draws), n=20)[-1]

    @property
    def text(self) -> str:
        return f"{show(self.mean, 'ms')} when {self.fullness:.0%} full"


def _sample(*builds: "Callable[..., Load]") -> list[Sample]:
    """Several draws of each, since one draw's events may lead to twice the decisions of another's."""
    samples = [Sample() for _ in builds]
    for seed in SEEDS:
        _by_turns([(_apart(build, seed), sample) for build, sample in zip(builds, samples, strict=True)])
    return samples


def _apart(build: "Callable[..., Load]", seed: int) -> "Load":
    """Its cycles are timed as it fills, and must not pay for collecting other clusters."""
    gc.collect()
    gc.freeze()
    load = build(seed=seed)
    gc.unfreeze()
    return load


def _by_turns(loads: "list[tuple[Load, Sample]]") -> None:
    """Time their events. They take turns, so that a slow spell of the machine hits all."""
    for _, sample in loads:
        sample.draws.append([])
    gc.collect()
    gc.freeze()
    for _ in range(EVENTS // TURN):
        for load, sample in loads:
            sample.draws[-1] += load.events(TURN)
    gc.unfreeze()
    for load, sample in loads:
        sample.longest = max(sample.longest, load.cluster.longest)
        sample.fullness, sample.jobs = load.cluster.fullness, len(load.cluster.state.jobs)


def _growth(name: str, grown: Sample, base: Sample) -> Figure:
    each = ", ".join(show(sum(own) / sum(other)) for own, other in zip(grown.draws, base.draws, strict=True))
    against = f"{show(base.mean, 'ms')}; {grown.text}; by seed {each}"
    return Figure(f"mean cost of an event, {name}", grown.mean / base.mean, at_most=2, baseline=against)


def _in_a_tree(teams: list[Team]) -> list[Team]:
    """Eight teams make a department, five of those the next, and five of those one at the top."""
    placed, level, ample = [], teams, Allowance(10**9)
    for prefix, size in (("c", 8), ("b", 5), ("a", 5)):
        placed += [replace(one, parent=f"{prefix}{at // size}") for at, one in enumerate(level)]
        level = [Team(f"{prefix}{at}", weight=1 + at % 2) for at in range(-(-len(level) // size))]
    return [replace(one, allowance=ample) for one in (*placed, *level)]


class Load:
    """A cluster with four waiting jobs a node. Four fifths of its GPUs are promised."""

    def __init__(
        self,
        nodes: int,
        teams: int = TEAMS,
        capped: bool = False,
        distinct: bool = False,
        cells: bool = True,
        organized: bool = False,
        seed: int = 1,
    ) -> None:
        """Every other team has `cells` of a node. If `capped`, borrowing may add a tenth.

        If `organized`, teams are under three levels of departments, all have budgets, and jobs have users.
        """
        self._teams, self._distinct, self._organized = teams, distinct, organized
        gpus = max(nodes * NODE_GPUS * 4 // 5 // teams, 1)
        limit = gpus // 8 if capped else None
        quotas = [Quota("gpu", gpus, (), limit)]
        quotas += [Quota("gpu", 0, (("node", max(gpus // NODE_GPUS, 1)),), limit)] if cells else []
        owners = [Team(f"t{index}", (quotas[index % len(quotas)],)) for index in range(teams)]
        self.cluster = cluster = Cluster(nodes, _in_a_tree(owners) if organized else owners, Settings(), seed)
        self.furnish(nodes)
        while (lacking := self.waiting(distinct) * nodes - cluster.submitted + len(cluster.pods)) > 0:
            for _ in range(max(lacking, TEAMS)):
                self._submit()
            cluster.run()
        cluster.now += HOUR
        cluster.run()
        cluster.state.explain(cluster.now)

    def waiting(self, distinct: bool) -> int:
        """Jobs for each node."""
        return 4

    def furnish(self, nodes: int) -> None:
        """Add what is there before any job."""

    def node(self, index: int) -> Node:
        return node(index)

    def work(self) -> tuple[tuple[int, int] | None, dict[str, Any]]:
        """The next job's size, if not any, and what is special about its task."""
        return None, {}

    def _submit(self) -> None:
        cluster, draw = self.cluster, self.cluster.random
        own: dict[str, Any] = {"priority": draw.choices([0, 1, 2], [8, 1, 1])[0]}
        if self._distinct:
            own = {"priority": draw.randrange(10**6), "time_limit": draw.uniform(2, 48) * HOUR}
            own |= {"user": f"u{cluster.submitted}", "cpu": draw.randrange(1000, 8000)}
        own |= {"user": f"u{draw.randrange(4)}"} if self._organized else {}
        kind = draw.choices(list(SchedulingClass), [8, 1, 1])[0]
        team, (size, task) = f"t{draw.randrange(self._teams)}", self.work()
        cluster.submit(team, size, kind, task=task, **own)

    def events(self, count: int) -> list[float]:
        """Milliseconds for each event, a job ending or one arriving, a second apart."""
        cluster, costs = self.cluster, []
        for event in range(count):
            cluster.now += 1
            at = cluster.random.randrange(len(cluster.pods) or 1)
            ending = None if event % 2 else next(islice(cluster.pods, at, None), None)
            start = time.perf_counter()
            if ending:
                cluster.remove(ending)
            else:
                self._submit()
            cluster.run()
            cluster.state.explain(cluster.now, limit=10)
            costs.append(1000 * (time.perf_counter() - start))
        return costs
