"""A job whose GPUs do nothing: counted, warned, demoted or stopped, and restored when they work again."""

from dataclasses import replace

import pytest

from gpuyard.engine.record import Phase, Reason
from gpuyard.engine.usage import HOUR, IdlePolicy
from tests.engine.builders import GUARANTEED, nodes, task, team
from tests.support.world import World

AFTER, NOTICE = 1800, 300


def with_notebook(action="Demote", hosts=1, **fields):
    policy = IdlePolicy(AFTER, action) if action else None
    w = World(nodes(hosts, 4), team("d", idle=policy), team("a", gpus=2, parent="d"), team("b", gpus=2))
    w.submit("notebook", "a", task(gpus=2), **(GUARANTEED | fields))
    w.advance(AFTER)
    return w


def idle_to_the_end(w):
    w.observe("notebook")
    w.advance(NOTICE)
    w.observe("notebook")


def test_it_is_warned_then_demoted_and_has_its_quota_again_when_it_works():
    w = with_notebook()
    w.observe("notebook")
    w.observe("notebook")
    assert (
        w.status("notebook") == "InQuota"
        and "unless they work it will lose its quota" in w["notebook"].message
    )
    w.advance(HOUR)
    assert w.status("notebook") == "InQuota", "nothing is done without a fresh report"
    w.observe("notebook")
    w.restart()
    assert w.status("notebook") == "Borrowed" and "the first to be evicted" in w["notebook"].message
    w.observe("notebook", idle=False)
    w.advance(HOUR)
    assert w.status("notebook") == "InQuota" and "idle" not in w["notebook"].message
    assert [w.usage[name].idle.total(w.now) for name in "ad"] == [3, 3]


def test_a_report_on_a_run_that_is_younger_than_the_window_counts_for_nothing():
    w = with_notebook()
    w.submit("young", "b")
    w.observe("young")
    assert w["young"].idle is None


@pytest.mark.parametrize("hosts", [1, 40])
def test_it_is_evicted_before_cheaper_borrowers_and_does_not_come_straight_back(hosts):
    w = with_notebook(hosts=hosts)
    w.put(team("c"))
    w.submit("others", "c", task(4 * hosts - 2, minimum=1))
    idle_to_the_end(w)
    w.submit("owner", "b")
    assert w.evicted == ["notebook"] and "queued again only at" in w["notebook"].message
    w.advance(AFTER)
    assert w.status("notebook") == "InQuota"


@pytest.mark.parametrize(
    ("action", "service", "status"),
    [
        ("", False, "InQuota"),
        ("Warn", False, "InQuota"),
        ("Stop", False, Phase.DEACTIVATED),
        ("Stop", True, "Borrowed"),
    ],
)
def test_each_action(action, service, status):
    w = with_notebook(action, service=service)
    idle_to_the_end(w)
    assert w.status("notebook") == status and w.usage["a"].idle.total(w.now) > 0
    assert ("idle since" in w["notebook"].message) == bool(action)
    if status is Phase.DEACTIVATED:
        assert w["notebook"].reason is Reason.IDLE and not w.pods_of("notebook")
        w.edit("notebook", retry_token="again")
        assert w.status("notebook") == "InQuota"


def test_an_edit_of_the_policy_warns_anew_and_its_removal_ends_a_demotion():
    w = with_notebook("Warn")
    idle_to_the_end(w)
    w.put(replace(w.objects["team"]["d"], idle=IdlePolicy(AFTER, "Demote")))
    w.observe("notebook")
    assert w.status("notebook") == "InQuota"
    idle_to_the_end(w)
    assert w.status("notebook") == "Borrowed"
    w.put(team("d"))
    assert w.status("notebook") == "InQuota"
