"""Finding the cluster and keeping credentials fresh."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpuyard.kube import ApiError, Client, ConfigError, config, connect, load_config


async def whoami(kube):
    review = await kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


def token(sandbox, account):
    return load_config(sandbox.service_account_kubeconfig(account, "default")).authorization.split()[1]


def kubeconfig_with(sandbox, path, user):
    content = yaml.safe_load(sandbox.kubeconfig.read_text())
    content["users"][0]["user"] = user
    path.write_text(yaml.safe_dump(content))
    return path


def named(path, name, server="https://127.0.0.1:1"):
    content = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "contexts": [{"name": name, "context": {"cluster": name, "namespace": f"{name}-space"}}],
    }
    path.write_bytes(b"\xef\xbb\xbf" + yaml.safe_dump(content, line_break="\r\n").encode())
    return str(path)


def test_the_first_file_of_a_kubeconfig_list_chooses_the_context(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [tmp_path / "missing", tmp_path / "empty", named(tmp_path / "a", "a"), named(tmp_path / "b", "b")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert load_config().namespace == "a-space"
    assert load_config(context="b").namespace == "b-space"
    assert load_config(tmp_path / "b").namespace == "b-space"
    with pytest.raises(ConfigError, match="nowhere"):
        load_config(context="nowhere")


@pytest.mark.parametrize("content", [None, "", "# nothing", "a: [", "just text", "[1]", "clusters: 3"])
def test_an_unusable_kubeconfig_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "broken").write_text(content)
    with pytest.raises(ConfigError, match=str(tmp_path / "broken")):
        load_config(tmp_path / "broken")


async def test_a_rotated_token_file_is_read_again_after_a_refusal(cluster, sandbox, tmp_path):
    (tmp_path / "token").write_text("expired")
    async with connect(kubeconfig_with(sandbox, tmp_path / "config", {"tokenFile": "token"})) as kube:
        with pytest.raises(ApiError, match="401"):
            await whoami(kube)
        (tmp_path / "token").write_text(token(sandbox, "rotated") + "\n")
        assert await whoami(kube) == "system:serviceaccount:default:rotated"


async def test_an_exec_plugin_supplies_the_token(cluster, sandbox, tmp_path):
    version = "client.authentication.k8s.io/v1"
    status = {"token": token(sandbox, "plugin"), "expirationTimestamp": "2100-01-01T00:00:00Z"}
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({reply!r})"]}
    async with connect(kubeconfig_with(sandbox, tmp_path / "config", {"exec": plugin})) as kube:
        assert await whoami(kube) == "system:serviceaccount:default:plugin"


async def test_a_pod_uses_its_service_account_and_follows_its_rotation(
    cluster, sandbox, tmp_path, monkeypatch
):
    shutil.copy(sandbox.directory / "ca.crt", tmp_path)
    (tmp_path / "namespace").write_text("home")
    (tmp_path / "token").write_text(token(sandbox, "old"))
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", sandbox.server.rpartition(":")[2])
    async with connect() as kube:
        assert (await whoami(kube), kube.config.namespace) == ("system:serviceaccount:default:old", "home")
    (tmp_path / "token").write_text(token(sandbox, "new"))
    async with Client(replace(kube.config, expires=0)) as kube:
        assert await whoami(kube) == "system:serviceaccount:default:new"


async def test_a_server_with_an_unknown_certificate_is_refused(sandbox):
    async with Client(replace(load_config(sandbox.kubeconfig), ca=None)) as kube:
        with pytest.raises(ApiError, match="certificate"):
            await whoami(kube)


async def test_a_server_that_never_answers_times_out():
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1") as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with Client(config.Config(address), timeout=0.1) as kube:
            with pytest.raises(ApiError, match="did not answer in time") as caught:
                await whoami(kube)
        for writer in held:
            writer.close()
    assert caught.value.transient


async def test_client_keys_need_no_disk_and_a_new_certificate_is_taken_up(sandbox, tmp_path, monkeypatch):
    ada, bob = sandbox.user_kubeconfig("ada"), sandbox.user_kubeconfig("bob")
    monkeypatch.setattr("tempfile.tempdir", os.devnull)
    monkeypatch.setattr(config, "_REREAD_SECONDS", 0)

    def log_in(kubeconfig):
        user = yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]
        return kubeconfig_with(sandbox, tmp_path / "draft", user).replace(tmp_path / "config")

    async with connect(log_in(ada)) as kube, asyncio.timeout(30):
        assert await whoami(kube) == "ada"
        log_in(bob)
        while await whoami(kube) != "bob":
            await asyncio.sleep(0.1)


async def test_requests_go_through_the_kubeconfigs_proxy_and_follow_no_redirect(tmp_path):
    asked = []

    async def redirect(request):
        asked.append(str(request.url))
        raise web.HTTPFound("/elsewhere")

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", redirect)
    async with TestServer(app) as proxy:
        content = yaml.safe_load(Path(named(tmp_path / "config", "a", "http://127.0.0.1:1")).read_bytes())
        content["clusters"][0]["cluster"]["proxy-url"] = str(proxy.make_url(""))
        content["contexts"][0]["context"]["user"] = "needless"
        (tmp_path / "config").write_text(yaml.safe_dump(content))
        async with connect(tmp_path / "config") as kube:
            with pytest.raises(ApiError, match="302"):
                await kube.request("POST", "/api", {}, params={"a": "b=c d&e", "none": None})
    assert asked == ["http://127.0.0.1:1/api?a=b%3Dc+d%26e"]


def test_a_user_without_a_home_can_connect(sandbox):
    code = (
        "import os, sys; from gpuyard.kube import load_config; os.getuid = lambda: 1000680000;"
        "load_config(sys.argv[1]).api_client(); assert 'HOME' not in os.environ"
    )
    subprocess.run([sys.executable, "-c", code, sandbox.kubeconfig], env={}, check=True)
