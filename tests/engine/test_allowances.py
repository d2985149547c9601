"""Budgets: what spends them, what happens when they are gone, and that a restart counts each hour once."""

from dataclasses import replace

import pytest

from gpuyard.api.units import format_time, parse_time
from gpuyard.engine.record import Reason
from gpuyard.engine.usage import HOUR, Allowance, period_around
from tests.engine.builders import GUARANTEED, flavor, nodes, task, team
from tests.support.world import World


def budgeted(amount=8, gpus=4, **terms):
    own = team("a", gpus=gpus, allowance=Allowance(amount, **terms))
    return World(flavor(price=2), nodes(1, gpus), own, team("b"))


def spent(w, name="a"):
    return w.usage[name].spending.total(w.now)


def test_it_is_spent_by_price_and_written_only_when_something_happens():
    w = budgeted(100)
    w.submit("job", "a", task(2, 1))
    written = {w.usage["a"]: w.now}
    for _ in range(30):
        w.advance(HOUR)
        written.setdefault(w.usage["a"], w.now)
    assert [usage.spending.value for usage in written] == [0, 80, 100]
    assert spent(w) == 120 and w.status("job") == "InQuota"


def test_once_it_is_gone_new_work_only_borrows_and_last_until_the_next_period():
    w = budgeted(period="Day")
    w.submit("old", "a", task(gpus=2))
    w.submit("blocker", "b", task(gpus=2))
    w.advance(2 * HOUR)
    w.submit("new", "a")
    w.submit("strict", "a", **GUARANTEED)
    w.submit("light", "a", task(gpus=0))
    w.submit("other", "b", task(gpus=2))
    assert w.statuses("old", "new", "strict", "light") == ["InQuota", "BudgetSpent", "BudgetSpent", "InQuota"]
    assert (
        "team a has spent a budget of 8, until 1970-01-13T00:00:00Z, so it only borrows" in w["new"].message
    )
    w.finish("blocker")
    assert w.statuses("new", "other") == ["BudgetSpent", "Borrowed"]
    w.finish("old")
    w.restart()
    assert w.statuses("new", "strict") == ["Borrowed", "BudgetSpent"]
    w.advance(period_around("Day", w.now)[1] - w.now)
    assert (w.statuses("new", "strict"), spent(w), w.evicted) == (["InQuota"] * 2, 0, [])


def test_with_wait_nothing_starts_not_even_a_replica_until_it_is_raised():
    w = budgeted(2, waits=True)
    w.submit("blocker", "a", task(gpus=3), time_limit=2 * HOUR)
    w.submit("elastic", "a", task(4, minimum=1))
    w.advance(3 * HOUR)
    w.submit("new", "a")
    assert (len(w.where("elastic")), w.status("new")) == (1, Reason.BUDGET_SPENT)
    w.put(replace(w.objects["team"]["a"], allowance=Allowance(1000)))
    assert len(w.where("elastic")) + len(w.where("new")) == 4


def test_a_department_and_a_person_have_their_own():
    people = (("", Allowance(1, waits=True)), ("boss", None))
    teams = team("a", gpus=4, parent="d", personal_allowances=people), team("b", gpus=4, parent="d")
    w = World(nodes(2, 4), team("d", allowance=Allowance(10, waits=True)), teams)
    for user in ("ann", "boss"):
        w.submit(user, "a", user=user)
    w.advance(HOUR)
    for user in ("ann", "bob", "boss"):
        w.submit(f"{user}-2", "a", user=user)
    assert w.statuses("ann-2", "bob-2", "boss-2") == ["BudgetSpent", "InQuota", "InQuota"]
    assert w["ann-2"].message.startswith("ann has spent")
    w.advance(2 * HOUR)
    w.submit("sibling", "b")
    assert w["sibling"].message.startswith("department d has spent a budget of 10")


def test_a_new_price_or_parent_counts_from_then_on_and_so_do_pods_outside_the_queue():
    departments = [team(name, allowance=Allowance(100)) for name in "de"]
    w = World(nodes(1, 4), departments, team("a", gpus=4, parent="d"))
    w.submit("job", "a")
    w.advance(HOUR)
    w.put(flavor(price=3))
    w.advance(HOUR)
    w.put(team("a", gpus=4, parent="e"))
    w.bare_pod("ns/bare", "n0", 2, team="a")
    w.advance(HOUR)
    assert (spent(w, "d"), spent(w, "e")) == (4, 9)


@pytest.mark.parametrize("written", [True, False], ids=["stored", "lost in the crash"])
@pytest.mark.parametrize("last", ["start", "end", "deletion"])
def test_a_crash_neither_loses_nor_doubles_anything(last, written):
    w = budgeted(1000)
    w.submit("long", "a")
    w.submit("other", "a", task(gpus=2))
    w.advance(5 * HOUR)
    earlier, crash = w.usage, w.now
    {
        "start": lambda: w.submit("new", "a"),
        "end": lambda: w.finish("other"),
        "deletion": lambda: w.delete("other"),
    }[last]()
    w.usage = w.usage if written else earlier
    w.now += 2 * HOUR
    w.restart(left_off=crash)
    expected = 2 * (5 * 3 + 2 * (4 if last == "start" else 1))
    assert spent(w) == pytest.approx(expected)
    usage = w.usage
    w.restart(left_off=w.now)
    assert w.usage == usage


def test_a_pod_that_ends_while_no_operator_runs_counts_until_it_is_seen_and_a_new_period_begins_meanwhile():
    w = budgeted(1000, period="Day")
    w.submit("job", "a")
    crash, w.paused = w.now, True
    w.now = period_around("Day", w.now)[1] + 3 * HOUR
    w.finish("job")
    w.paused = False
    w.restart(left_off=crash)
    w.advance(HOUR)
    assert spent(w) == pytest.approx(6)


@pytest.mark.parametrize(
    ("period", "start", "end"),
    [
        ("Day", "2028-02-29", "2028-03-01"),
        ("Week", "2028-02-28", "2028-03-06"),
        ("Month", "2028-02-01", "2028-03-01"),
        ("Quarter", "2028-01-01", "2028-04-01"),
        ("Year", "2028-01-01", "2029-01-01"),
    ],
)
def test_periods_follow_the_calendar(period, start, end):
    for at in ("2028-02-29T23:59:59Z", f"{start}T00:00:00Z"):
        assert [format_time(edge)[:10] for edge in period_around(period, parse_time(at))] == [start, end]
