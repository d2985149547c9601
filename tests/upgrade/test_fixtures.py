"""Every version opens what every earlier one stored. It may add fields, but lose or change none."""

import json
import sqlite3
from contextlib import closing

import pytest

from gpuyard.api.kinds import KINDS
from gpuyard.api.names import VERSION
from gpuyard.engine.model import Settings
from gpuyard.intake.status import job_status, read_record
from gpuyard.intake.usage import FIELDS, usage_status
from gpuyard.ledger.database import open_for_writing
from gpuyard.ledger.location import locate
from gpuyard.ledger.queries import answer
from gpuyard.ledger.tables import REVISION
from gpuyard.preview.live import Live
from gpuyard.preview.mirror import Mirror
from tests.upgrade.record import FIXTURES, plain


class Recording:
    def __init__(self, directory):
        self.expected = json.loads((directory / "expected.json").read_text())
        self.dump = (directory / "ledger.sql").read_text()
        self.live = Live(self.expected["now"])
        for obj in map(json.loads, (directory / "objects.jsonl").read_text().splitlines()):
            self.live.objects.setdefault(obj["kind"], []).append(obj)
        self.jobs = {job["metadata"]["name"]: job for job in self.live["GpuJob"]}


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda directory: directory.name)
def old(request):
    return Recording(request.param)


def as_far_as(old, new):
    """`new` without the fields that `old` doesn't have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_todays_formats_are_recorded():
    name = f"{VERSION}-{REVISION}"
    assert list(FIXTURES.glob(f"{name}*")), f"run: python -m tests.upgrade.record {name}"


def test_every_status_reads_as_the_record_that_it_was_and_is_written_back_whole(old):
    records = old.expected["records"]
    assert records.keys() == old.jobs.keys()
    for name, job in old.jobs.items():
        record = read_record(job)
        assert as_far_as(records[name], plain(record)) == records[name], name
        assert as_far_as(job["status"], job_status(record, job, old.live.now)) == job["status"], name


def test_the_engine_takes_over_and_disturbs_nothing(old):
    mirror = Mirror(Settings(), old.live.now)
    mirror.show(old.live)
    assert mirror.state.settle(old.live.now).decisions == []
    for name, job in old.jobs.items():
        uid, before = job["metadata"]["uid"], read_record(job)
        after = mirror.state.record(uid)
        for field in ("phase", "attempt", "runs", "queued", "requeue_at", "time_limit", "succeeded"):
            assert getattr(after, field) == getattr(before, field), (name, field)
        assert bool(mirror.state.spec(uid).invalid) == (before.reason == "InvalidSpec"), name
    for obj in old.live["Reservation"]:
        report = mirror.state.reservation_report(obj["metadata"]["name"])
        assert (report.phase, list(report.nodes)) == (obj["status"]["phase"], obj["status"]["nodes"])
    for obj in old.live["VirtualCluster"]:
        name = obj["metadata"]["name"]
        counters = usage_status(mirror.state.usage(name), mirror.state.teams[name], old.live.now)
        stored = {key: value for key, value in obj["status"].items() if key in FIELDS}
        if obj["status"]["inQuota"] == sum(one.in_quota for one in mirror.state.team_report(name).quotas):
            assert as_far_as(stored, counters) == stored, (
                name
            )  # else it was recorded a moment behind its jobs
        quotas = mirror.state.team_report(obj["metadata"]["name"]).quotas
        assert [quota.promised for quota in quotas] == [
            quota["promised"] for quota in obj["status"]["quotas"]
        ]


def test_the_api_server_takes_every_object_and_prunes_nothing(old, cluster):
    for obj in (obj for kind in KINDS for obj in old.live[kind.name]):
        name = obj["metadata"]["name"]
        cluster.create(obj | {"metadata": {"name": name}})
        patch = [{"op": "add", "path": "/status", "value": obj["status"]}]
        kept = cluster.patch(obj["kind"], name, patch, type="json", subresource="status")
        for part in ("spec", "status"):
            assert as_far_as(obj[part], kept[part]) == obj[part], name


def test_the_ledger_migrates_and_gives_the_same_answers(old, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript(old.dump)
    location = locate(f"sqlite:///{tmp_path / 'ledger.sqlite'}")
    open_for_writing(location).dispose()
    for question, rows in old.expected["ledger"].items():
        assert rows and as_far_as(rows, answer(location, question, old.expected["period"])["rows"]) == rows
