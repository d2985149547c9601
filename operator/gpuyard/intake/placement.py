"""Runs as they are stored in `status.placement`, and back.

There is one entry for each stretch of pods on one node. An entry with `run` begins a run, and an entry
repeats none of the `_CARRIED` fields of the entry before, so that thousands of runs stay small.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from gpuyard.api.names import MAX_PODS
from gpuyard.api.units import format_time, parse_time
from gpuyard.engine.model import in_gpus
from gpuyard.engine.record import Entitlement, Run, Spot, Stage
from gpuyard.intake.fractions import part_in
from gpuyard.intake.lenient import Json, texts

_CARRIED: Json = {
    "extra": False,
    "entitlement": "",
    "stage": "",
    "since": "",
    "task": "",
    "flavor": "",
    "charge": "",
}
"""With their values before the first entry."""
_LONGEST_NAME = 253


def write_placement(runs: Iterable[Run]) -> list[Json]:
    entries = []
    before = _CARRIED
    for entry in (entry for run in runs for entry in _entries(run)):
        entries.append({key: v for key, v in entry.items() if key not in _CARRIED or v != before[key]})
        before = before | entry
    return entries


def read_placement(entries: Any) -> tuple[Run, ...]:
    """The runs before the first that is damaged. Part of a gang is of no use, so a run is whole or absent."""
    runs: list[Run] = []
    room = MAX_PODS
    try:
        for stretches in _by_run(entries):
            runs.append(_run(stretches, room))
            room -= len(runs[-1].spots)
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    return tuple(runs)


def write_ranges(numbers: Iterable[int]) -> str:
    """Such as `0-3,8`, in the order given."""
    spans: list[list[int]] = []
    for n in numbers:
        if spans and spans[-1][1] == n - 1:
            spans[-1][1] = n
        else:
            spans.append([n, n])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def read_ranges(ranges: str, most: int = MAX_PODS) -> list[int]:
    numbers: list[int] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        low, high = int(first), int(last or first)
        if high >= 2**31 or not 0 <= high - low < most - len(numbers):
            raise ValueError(f"{span} is not a range of replicas")
        numbers += range(low, high + 1)
    return numbers


def _entries(run: Run) -> Iterator[Json]:
    head: Json = {
        "run": run.serial,
        "extra": run.extra,
        "entitlement": run.entitlement.value,
        "stage": run.stage.value,
        "since": format_time(run.since),
    }
    if not run.spots:
        yield head
    stretches = groupby(
        run.spots, lambda spot: (spot.task, spot.flavor, spot.charge, spot.node, spot.devices, spot.part)
    )
    for (task, flavor, charge, node, devices, part), spots in stretches:
        entry = head | {"task": task, "flavor": flavor, "charge": charge, "node": node}
        entry["replicas"] = write_ranges(spot.replica for spot in spots)
        entry |= {"fraction": in_gpus(part)} if part else {}
        yield entry | {"devices": list(devices)} if devices else entry
        head = {}


def _by_run(entries: Any) -> Iterator[list[Json]]:
    """Each run's entries, with the carried fields filled in."""
    carried, stretches = _CARRIED, list[Json]()
    for entry in entries or ():
        if "run" in entry and stretches:
            yield stretches
            stretches = []
        stretches.append(carried | entry)
        carried = {key: stretches[-1][key] for key in _CARRIED}
    if stretches:
        yield stretches


def _run(stretches: list[Json], room: int) -> Run:
    head = stretches[0]
    if not 0 <= head["run"] < 2**62:
        raise ValueError("a run's number must leave room for the next")
    spots: list[Spot] = []
    for entry in stretches:
        if entry is head and "node" not in entry and "replicas" not in entry:
            continue
        task, node, flavor, charge = (sys.intern(entry[key]) for key in ("task", "node", "flavor", "charge"))
        if not task or not node:
            raise ValueError("pods have a task and a node")
        if max(map(len, (task, node, flavor, charge))) > _LONGEST_NAME:
            raise ValueError("nothing has so long a name")
        devices = texts(entry.get("devices"))
        part = part_in(entry["fraction"]) if "fraction" in entry and len(devices) == 1 else 0
        spots += (
            Spot(task, n, node, flavor, charge, devices, part)
            for n in read_ranges(entry["replicas"], room - len(spots))
        )
    return Run(
        int(head["run"]),
        Entitlement(head["entitlement"]),
        Stage(head["stage"]),
        parse_time(head["since"]),
        tuple(spots),
        bool(head["extra"]),
    )
