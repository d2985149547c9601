"""Those who ask the port: ServiceAccounts with real tokens, other addresses of the loopback, the command."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import aiohttp

from gpuyard.kube import resources

SIDECAR = "127.0.0.6"
SYSTEM = "gpuyard-system"


def account(cluster, name, role=None):
    """Its user name."""
    cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "default"}}
    )
    if role:
        kind, where = ("Role", {"namespace": SYSTEM}) if role == "gpuyard-observer" else ("ClusterRole", {})
        cluster.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": f"{kind}Binding",
                "metadata": {"name": name, **where},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
            }
        )
    return f"system:serviceaccount:default:{name}"


def token(sandbox, name, *audiences, namespace="default"):
    path = resources.SERVICE_ACCOUNTS.path(name, namespace, "token")
    return sandbox.call(sandbox.kube.request("POST", path, {"spec": {"audiences": audiences}}))["status"][
        "token"
    ]


async def ask(port, path, token=None, source=SIDECAR, headers=None, method="GET"):
    headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=(source, 0))) as session,
        session.request(method, f"http://127.0.0.1:{port}{path}", headers=headers) as reply,
    ):
        return reply.status, await reply.text()


@contextmanager
def dashboard(kubeconfig, *flags, **env):
    """The address that `gpuyard dashboard` prints. It must end quietly on Ctrl-C."""
    command = [sys.executable, "-m", "gpuyard", "dashboard", "--kubeconfig", kubeconfig, *flags]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, env=os.environ | env) as running:
        try:
            url = running.stdout.readline().strip()
            assert url, running.stderr.read()
            yield url
        finally:
            running.send_signal(signal.SIGINT)
        assert running.wait(10) == 0 and len(running.stderr.readlines()) == 1
