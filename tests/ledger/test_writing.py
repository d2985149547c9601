"""Repeats, restarts, two writers and outages never count anything twice or leave it open."""

import threading
import time
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from gpuyard.engine.plan import Action
from gpuyard.engine.record import Phase, Reason, Stop
from gpuyard.ledger import migrations, tables
from gpuyard.ledger.backlog import Backlog
from gpuyard.ledger.database import open_for_writing
from gpuyard.ledger.entries import Beat
from gpuyard.ledger.location import LedgerError, locate
from gpuyard.ledger.queries import answer
from gpuyard.ledger.store import Database
from tests.ledger.books import Ledger, at, census, decided, job, reserved, run, started, status, two_days

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.sqlite"))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_batch_whose_commit_got_no_reply_may_be_repeated(ledger):
    entries = list(enumerate(two_days(), 1))
    for end in range(1, len(entries) + 1):
        ledger.write(entries[:end])
    assert ledger.rows("report", "gpu_hours reserved_idle", by="flavor") == [(38, 40)]
    assert len(ledger.rows("history", "action")) == 9
    assert ledger.sql("SELECT count(*) FROM ledger_gap") == [(1,)]


def test_a_census_mends_whatever_was_missed(ledger):
    runs = {name: run(1, name) for name in ("same", "gone", "evicted", "done", "demoted")}
    ledger.hear(census(0), *(started(job(name), its) for name, its in runs.items()), Beat(at(2)))
    statuses = [
        status(job("same"), 9, runs["same"]),
        status(job("evicted"), 9, stop=Stop(Reason.PREEMPTED, "", at(3), "ml/new")),
        status(job("done"), 9, phase=Phase.SUCCEEDED, reason=Reason.COMPLETED, finished_at=at(4)),
        status(job("demoted"), 9, run(1, "demoted", borrowed=True)),
        status(job("new"), 9, run(5, "new")),
    ]
    for writer in ("second", "third"):
        assert ledger.hear(census(9, *statuses), started(job("new"), run(5, "new")), writer=writer)
    assert ledger.rows("history", "job action reason estimated", since=at(2)) == [
        ("ml/gone", "Release", "Deleted", True),
        ("ml/evicted", "Evict", "Preempted", True),
        ("ml/done", "Release", "Completed", True),
        ("ml/new", "Allocate", "Admitted", False),
        ("ml/demoted", "Demote", "", True),
    ]
    assert ledger.rows("report", "gpu_hours lost_to_eviction") == [(2 * (8 + 1 + 2 + 3 + 8 + 4), 4)]


def test_an_eviction_for_a_reservation_names_it(ledger):
    evicted = decided(job("j"), 2, Action.EVICT, run(1, "n1"), Reason.PREEMPTED)
    record = replace(evicted.record, stop=Stop(Reason.PREEMPTED, "", at(2), "paper"))
    ledger.hear(census(0), started(job("j"), run(1, "n1")), replace(evicted, record=record))
    assert ledger.rows("history", "for_job", action="Evict") == [("paper",)]


def test_work_with_no_user_belongs_to_its_namespace(ledger):
    ledger.hear(census(0), started(job("j", user=""), run(1, "n1")), Beat(at(2)))
    assert ledger.rows("history", "person") == [("namespace:ml",)]
    assert ledger.rows("report", "gpu_hours", person="namespace:ml") == [(2,)]


def test_a_former_leaders_backlog_is_refused(ledger):
    first = run(1, "n1")
    ledger.hear(census(0), started(job("j"), first))
    ledger.hear(census(5, status(job("j"), 5, first)), writer="second")
    assert not ledger.hear(decided(job("j"), 2, Action.EVICT, first), census(3))
    assert ledger.hear(Beat(at(6)), writer="second")
    assert ledger.rows("report", "gpu_hours lost_to_eviction") == [(10, 0)]


def test_a_reservation_counts_as_it_was_and_no_longer_than_planned(ledger):
    ledger.hear(
        census(0), reserved(1, 8, end=3), reserved(2, 8, end=9), reserved(4, 4, end=9), reserved(50, 0)
    )
    assert ledger.rows("report", "reserved_idle") == [(3 * 8 + 5 * 4,)]


