"""Time limits, holds and reservations on the real control plane, with windows a few seconds long."""

import time

from gpuyard.api.units import format_time, parse_time
from tests.controller.yard import manifest
from tests.scenarios.stage import GUARANTEED, flavor, nodes, quota, task, team
from tests.scenarios.test_samples import apply, like_make_sandbox
from tests.support.cluster import condition

HOUR = 3600


def brisk(*args, grace=1, **options):
    """A task with a short grace period, which counts wherever a job has to end in time."""
    return task(*args, pod_spec={"terminationGracePeriodSeconds": grace}, **options)


def inside(reservation, *args, **options):
    return brisk(*args, **options) | {"reservation": reservation}


def reserve(stage, name, phase, team="a", **spec):
    """`start` and `end` are seconds since the epoch. Returns its status, once that has the phase."""
    times = {edge: format_time(spec[edge]) for edge in ("start", "end") if edge in spec}
    owner = {"virtualCluster": team} if team else {}
    stored = stage.cluster.apply(manifest("Reservation", name, {"flavor": "k80", **owner, **spec, **times}))
    return stage.reports(
        "Reservation", name, phase=phase, observedGeneration=stored["metadata"]["generation"]
    )


def in_seconds(seconds):
    return int(time.time()) + 1 + seconds


def since(status):
    return parse_time(status["placement"][0]["since"])


def granted(stage, name):
    return stage.status(name)["scheduler"].get("grantedSeconds")


def expects(stage, name, earliest, latest):
    """Wait until its expected start lies between the two, and return it."""

    def within():
        status = stage.status(name)
        assert "expectedStart" in status and earliest <= parse_time(status["expectedStart"]) <= latest, status
        return parse_time(status["expectedStart"])

    return stage.cluster.wait(within, timeout=15)


