"""One ledger added to another is whole, and counts nothing twice."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

from gpuyard.engine.plan import Action
from gpuyard.engine.record import Reason
from gpuyard.ledger.entries import Beat
from gpuyard.ledger.store import Database
from tests.install.shipped import ROOT
from tests.ledger.books import Ledger, at, census, decided, gpuyard, job, reserved, run, started, status

RELEASED = Path(__file__).with_name("fixtures") / "0001.sqlite"
LONG, LOAN, BRIEF, LATE = job("long"), job("loan", "b", "bob"), job("brief"), job("late")
ITS_RUN, LENT, PROMOTED = run(1, "n1", "n2"), run(2, "n3", borrowed=True), run(2, "n3")
HALF_DONE = {"succeeded": frozenset({("w", 1)})}
RESERVED = reserved(1, 8)
TERMS = (
    [
        census(0),
        started(LONG, ITS_RUN),
        RESERVED,
        started(LOAN, LENT),
        status(LONG, 3, ITS_RUN, **HALF_DONE),
        decided(LOAN, 3.5, Action.PROMOTE, PROMOTED),
        started(BRIEF, run(4, "n4")),
        Beat(at(5)),
    ],
    [
        census(6, status(LONG, 6, ITS_RUN, **HALF_DONE), status(LOAN, 6, PROMOTED)),
        replace(RESERVED, at=at(6), after_census=True),
        decided(LOAN, 7, Action.EVICT, PROMOTED, Reason.PREEMPTED),
        Beat(at(8)),
    ],
    [
        census(9, status(LONG, 9, ITS_RUN, **HALF_DONE)),
        replace(RESERVED, at=at(9), after_census=True),
        started(LATE, run(10, "n3")),
        Beat(at(12)),
    ],
)


def written(path, *terms):
    ledger = Ledger(f"sqlite:///{path}")
    for term in terms:
        ledger.hear(*term, writer=f"leader at {term[0].at}")
    ledger.engine.dispose()
    return ledger


def merged(ledger, file):
    with closing(Database(ledger.location)) as database:
        return database.merge(file)


def told(ledger):
    report = ledger.ask("report", until=at(12))
    for row in report["rows"]:
        del row["reserved_idle"]
    history = sorted(ledger.rows("history", "time job action node gpus reason estimated"))
    return report["rows"], report["ledger_began"], [(g["since"], g["until"]) for g in report["gaps"]], history


def test_a_released_file_moves_whole_and_once_and_its_writer_carries_on(ledger, tmp_path):
    before = RELEASED.read_bytes()
    (tmp_path / "file").write_bytes(before)
    assert [merged(ledger, tmp_path / "file") for _ in range(2)] == [True, False]
    assert (tmp_path / "file").read_bytes() == before
    original = Ledger(f"sqlite:///{tmp_path}/file")
    for question in ("history", "report"):
        assert ledger.ask(question, until=at(26)) == original.ask(question, until=at(26))
    [(writer, number)] = original.sql("SELECT writer, entry FROM ledger_progress")
    original.engine.dispose()
    assert ledger.write([(number + 1, started(job("next"), run(27, "n1")))], writer)
    assert ledger.rows("history", "job", limit=1) == [("ml/next",)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_each_leaders_own_file_adds_up_in_any_order_to_what_one_ledger_would_hold(order, tmp_path):
    target = written(tmp_path / "target", TERMS[order[0]])
    for number in order[1:]:
        written(tmp_path / str(number), TERMS[number])
        assert merged(target, tmp_path / str(number))
    assert told(target) == told(written(tmp_path / "whole", *TERMS))


def test_files_of_replicas_that_took_turns_add_up(ledger, tmp_path):
    ledger.hear(*TERMS[1])
    written(tmp_path / "other", TERMS[0], TERMS[2])
    assert merged(ledger, tmp_path / "other")
    whole = written(tmp_path / "whole", *TERMS)
    assert told(ledger) == told(whole)
    assert ledger.rows("report", "reserved_idle", by="flavor") == [(11 * 8,)]


def test_an_earlier_and_a_later_copy_of_one_file_count_once(ledger, tmp_path):
    ledger.hear(*TERMS[2])
    for count in (1, 2):
        written(tmp_path / str(count), *TERMS[:count])
        assert merged(ledger, tmp_path / str(count))
    assert told(ledger) == told(written(tmp_path / "whole", *TERMS))
    assert ledger.rows("report", "reserved_idle", by="flavor") == [((7 + 3) * 8,)]
    assert ledger.hear(Beat(at(13)))


def test_a_ledger_in_use_is_piped_into_postgresql(postgres, tmp_path):
    source, url = Ledger(f"sqlite:///{tmp_path}/live"), postgres.new_database()
    source.hear(*TERMS[0])  # which is still in its write-ahead log
    command = [sys.executable, "-m", "gpuyard", "ledger"]
    copy = subprocess.check_output([*command, "export", "--database-url", source.url])
    assert b"merged into" in subprocess.check_output(
        [*command, "merge", "-", "--database-url", url], input=copy
    )
    target = Ledger(url)
    assert told(target)[0] == told(source)[0] != []
    for ledger in (source, target):
        ledger.engine.dispose()


def test_the_manuals_way_to_save_a_pods_own_file_gets_all_of_it(tmp_path):
    source = Ledger(f"sqlite:///{tmp_path}/gpuyard/ledger-uid.sqlite")
    source.hear(*TERMS[0])
    [code] = re.findall("SAVE='(.*)'", (ROOT / "docs/install.md").read_text())
    saved = subprocess.check_output([sys.executable, "-c", code.replace("/var/lib/state", str(tmp_path))])
    source.engine.dispose()
    (tmp_path / "saved").write_bytes(saved)
    target = written(tmp_path / "target", *TERMS[1:])
    assert merged(target, tmp_path / "saved")
    assert told(target) == told(written(tmp_path / "whole", *TERMS))


def test_a_file_that_is_no_whole_ledger_is_refused_in_one_line(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE notes (text)")
    (tmp_path / "cut").write_bytes(RELEASED.read_bytes()[: RELEASED.stat().st_size // 2])
    for name, said in (("other", "holds no ledger"), ("cut", "malformed"), ("absent", "there is no ledger")):
        done = gpuyard("ledger", "merge", tmp_path / name, "--database-url", f"sqlite:///{tmp_path}/target")
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and said in line and name in line
    assert not (tmp_path / "target").exists()
