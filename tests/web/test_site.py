"""The routes, without a browser: what they say, what they cost, and how a standby forwards them."""

import asyncio
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web

from gpuyard.sandbox.processes import free_ports
from gpuyard.web import cache, pages, tables
from gpuyard.web.forwarding import Forwarder
from gpuyard.web.site import Site, overview
from gpuyard.web.usage import SharedUsage
from tests.engine.builders import job, reservation, team
from tests.web import scenes


def uses(state):
    (flavor,) = overview(state)["flavors"]
    nodes = [node for group in flavor["groups"] for node in group["nodes"]]
    return {node["name"]: [block[:3] for block in node["blocks"]] for node in nodes}


def says(path, text):
    async def handle(request):
        return web.Response(text=f"{text} {dict(request.query)}" if request.query else text)

    return web.get(path, handle)


def address(client):
    return f"127.0.0.1:{client.port}"


def test_every_gpu_is_accounted_for_once():
    scene = scenes.small()
    scene.change("node-1", capacity=((scenes.GPU, 10),))
    found = uses(scene.settle())
    assert [sum(gpus for _, gpus, _ in node) for node in found.values()] == [10, *[8] * 7]
    assert found["node-1"][-1] == ("out", 2, "") and found["node-8"] == [("out", 8, "")]
    assert found["node-4"] == [("reserved", 8, "robotics")] and ("other", 2, "") in found["node-7"]
    assert tables.teams(scene.state, ["robotics"])[0]["quotas"][0]["set_aside"] == 8


def test_an_eviction_shows_who_leaves_and_who_is_about_to_start():
    scene = scenes.Scene(1, owner=8, guest=0)
    scene.add("borrower", "guest", 8)
    assert uses(scene.settle()) == {"node-1": [("borrowed", 8, "guest")]}
    scene.add("entitled", "owner", 4)
    scene.state.settle(scene.now, None)
    assert uses(scene.state) == {"node-1": [("leaving", 8, "guest"), ("claimed", 4, "owner")]}


def test_changes_that_no_cycle_has_seen_yet_do_no_harm():
    sight = scenes.small().sight()
    state = sight.state
    state.set_team(team("new", gpus=1))
    state.set_reservation(reservation("new"))
    state.set_job(replace(job("new", "unknown"), user="someone"))
    state.remove_reservation("thesis")
    state.remove_team("speech")
    state.remove_job("pretrain")
    state.remove_node("node-1")
    state.remove_flavor("h100")
    assert [one["name"] for one in overview(state)["teams"]] == ["robotics", "vision"]
    assert [booked["name"] for booked in tables.reservations(state)] == ["firmware"]
    assert pages.team(sight, "new")["jobs"]["total"] == 0 and pages.team(sight, "speech") is None
    assert pages.node(sight, "node-1") is None and pages.node(sight, "node-2")["parts"]
    assert pages.search(sight, "NEW")["team"]["rows"] == ["new"]
    assert tables.queue(state)["total"] == 3


def test_a_long_queue_is_cut_at_its_tail(monkeypatch):
    monkeypatch.setattr(tables, "MOST_JOBS", 2)
    scene = scenes.Scene(0, vision=8)
    for name, priority in (("old", 0), ("young", 0), ("urgent", 1)):
        scene.add(name, "vision", 1, priority=priority)
    queue = tables.queue(scene.settle())
    assert queue["total"] == 3 and [row[0] for row in queue["jobs"]] == ["vision/urgent", "vision/old"]


def test_an_answer_is_kept_in_proportion_to_its_cost(monkeypatch):
    clock, built = [0.0], []

    def build():
        built.append(clock[0])
        clock[0] += 1
        return b"{}"

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    kept = cache.Cache("application/json")
    while clock[0] < 1000:
        kept.get(build)
        clock[0] += 0.5
    assert 30 <= len(built) <= 40