@pytest.mark.parametrize(("planned_end", "hours"), [(None, 1), (5, 4)])
def test_a_reservation_that_went_in_a_gap_counts_to_its_end_or_to_the_gaps_start(ledger, planned_end, hours):
    ledger.hear(census(0), reserved(1, 8, end=planned_end), Beat(at(2)))
    ledger.hear(census(9), replace(reserved(9, 0), after_census=True), writer="second")
    assert ledger.rows("report", "reserved_idle") == [(hours * 8,)]


def test_text_that_a_database_would_refuse_costs_no_entry(ledger):
    ledger.hear(census(0), started(job("j", user="a\0b\ud800'; --"), run(1, "n1")))
    assert ledger.rows("history", "person") == [("a?b?'; --",)]


def test_a_number_that_a_database_would_refuse_costs_no_entry(ledger):
    absurd, good = started(job("absurd", gpus=2**63), run(1, "n1", "n2")), started(job("j"), run(1, "n3"))
    ledger.hear(census(0), absurd, good, Beat(at(2)))
    assert sorted(ledger.rows("history", "job gpus")) == [("ml/absurd", 2**31)] * 2 + [("ml/j", 2)]
    assert ledger.rows("report", "gpu_hours") == [(2 * 2**31 + 2,)]


def test_an_outage_that_outlasts_the_backlog_leaves_a_marked_gap(postgres):
    url, runs = postgres.new_database(), [run(hour, "n1") for hour in range(1, 21)]
    backlog = Backlog(Database(locate(url)), capacity=4)
    with postgres.down():
        backlog.add(census(0))
        for number, its in enumerate(runs):
            backlog.add(started(job(f"j{number}"), its))
        assert len(backlog) == 4 and not backlog.wants_census
    until(lambda: backlog.wants_census)
    assert "database was down" in backlog.lapse
    backlog.add(census(30, *(status(job(f"j{number}"), 30, its) for number, its in enumerate(runs))))
    assert not backlog.close(timeout=30)
    ledger = Ledger(url)
    assert len(ledger.rows("history", "job")) == 20
    assert [gap["seconds"] for gap in ledger.ask("report", until=at(30))["gaps"]] == [27 * 3600]
    ledger.engine.dispose()


def test_the_migrations_make_the_tables_that_the_code_uses(ledger):
    assert ScriptDirectory(migrations.__path__[0]).get_current_head() == tables.REVISION
    with ledger.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_a_migration_waits_for_one_that_is_under_way(postgres):
    url, opened = postgres.new_database(), []
    with psycopg.connect(url) as other:
        other.execute(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'gpuyard')})")
        thread = threading.Thread(target=lambda: opened.append(open_for_writing(locate(url))))
        thread.start()
        until(lambda: other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        assert not opened
    thread.join()
    opened[0].dispose()


def test_a_newer_ledger_is_left_alone(ledger):
    with ledger.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE ledger_version SET version_num = '9999'")
    with pytest.raises(LedgerError, match="newer gpuyard"):
        open_for_writing(ledger.location)


@pytest.mark.parametrize("revision", range(1, int(tables.REVISION) + 1))
def test_a_ledger_of_every_revision_opens_and_goes_on(revision, tmp_path):
    """Each fixture holds `two_days` as that revision wrote it."""
    (tmp_path / "old").write_bytes(FIXTURES[revision - 1].read_bytes())
    assert answer(locate(f"sqlite:///{tmp_path}/old"), "report", {"by": "flavor"})["rows"][0]["cost"] == 38
    assert (tmp_path / "old").read_bytes() == FIXTURES[revision - 1].read_bytes()
    ledger = Ledger(f"sqlite:///{tmp_path}/old")
    assert ledger.hear(census(27), writer="upgraded")
    assert ledger.rows("report", "gpu_hours lost_to_eviction", by="flavor") == [(38, 10)]
    assert ledger.rows("history", "job action", limit=1) == [("ml/paper", "Release")]
    ledger.engine.dispose()
