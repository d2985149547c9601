"""Runs a kubeconfig's exec plugin, such as `aws eks get-token`. No message repeats its secret output.

The library's two ExecProviders have no time limit and no way to end the process, so a plugin that hung
would end the renewal of credentials for good.
"""

import atexit
import base64
import contextlib
import json
import os
import signal
import subprocess
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

PATIENCE = 30
_LOGIN_PATIENCE = 600
"""Seconds for a plugin that may be waiting for a person and a browser."""


class Given(BaseModel, alias_generator=to_camel):
    token: str | None = Field(None, repr=False)
    client_certificate_data: str | None = None
    client_key_data: str | None = Field(None, repr=False)
    expiration_timestamp: datetime | None = None


def run(
    plugin: dict[str, Any], folder: str, cluster: dict[str, Any], ca: str | None, *, attended: bool
) -> Given:
    """If `attended`, the plugin writes to the terminal itself, as a login must. Raises ValueError."""
    command, version, mode = plugin.get("command"), plugin.get("apiVersion"), plugin.get("interactiveMode")
    if not (command and version):
        raise ValueError("its exec plugin needs a command and an apiVersion")

    def failure(problem: str, said: bytes | None = None) -> ValueError:
        words = (said or b"").decode(errors="replace").strip()[-2000:]
        return ValueError(f"its exec plugin {command} {problem}{words and ': '}{words}")

    spec: dict[str, Any] = {"interactive": attended and mode != "Never" and os.isatty(0)}
    if mode == "Always" and not spec["interactive"]:
        raise failure("needs a terminal (interactiveMode: Always)")
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in cluster.get("extensions", ())}
        spec["cluster"] = cluster | {
            "certificate-authority-data": ca and base64.b64encode(ca.encode()).decode(),
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
    env = {item["name"]: str(item["value"]) for item in plugin.get("env") or ()}
    request = {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    try:
        process = subprocess.Popen(
            [os.path.join(folder, command) if os.sep in command else command]
            + [str(argument) for argument in plugin.get("args") or ()],
            stdin=None if spec["interactive"] else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if attended else subprocess.PIPE,
            env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            process_group=None if attended else 0,  # only the terminal's own group may read from it
        )
        output, said = _outcome(process, attended)
    except subprocess.TimeoutExpired as late:
        raise failure(f"gave no answer in {late.timeout:.0f} s", late.stderr) from None
    except FileNotFoundError:
        raise failure(f"is not installed. {plugin.get('installHint') or ''}".strip()) from None
    except OSError as error:
        raise failure(f"cannot be run: {error.strerror}") from None
    if process.returncode:
        raise failure(f"failed with exit code {process.returncode}", said)
    try:
        reply = json.loads(output)
        answered, given = reply["apiVersion"], Given.model_validate(reply["status"])
    except (ValueError, KeyError, TypeError):
        raise failure("printed no ExecCredential in JSON", said) from None
    if answered != version:
        raise failure(f"answered in {answered}, but the kubeconfig asks for {version}", said)
    certificate, key = given.client_certificate_data, given.client_key_data
    if bool(certificate) != bool(key) or not (given.token or key):
        raise failure("gave neither a token nor a certificate with its key", said)
    return given


def _outcome(process: subprocess.Popen[bytes], attended: bool) -> tuple[bytes, bytes | None]:
    def end() -> None:
        """A plugin is often a script, and what hangs is its child."""
        if process.returncode is None:
            with contextlib.suppress(OSError):
                (os.kill if attended else os.killpg)(process.pid, signal.SIGKILL)

    atexit.register(end)  # this may be a thread that the program does not wait for
    with process:
        try:
            return process.communicate(timeout=_LOGIN_PATIENCE if attended else PATIENCE)
        finally:
            end()
            atexit.unregister(end)
