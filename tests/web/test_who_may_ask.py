"""The real operator's port, asked as a sidecar or another pod would, with a real API server's tokens."""

import socket

import pytest

from gpuyard.kube import ApiError, Client, Config, connect, resources
from gpuyard.web.passes import Passes, audience_at
from tests.support.operator import Operator
from tests.web.callers import SYSTEM, account, ask, token

ROUTES = ["/", "/static/page.js", "/metrics"]
ROUTES += [f"/api/{name}" for name in ("overview", "queue", "history", "report", "usage")]


@pytest.fixture
def tokens(cluster):
    roles = {"nobody": None, "observer": "gpuyard-observer", "scraper": "gpuyard-metrics"}
    for name, role in roles.items():
        account(cluster, name, role)
    return {name: token(cluster.sandbox, name) for name in roles}


async def statuses(port, token=None):
    return {path: (await ask(port, path, token))[0] for path in ROUTES}


async def test_every_route_of_either_replica_needs_the_right(cluster, operator, tokens):
    cluster.wait(lambda: operator.get("/api/history")[0] == 200)
    standby = Operator(cluster.sandbox, "standby")
    standby.start()
    try:
        for port in (operator.port, standby.port):
            assert await statuses(port) == await statuses(port, "forged") == dict.fromkeys(ROUTES, 401)
            assert await statuses(port, tokens["nobody"]) == dict.fromkeys(ROUTES, 403)
            assert await statuses(port, tokens["scraper"]) == dict.fromkeys(ROUTES, 403) | {"/metrics": 200}
            assert await statuses(port, tokens["observer"]) == dict.fromkeys(ROUTES, 200)
            assert [(await ask(port, path))[0] for path in ("/healthz", "/readyz", "/other")] == [
                200,
                200,
                401,
            ]
    finally:
        standby.kill()
    said = (await ask(operator.port, "/", tokens["nobody"]))[1]
    assert "default:nobody needs `get` on pods/proxy in gpuyard-system (the role gpuyard-observer)" in said
    assert not any(secret in operator.log() for secret in tokens.values())


async def test_a_token_counts_only_where_it_was_meant_to(cluster, operator, tokens):
    sandbox = cluster.sandbox
    assert (await ask(operator.port, "/", token(sandbox, "observer", "gpuyard")))[0] == 200
    assert (await ask(operator.port, "/", token(sandbox, "observer", "vault")))[0] == 401
    assert (await ask(operator.port, "/", token(sandbox, "nobody", "gpuyard")))[0] == 403

    async with connect(sandbox.kubeconfig) as admin:
        server, ca = admin.config.server, admin.config.ca
    own = f"Bearer {token(sandbox, 'gpuyard', namespace=SYSTEM)}"
    async with Client(Config(server, authorization=own, ca=ca)) as kube:
        passes = Passes(kube)
        for address, status in (("192.0.2.1:8080", 401), (f"127.0.0.1:{operator.port}", 200)):
            proof = await passes.authorization(audience_at(address))
            assert (await ask(operator.port, "/", headers={"Authorization": proof}))[0] == status
    async with Client(Config(server, authorization=proof, ca=ca)) as thief:
        with pytest.raises(ApiError, match="401"):
            await thief.list(resources.PODS)


def test_a_request_that_is_no_http_leaves_nothing_in_the_log(operator):
    with socket.create_connection(("127.0.0.1", operator.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization Bearer s3cret\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert operator.get("/healthz")[0] == 200
    assert "s3cret" not in operator.log() and not operator.entries(level="error")
