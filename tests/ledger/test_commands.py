"""`history` and `report` on a database: their output, and their one-line failures."""

import csv
import json
import subprocess
import sys

import pytest

from gpuyard.ledger.location import LedgerError, default_location, locate
from gpuyard.sandbox.processes import free_ports
from tests.ledger.books import census, gpuyard, job, run, started, two_days

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def test_a_report_for_a_range_as_csv_with_its_gaps_on_standard_error(ledger):
    ledger.hear(*two_days())
    flags = ("--since", "2026-03", "--until", "2026-03-02T02:00+01:00", "--by", "user", "-o", "csv")
    done = gpuyard("report", "--database-url", ledger.url, *flags)
    assert done.stdout.splitlines() == [
        "person,gpu_hours,in_quota,borrowed,reserved_idle,lost_to_eviction,idle,cost",
        "ann,20.0,20.0,0.0,0.0,0.0,0.0,20.0",
        "bob,16.0,10.0,6.0,34.0,10.0,0.0,16.0",
    ]
    assert done.stderr == "gap: 2026-03-02T00:00:00Z to 2026-03-02T01:00:00Z (3600 s): it was down\n"


@sqlite_only
def test_a_users_name_stays_text_in_every_format(ledger):
    name = '=cmd|"x",[red]\x1b[2J\n'
    ledger.hear(census(0), started(job("j", user=name), run(1, "n1")))
    table, sheet, data = (
        gpuyard("history", "--database-url", ledger.url, "-o", output).stdout
        for output in ("table", "csv", "json")
    )
    assert len(table.splitlines()) == 2 and r'=cmd|"x",[red]\x1b[2J\n' in table
    assert next(csv.DictReader(sheet.splitlines()))["person"] == r"""'=cmd|"x",[red]\x1b[2J\n"""
    assert json.loads(data)["rows"][0]["person"] == name


def test_every_failure_is_one_line_without_the_password(postgres, tmp_path):
    (tmp_path / "notes").write_text("not a database, and long enough to be looked at" * 9)
    closed = f"127.0.0.1:{free_ports(1)[0]}"
    for arguments, said in [
        (["report", "--database-url", f"postgresql://u:s3cret@{closed}/x"], "Connection refused"),
        (["report", "--database-url", postgres.url().replace("s3cret", "s3cret2")], "authentication failed"),
        (["report", "--database-url", postgres.url()], "no operator has written there"),
        (["report", "--database-url", f"sqlite:///{tmp_path}/absent"], "there is no ledger"),
        (["report", "--database-url", f"sqlite:///{tmp_path}/notes"], "not a database"),
        (["history", "--operator-url", f"http://u:s3cret@{closed}"], "cannot reach the operator"),
        (["history", "--since", "tuesday"], "--since is 'tuesday'"),
        (["run", "--database-url", f"mysql://u:s3cret@{closed}/x"], "--database-url"),
    ]:
        done = gpuyard(*arguments)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and said in line and "s3cret" not in line, line
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("rest", ["u:s3@cret@db/x", "u:s3/cret@db/x", "u:12/cret@db/x", "u:s3#cret@db", ""])
def test_a_password_that_would_be_taken_for_a_host_is_refused(rest):
    with pytest.raises(ValueError, match="percent-encoded"):
        locate(f"postgresql://{rest}")


def test_each_cluster_has_its_own_default_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert default_location("abc").path == tmp_path / "gpuyard" / "ledger-abc.sqlite"


def test_a_user_with_no_home_is_told_to_name_the_ledger(monkeypatch):
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.getuid", lambda: 1000680000)
    with pytest.raises(LedgerError, match="--database-url"):
        default_location("abc")
    with pytest.raises(ValueError, match="no such home"):
        locate("sqlite:///~/ledger.sqlite")


def test_neither_the_operator_nor_the_commands_import_a_database_library_at_start():
    modules = "gpuyard.serve, gpuyard.cli.history, gpuyard.cli.report"
    code = f"import sys, {modules}; print({{'sqlalchemy', 'alembic', 'psycopg'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
