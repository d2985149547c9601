"""The gate by itself, before a real API server: whom it takes for local, and what a flood costs."""

import asyncio
import os
import socket
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from gpuyard.kube import ApiError, Client, load_config
from gpuyard.web import reviews
from gpuyard.web.gate import Gate, Right
from tests.web.callers import SIDECAR, SYSTEM, account, ask, token

OBSERVE = Right("get", "pods/proxy", namespace=SYSTEM)


class Counting(Client):
    asked, away = 0, False

    async def request(self, *args, **options):
        self.asked += 1
        if self.away:
            raise ApiError(0, "Unreachable", "away")
        return await super().request(*args, **options)


@pytest.fixture
async def kube(cluster):
    async with Counting(load_config(cluster.sandbox.operator_kubeconfig())) as client:
        yield client


@pytest.fixture
def clock(monkeypatch):
    """It stands still until a test moves it."""
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(reviews, "time", clock)
    return clock


@pytest.fixture
def guarded(serve, kube, clock):
    async def hello(_):
        return web.Response(text="hello")

    async def start(**options):
        return (
            await serve(
                [web.get("/", hello), web.get("/healthz", hello)], Gate(kube, OBSERVE, **options).middleware
            )
        ).port

    return start


@pytest.fixture
def observer(cluster):
    account(cluster, "observer", "gpuyard-observer")
    return token(cluster.sandbox, "observer")


async def status(port, *args, **options):
    return (await ask(port, "/", *args, **options))[0]


async def test_only_the_socket_makes_a_caller_local_and_headers_can_only_undo_that(guarded, kube):
    port = await guarded(trust_loopback=True)
    for host in ("127.0.0.1:9000", "localhost", "LOCALHOST:8080", "[::1]:8080"):
        assert await status(port, source="127.0.0.1", headers={"Host": host}) == 200
        assert await status(port, source=SIDECAR, headers={"Host": host}) == 401
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", "10.1.2.3:8080", "["):
        assert await status(port, source="127.0.0.1", headers={"Host": host}) == 401
    for name in ("X-Forwarded-For", "x-real-ip", "Forwarded", "Via", "X-Envoy-Internal"):
        assert await status(port, source="127.0.0.1", headers={name: "127.0.0.1"}) == 401
        assert await status(port, source=SIDECAR, headers={name: "127.0.0.1"}) == 401
    assert await status(port, headers={"X-Gpuyard-Forwarded": "1"}) == 401
    assert await status(await guarded(), source="127.0.0.1") == 401
    for proof in ("Basic YTpi", "Bearer", "Bearer a b", "Bearer é"):
        assert await status(port, headers={"Authorization": proof}) == 401
    assert kube.asked == 0


async def test_other_users_of_the_machine_need_a_token(guarded, observer):
    mine = await guarded(trust_loopback=True, local_users={os.geteuid()})
    theirs = await guarded(trust_loopback=True, local_users={os.geteuid() + 1})
    assert await status(mine, source="127.0.0.1") == 200
    assert await status(theirs, source="127.0.0.1") == 401
    assert await status(theirs, observer, source="127.0.0.1") == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can open a socket as another user")
async def test_each_connection_is_judged_by_its_own_user(guarded):
    port = await guarded(trust_loopback=True, local_users={0})

    async def connect(uid):
        with socket.socket() as own:
            os.fchown(own.fileno(), uid, -1)
            own.connect(("127.0.0.1", port))
            return await asyncio.open_connection(sock=own.dup())

    async def code(reader, writer):
        writer.write(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])

    mine, theirs = await connect(0), await connect(65534)
    assert [await code(*one) for one in (mine, theirs, mine, theirs)] == [200, 401, 200, 401]
    for _, writer in (mine, theirs):
        writer.close()


async def test_a_token_is_reviewed_once_for_many_requests(guarded, kube, observer):
    port = await guarded()
    assert await asyncio.gather(*(status(port, observer) for _ in range(20))) == [200] * 20
    assert await status(port, observer) == 200 and kube.asked == 2
    for odd in ("forged", "a.b.c", "a.W10.c", "a.e30.c", "a.eyJhdWQiOnt9fQ.c"):
        assert [await status(port, odd) for _ in range(3)] == [401] * 3
    assert kube.asked == 7


async def test_a_flood_of_new_tokens_reaches_neither_the_api_server_nor_other_callers(
    cluster, guarded, kube, clock, observer, monkeypatch
):
    async def flood(sources):
        before = kube.asked
        asking = (status(port, f"new-{clock.now}-{n}", source=sources[n % len(sources)]) for n in range(120))
        assert set(await asyncio.gather(*asking)) == {401, 429}
        return kube.asked - before

    monkeypatch.setattr(reviews, "REMEMBERED", 8)
    port = await guarded()
    assert await flood(["127.0.1.1"]) == 20
    assert await status(port, observer) == 200  # one address can't use up what all strangers share

    clock.now += reviews.ADMITTED_FOR + 1
    assert await flood([f"127.0.2.{n}" for n in range(1, 61)]) == 30
    before = kube.asked
    assert await status(port, observer, source="127.0.2.1") == 200 and kube.asked == before + 2
    rotated = token(cluster.sandbox, "observer")
    assert await status(port, rotated, source="127.0.3.1") == 429
    assert await status(port, rotated) == 200


@pytest.mark.parametrize(("path", "answer"), [("/", 401), ("/healthz", 200)])
async def test_a_flood_is_held_back_but_an_admitted_caller_is_not(
    guarded, observer, monkeypatch, path, answer
):
    async def hold(_):
        held.append(True)
        await released.wait()

    held, released = [], asyncio.Event()
    monkeypatch.setattr("gpuyard.web.gate.asyncio", SimpleNamespace(sleep=hold))
    port = await guarded()
    for _ in range(200):
        assert (await ask(port, path))[0] == answer
    late = asyncio.create_task(ask(port, path))
    while not held and not late.done():
        await asyncio.sleep(0.01)
    assert await status(port, observer) == 200 and not late.done()
    released.set()
    assert (await late)[0] == answer


async def test_a_right_that_is_taken_away_ends_soon(cluster, guarded, clock, observer):
    port = await guarded()
    assert await status(port, observer) == 200
    cluster.delete("RoleBinding", "observer", SYSTEM)
    async with asyncio.timeout(30):
        while await status(port, observer) != 403:
            clock.now += reviews.ADMITTED_FOR + 1
    assert await status(port, observer) == 403


async def test_without_the_api_server_only_known_callers_get_in_and_not_for_ever(
    guarded, kube, clock, observer
):
    port = await guarded()
    assert await status(port, observer) == 200
    kube.away = True
    clock.now += reviews.ADMITTED_FOR + 1
    assert [await status(port, who) for who in (observer, observer, "stranger")] == [200, 200, 503]
    assert kube.asked == 4
    clock.now += reviews.ADMITTED_IN_AN_OUTAGE_FOR
    assert await status(port, observer) == 503
    kube.away = False
    clock.now += reviews.REFUSED_FOR + 1
    assert await status(port, observer) == 200
