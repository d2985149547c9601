"""Runs a kubeconfig's exec plugin, such as `aws eks get-token`, and reads its ExecCredential.

What a plugin prints on standard output may be a secret, so no message repeats it.
"""

import atexit
import base64
import contextlib
import json
import os
import signal
import subprocess
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from gpuyard.kube.contexts import Context

PATIENCE = 30
_LOGIN_PATIENCE = 600
"""Seconds for a plugin that may be waiting for a person and a browser."""
_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class Given:
    token: str = field(repr=False)
    identity: bytes | None = field(repr=False)
    expires: float | None


def run(context: Context, *, attended: bool) -> Given:
    """If `attended`, the plugin writes to the terminal itself, as a login must. Raises ValueError."""
    plugin = context.user.fields["exec"]
    if not (plugin.get("command") and plugin.get("apiVersion")):
        raise ValueError("its exec plugin needs a command and an apiVersion")
    try:
        output, said = _execute(context, attended)
        try:
            return _read(output, plugin["apiVersion"])
        except ValueError as error:
            raise ValueError(_with_words(str(error), said)) from None
    except ValueError as error:
        raise ValueError(f"its exec plugin {plugin['command']} {error}") from None


def _execute(context: Context, attended: bool) -> tuple[bytes, bytes | None]:
    plugin = context.user.fields["exec"]
    command, mode = plugin["command"], plugin.get("interactiveMode")
    interactive = attended and mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise ValueError("needs a terminal (interactiveMode: Always)")
    env = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(_request(context, interactive))
    try:
        process = subprocess.Popen(
            [context.user.folder / command if os.sep in command else command]
            + [str(argument) for argument in plugin.get("args") or ()],
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if attended else subprocess.PIPE,
            env=os.environ | env,
            process_group=None if attended else 0,  # only the terminal's own group may read from it
        )
    except FileNotFoundError:
        raise ValueError(f"is not installed. {plugin.get('installHint') or ''}".strip()) from None
    except OSError as error:
        raise ValueError(f"cannot be run: {error.strerror}") from None
    return _outcome(process, attended)


def _outcome(process: subprocess.Popen[bytes], attended: bool) -> tuple[bytes, bytes | None]:
    def end() -> None:
        """A plugin is often a script, and what hangs is its child."""
        if process.returncode is None:
            with contextlib.suppress(OSError):
                (os.kill if attended else os.killpg)(process.pid, signal.SIGKILL)

    patience = _LOGIN_PATIENCE if attended else PATIENCE
    atexit.register(end)  # this may be a thread that the program does not wait for
    with process:
        try:
            output, said = process.communicate(timeout=patience)
        except subprocess.TimeoutExpired as late:
            raise ValueError(_with_words(f"gave no answer in {patience} s", late.stderr)) from None
        finally:
            end()
            atexit.unregister(end)
    if process.returncode:
        raise ValueError(_with_words(f"failed with exit code {process.returncode}", said))
    return output, said


def _with_words(problem: str, said: bytes | None) -> str:
    words = (said or b"").decode(errors="replace").strip()[-2000:]
    return f"{problem}: {words}" if words else problem


def _request(context: Context, interactive: bool) -> dict[str, Any]:
    plugin, cluster = context.user.fields["exec"], context.cluster.fields
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
        spec["cluster"] = {key: cluster[key] for key in shared if key in cluster}
        if ca := context.ca():
            spec["cluster"]["certificate-authority-data"] = base64.b64encode(ca).decode()
        for extension in cluster.get("extensions") or ():
            if extension["name"] == _EXTENSION:
                spec["cluster"]["config"] = extension["extension"]
    return {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}


def _read(output: bytes, version: str) -> Given:
    try:
        reply = json.loads(output)
        answered, status = reply["apiVersion"], reply["status"]
        token, certificate, key, expiry = (
            (status.get(name) or "").strip()
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("printed no ExecCredential in JSON") from None
    if answered != version:
        raise ValueError(f"answered in {answered}, but the kubeconfig asks for {version}")
    if bool(certificate) != bool(key) or not (token or key):
        raise ValueError("gave neither a token nor a certificate with its key")
    try:
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else None
    except ValueError:
        raise ValueError("gave an expirationTimestamp that is not a time") from None
    return Given(token, f"{certificate}\n{key}\n".encode() if key else None, expires)
