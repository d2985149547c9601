"""Builders of what the operator tells a ledger, with times in hours from midnight on 2026-03-01."""

import itertools
import subprocess
import sys
from datetime import UTC, datetime

from sqlalchemy import text

from gpuyard.engine.model import JobSpec, Task
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Reason, Record, Run, Spot, Stage
from gpuyard.hooks import Decided, Stored
from gpuyard.ledger.database import open_for_writing
from gpuyard.ledger.entries import Beat, Census, Window, Windows
from gpuyard.ledger.keeper import wire
from gpuyard.ledger.location import locate
from gpuyard.ledger.queries import answer
from gpuyard.ledger.writing import write

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC).timestamp()


def at(hour):
    return MIDNIGHT + 3600 * hour


def job(name, team="a", user="ann", gpus=2):
    task = Task("w", (("nvidia.com/gpu", gpus),), "nvidia.com/gpu")
    return JobSpec(f"uid-{name}", f"ml/{name}", team, (task,), priority=5, user=user)


def run(hour, *nodes, serial=1, borrowed=False, charge="count", part=0):
    spots = tuple(
        Spot("w", number, node, "h100", "" if borrowed else charge, (f"GPU-{node}-{number}",), part)
        for number, node in enumerate(nodes)
    )
    entitlement = Entitlement.BORROWED if borrowed else Entitlement.IN_QUOTA
    return Run(serial, entitlement, Stage.CREATED, at(hour), spots)


def status(spec, hour, *runs, **fields):
    return Stored(spec.uid, spec, Record(team=spec.team, runs=runs, **fields), at(hour))


def decided(spec, hour, action, its_run, reason=None, by=""):
    runs = () if action in (Action.EVICT, Action.MOVE, Action.RELEASE) else (its_run,)
    decision = Decided(Decision(action, spec.uid, its_run, reason), spec, at(hour), by)
    return Stored(spec.uid, spec, Record(team=spec.team, runs=runs), at(hour), (decision,))


def started(spec, its_run):
    return decided(spec, (its_run.since - MIDNIGHT) / 3600, Action.START, its_run, Reason.ADMITTED)


def census(hour, *statuses):
    return Census(at(hour), statuses, "it was down")


def reserved(hour, gpus, end=None):
    window = Window("paper", "b", "bob", "h100", gpus, "n3", "deadline", at(hour), end and at(end))
    return Windows(at(hour), (window,) if gpus else (), after_census=False)


def two_days():
    """Every kind of entry. The sums are in test_queries.py."""
    gang, loan, paper = job("gang"), job("loan", "b", "bob"), job("paper", "b", "bob")
    first, lent = run(1, "n1", "n1", "n2"), run(2, "n2", borrowed=True)
    inside = run(22, "n3", charge="reservation:paper")
    return [
        census(0),
        started(gang, first),
        started(loan, lent),
        status(gang, 3, first, succeeded=frozenset({("w", 2)})),
        decided(loan, 4, Action.PROMOTE, run(2, "n2")),
        decided(gang, 5, Action.RELEASE, first, Reason.COMPLETED),
        decided(loan, 6, Action.DEMOTE, lent),
        decided(loan, 7, Action.EVICT, lent, Reason.PREEMPTED, by="ml/big"),
        reserved(20, 8, end=30),
        started(paper, inside),
        Beat(at(24)),
        census(25, status(paper, 25, inside)),
        Beat(at(26)),
    ]


class Ledger:
    def __init__(self, url):
        self.url, self.location = url, locate(url)
        self.engine = open_for_writing(self.location)
        self._numbers = itertools.count(1)

    def hear(self, *entries, writer="first"):
        return self.write([(next(self._numbers), entry) for entry in entries], writer)

    def write(self, batch, writer="first"):
        """As the keeper gets it, so that every test also shows that nothing is lost on the way."""
        with self.engine.begin() as connection:
            return write(connection, *wire.decode(wire.encode(writer, batch)))

    def ask(self, question, **params):
        return answer(self.location, question, {name: str(value) for name, value in params.items()})

    def rows(self, question, columns, **params):
        return [tuple(row[name] for name in columns.split()) for row in self.ask(question, **params)["rows"]]

    def sql(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.execute(text(query))]


def gpuyard(*arguments):
    command = [sys.executable, "-m", "gpuyard", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)
