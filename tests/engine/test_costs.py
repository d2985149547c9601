"""Work follows what changed, and long work goes on in slices. `make bench` has the times."""

import random

import pytest

from gpuyard.engine.cluster.layout import Layout
from gpuyard.engine.matching import selects
from gpuyard.engine.model import Requirement
from gpuyard.engine.plan import Action
from tests.engine.builders import GUARANTEED, flavor, node, nodes, reservation, task, team
from tests.support.world import START, World


def work_of(w, change):
    """What the first cycle after the change counts, and whether the layout was built anew for it."""
    state, w.paused = w.state._state, True
    layout = state.layout
    change()
    w.cycle()
    work, w.paused = state.journal.work, False
    w.run()
    return work, state.layout is not layout


def full(racks):
    hardware = nodes(4 * racks, 2, per_rack=4)
    w = World(flavor(levels=["rack"]), hardware, team("a", cells={"rack": 2}), team("b", gpus=4), team("c"))
    w.put(
        reservation("past", "b", "n9", start=START - 2, end=START - 1),
        reservation("next", "b", node_count=1, start=START + 1000),
    )
    w.paused = True
    for index in range(4 * racks):
        w.submit(f"j{index}", "a" if index < 6 else "c", task(1, 2))
    w.paused = False
    w.run()
    return w


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.edit_node("n1", labels=node("n1", 2, rack="r0", foo="bar").labels),
        lambda w: w.edit_node("n1", labels=node("n1", 2, rack="r3").labels),
        lambda w: w.edit_node("n1", cordoned=True),
        lambda w: w.put(node("new", 2, rack="r1")),
        lambda w: w.remove("node", "n13"),
        lambda w: w.remove("node", w.reservation("next").nodes[0]),
    ],
    ids=["label", "rack", "cordon", "added", "removed", "reserved and removed"],
)
def test_a_nodes_change_costs_the_same_on_a_cluster_five_times_the_size(change):
    small, large = full(5), full(25)
    (few, rebuilt), (many, too) = (work_of(w, lambda w=w: change(w)) for w in (small, large))
    assert not rebuilt and not too and many <= few + 20
    fresh = large.fresh_engine()
    assert not fresh.settle(large.now).decisions
    assert fresh.flavor_report("k80") == large.flavor_report()
    assert fresh.reservation_report("next") == large.reservation("next")


def test_a_node_that_joins_a_teams_rack_is_that_teams():
    w = World(
        flavor(levels=["rack"]), nodes(8, 2, per_rack=4), team("a", cells={"rack": 1}), team("b", gpus=8)
    )
    w.remove("node", "n3")
    w.submit("first", "a", task(on="n0"))
    w.put(node("n3", 2, rack="r0"))
    w.submit("theirs", "b", task(on="n3"), **GUARANTEED)
    w.submit("ours", "a", task(on="n3"), **GUARANTEED)
    assert w.statuses("theirs", "ours") == ["WaitingForNodes", "InQuota"]


def test_jobs_that_all_differ_are_not_each_tried_when_a_gpu_comes_free():
    def cost(waiting):
        w = World(nodes(1, 4), team("a", gpus=2), holds=False)
        w.paused = True
        for n in range(waiting):
            w.submit(f"j{n}", "a", task(cpu=1 + n / 1000), priority=-n, time_limit=1000 + n, user=f"u{n}")
        w.paused = False
        w.run()
        work, _ = work_of(w, lambda: w.finish("j0"))
        assert len(w.running) == 4
        return work

    assert cost(200) == cost(20)


def test_a_job_that_asks_for_less_than_one_that_was_refused_still_starts():
    w = World(nodes(1, 4), team("a", gpus=4))
    w.submit("running", "a", task(cpu=30))
    w.paused = True
    for name, cpu in (("large", 8), ("larger", 9), ("small", 2)):
        w.submit(name, "a", task(cpu=cpu))
    w.paused = False
    w.run()
    assert w.running == {"running", "small"}


