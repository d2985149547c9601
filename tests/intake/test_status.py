import json
from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.api.flavor import FlavorStatus
from gpuyard.api.job_status import JobStatus
from gpuyard.api.team import TeamStatus
from gpuyard.engine.plan import FlavorReport, QuotaReport, TeamReport
from gpuyard.engine.record import Entitlement, Phase, Reason, Record, Run, Spot, Stage, Stop
from gpuyard.intake.placement import read_ranges
from gpuyard.intake.reports import flavor_status, invalid_status, team_status
from gpuyard.intake.status import job_status, read_record
from tests.intake.records import damage, largest, records

quick = settings(derandomize=True, max_examples=150, deadline=None)
JOB = {"metadata": {"generation": 3, "creationTimestamp": "1970-01-01T00:00:07Z"}}
GANG = Run(
    1,
    Entitlement.IN_QUOTA,
    Stage.CREATED,
    10.25,
    tuple(Spot("worker", n, f"n{n // 2}", "h100", "node") for n in range(4)),
)
EXTRA = Run(2, Entitlement.BORROWED, Stage.CREATED, 10.25, (Spot("worker", 4, "n2", "h100"),), extra=True)
RUNNING = Record(Phase.RUNNING, Reason.PODS_READY, team="a", attempt=1, serial=2, runs=(GANG, EXTRA))


def stored(record, before=JOB, now=100):
    return JOB | {"status": json.loads(json.dumps(job_status(record, before, now)))}


def conditions(status):
    return {c["type"]: (c["status"], c["reason"]) for c in status["conditions"]}


def test_a_job_without_a_status_has_no_record():
    assert read_record(JOB) is None
    assert read_record(JOB | {"status": {}}) is None


@quick
@given(records)
def test_a_record_comes_back_whole_and_needs_no_second_write(record):
    obj = stored(record)
    JobStatus.model_validate(obj["status"])
    assert read_record(obj) == record
    assert job_status(record, obj, 999) == obj["status"]


def test_the_stored_format_stays_readable_and_covers_every_field():
    status = {
        "phase": "Failed",
        "reason": "PodFailed",
        "message": "m",
        "virtualCluster": "a",
        "attempt": 2,
        "failures": 1,
        "requeue": {"count": 3, "at": "1970-01-01T00:00:20Z"},
        "lastStop": {"reason": "Moved", "message": "why", "at": "1970-01-01T00:00:09Z", "by": "x/y"},
        "finishedAt": "1970-01-01T00:00:30Z",
        "idle": {
            "since": "1970-01-01T00:00:15Z",
            "foundAt": "1970-01-01T00:00:16Z",
            "action": "Demote",
            "demoted": True,
        },
        "placement": [
            {"run": 1, "entitlement": "InQuota", "stage": "Created", "since": "1970-01-01T00:00:10.25Z"}
            | {"task": "worker", "flavor": "h100", "charge": "node", "node": "n0", "replicas": "0-1"},
            {"node": "n1", "replicas": "2-3"},
            {"run": 2, "extra": True, "entitlement": "Borrowed", "charge": "", "node": "n2", "replicas": "4"},
        ],
        "scheduler": {
            "lastRun": 5,
            "queuedAt": "1970-01-01T00:00:01Z",
            "sequence": 77,
            "succeeded": {"worker": "0-1,3"},
            "refusals": 4,
            "avoid": ["n9"],
            "extrasAfter": "1970-01-01T00:00:14Z",
            "unreadySince": "1970-01-01T00:00:11Z",
            "plannedStart": "1970-01-01T00:00:12Z",
            "retryToken": "again",
            "grantedSeconds": 60,
        },
    }
    record = read_record({"status": status})
    assert record.runs == (GANG, EXTRA)
    assert job_status(record, JOB, 0).items() >= status.items()
    failure = {"run": 1, "node": "n1", "lastedSeconds": 4}
    notes = {
        "failure": failure,
        "restarts": 2,
        "held": {
            "places": [{"task": "worker", "node": "n1", "pods": 2, "charge": "count"}],
            "hasQuota": True,
        },
        "evictions": 1,
        "unbindable": True,
        "overdue": True,
        "met": ["prep:Succeeded"],
        "disruptedAt": "1970-01-01T00:00:13Z",
    }
    ended = {"attempt": 1, "start": "1970-01-01T00:00:02Z", "end": "1970-01-01T00:00:03Z", "nodes": ["n1"]}
    told = {
        "attempts": [ended | {"reason": "Preempted", "message": "why", "by": "x/y"}],
        "array": {"succeeded": "0-15,17", "failed": "16", "issued": "18-25", "running": 8},
    }
    judged = read_record({"status": {"phase": "Pending", "scheduler": notes, **told}})
    assert job_status(judged, JOB, 0).items() >= told.items()
    assert job_status(judged, JOB, 0)["scheduler"].items() >= notes.items()
    awaited = {
        "scaleUp": {"since": "1970-01-01T00:00:10Z", "due": "1970-01-01T00:15:10Z"},
        "stockouts": [{"flavor": "l4", "count": 2, "until": "1970-01-01T00:02:00Z", "message": "none left"}],
    }
    claim = status["placement"][0] | {"stage": "Claimed", "node": "h100/new-1"}
    growing = read_record({"status": {"phase": "Pending", "placement": [claim], "scheduler": awaited}})
    assert job_status(growing, JOB, 0)["scheduler"].items() >= awaited.items()
    read = (record, judged, growing)
    assert [f.name for f in fields(Record) if all(getattr(one, f.name) == f.default for one in read)] == []


