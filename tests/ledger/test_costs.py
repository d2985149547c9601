"""Prices, departments, labels and idle stretches in a report, on SQLite and PostgreSQL alike."""

from dataclasses import replace

import pytest

from gpuyard.engine.plan import Action
from gpuyard.engine.record import Idle
from gpuyard.ledger.entries import Beat, Terms
from gpuyard.ledger.store import Database
from gpuyard.ledger.terms import BadQuestion
from tests.ledger.books import Ledger, at, census, decided, job, run, started, status

NOTEBOOK = replace(job("notebook"), labels=(("example.com/Project", "50% ' OR \0"),))
OTHER, RUN = replace(job("other", "b"), name="web/other"), run(0, "n1")


def terms(hour, price, path):
    return Terms(at(hour), (("h100", price),), (("a", path), ("b", "co")))


def idle(hour, since):
    return status(NOTEBOOK, hour, RUN, idle=Idle(at(since), at(hour)))


def first_half():
    """Two jobs of 2 GPUs. The price rises at 2, and the notebook idles from 1 to 3 and from 4 on."""
    begun = census(0), terms(0, 1, "co/lab"), started(NOTEBOOK, RUN), started(OTHER, run(0, "n2"))
    return [*begun, idle(1.5, 1), terms(2, 3, "co/lab"), status(NOTEBOOK, 3, RUN), idle(4.5, 4), Beat(at(5))]


def second_half():
    """The other job is gone, and the notebook's team moves at 6."""
    ended = decided(NOTEBOOK, 8, Action.RELEASE, RUN)
    return [census(5, idle(5, 4)), terms(5, 3, "co/lab"), terms(6, 3, "sales"), ended, Beat(at(9))]


def check(ledger):
    figures = "gpu_hours idle cost"
    assert ledger.rows("report", f"department {figures}", by="department") == [
        ("co", 10, 0, 22),
        ("lab", 12, 8, 28),
        ("sales", 4, 4, 12),
    ]
    assert ledger.rows("report", figures, by="flavor", department="co", since=at(1.5), until=at(2.5)) == [
        (4, 2, 8)
    ]
    label = "label:example.com/Project"
    assert ledger.rows("report", f"namespace job {label} cost", by=f"Namespace,job,{label}") == [
        ("ml", "ml/notebook", "50% ' OR ?", 40),
        ("web", "web/other", "", 22),
    ]


def test_each_hour_has_the_price_and_the_department_of_its_time(ledger):
    ledger.hear(*first_half())
    ledger.hear(*second_half(), writer="second")
    check(ledger)
    assert not ledger.rows("report", "team", department="c_")
    with pytest.raises(BadQuestion, match="label:KEY"):
        ledger.ask("report", by="label:")


def test_a_merge_keeps_all_that(ledger, tmp_path):
    older = Ledger(f"sqlite:///{tmp_path}/older")
    older.hear(*first_half())
    older.engine.dispose()
    ledger.hear(*second_half())
    database = Database(ledger.location)
    assert database.merge(tmp_path / "older")
    database.close()
    check(ledger)
