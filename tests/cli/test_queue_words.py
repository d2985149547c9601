"""The engine names who is ahead, for `why`, and an admission rewords only the front of the queue."""

from gpuyard.engine.model import Flavor, JobSpec, Node, Quota, SchedulingClass, Task, Team
from gpuyard.engine.scheduler import Scheduler

GPU = "nvidia.com/gpu"


def submit(state, number, gpus=1, priority=0):
    tasks = (Task("worker", ((GPU, gpus), ("pods", 1)), GPU),)
    firm = SchedulingClass.GUARANTEED
    state.set_job(JobSpec(str(number), f"j{number}", "a", tasks, 0, number, firm, priority))


def reworded(state):
    state.settle(1)
    return state.explain(1)


def test_an_admission_rewords_a_few_jobs_however_long_the_queue():
    state = Scheduler()
    state.set_node(Node("n", ((GPU, 1), ("pods", 110))))
    state.set_flavor(Flavor("gpu"))
    state.set_team(Team("a", (Quota("gpu", 1),)))
    submit(state, 1, gpus=9)
    for number in range(2, 200):
        submit(state, number)
    reworded(state)
    assert "queue" not in state.record("1").message + state.record("3").message
    assert state.record("5").message.endswith("; behind j3, j4 in team a's queue")
    assert state.record("150").message.endswith("; behind at least 4 jobs in team a's queue")
    assert reworded(state) == []

    state.remove_job("2")
    assert sorted(reworded(state)) == ["4", "5", "6", "7"]
    assert state.record("5").message.endswith("; behind j4 in team a's queue")

    state.remove_job("4")
    assert len(reworded(state)) == 4 and "queue" not in state.record("5").message
    submit(state, 0)
    state.remove_job("100")
    state.settle(1)
    assert len(reworded(state)) == 5 and "behind j0 in" in state.record("5").message