def test_the_largest_job_leaves_a_third_of_etcds_limit_for_its_spec():
    obj = stored(largest())
    assert len(json.dumps(obj["status"], separators=(",", ":"))) < 2**20
    assert read_record(obj) == largest()


def test_conditions_follow_the_job_and_keep_their_times():
    running = stored(RUNNING)
    assert conditions(running["status"]) == {
        "Admitted": ("True", "Admitted"),
        "PodsReady": ("True", "PodsReady"),
        "Evicted": ("False", "NotEvicted"),
        "Finished": ("False", "NotFinished"),
    }
    evicted = Record(reason=Reason.WAITING_FOR_QUOTA, attempt=1, stop=Stop(Reason.PREEMPTED, "for b", 150))
    status = stored(evicted, running, now=200)["status"]
    assert conditions(status)["Admitted"] == ("False", "WaitingForQuota")
    assert conditions(status)["Evicted"] == ("True", "Preempted")
    assert [c["lastTransitionTime"][14:19] for c in status["conditions"]] == ["03:20"] * 3 + ["01:40"]
    assert status["observedGeneration"] == 3 and "entitlement" not in status


def test_a_claim_is_not_an_admission():
    status = stored(Record(serial=1, runs=(replace(GANG, stage=Stage.CLAIMED),)))["status"]
    assert conditions(status)["Admitted"][0] == "False" and "entitlement" not in status


@quick
@given(records, st.data())
def test_f2_damage_never_raises_or_revives_a_finished_job(record, data):
    obj = stored(record)
    for _ in range(2):
        damage(data, obj["status"])
    salvaged = read_record(obj)
    assert salvaged.phase.finished or not record.phase.finished
    assert read_record(stored(salvaged)) == salvaged


def test_damage_costs_only_the_damaged_part():
    obj = stored(RUNNING)
    obj["status"] |= {"failures": "many", "reason": "FromTheFuture", "novel": 1, "scheduler": 5}
    assert read_record(obj) == replace(RUNNING, reason=None, queued=(7, 0))
    obj["status"]["placement"][2]["replicas"] = "4-99999999999"
    assert read_record(obj).runs == (GANG,)


def test_a_damaged_gang_is_queued_again_rather_than_run_in_part():
    obj = stored(RUNNING)
    del obj["status"]["placement"][1]["node"]
    record = read_record(obj)
    assert (record.phase, record.runs, record.serial) == (Phase.PENDING, (), 2)


def test_a_flavor_shows_its_shortfall():
    status = flavor_status(FlavorReport(2, 16, 8, 12, 4, 4, ("12 promised, 8 healthy",)), JOB, 5)
    assert FlavorStatus.model_validate(status).message == "12 promised, 8 healthy"
    assert conditions(status) == {"Ready": ("True", "InForce"), "PromisesKept": ("False", "Shortfall")}


def test_a_team_shows_its_totals_and_needs_no_second_write():
    report = TeamReport((QuotaReport("a", 4, 3, 1, 0), QuotaReport("b", 2, 2, 5, 0)), 3, 1, ())
    status = team_status(report, JOB, 5)
    read = TeamStatus.model_validate(status)
    assert (read.promised, read.in_quota, read.borrowed, read.quotas[1].borrowed) == (6, 5, 6, 5)
    assert conditions(status)["PromisesKept"] == ("True", "Covered")
    assert team_status(report, JOB | {"status": status}, 99) == status


def test_an_invalid_object_is_not_ready():
    assert conditions(invalid_status("spec.limits: no", JOB, 5)) == {"Ready": ("False", "InvalidSpec")}


def test_a_replica_number_that_no_job_can_have_is_damage():
    assert read_ranges("2147483646-2147483647") == [2**31 - 2, 2**31 - 1]
    with pytest.raises(ValueError, match="not a range of replicas"):
        read_ranges("9" * 30)
