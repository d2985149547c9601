"""Credentials that can't be had are an error that says why, and never an anonymous request."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import yaml

from gpuyard.kube import ApiError, Client, ConfigError, connect, load_config, plugin
from tests.kube.test_config import kubeconfig_with, token, whoami

VERSION = "client.authentication.k8s.io/v1"


def printing(version=VERSION, **status):
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    return f"cat <<'END'\n{reply}\nEND"


@pytest.fixture
def login(sandbox, tmp_path):
    """Writes the plugin's script, and gives a kubeconfig that runs it."""

    def write(script, **fields):
        draft = tmp_path / "draft"
        draft.write_text(f"#!/bin/sh\n{script}\n")
        draft.chmod(0o700)
        draft.replace(tmp_path / "login")
        user = {"exec": {"apiVersion": VERSION, "command": "./login"} | fields}
        return kubeconfig_with(sandbox, tmp_path / "config", user)

    return write


@pytest.mark.parametrize(
    ("script", "fields", "said"),
    [
        (
            "echo 'SSO session expired' >&2; exit 3",
            {},
            "./login failed with exit code 3: SSO session expired",
        ),
        ("echo secret; echo 'try -o json' >&2", {}, "printed no ExecCredential in JSON: try -o json"),
        ("echo '[\"secret\"]'", {}, "printed no ExecCredential"),
        (printing(token=7), {}, "printed no ExecCredential"),
        (printing(), {}, "neither a token nor a certificate"),
        (printing(clientCertificateData="secret"), {}, "neither a token nor a certificate"),
        (printing(token="secret\nmore"), {}, "not one line"),
        (printing(token="secret", expirationTimestamp="soon"), {}, "printed no ExecCredential"),
        (printing("v0", token="secret"), {}, "answered in v0"),
        (
            "",
            {"command": "no-such-login", "installHint": "brew it"},
            "no-such-login is not installed. brew it",
        ),
        ("", {"command": "./config"}, "cannot be run: Permission denied"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_plugin_that_fails_is_quoted_but_never_its_output(login, script, fields, said):
    with pytest.raises(ConfigError) as raised:
        load_config(login(script, **fields))
    assert said in str(raised.value) and "secret" not in str(raised.value)


def test_a_plugin_that_hangs_is_ended_with_its_children(login, tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "PATIENCE", 1)
    os.mkfifo(tmp_path / "held")
    with open(os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK), "rb") as held:
        with pytest.raises(ConfigError, match="gave no answer in 1 s: open the browser"):
            load_config(login(f"echo open the browser >&2; sleep 600 > {tmp_path}/held; true"))
        os.set_blocking(held.fileno(), True)
        assert held.read() == b""  # ends only when the child has


@pytest.mark.parametrize(
    ("user", "said"),
    [
        ({"tokenFile": "gone"}, "tokenFile failed: .*No such file.*gone"),
        ({"tokenFile": "empty"}, "tokenFile gave no token"),
        ({"client-certificate": "gone"}, "client-certificate cannot be read: .*gone"),
        ({"client-key-data": "a2V5"}, "no client-certificate"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider gave no token"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "x"}}}, "auth-provider gave no token"),
        ({"auth-provider": {"name": "oidc", "config": {"refresh-token": "secret"}}}, "key id-token"),
    ],
)
def test_other_credentials_that_are_missing_are_named(sandbox, tmp_path, user, said):
    (tmp_path / "empty").write_text("\n")
    with pytest.raises(ConfigError, match=said) as raised:
        load_config(kubeconfig_with(sandbox, tmp_path / "config", user))
    assert "secret" not in str(raised.value)


def test_a_context_whose_user_is_missing_is_refused(sandbox, tmp_path):
    (tmp_path / "config").write_text(
        yaml.safe_dump(yaml.safe_load(sandbox.kubeconfig.read_text()) | {"users": []})
    )
    with pytest.raises(ConfigError, match="no user named"):
        load_config(tmp_path / "config")


async def test_an_oidc_provider_supplies_its_token(cluster, sandbox, tmp_path):
    provider = {"name": "oidc", "config": {"id-token": token(sandbox, "oidc")}}
    async with connect(kubeconfig_with(sandbox, tmp_path / "config", {"auth-provider": provider})) as kube:
        assert (await whoami(kube)).endswith(":oidc")


async def test_a_plugin_is_told_of_the_cluster_and_may_give_a_certificate(sandbox, login, tmp_path):
    user = yaml.safe_load(sandbox.user_kubeconfig("ada").read_text())["users"][0]["user"]
    certificate, key = (base64.b64decode(user[f"client-{x}-data"]).decode() for x in ("certificate", "key"))
    script = 'echo "$KUBERNETES_EXEC_INFO" > "$NOTE"\n' + printing(
        clientCertificateData=certificate, clientKeyData=key
    )
    note = {"name": "NOTE", "value": str(tmp_path / "note")}
    async with connect(login(script, provideClusterInfo=True, env=[note])) as kube:
        assert await whoami(kube) == "ada"
    told = json.loads((tmp_path / "note").read_text())["spec"]
    assert (told["interactive"], told["cluster"]["server"]) == (False, sandbox.server)


@pytest.mark.parametrize("broken", ["echo down >&2; exit 1", "sleep 3; echo down >&2; exit 1"])
async def test_the_last_good_token_serves_until_the_plugin_works_again(
    cluster, sandbox, login, caplog, broken
):
    async def until(condition):
        async with asyncio.timeout(30):
            while not condition(await whoami(kube)):
                await asyncio.sleep(0.1)

    old = load_config(login(printing(token=token(sandbox, "old"))))
    async with Client(replace(old, expires=time.time())) as kube:
        login(broken)
        assert (await whoami(kube)).endswith(":old")
        assert "sleep" not in broken or not caplog.text, "the request waited for the plugin"
        await until(lambda name: name.endswith(":old") and "exit code 1: down" in caplog.text)
        login(printing(token=token(sandbox, "new")))
        await until(lambda name: name.endswith(":new"))


async def test_once_the_old_token_is_refused_the_error_is_the_plugins(sandbox, login):
    async with connect(login(printing(token="expired"))) as kube:
        login("echo log in again >&2; exit 1")
        with pytest.raises(ApiError, match=r"log in again \(401"):
            await whoami(kube)


def test_a_command_prints_the_plugins_error_as_its_one_line(login):
    command = [sys.executable, "-m", "gpuyard", "list", "--kubeconfig", login("echo expired >&2; exit 1")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.endswith("failed with exit code 1: expired")


def test_at_a_terminal_a_plugin_can_ask_and_be_answered(login):
    kubeconfig = login('echo Code: >&2; read code; echo "wrong code $code" >&2; exit 1')
    person, terminal = pty.openpty()
    os.write(person, b"1234\n")
    command = [sys.executable, "-m", "gpuyard", "list", "--kubeconfig", kubeconfig]
    subprocess.run(command, stdin=terminal, stderr=terminal, timeout=60)
    shown = os.read(person, 4096).decode()
    os.close(person)
    os.close(terminal)
    assert "wrong code 1234" in shown and "exit code 1" in shown
