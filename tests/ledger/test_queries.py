"""The sums, the filters and the views, on SQLite and PostgreSQL alike."""

import time
from itertools import pairwise

import pytest

from gpuyard.engine.plan import Action
from gpuyard.ledger.entries import Beat
from gpuyard.ledger.terms import BadQuestion
from tests.ledger.books import MIDNIGHT, at, census, decided, job, run, started, two_days

FIGURES = "gpu_hours in_quota borrowed reserved_idle lost_to_eviction"


@pytest.fixture
def filled(ledger):
    ledger.hear(*two_days())
    return ledger


def test_gpu_hours_are_split_by_their_terms(filled):
    # gang: 4 GPUs for 4 h, and 2 for the 2 h until their pod succeeded.
    # loan: 2 GPUs, borrowed for 3 h and in quota for 2 h, then evicted. paper: 2 of 8 GPUs, for 4 h of 6.
    assert filled.rows("report", f"team person flavor {FIGURES}") == [
        ("a", "ann", "h100", 20, 20, 0, 0, 0),
        ("b", "bob", "h100", 18, 12, 6, 40, 10),
    ]
    assert filled.rows("report", f"flavor {FIGURES}", by="flavor") == [("h100", 38, 32, 6, 40, 10)]
    assert filled.rows("report", "team", person="ann") == [("a",)]


def test_ranges_that_meet_add_up_to_the_whole(filled):
    edges = [0, 1.5, 3, 4.25, 21, 23, 40]
    parts = [
        filled.rows("report", FIGURES, by="flavor", since=at(since), until=at(until))[0]
        for since, until in pairwise(edges)
    ]
    assert parts[0] == (3, 3, 0, 0, 0)
    assert [sum(column) for column in zip(*parts, strict=True)] == pytest.approx([38, 32, 6, 40, 10])


def test_history_has_a_row_for_each_node_and_filters(filled):
    assert filled.rows("history", "time action node gpus devices reason", job="gang") == [
        ("2026-03-01T01:00:00Z", "Allocate", "n1", 4, ["GPU-n1-0", "GPU-n1-1"], "Admitted"),
        ("2026-03-01T01:00:00Z", "Allocate", "n2", 2, ["GPU-n2-2"], "Admitted"),
        ("2026-03-01T03:00:00Z", "Release", "n2", 2, ["GPU-n2-2"], "Completed"),
        ("2026-03-01T05:00:00Z", "Release", "n1", 4, ["GPU-n1-0", "GPU-n1-1"], "Completed"),
    ]
    loan = [("Allocate", ""), ("Promote", ""), ("Demote", ""), ("Evict", "ml/big")]
    assert filled.rows("history", "action for_job", job="ml/loan") == loan
    assert filled.rows("history", "action for_job", device="GPU-n2-0", namespace="ml") == loan
    assert filled.rows("history", "action for_job", action="evict,DEMOTE") == loan[2:]
    assert (
        filled.rows("history", "action for_job", team="b", node="n2", since=at(4), until=at(7)) == loan[1:3]
    )
    for nothing in ({"job": "ang"}, {"namespace": "m_"}, {"device": "GPU-n2"}, {"person": "' OR ''='"}):
        assert not filled.rows("history", "job", **nothing)
    newest = filled.ask("history", limit=1)
    assert newest["more"] and [row["job"] for row in newest["rows"]] == ["ml/paper"]


def test_gaps_in_the_range_are_told_and_so_is_a_silence(filled):
    assert not filled.ask("report", until=at(23))["gaps"]
    restart, silence = filled.ask("report")["gaps"]
    assert (restart["since"], restart["seconds"], restart["cause"]) == (
        "2026-03-02T00:00:00Z",
        3600,
        "it was down",
    )
    assert (silence["since"], silence["cause"]) == ("2026-03-02T02:00:00Z", "nothing has been recorded since")


def test_the_views_agree_with_the_report(filled):
    days = filled.sql(
        "SELECT day, team, in_quota, borrowed, lost_to_eviction FROM gpuyard_daily ORDER BY 1, 2"
    )
    assert [(str(day), *rest) for day, *rest in days] == [
        ("2026-03-01", "a", 20, 0, 0),
        ("2026-03-01", "b", 8, 6, 10),
        ("2026-03-02", "b", 4, 0, 0),
    ]
    assert filled.sql("SELECT sum(gpu_hours) FROM gpuyard_usage") == [(38,)]
    assert filled.sql("SELECT reservation, reserved, used, idle FROM gpuyard_reservations") == [
        ("paper", 48, 8, 40)
    ]
    assert filled.sql("SELECT job FROM gpuyard_history WHERE time > '2026-03-01 21:00:00+00'") == [
        ("ml/paper",)
    ]
    assert filled.sql("SELECT cause FROM gpuyard_gaps") == [("it was down",)]


