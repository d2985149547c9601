"""A defect that makes the engine fail on one job costs only that job."""

from dataclasses import replace

import pytest

from gpuyard.controller.reading.quarantine import Quarantine
from gpuyard.engine.faults import JobFault
from gpuyard.engine.model import Flavor, JobSpec, Node, Quota, Task, Team
from gpuyard.engine.scheduler import Scheduler
from tests.controller.yard import task

GPU = "nvidia.com/gpu"
DEFECT = """
from gpuyard.engine.lifecycle import health

sound = health.pods_of
health.pods_of = lambda *args: 1 / 0 if args[1].spec.max_retries == 13 else sound(*args)
"""


def fault_among(*uids):
    """Those whose names begin with `bad` have a limit that is no number, which placing them trips over."""
    state = Scheduler()
    state.set_node(Node("n", ((GPU, 8), ("pods", 9))))
    state.set_flavor(Flavor("f"))
    state.set_team(Team("t", (Quota("f", 8),)))
    for n, uid in enumerate(uids):
        spec = JobSpec(uid, uid, "t", (Task("w", ((GPU, 1), ("pods", 1)), GPU),), created=n)
        state.set_job(replace(spec, user="u", user_limits=(("gpus", "1"),)) if "bad" in uid else spec)
    with pytest.raises(JobFault) as raised:
        state.cycle(10)
    return raised.value


def test_the_engine_names_the_job_that_it_was_placing():
    fault = fault_among("first", "bad", "last")
    assert fault.uid == "bad" and isinstance(fault.__cause__, TypeError)


def test_a_job_is_held_at_its_second_fault_and_its_likes_at_the_next():
    jobs = {uid: {"metadata": {"uid": uid, "generation": 1}} for uid in ("bad1", "bad2", "bad3", "good")}
    quarantine = Quarantine()

    def held():
        return [uid for uid, job in jobs.items() if quarantine.record(job, None)]

    for expected in ([], ["bad1"], ["bad1", "bad2", "bad3"]):
        quarantine.note(fault_among(*(uid for uid in jobs if uid not in held())), jobs)
        assert held() == expected
    jobs["bad1"]["metadata"]["generation"] = 2
    jobs["bad2"]["metadata"]["annotations"] = {"gpuyard.io/retry": "1"}
    assert held() == ["bad3"]


@pytest.fixture
def defect(tmp_path, monkeypatch):
    """Planted in the operator's process as it starts."""
    (tmp_path / "sitecustomize.py").write_text(DEFECT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_the_others_go_on_and_its_pods_keep_their_room(defect, cluster, operator, yard):
    operator.expect_errors = True
    yard.set_up(gpus=4)
    yard.run("runs", task(gpus=2))
    pods = yard.pod_uids("runs")
    cluster.patch("GpuJob", "runs", {"spec": {"maxRetries": 13}})
    yard.submit("waits", maxRetries=13)
    yard.until("runs", phase="Running", saying="gpuyard cannot schedule it: ZeroDivisionError")
    yard.until("waits", reason="InvalidSpec", saying="gpuyard cannot schedule it: ZeroDivisionError")

    yard.submit("large", task(gpus=3))
    yard.run("good")
    assert yard.until("large", reason="WaitingForNodes").get("placement") is None

    for name in ("runs", "waits"):
        cluster.patch("GpuJob", name, {"spec": {"maxRetries": 0}})
        yard.until(name, phase="Running", attempt=1, saying="1 pod on")
    assert yard.pod_uids("runs") == pods
