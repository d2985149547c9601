"""Plays the state machine's seeded histories: `python -m tests.engine.histories --help`."""

import argparse
import gc
import hashlib
import json
import random
import sys
from pathlib import Path

from tests.engine.crashing import CRASHING
from tests.engine.directed import DIRECTED
from tests.engine.growing import GROWING
from tests.engine.machine import MACHINES
from tests.engine.organized import ORGANIZED
from tests.engine.passing import PASSING
from tests.engine.repeating import REPEATING
from tests.engine.sharing import SHARING
from tests.engine.tied import TIED

STEPS = 30
FIRST_DIRECTED, FIRST_TIED, FIRST_REPEATING, FIRST_ORGANIZED, FIRST_GROWING, FIRST_SHARING, FIRST_PASSING = (
    n * 10**9 for n in range(1, 8)
)
FIRST_CRASHING = 8 * 10**9


def steps_of(seed):
    rng = random.Random(f"steps of {seed}")
    return [rng.getrandbits(32) for _ in range(STEPS * (2 if FIRST_DIRECTED <= seed < FIRST_TIED else 1))]


def machine_of(seed):
    kinds = (MACHINES, DIRECTED, TIED, REPEATING, ORGANIZED, GROWING, SHARING, PASSING, CRASHING)[
        seed // FIRST_DIRECTED
    ]
    return kinds[seed % len(kinds)](seed)


def play(seed, steps=None, tell=None):
    """Returns the machine, or raises what went wrong."""
    machine = machine_of(seed)
    for step in steps_of(seed) if steps is None else steps:
        told = len(machine.w.decisions)
        try:
            machine.step(step)
        finally:
            if tell:
                tell(machine, machine.w.decisions[told:])
    return machine


def failure(seed, steps=None):
    try:
        play(seed, steps)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:300]
    return ""


def shortest(seed):
    """The steps without those that the failure doesn't need."""
    played = []
    kind = failure(seed, (played.append(step) or step for step in steps_of(seed)))[:30]
    steps = played
    for step in reversed(played):
        if failure(seed, fewer := [other for other in steps if other != step])[:30] == kind:
            steps = fewer
    return steps


def digest(seed):
    try:
        decisions = play(seed).w.decisions
    except AssertionError:
        return "fails"
    return hashlib.sha256(repr(decisions).encode()).hexdigest()[:16]


def _tell(machine, decisions):
    print(f"{machine.w.now:.0f} {machine.last}")
    for one in decisions:
        spots = " ".join(
            f"{spot.node}:{spot.charge}{''.join(spot.devices[:1]) * bool(spot.part)}"
            for spot in one.run.spots
        )
        print(f"    {one.action} {one.job} {one.run.entitlement} {spots} {one.message}")


def main():
    parser = argparse.ArgumentParser(description="Look for histories in which the engine breaks a promise.")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=random.randrange(10**6, 10**9), help="by default, fresh")
    parser.add_argument("--directed", action="store_true", help="on small clusters with short queues")
    parser.add_argument("--tied", action="store_true", help="with volumes, affinity, budgets and services")
    parser.add_argument("--repeating", action="store_true", help="with jobs that are requeued and retried")
    parser.add_argument("--organized", action="store_true", help="with departments, past use and budgets")
    parser.add_argument("--growing", action="store_true", help="with an autoscaled flavor")
    parser.add_argument("--sharing", action="store_true", help="with fractions of a GPU")
    parser.add_argument("--passing", action="store_true", help="with jobs that come in the midst of work")
    parser.add_argument("--crashing", action="store_true", help="with crashes that leave a plan half stored")
    parser.add_argument("--show", type=int, metavar="SEED", help="cut a failing history down, and tell it")
    parser.add_argument("--same-as", type=Path, metavar="FILE", help="record the decisions, or compare them")
    options = parser.parse_args()
    gc.set_threshold(100_000)  # a tenth faster
    kinds = (
        True,
        options.directed,
        options.tied,
        options.repeating,
        options.organized,
        options.growing,
        options.sharing,
        options.passing,
        options.crashing,
    )
    first = options.first + FIRST_DIRECTED * max(at for at, chosen in enumerate(kinds) if chosen)
    seeds, found = range(first, first + options.count), []
    if options.show is not None:
        play(options.show, shortest(options.show), _tell)
    elif options.same_as and not options.same_as.exists():
        options.same_as.write_text(json.dumps({seed: digest(seed) for seed in seeds}))
    elif options.same_as:
        recorded = json.loads(options.same_as.read_text())
        found = [seed for seed, old in recorded.items() if digest(int(seed)) != old]
        print(f"{len(found)} of {len(recorded)} histories differ:", *found)
    else:
        for seed in seeds:
            if problem := failure(seed):
                found.append(seed)
                print(seed, problem, flush=True)
        print(f"{len(found)} of {len(seeds)} histories from {seeds.start} fail")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
