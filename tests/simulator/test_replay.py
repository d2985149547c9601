"""Replays whose results can be worked out by hand, and a broken engine that the checker must catch."""

import random
from dataclasses import replace

import pytest

from gpuyard.engine.plan import Action
from gpuyard.engine.scheduler import Scheduler
from gpuyard.simulator import replay, summary
from gpuyard.simulator.outcome import Ending
from tests.simulator.scenes import node, objects, ours, play, scenario, team, waits

RECLAIM = ("a,0,8,10000", "a,0,8,10000", "b,4000,8,1000")


@pytest.mark.parametrize(("checkpoint", "lost"), [(1800, 400), (5000, 4000), (0, 0)])
def test_an_evicted_borrower_does_the_work_since_its_checkpoint_again(checkpoint, lost):
    outcome = play(*RECLAIM, checkpoint=checkpoint)
    assert waits(outcome) == [0, 1000 + lost, 0]
    result = summary.as_json(outcome)
    assert result["lostGpuHours"] == pytest.approx(8 * lost / 3600)
    assert result["teams"]["a"]["meanWaitSeconds"] == (1000 + lost) / 2
    assert (result["utilization"], result["evictions"]) == (1, 1)
    assert result["usefulUtilization"] == pytest.approx(1 - lost / 8000)


def test_on_its_private_share_a_team_borrows_nothing():
    outcome = play(*RECLAIM, private=True)
    assert waits(outcome) == [0, 10000, 0]
    assert summary.utilization(outcome) == 0.5


def test_a_private_opportunistic_job_runs_in_the_share_and_gives_way():
    rows = ("a,0,8,1000,Opportunistic", "a,100,8,50")
    assert waits(play(*rows, columns="scheduling_class", private=True)) == [150, 0]


def test_a_job_inherits_its_teams_defaults_unless_its_row_says_otherwise():
    on = scenario(objects(team("a", jobDefaults={"schedulingClass": "Guaranteed"}), team("b")))
    assert waits(play("a,0,8,100", "a,0,8,100", on=on)) == [0, 100]
    assert waits(play("a,0,8,100", "a,0,8,100,flexible", columns="scheduling_class", on=on)) == [0, 0]


def test_time_begins_at_the_first_submit_and_rows_may_be_in_any_order():
    outcome = play("b,1700000200,8,0", "a,1700000000,8,100")
    assert [fate.finished for fate in outcome.fates] == [100, 200]
    assert summary.utilization(outcome) == 0.25


def test_a_job_that_can_never_run_is_reported_and_not_waited_for():
    outcome = play("a,0,9,100", "a,0,8,100")
    assert waits(outcome) == [None, 0]
    [never] = summary.as_json(outcome)["neverRunJobs"]
    assert never["line"] == 2 and "9" in never["why"]


def test_a_time_limit_ends_a_longer_job_and_spares_one_that_just_fits():
    outcome = play("a,0,8,500,100", "b,0,8,100,100", "a,0,8,10", columns="time_limit_s")
    assert [fate.ending for fate in outcome.fates] == [Ending.TIME_LIMIT, Ending.SUCCEEDED, Ending.SUCCEEDED]
    assert waits(outcome) == [0, 0, 100]


def test_replicas_above_the_minimum_run_when_there_is_room():
    outcome = play("a,0,8,100,3,1", columns="replicas,min_replicas")
    assert waits(outcome) == [100]
    assert summary.figures(outcome.fates).gpu_hours == pytest.approx(3 * 8 * 100 / 3600)


def test_a_higher_priority_goes_first():
    on = scenario(objects(team("a"), nodes=1))
    assert waits(play("a,0,8,100,0", "a,0,8,100,5", columns="priority", on=on)) == [100, 0]


def test_a_flavor_decides_the_resource_and_the_nodes():
    both = team("a", quotas=[{"flavor": "gpu", "gpus": 8}, {"flavor": "amd", "gpus": 2}])
    amd = [ours("ResourceFlavor", "amd", resourceName="amd.com/gpu"), node("x", capacity={"amd.com/gpu": 2})]
    on = scenario(objects(both, nodes=1) + amd)
    assert waits(play("a,0,2,100,amd", "a,0,2,100,amd", "a,0,2,100", columns="flavor", on=on)) == [0, 100, 0]


def test_a_required_topology_keeps_a_gang_together():
    assert waits(play("a,0,8,9,2,node", "a,0,8,9,2", columns="replicas,topology")) == [None, 0]


def test_a_hold_lets_a_large_gang_in():
    rows = [f"a,{500 * n},4,1000,1000" for n in range(10)] + ["a,1,8,100,100"]

    def run(holds):
        on = scenario(objects(team("a"), nodes=1), holds=holds)
        return play(*rows, columns="time_limit_s", on=on)

    assert waits(run(holds=True))[1] == 1499 and waits(run(holds=False))[1] == 5499