@pytest.mark.parametrize("new_pages", [False, True])
async def test_all_pages_together_take_no_more_than_their_share(monkeypatch, new_pages):
    clock, built, kept = [0.0], Counter(), cache.Pages()

    def build(name, cost):
        built[name] += cost
        clock[0] += cost
        return b"{}"

    async def sleep(seconds):
        clock[0] += seconds

    monkeypatch.setattr(
        cache, "time", SimpleNamespace(monotonic=lambda: clock[0], thread_time=lambda: clock[0])
    )
    monkeypatch.setattr(cache, "asyncio", SimpleNamespace(sleep=sleep))
    costs = {"overview": 0.06, "queue": 0.04, "job": 0.005}
    while clock[0] < 1000:
        for name, cost in (costs | ({clock[0]: 0.03} if new_pages else {})).items():
            await kept.turn(name)
            kept.get(name, partial(build, name, cost))
        clock[0] += 0.1
    assert 0.02 * clock[0] < built.total() <= 0.04 * clock[0] + cache.BURST + 0.1
    assert new_pages or all(built[name] > 0.9 * cache.SHARE / 3 * clock[0] for name in costs)


async def test_the_site_is_read_only_guarded_and_sends_nothing_twice(serve):
    client = await serve(Site(scenes.small().sight).routes())
    for path in ("/", "/static/page.js", "/api/overview", "/api/queue", "/api/job?name=%00/%ff", "/api/team"):
        reply = await client.get(path)
        assert reply.status == 200 and "default-src 'none'" in reply.headers["Content-Security-Policy"]
        assert (await client.get(path, headers={"If-None-Match": reply.headers["ETag"]})).status == 304
        assert (await client.post(path)).status == 405


async def test_dashboards_share_a_usage_query_and_other_callers_get_their_own(serve):
    asked = []

    async def usage(request):
        asked.append(request.query["hours"])
        await asyncio.sleep(0)
        return web.json_response({"teams": {}})

    client = await serve([web.get("/api/usage", usage)], SharedUsage().middleware)
    patient = {"Cache-Control": "max-stale"}
    replies = await asyncio.gather(*(client.get("/api/usage?hours=24", headers=patient) for _ in range(20)))
    assert [await reply.json() for reply in replies] == [{"teams": {}}] * 20 and asked == ["24"]
    await client.get("/api/usage?hours=24")
    assert asked == ["24", "24"]


async def test_a_standby_forwards_reads_but_answers_for_its_own_health(serve):
    sight, paths = scenes.small().sight, ("/api/history", "/metrics", "/readyz", "/healthz")
    leader = await serve([*Site(sight).routes(), *(says(path, "leader") for path in paths)])
    routes = [*Site(lambda: None).routes(), *(says(path, "standby") for path in paths)]
    standby = await serve(routes, Forwarder(lambda: address(leader), None).middleware)
    reply = await standby.get("/api/queue")
    assert await reply.json() == await (await leader.get("/api/queue")).json()
    assert (await standby.get("/api/queue", headers={"If-None-Match": reply.headers["ETag"]})).status == 304
    reply = await standby.get("/api/history", params={"user": "a&b=c%20+é"})
    assert await reply.text() == "leader {'user': 'a&b=c%20+é'}"
    assert [await (await standby.get(path)).text() for path in paths[1:]] == ["standby"] * 3
    assert (await standby.post("/api/history")).status == 405


async def test_a_standby_says_why_it_cannot_forward(serve):
    leader = []
    standby = await serve([says("/", "standby")], Forwarder(lambda: leader[-1], None).middleware)
    for target, why in (
        (address(standby), "leads to a standby"),
        (f"127.0.0.1:{free_ports(1)[0]}", "cannot reach the leader"),
        (f"{address(standby)}/elsewhere?", "does not say where"),
        ("", "does not say where"),
    ):
        leader.append(target)
        reply = await standby.get("/")
        assert reply.status == 503 and why in await reply.text()