def test_another_team_is_served_between_the_slices_of_a_long_reclaim():
    w = World(nodes(26, 8), team("a", gpus=200), team("b", gpus=8), team("guest"), slice=600)
    w.submit("borrower", "guest", task(200, 1, minimum=1))
    w.paused = True
    w.submit("owner", "a", task(200, 1, minimum=1))

    def claims():
        return [d.job for d in w.state.cycle(w.now).decisions if d.action is Action.CLAIM]

    before = claims() + claims()
    w.submit("late", "b", needs_vetting=False)
    between = claims() + claims()
    after = [d.job for d in w.state.settle(w.now).decisions if d.action is Action.CLAIM]
    assert "owner" in before and "late" in between and after.count("owner") > 100


def test_what_happens_between_the_slices_of_a_rebuild_is_not_lost():
    w = World(nodes(8, 4), team("a", gpus=16), team("b"), slice=20)
    for index in range(12):
        w.submit(f"j{index}", "a", task(1, 2))
    for step in range(12):
        w.paused = True
        w.put(team("b", weight=step + 2))
        for _ in range(step % 6 + 1):
            plan = w.state.cycle(w.now)
            assert plan.unfinished and not plan.decisions
        w.delete(f"j{step}")
        w.put(node(f"late{step}", 4))
        w.submit(f"new{step}", "a", task(1, 2))
        w.paused = False
        w.run()
        assert (len(w.running), len(w.borrowed)) == (12, 4)
        assert w.flavor_report().nodes == 9 + step


def test_the_index_of_labels_selects_what_the_rules_do():
    rng, layout, values = random.Random(1), Layout(), ("1", "5", "x", "")
    for index in range(200):
        one = node(f"n{rng.randrange(30)}", 1, **{key: rng.choice(values) for key in rng.sample("abc", 2)})
        if host := layout.named.get(one.name):
            layout.remove(host) if index % 2 else layout.restate(host, one)
        else:
            layout.add(one)
        for operator in ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"):
            need = Requirement(rng.choice("abcd"), operator, tuple(rng.sample(values, 2)))
            hosts = layout.named.values()
            assert layout.selected(need) == sum(host.bit for host in hosts if selects([need], host.labels))


def test_messages_that_are_written_a_few_at_a_time_end_up_the_same():
    def messages(limit):
        w = World(nodes(1, 8), team("a", gpus=8))
        w.submit("first", "a", task(1, 6))
        names = [f"j{index}" for index in range(12)]
        for index, name in enumerate(names):
            w.submit(name, "a", task(1, 4 + index % 2), **GUARANTEED)
        before, w.paused = [w.state.record(name).message for name in names], True
        w.put(team("a", gpus=7))
        w.cycle()
        counts = [len(w.state.explain(w.now, limit))]
        while w.state.unexplained:
            counts.append(len(w.state.explain(w.now, limit)))
        assert max(counts) == (limit or len(names))
        after = [w.state.record(name).message for name in names]
        assert all(old != new for old, new in zip(before, after, strict=True))
        return after

    assert messages(2) == messages(None)


def test_a_line_that_maintenance_keeps_out_of_its_cell_is_not_tried_when_others_work_ends():
    w = World(nodes(20, 2), team("a", cells={"node": 1}), team("b", gpus=4), holds=False)
    w.submit("first", "a", time_limit=100)
    w.put(reservation("works", "", *w.where("first"), start=START + 1000))
    w.submit("second", "a", **GUARANTEED)
    w.submit("theirs", "b")
    (line,) = w.state._state.team("a").queue
    since = line.quota_miss.wait.since
    w.finish("theirs")
    assert w.status("second") == "Reserved" and line.quota_miss.wait.since == since
    w.remove("reservation", "works")
    assert w.status("second") == "InQuota"


def test_a_node_that_is_removed_is_not_kept_alive_by_what_was_lent_on_it():
    w = World(nodes(20, 2), team("a"))
    w.submit("loan", "a")
    (name,), pool = w.where("loan"), w.state._state.layout.pools["k80"]
    assert [host.name for host in pool.loans.stale] == [name]
    w.remove("node", name)
    assert name not in [host.name for host in pool.loans.stale]