@pytest.mark.parametrize(("later", "kept"), [("a,500,4,100,100", 1), ("a,500,4,1000,1000", 0)])
def test_an_expected_start_is_kept_unless_a_longer_job_passes(later, kept):
    on = scenario(objects(team("a"), nodes=1), holds=False)
    outcome = play("a,0,4,1000,1000", "a,1,8,9,9", later, columns="time_limit_s", on=on, expected_starts=True)
    assert summary.as_json(outcome, True)["expectedStarts"] == {"told": 1, "kept": kept}


def random_rows(seed):
    pick = random.Random(seed).choice
    for _ in range(50):
        replicas, kind = pick([1, 1, 2, 3]), pick(["", "", "Guaranteed", "Opportunistic"])
        yield (
            f"{pick('abc')},{pick(range(30000))},{pick([1, 2, 4, 8])},{pick(range(9000))},{replicas},"
            f"{pick([1, replicas])},{pick([0, 0, 5])},{kind},{pick(['', 6000, 9000])}"
        )


@pytest.mark.parametrize("seed", range(3))
def test_how_much_is_checked_changes_no_result_and_all_work_is_accounted_for(seed, monkeypatch):
    monkeypatch.setattr(replay, "solve", None)  # Its time limit would let the machine's load decide.
    monkeypatch.setattr(replay, "SMALL_TRACE", 0)
    monkeypatch.setattr(replay, "_JOBS_PER_STRIDE", 1)
    counted = team("c", quotas=[{"flavor": "gpu", "gpus": 8}])
    on = scenario(objects(team("a", 3), team("b", 2), counted, nodes=6))
    columns = "replicas,min_replicas,priority,scheduling_class,time_limit_s"
    quick, full = (play(*random_rows(seed), columns=columns, on=on, check_all=all) for all in (False, True))
    assert waits(quick) == waits(full)
    assert quick.checked_whole < 10 < full.checked_whole == full.events
    for fate in full.fates:
        if fate.ending is Ending.SUCCEEDED:
            kept = sum(stint.gpus * (stint.end - stint.start - stint.lost) for stint in fate.stints)
            assert kept == fate.job.gpus * fate.job.duration


@pytest.fixture
def broken_rules(monkeypatch):
    """Of a replay in which only the first event is checked whole."""
    monkeypatch.setattr(replay, "SMALL_TRACE", 0)
    monkeypatch.setattr(replay, "_JOBS_PER_STRIDE", 0.01)

    def run(*rows):
        outcome = play(*rows)
        assert outcome.checked_whole == 1
        assert summary.as_json(outcome)["violations"] == len(outcome.findings)
        return {finding.violation.rule for finding in outcome.findings}

    return run


def test_an_overfilled_node_is_found_between_whole_checks(broken_rules, monkeypatch):
    real, larger = Scheduler.set_node, (("nvidia.com/gpu", 16), ("pods", 110))
    monkeypatch.setattr(
        Scheduler, "set_node", lambda state, one: real(state, replace(one, allocatable=larger))
    )
    assert "node" in broken_rules("a,0,5,100", "a,1,5,100")


def test_an_exceeded_quota_is_found_between_whole_checks(broken_rules, monkeypatch):
    real, generous = Scheduler.set_team, scenario(objects(team("a", 2), team("b", 0))).cluster.teams
    monkeypatch.setattr(Scheduler, "set_team", lambda state, one: real(state, generous[one.name == "b"]))
    assert "quota" in broken_rules("a,0,8,100", "a,1,8,100")


def test_a_kill_without_a_cause_is_found_between_whole_checks(broken_rules, monkeypatch):
    real = Scheduler.settle

    def forgetful(*arguments):
        plan = real(*arguments)
        plan.decisions = [replace(d, by="") if d.action is Action.EVICT else d for d in plan.decisions]
        return plan

    monkeypatch.setattr(Scheduler, "settle", forgetful)
    assert broken_rules(*RECLAIM) == {"killed"}


def test_a_teams_default_time_limit_applies():
    on = scenario(objects(team("a", jobDefaults={"timeLimit": "1m"})))
    assert [fate.finished for fate in play("a,0,1,500", on=on).fates] == [60]


def test_a_job_waits_for_the_reservation_that_it_names():
    dates = {"start": "1970-01-01T01:00:00Z", "end": "1970-01-01T02:00:00Z"}
    booked = ours("Reservation", "demo", flavor="gpu", virtualCluster="a", nodeCount=1, **dates)
    assert waits(play("a,0,8,60,demo", columns="reservation", on=scenario([*objects(), booked]))) == [3600]


def test_a_private_replay_does_not_blame_a_large_jobs_class():
    [fate] = play("a,0,8,100,2,Flexible", columns="replicas,scheduling_class", private=True).fates
    assert fate.ending is Ending.NEVER_RUNS and "no job borrows in a private replay" in fate.message
    assert "Guaranteed" not in fate.message and "Flexible" not in fate.message
