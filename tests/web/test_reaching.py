"""How the commands reach the port, and where their credentials go. A real port-forward needs tests/nodes."""

import asyncio
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from playwright.async_api import expect

from gpuyard.kube import connect
from gpuyard.kube.tunnel import PodPort, Tunnel
from gpuyard.ledger.location import LedgerError
from gpuyard.ledger.remote import ask_leader, ask_operator
from gpuyard.web.forwarding import Forwarder
from gpuyard.web.reaching import TOKEN_VARIABLE, Denied, Unreached, Whereabouts, to_leader, to_url
from tests.web.callers import SYSTEM, account, ask, dashboard


@pytest.fixture
async def doorman(serve):
    """Its address. It refuses everyone, and tells what they showed."""

    async def refuse(request):
        return web.Response(status=401, text=f"shown {request.headers.get('Authorization')}")

    return f"127.0.0.1:{(await serve([web.get('/{any:.*}', refuse)])).port}"


async def test_a_token_goes_only_where_its_owner_sends_it(cluster, doorman, monkeypatch):
    kubeconfig = cluster.sandbox.service_account_kubeconfig("observer", "default")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    with pytest.raises(LedgerError, match=rf"shown None \(HTTP 401\); leave out .* {TOKEN_VARIABLE}$"):
        await ask_operator(doorman, "report", {})
    monkeypatch.setenv(TOKEN_VARIABLE, "mine\r\n")
    with pytest.raises(LedgerError, match="shown Bearer mine "):
        await ask_operator(doorman, "report", {})
    async with connect(kubeconfig) as kube, to_leader(kube, Whereabouts("", doorman)) as way:
        with pytest.raises(Denied, match="shown None"):
            await way.get("/")
    monkeypatch.setenv(TOKEN_VARIABLE, "Bearer mine")
    with pytest.raises(Unreached, match="a token alone"):
        async with to_url(doorman):
            pass


async def test_a_standby_keeps_the_callers_token_to_itself(serve, doorman):
    async def own(_):
        return web.Response()

    standby = await serve([web.get("/", own)], Forwarder(lambda: doorman, None).middleware)
    status, said = await ask(standby.port, "/", "the-callers")
    assert status == 503 and said.endswith("cannot prove itself to the leader: shown None\n")


async def test_a_command_names_the_role_that_its_user_lacks_and_the_pod_that_is_gone(cluster, operator):
    sandbox = cluster.sandbox
    with pytest.raises(LedgerError, match=r"ask for the Role gpuyard-observer in gpuyard-system$"):
        await ask_leader(sandbox.user_kubeconfig("ada"), None, "report", {})
    operator.use("--pod-name", "gone")
    account(cluster, "observer", "gpuyard-observer")
    kubeconfig = sandbox.service_account_kubeconfig("observer", "default")
    with pytest.raises(LedgerError, match=r'cannot reach the operator.s pod gone \(pods "gone" not found'):
        await ask_leader(kubeconfig, None, "report", {})
    operator.stop()
    with pytest.raises(LedgerError, match="no operator is running"):
        await ask_leader(kubeconfig, None, "report", {})


async def test_a_tunnel_carries_nobody_elses_connection(cluster):
    async with connect(cluster.kubeconfig) as kube, (tunnel := Tunnel(kube)).open():
        tunnel.target = PodPort(SYSTEM, "gone", 8080)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(tunnel.url).port)
        assert await reader.read() == b""
        writer.close()
        assert tunnel.trouble is None  # had it asked the API server, that would be a 404


async def test_the_dashboard_is_served_to_its_own_user_alone(cluster, operator, yard, page, tmp_path):
    yard.set_up(painters=4)
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    with dashboard(cluster.kubeconfig, BROWSER=str(browser)) as url:
        port, home = urlsplit(url).port, urlsplit(url).path
        opened = cluster.wait(lambda: "".join(file.read_text() for file in tmp_path.glob("opened")).strip())
        assert home not in opened
        await page.goto(opened)
        await expect(page.locator("main")).to_contain_text("painters")
        assert page.url == url
        for path in ("/", "/api/overview", urlsplit(opened).path, f"{home[:-2]}/", "/%C3%A9"):
            assert (await ask(port, path))[0] == 403
        assert (await ask(port, home, headers={"Host": "rebound.example"}))[0] == 403
        assert (await ask(port, f"{home}api/report?by=colour"))[0] == 400
        await page.goto("about:blank")
        with operator.down():
            assert (await ask(port, f"{home}api/overview"))[0] == 503
        assert (await ask(port, home))[0] == 200
