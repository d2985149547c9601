"""Light users' waits beside a heavy user, with past use in the queue's order and without.

Each of four teams owns 32 GPUs for three weeks. Its heavy user submits a sweep every other day, which is
two thirds of what the team's quota can do in that time. Its five light users each submit three jobs a day.
"""

import json
import random
from collections.abc import Iterator
from statistics import fmean

from benchmarks.figures import Figure, Options, show
from gpuyard.api import names
from gpuyard.api.manifests import parse_manifests
from gpuyard.engine.model import Settings
from gpuyard.simulator import replay, summary
from gpuyard.simulator.cluster import Scenario
from gpuyard.simulator.outcome import Outcome
from gpuyard.simulator.trace import Row, Trace

TEAMS, LIGHT, GPUS, DAYS = 4, 5, 32, 21
HOUR, DAY = 3600, 86400
SEEDS = (1, 2, 3)


def trace(seed: int) -> Trace:
    draw, rows = random.Random(seed), list[Row]()

    def add(team: int, user: str, at: float, gpus: int, hours: float) -> float:
        seconds = min(draw.expovariate(1 / hours), 4 * hours) * HOUR + 60
        rows.append(Row(len(rows), f"t{team}", at, gpus, seconds, user=f"{user}-{team}"))
        return gpus * seconds

    for team in range(TEAMS):
        for day in range(0, DAYS, 2):
            at, work = (day + draw.random()) * DAY, 2 / 3 * GPUS * 2 * DAY
            while work > 0:
                work -= add(team, "heavy", at, draw.choice([1, 2, 4, 8]), 4)
        for user in range(LIGHT):
            at = 0.0
            while (at := at + draw.expovariate(3 / DAY)) < DAYS * DAY:
                add(team, f"light{user}", at, draw.choice([1, 1, 1, 2, 4, 8]), 4)
    return Trace("generated", rows)


def play(seed: int, half_life: str | None) -> Outcome:
    ours, status = {"apiVersion": names.API_VERSION}, {"allocatable": {"nvidia.com/gpu": 8}}
    objects = [ours | {"kind": names.FLAVOR_KIND, "metadata": {"name": "gpu"}}]
    for index in range(TEAMS * GPUS // 8):
        objects.append(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{index}"}, "status": status}
        )
    spec = {"quotas": [{"flavor": "gpu", "gpus": GPUS}], "fairShare": {"halfLife": half_life}}
    objects += [
        ours | {"kind": names.TEAM_KIND, "metadata": {"name": f"t{n}"}, "spec": spec} for n in range(TEAMS)
    ]
    scenario = Scenario(parse_manifests(json.dumps(objects).encode()), Settings())
    return replay.replay(scenario.cluster, scenario.submissions(trace(seed)))


def run(options: Options) -> Iterator[Figure]:
    for seed in SEEDS:
        fair, by_age = play(seed, None), play(seed, "0s")
        for kind, most in (("light", 0.25), ("heavy", None)):
            new, old = _hours(fair, kind), _hours(by_age, kind)
            both = f"{show(new, 'h')} against {show(old, 'h')}"
            yield Figure(
                f"seed {seed}: {kind} users' mean wait / by age", new / old, at_most=most, baseline=both
            )
        new, old = (100 * summary.utilization(outcome) for outcome in (fair, by_age))
        both = f"{show(new, '%')} against {show(old, '%')}"
        yield Figure(f"seed {seed}: points of utilization gained", new - old, "", -1, 1, both)
        wrongs = sum(len(one.findings) + summary.figures(one.fates).never_run for one in (fair, by_age))
        yield Figure(f"seed {seed}: violations, and jobs that never ran", wrongs, at_most=0)


def _hours(outcome: Outcome, kind: str) -> float:
    return (
        fmean(summary.waits([fate for fate in outcome.fates if fate.job.spec.user.startswith(kind)])) / HOUR
    )