def test_a_job_at_its_limit_gets_its_grace_period_and_fails_without_a_retry(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.submit("slow", brisk(1, 4, grace=3, stop_delay="2s"), timeLimit="2s", maxRetries=3)
    began = since(stage.running("slow"))
    stage.submit("next", brisk(1, 4))
    ended = stage.until("slow", phase="Failed", reason="TimeLimit", attempt=1, saying="time limit of 2s")
    assert parse_time(ended["finishedAt"]) >= began + 2
    assert since(stage.running("next")) >= parse_time(ended["finishedAt"]) + 2


def test_a_limit_comes_from_the_job_then_the_teams_default_then_its_maximum(stage):
    capped = team("a", 2, maxTimeLimit="2h")
    stage.configure(
        nodes(1), flavor(), capped, team("b", 2, maxTimeLimit="2h", jobDefaults={"timeLimit": "1h"})
    )
    stage.submit("too-long", timeLimit="3h")
    stage.run("bare")
    stage.run("inherits", team="b")
    stage.run("own", team="b", timeLimit="90m")
    assert [granted(stage, name) / HOUR for name in ("bare", "inherits", "own")] == [2, 1, 1.5]
    status = stage.waits("too-long", "InvalidSpec", "3h is above the maxTimeLimit of a, which is 2h")
    assert status["virtualCluster"] == "a"
    stage.edit("too-long", timeLimit="2h")
    stage.running("too-long")


def test_an_edit_above_the_maximum_is_explained_and_disturbs_nothing(stage):
    stage.configure(nodes(1), flavor(), team("a", 4, maxTimeLimit="2h"))
    stage.run("j", timeLimit="1h")
    pods = stage.pod_uids("j")
    stage.edit("j", timeLimit="3h")
    stage.until("j", phase="Running", observedGeneration=2)
    assert (granted(stage, "j"), stage.pod_uids("j")) == (HOUR, pods)
    stage.until("j", phase="Running", saying="above the maxTimeLimit")


def test_a_teams_new_maximum_ends_no_running_job(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("bare")
    stage.run("stated", timeLimit="1h")
    stage.configure(team("a", 4, maxTimeLimit="1s"))
    stage.submit("new")
    stage.until("new", phase="Failed", reason="TimeLimit")
    stage.running("bare")
    stage.running("stated")


def test_an_extension_is_granted_unless_it_would_break_a_reservation(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("j", brisk(1, 4), timeLimit="10m", **GUARANTEED)
    reserve(
        stage, "repair", "Scheduled", team=None, nodes=["k80-1"], start=in_seconds(HOUR), reason="New fans"
    )
    stage.edit("j", timeLimit="30m")
    stage.cluster.wait(lambda: granted(stage, "j") == HOUR / 2)

    stage.edit("j", timeLimit="2h")
    status = stage.until("j", phase="Running", saying="its time limit stays at 30m: reservation repair")
    assert "New fans" in status["message"] and granted(stage, "j") == HOUR / 2

    stage.cluster.delete("Reservation", "repair")
    stage.cluster.wait(lambda: granted(stage, "j") == 2 * HOUR)
    assert "stays at" not in stage.running("j")["message"]


def test_the_expected_start_is_there_only_while_it_can_be_derived(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    began = since(stage.run("first", brisk(1, 4)))
    stage.submit("second", brisk(1, 4))
    status = stage.waits("second", "WaitingForQuota")
    assert "expectedStart" not in status and status["virtualCluster"] == "a"

    stage.edit("first", timeLimit="1h")
    expected = expects(stage, "second", began + HOUR, began + HOUR + 5)
    assert format_time(expected) in stage.cluster.kubectl("get", "gj", "-n", "default", "second")
    stage.edit("first", timeLimit="2h")
    expects(stage, "second", began + 2 * HOUR, began + 2 * HOUR + 5)

    stage.finish("first")
    assert "expectedStart" not in stage.running("second")


def test_f7_a_gang_holds_its_place_while_short_jobs_and_borrowers_fill_the_gaps(stage):
    stage.configure(nodes(2, 8), flavor(), team("a", 16, holdAfter="0s"))
    small = [f"small-{number}" for number in range(16)]
    for name in small:
        stage.submit(name, brisk(grace=5), timeLimit="2h")
    began = {name: since(stage.running(name)) for name in small}
    stage.submit("gang", brisk(2, 8))
    noon = expects(stage, "gang", max(began.values()) + 2 * HOUR, max(began.values()) + 2 * HOUR + 8)

    for name in small[:3]:
        stage.finish(name)
        stage.until(name, phase="Succeeded")
    stage.submit("long-guaranteed", brisk(), timeLimit="3h", **GUARANTEED)
    stage.submit("long", brisk(), timeLimit="3h")
    stage.submit("short", brisk(), timeLimit="30m")
    stage.running("short")
    stage.running("long", "Borrowed")
    stage.waits("long-guaranteed", "WaitingForQuota", "held for default/gang")
    stage.edit("short", timeLimit="3h")
    stage.until("short", saying="stays at 30m: the room is held for default/gang")
    stage.finish("short")
    expects(stage, "gang", noon, noon)

    # Noon is brought forward. From here on, only the clock acts.
    noon = in_seconds(10)
    for name in small[3:]:
        stage.edit(name, timeLimit=f"{noon - began[name]:.3f}s")
    expected = expects(stage, "gang", noon, noon + 8)
    assert noon - 0.001 <= since(stage.running("gang")) <= expected
    stage.evicted("long", by="gang")
    assert {stage.status(name)["reason"] for name in small[3:]} == {"TimeLimit"}
    assert stage.status("long-guaranteed")["attempt"] == 0


def test_h3_one_task_runs_in_the_reservation_and_nothing_else_does(stage):
    stage.configure(nodes(5), flavor(), team("a", quota(cells={"node": 2})), team("b"))
    reserve(stage, "own", "Active", nodes=["k80-3"])
    stage.submit("other", task(20, minimum=1), team="b")
    assert "k80-3" not in stage.where("other", 16)

    stage.submit("both", inside("own", 4, name="a"), task(4, name="b"))
    stage.running("both")
    placed = [(p["metadata"]["labels"]["gpuyard.io/task"], p["spec"]["nodeName"]) for p in stage.pods("both")]
    assert sorted((name, node == "k80-3") for name, node in placed) == [("a", True)] * 4 + [("b", False)] * 4
    assert "k80-3" not in stage.where("other", 12)


def test_a_dated_reservation_is_free_at_its_start_and_kills_nothing_at_its_end(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    stage.run("borrower", brisk(1, 4, stop_delay="1s"), team="b")
    start = in_seconds(6)
    end = start + 4
    reserve(stage, "thesis", "Scheduled", nodeCount=1, start=start, end=end, reason="Deadline")
    stage.submit("owner", inside("thesis", 1, 4))
    stage.waits("owner", "Reserved")
    expects(stage, "owner", start, start)

    stage.evicted("borrower", by="thesis")
    assert start - 3 <= parse_time(stage.status("borrower")["lastStop"]["at"]) < start - 1
    told = f"for team a from {format_time(start)} until {format_time(end)} (Deadline)"
    stage.waits("borrower", "Reserved", told)
    stage.reports("Reservation", "thesis", phase="Active", nodes=["k80-1"], gpus=4)
    assert start <= since(stage.running("owner")) < start + 2

    stage.reports("Reservation", "thesis", phase="Expired")
    assert time.time() >= end
    stage.cluster.wait(lambda: stage.status("owner")["placement"][0]["charge"] == "count")
    stage.running("owner")


def test_a_maintenance_window_moves_what_it_can_names_the_rest_and_gives_the_node_back(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    stage.run("movable", brisk())
    stage.run("fixed", brisk(), **GUARANTEED)
    stage.configure(nodes(1, first=2))
    start = in_seconds(4)
    reserve(stage, "repair", "Scheduled", team=None, nodes=["k80-1"], start=start, end=start + 4)
    stage.reports("Reservation", "repair", blockers=["default/fixed"])
    assert condition(stage.cluster.get("Reservation", "repair"), "Blocked")["status"] == "True"
    stage.submit("pinned", brisk(on="k80-1"), **GUARANTEED)
    stage.waits("pinned", "Reserved", "for maintenance")

    stage.running("movable", attempt=2)
    assert stage.where("movable") == ["k80-2"]
    stage.reports("Reservation", "repair", phase="Active")
    stage.reports("Reservation", "repair", phase="Expired")
    assert since(stage.running("pinned")) >= start + 4
    assert stage.stopped() == {"movable": "Moved"}


def test_before_a_window_only_work_that_ends_in_time_or_borrows_lands_there(stage):
    stage.configure(nodes(1), flavor(), team("a", 4))
    reserve(stage, "later", "Scheduled", nodes=["k80-1"], start=in_seconds(HOUR))
    stage.submit("short", timeLimit="30m", **GUARANTEED)
    stage.submit("open-ended")
    stage.submit("long", timeLimit="2h", **GUARANTEED)
    stage.running("short")
    stage.running("open-ended", "Borrowed")
    stage.waits("long", "Reserved", "a timeLimit that ends before then would let it in")


def test_lend_idle_lets_borrowers_in_until_an_owner_comes(stage):
    stage.configure(nodes(1), flavor(), team("a", 4), team("b"))
    reserve(stage, "own", "Active", nodes=["k80-1"])
    stage.submit("guest", task(1, 4), team="b")
    stage.waits("guest", "Reserved", "reservation own keeps the hardware for team a with no end")
    reserve(stage, "own", "Active", nodes=["k80-1"], lendIdle=True)
    stage.running("guest", "Borrowed")
    stage.submit("owner", inside("own"))
    stage.running("owner")
    stage.evicted("guest", by="owner")


def test_a_conflict_names_the_clash_and_ends_with_it(stage):
    stage.configure(nodes(3), flavor(), team("a", 4), team("b", 8))
    with stage.operator.frozen():
        for name in ("older", "newer"):
            stage.cluster.apply(manifest("Reservation", name, {"nodes": ["k80-1"]}))
    assert "older reservation older" in stage.reports("Reservation", "newer", phase="Conflict")["message"]
    stage.operator.restart()
    stage.submit("lost", inside("nowhere"))
    stage.waits("lost", "InvalidSpec", "there is no reservation nowhere")
    status = reserve(stage, "greedy", "Conflict", nodes=["k80-2", "k80-3"])
    assert "team a's quota of 4 k80 GPUs" in status["message"]
    assert condition({"status": status}, "Ready")["status"] == "False"
    stage.reports("Reservation", "older", phase="Active")

    stage.cluster.delete("Reservation", "older")
    stage.reports("Reservation", "newer", phase="Active", nodes=["k80-1"])


def test_a_counted_reservation_replaces_a_dead_node_and_keeps_the_new_one_across_a_restart(stage):
    stage.configure(nodes(2), flavor(), team("a", 4))
    assert reserve(stage, "any", "Active", nodeCount=1)["nodes"] == ["k80-1"]
    stage.run("owner", inside("any", 1, 4))
    stage.cluster.make_not_ready("k80-1")
    stage.reports("Reservation", "any", phase="Active", nodes=["k80-2"])
    stage.running("owner", attempt=2)
    assert stage.where("owner") == ["k80-2"]

    stage.remove("owner")
    with stage.operator.down():
        stage.cluster.make_ready("k80-1")
    stage.run("again", inside("any", 1, 4))
    assert stage.where("again") == ["k80-2"]


def test_shortening_or_deleting_a_reservation_kills_nothing(stage):
    stage.configure(nodes(2), flavor(), team("a", 4))
    for name, node in (("shortened", "k80-1"), ("deleted", "k80-2")):
        reserve(stage, name, "Active", nodes=[node], end=in_seconds(HOUR))
        stage.run(name, inside(name, 1, 4))
    reserve(stage, "shortened", "Expired", nodes=["k80-1"], end=in_seconds(-5))
    stage.cluster.delete("Reservation", "deleted")
    stage.reports("VirtualCluster", "a", inQuota=4, borrowed=4, running=2)
    assert [stage.status(name)["attempt"] for name in ("shortened", "deleted")] == [1, 1]
    assert not stage.stopped()


def test_limits_and_windows_keep_their_times_across_a_restart(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    start = in_seconds(10)
    reserve(stage, "soon", "Scheduled", nodes=["k80-2"], start=start)
    stage.submit("owner", inside("soon"))
    later = since(stage.run("later", brisk(on="k80-1"), timeLimit="10s"))
    stage.run("overdue", brisk(on="k80-1"), timeLimit="1h")
    with stage.operator.down():
        stage.edit("overdue", timeLimit="100ms")
    ready = time.time()

    stage.until("overdue", phase="Failed", reason="TimeLimit")
    ended = parse_time(stage.until("later", phase="Failed", reason="TimeLimit")["finishedAt"])
    assert later + 10 <= ended < max(later + 10, ready) + 3
    assert start <= since(stage.running("owner")) < max(start, ready) + 3
    stage.reports("Reservation", "soon", phase="Active")


def test_the_samples_do_what_their_comments_say(stage):
    like_make_sandbox(stage)
    apply(stage, "time/limit")
    began = since(stage.running("limited"))
    expects(stage, "next", began + 120, began + 155)
    stage.remove("next")
    stage.remove("limited")

    apply(stage, "time/maintenance", "time/reservation")
    stage.reports("Reservation", "firmware", phase="Scheduled", nodes=["node-4"])
    stage.reports("Reservation", "thesis", phase="Active", gpus=8)


def test_a_reservation_for_named_people_is_theirs_alone_and_needs_no_naming(stage):
    stage.configure(nodes(2), flavor(), team("a", 8))
    reserve(stage, "dans", "Active", nodes=["k80-2"], users=["dan"])
    stage.run("dan-1", task(1, 2), user="dan")
    stage.run("eve-1", task(1, 4), user="eve")
    assert (stage.where("dan-1"), stage.where("eve-1")) == (["k80-2"], ["k80-1"])
    stage.submit("eve-2", user="eve")
    stage.submit("eve-names-it", inside("dans"), user="eve")
    stage.waits("eve-2", "Reserved", "keeps the hardware for dan")
    stage.waits("eve-names-it", "InvalidSpec", "reservation dans is not for this team and user")
    stage.run("dan-2", task(1, 2), user="dan")
    assert stage.where("dan-2") == ["k80-2"]
