"""Thirty days of Microsoft's Philly cluster, shared against each team alone on its own nodes."""

import csv
import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Options, Skipped, show
from gpuyard.api import names
from gpuyard.api.manifests import parse_manifests
from gpuyard.engine.model import Settings
from gpuyard.simulator import replay, summary
from gpuyard.simulator.cluster import Cluster, Scenario, Submission
from gpuyard.simulator.outcome import Outcome
from gpuyard.simulator.trace import read_trace

NODE_GPUS = 8
REFERENCE_WAIT_HOURS, REFERENCE_UTILIZATION = 78.8, 68.6
"""Of each team alone on its own nodes, in a separate replay: arrival order, best fit, no holds or moves."""


def load(
    directory: Path, cells: bool = True, settings: Settings | None = None
) -> tuple[Cluster, list[Submission]]:
    """As many nodes as the teams own together. Their quotas are node cells, or else plain counts."""
    with (directory / "teams.csv").open(newline="", encoding="utf-8-sig") as stream:
        owned = {row["team"]: int(row["nodes"]) for row in csv.DictReader(stream)}
    ours, status = {"apiVersion": names.API_VERSION}, {"allocatable": {"nvidia.com/gpu": NODE_GPUS}}
    objects = [ours | {"kind": names.FLAVOR_KIND, "metadata": {"name": "gpu"}}]
    for index in range(sum(owned.values())):
        objects.append(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"n{index:03}"}, "status": status}
        )
    for team, nodes in owned.items():
        share = {"cells": [{"level": "node", "count": nodes}]} if cells else {"gpus": nodes * NODE_GPUS}
        spec = {"quotas": [{"flavor": "gpu"} | share]}
        objects.append(ours | {"kind": names.TEAM_KIND, "metadata": {"name": team}, "spec": spec})
    scenario = Scenario(parse_manifests(json.dumps(objects).encode()), settings or Settings())
    return scenario.cluster, scenario.submissions(read_trace(directory / "jobs.csv"))


def timed(
    directory: Path, cells: bool = True, settings: Settings | None = None, private: bool = False
) -> tuple[Outcome, float]:
    """A replay and its seconds, reading and checking included."""
    start = time.perf_counter()
    outcome = replay.replay(*load(directory, cells, settings), replay.Options(private=private))
    return outcome, time.perf_counter() - start


def run(options: Options) -> Iterator[Figure]:
    if options.philly is None:
        raise Skipped("it needs the trace: make bench PHILLY=DIR, where DIR has jobs.csv and teams.csv")
    private, seconds = timed(options.philly, settings=Settings(reshuffle=False), private=True)
    yield from _near_reference("private", private, within=0.02)
    yield from _soundness("private", private, seconds)
    shared, seconds = timed(options.philly)
    yield from compare("node cells", shared, seconds, private, targets=True)
    moving, _ = timed(options.philly, private=True)
    yield from _waits("node cells, if private shares moved jobs", shared, moving)
    yield from compare("plain counts", *timed(options.philly, cells=False), private)
    yield from compare("reshuffle off", *timed(options.philly, settings=Settings(reshuffle=False)), private)


def compare(
    label: str, shared: Outcome, seconds: float, private: Outcome, targets: bool = False
) -> Iterator[Figure]:
    yield from _waits(label, shared, private, targets)
    theirs, least = f"private {show(_percent(private), '%')}", 73 if targets else None
    yield Figure(f"{label}: utilization", _percent(shared), "%", at_least=least, baseline=theirs)
    totals = summary.figures(shared.fates)
    stops = f"of {show(totals.gpu_hours)}; {totals.evictions} evictions, {totals.moves} moves"
    yield Figure(f"{label}: lost work", totals.lost_gpu_hours, "GPU-h", baseline=stops)
    yield from _soundness(label, shared, seconds)


def _waits(label: str, shared: Outcome, private: Outcome, targets: bool = False) -> Iterator[Figure]:
    def target(bound: float) -> float | None:
        return bound if targets else None

    alone, together = _team_hours(private), _team_hours(shared)
    worse = [team for team in alone if together[team] > alone[team] + 1e-6]
    named = "; ".join(f"{team} {show(together[team], 'h')}, alone {show(alone[team], 'h')}" for team in worse)
    yield Figure(f"{label}: teams that wait longer than alone", len(worse), at_most=target(0), baseline=named)
    both = f"{show(_hours(shared), 'h')} against {show(_hours(private), 'h')}"
    ratio = _hours(shared) / _hours(private)
    yield Figure(f"{label}: mean wait / private", ratio, at_most=target(0.25), baseline=both)


def _near_reference(label: str, outcome: Outcome, within: float) -> Iterator[Figure]:
    for name, value, unit, reference in (
        ("mean wait", _hours(outcome), "h", REFERENCE_WAIT_HOURS),
        ("utilization", _percent(outcome), "%", REFERENCE_UTILIZATION),
    ):
        title = f"{label}: {name} (reference {show(reference, unit)})"
        yield Figure(title, value, unit, reference * (1 - within), reference * (1 + within))


def _soundness(label: str, outcome: Outcome, seconds: float) -> Iterator[Figure]:
    yield Figure(f"{label}: jobs that never ran", summary.figures(outcome.fates).never_run, at_most=0)
    yield Figure(f"{label}: violations", len(outcome.findings), at_most=0)
    yield Figure(f"{label}: replay time", seconds, "s", at_most=30)


def _hours(outcome: Outcome) -> float:
    return summary.figures(outcome.fates).mean_wait_seconds / 3600


def _team_hours(outcome: Outcome) -> dict[str, float]:
    teams = summary.by_team(outcome)
    return {team: summary.figures(fates).mean_wait_seconds / 3600 for team, fates in teams.items()}


def _percent(outcome: Outcome) -> float:
    return 100 * summary.utilization(outcome)
