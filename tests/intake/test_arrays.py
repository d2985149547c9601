"""An array's sums and next steps, however its jobs end and wherever the operator is cut off."""

import random
from collections import Counter

import pytest

from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Phase, Record
from gpuyard.intake import arrays
from gpuyard.intake.dependencies import Known
from gpuyard.intake.status import job_status, read_record

SPEC = JobSpec("u", "ns/sweep", "a", ())


def array(indexes, name="sweep", **fields):
    meta = {"name": name, "namespace": "ns", "uid": "u", "annotations": {}}
    return {"metadata": meta, "spec": {"array": {"indexes": indexes, **fields}}}


@pytest.mark.parametrize("seed", range(20))
def test_each_index_gets_one_job_although_finished_ones_are_deleted_and_steps_are_cut_short(
    seed, monkeypatch
):
    monkeypatch.setattr(arrays, "KEPT", 3)
    rng, whole = random.Random(seed), array("0-29,20-60:5", maxParallel=4)
    jobs, made, failed = {}, Counter(), set()
    for now in range(1, 2000):
        for index, job in jobs.items():
            if not job.record and rng.random() < 0.4:
                failed |= {index} if rng.random() < 0.2 else set()
                phase = Phase.FAILED if index in failed else Phase.SUCCEEDED
                jobs[index] = Known(job.obj, Record(phase, finished_at=now))
        old = read_record(whole) or Record()
        counts = arrays.tally(whole, old, jobs)
        steps = [
            ("store", 0),
            *(("make", n) for n in counts.due()),
            *(("drop", n) for n in counts.surplus(jobs)),
        ]
        for step, index in steps[: rng.choice([len(steps), rng.randrange(len(steps))])]:
            if step == "store":
                whole["status"] = job_status(arrays.summed_up(SPEC, old, counts, now), whole, now)
            elif step == "make":
                jobs[index] = Known(arrays.index_job(whole, index, ""), None)
                made[index] += 1
            else:
                del jobs[index]
        assert sum(not job.record for job in jobs.values()) <= 4
        if old.phase.finished and len(jobs) == 3:
            break
    assert made == dict.fromkeys([*range(30), *range(30, 61, 5)], 1)
    assert (old.phase, arrays.numbers(old.array.failed)) == (Phase.FAILED, failed)
    assert len(jobs) == 3 and len(failed & jobs.keys()) == min(len(failed), 3)


def test_the_longest_name_and_index_make_a_name_that_tells_both():
    built = arrays.index_job(array("999999999", "x" * 45 + "." + "y" * 17), 999_999_999, "")
    assert len(built["metadata"]["name"]) <= 63 and ".-" not in built["metadata"]["name"]
    assert arrays.index_of(built) == ("x" * 45 + "." + "y" * 17, "u", 999_999_999)
    built["metadata"]["name"] = "other-999999999"
    assert arrays.index_of(built) is None