def test_a_part_of_a_card_counts_as_what_it_is(ledger):
    ledger.hear(census(0), started(job("part", gpus=1), run(1, "n1", "n1", "n1", part=100)), Beat(at(11)))
    assert ledger.rows("report", "gpu_hours") == [(pytest.approx(3),)]
    assert ledger.rows("history", "gpus") == [(0.3,)]
    assert ledger.sql("SELECT gpus, exact_gpus FROM gpuyard_history") == [(3, 0.3)]
    for query in ("SELECT sum(gpu_hours) FROM gpuyard_usage", "SELECT in_quota FROM gpuyard_daily"):
        assert ledger.sql(query) == [(pytest.approx(3),)]


def test_an_absurd_number_of_gpus_spoils_nobodys_chart(ledger):
    now = (time.time() - MIDNIGHT) / 3600
    jobs = (job("absurd", gpus=10**9), job("plain", "b"))
    ledger.hear(census(now - 3), *(started(one, run(now - 2, "n1")) for one in jobs), Beat(time.time()))
    assert ledger.ask("usage")["peaks"] == {"a": 10**9, "b": 2}


def test_use_over_time_is_the_mean_of_each_step(ledger):
    now = (time.time() - MIDNIGHT) / 3600
    short = run(now - 3, "n2", borrowed=True)
    ledger.hear(
        census(now - 100),
        started(job("long"), run(now - 90, "n1", "n1")),
        started(job("short"), short),
        decided(job("short"), now - 1.97, Action.RELEASE, short),
        Beat(time.time()),
    )
    (points,) = ledger.ask("usage", hours=24)["teams"].values()
    assert len(points) == 288 and points[-1][0] == pytest.approx(time.time(), abs=20)
    assert {point[1] for point in points} == {4}
    assert (points[-30][2], points[-1][2]) == (2, 0)
    assert sum(point[2] for point in points) * 24 / 288 == pytest.approx(2 * 1.03, abs=0.01)


def test_a_peak_is_the_most_held_at_any_instant_whatever_the_range(ledger):
    now = (time.time() - MIDNIGHT) / 3600
    burst, after = run(now - 3, *["n2"] * 15, borrowed=True), run(now - 2.99, *["n2"] * 14)
    ledger.hear(
        census(now - 200),
        started(job("long"), run(now - 190, "n1")),
        started(job("burst", user="bob"), burst),
        started(job("after"), after),  # It gets the burst's GPUs in the instant in which that ends.
        decided(job("burst", user="bob"), now - 2.99, Action.RELEASE, burst),
        decided(job("after"), now - 2.98, Action.RELEASE, after),
        started(job("other", "b"), run(now - 1, "n3")),
        Beat(time.time()),
    )
    for hours in (24, 168):
        assert ledger.ask("usage", hours=hours)["peaks"] == {"a": 32, "b": 2}
    assert ledger.ask("usage", hours=2)["peaks"] == {"a": 2, "b": 2}
    for whose, peak, total in (({"team": "a"}, 32, 336.58), ({"person": "bob"}, 30, 0.3), ({}, 32, 338.58)):
        answer = ledger.ask("timeline", hours=168, **whose)
        _, own, lent, peaks, costs = zip(*answer["points"], strict=True)
        [row] = answer["rows"]
        assert max(peaks) == peak and row["gpu_hours"] == pytest.approx(total, abs=0.02)
        assert sum(own + lent) * 168 / 288 == pytest.approx(total, abs=0.02)
        assert sum(costs) == pytest.approx(row["cost"], abs=0.001)
    assert ledger.ask("timeline", team="nobody")["points"] == []


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_senseless_parameter_is_named(ledger):
    for question, params in [
        ("usage", {"hours": "nan"}),
        ("report", {"by": "colour"}),
        ("report", {"until": 5, "since": 9}),
        ("history", {"limit": 0}),
        ("history", {"tema": "a"}),
        ("history", {"team": "\0"}),
    ]:
        with pytest.raises(BadQuestion, match=f"^{next(iter(params))} "):
            ledger.ask(question, **params)
