"""The operator in the midst of long work, which here lasts for as long as the test likes."""

from contextlib import contextmanager

import pytest

from tests.scenarios.adopting import running
from tests.scenarios.stage import flavor, nodes, task, team
from tests.scenarios.test_services import roll, serve, uids

DEFAULTS = True
PLANTED = """
from pathlib import Path

from gpuyard.controller.adopting.handover import Handover
from gpuyard.controller.reading.jobs import Jobs
from gpuyard.engine import cycle, pausing
from gpuyard.engine.plan import Plan
from gpuyard.engine.steps import rebuild

here = Path(__file__).parent
go_on, catch_up, rebuilding = pausing.Runner._go_on, cycle._catch_up, rebuild._rebuild
fill, receive = Handover.fill, Jobs._receive


def stays(kind):
    return (here / kind).exists() and not (here / "reached").touch()


def in_a_pause(runner, state, work):
    kind = "what-if" if state.journal.entries else "cycle"
    return Plan() if runner._paused and stays(kind) else go_on(runner, state, work)


def in_a_rebuild(state):
    before = state.layout
    for _ in rebuilding(state):
        while state.layout is not before and stays("rebuild"):
            state.journal.work += state.settings.slice
            yield
        yield


async def noted(handover, vacant):
    filled = await fill(handover, vacant)
    if vacant and any(pod.waiting for pod in handover._workload.members):
        (here / "asked").touch()
    return filled


def catching_up(state, now):
    state.journal.may_pause(1)
    return catch_up(state, now + 3600 * stays("ahead"))


pausing.FIRST = pausing.LATER = 0.0001
cycle._catch_up = catching_up
Jobs._receive = lambda *news: receive(*news) or (here / "heard").touch()
pausing.Runner._go_on, rebuild._rebuild, Handover.fill = in_a_pause, in_a_rebuild, noted
"""


@pytest.fixture(scope="module", autouse=True)
def planted(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "sitecustomize.py").write_text(PLANTED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        yield folder


@contextmanager
def stopped_in(kind, cause, stage, folder):
    for name in ("reached", "asked", "heard"):
        (folder / name).unlink(missing_ok=True)
    (folder / kind).touch()
    try:
        cause()
        stage.cluster.wait((folder / "reached").exists)
        yield
    finally:
        (folder / kind).unlink()


def test_what_happens_in_a_pause_counts_once_it_has_ended(stage, planted):
    stage.configure(nodes(2), flavor(), team("a", 8), team("b"), team("c"))
    stage.run("victim", task(1, 4), team="b")
    serve(stage, "web", 2, gpus=2, team="b")
    with stopped_in("what-if", lambda: stage.submit("owner", task(2, 4)), stage, planted):
        stage.remove("victim")
        stage.submit("late", task(1, 4), team="c")
        assert stage.operator.get("/healthz")[0] == 200
        assert not stage.writes("pods", "delete")
    stage.running("owner")
    stage.waits("late", "WaitingForQuota")
    stage.remove("owner")
    stage.running("late", "Borrowed")
    running(stage.cluster, "app=web", 2)


def test_another_teams_job_starts_in_a_pause(stage, planted):
    stage.configure(nodes(3), flavor(), team("a", 8), team("b", 4))
    with stopped_in("what-if", lambda: stage.submit("owner", task(2, 4)), stage, planted):
        stage.submit("late", task(1, 4), team="b")
        (node,) = stage.where("late", 1)
        assert len(stage.cluster.list("Pod")) == 1
    stage.running("owner")
    stage.running("late")
    assert node not in stage.where("owner", 2) and not stage.writes("pods", "delete")


def test_an_edit_during_a_cycle_that_decides_nothing_is_not_forgotten(stage, planted):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("late", suspend=True)
    stage.until("late", reason="Suspended")
    with stopped_in("cycle", lambda: stage.edit_node("k80-1", {"colour": "red"}), stage, planted):
        stage.edit("late", suspend=False)
        stage.cluster.wait((planted / "heard").exists)
    stage.running("late")


def test_a_gang_that_rolls_during_a_rebuild_keeps_its_place(stage, planted):
    cluster = stage.cluster
    stage.configure(nodes(1), flavor(), team("a", 3))
    before = serve(stage, "db", 3, "StatefulSet", gang=True)
    (main,) = cluster.get("StatefulSet", "db")["spec"]["template"]["spec"]["containers"]
    resources = {"limits": {"nvidia.com/gpu": 1}, "requests": {"memory": "8Gi"}}
    with stopped_in("rebuild", lambda: cluster.create(team("b")), stage, planted):
        change = {"containers": [main | {"resources": resources}]}
        cluster.patch("StatefulSet", "db", {"spec": {"template": {"spec": change}}})
        cluster.wait((planted / "asked").exists)
        assert cluster.get("Pod", "db-2")["spec"].get("schedulingGates"), "its room was only partly counted"
    roll(stage, "StatefulSet", "db", 3, resources=resources)
    assert not before & uids(stage, "db")
    assert not stage.writes("pods", "delete") and not stage.stopped()


def test_a_clock_that_was_an_hour_ahead_is_logged_and_timers_still_work(stage, planted):
    stage.configure(nodes(1), flavor(), team("a", 4))
    with stopped_in("ahead", lambda: stage.edit_node("k80-1", {"colour": "red"}), stage, planted):
        pass
    stage.submit("brief", timeLimit="1s")
    stage.until("brief", reason="TimeLimit")
    assert 3500 < stage.operator.entries(event="the clock was set back")[0]["seconds"] <= 3600
