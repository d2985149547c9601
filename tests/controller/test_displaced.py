"""Which runs a status names as displaced, and for how long that counts."""

from dataclasses import replace

import pytest

from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.writing.displaced import Displaced
from gpuyard.engine.plan import Action, Decision
from gpuyard.engine.record import Entitlement, Record, Run, Stage
from gpuyard.hooks import Decided

RUN = Run(3, Entitlement.IN_QUOTA, Stage.CREATED, 0, ())


def tracked(*uids):
    obj = {"metadata": {"resourceVersion": "7"}}
    jobs = {uid: Job(uid, "ns", uid, f"ns/{uid}", obj, None, None) for uid in uids}
    return jobs, Displaced(jobs)


def evict(displaced, job):
    job.unpublished = (Decided(Decision(Action.EVICT, job.uid, RUN), None, 0, ""),)
    displaced.note(job)


def write(displaced, job, run=RUN):
    job.obj = job.obj | {"status": {"scheduler": {}}}
    displaced.name_in(job.obj["status"], job, Record(runs=(run,)))
    return job.obj["status"]["scheduler"].get("displaced", [])


def test_only_jobs_in_quota_name_a_run_and_only_until_it_is_stored():
    jobs, displaced = tracked("victim", "other")
    evict(displaced, jobs["victim"])
    assert write(displaced, jobs["other"]) == [{"job": "victim", "run": 3, "version": "7"}]
    assert not write(displaced, jobs["other"], replace(RUN, entitlement=Entitlement.BORROWED))
    assert not write(displaced, jobs["victim"])
    jobs["victim"].unpublished = ()
    assert not write(displaced, jobs["other"])


def test_an_entry_lapses_when_its_job_is_written_or_deleted():
    jobs, displaced = tracked("same", "written", "deleted", "other")
    for name in ("same", "written", "deleted"):
        evict(displaced, jobs[name])
    write(displaced, jobs["other"])
    jobs["written"].obj = {"metadata": {"resourceVersion": "8"}}
    del jobs["deleted"]
    assert list(Displaced(jobs).recall()) == [("same", 3)]


def test_a_status_names_a_hundred_at_most():
    jobs, displaced = tracked(*map(str, range(150)))
    for job in jobs.values():
        evict(displaced, job)
    assert len(write(displaced, jobs["0"])) == 100


@pytest.mark.parametrize("damaged", ["text", [None], [{"job": "j"}], [{"job": [], "run": 1, "version": "7"}]])
def test_damaged_entries_are_passed_over(damaged):
    jobs, displaced = tracked("j")
    jobs["j"].obj["status"] = {"scheduler": {"displaced": damaged}}
    assert not list(displaced.recall())
