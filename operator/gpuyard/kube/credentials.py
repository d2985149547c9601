"""What a kubeconfig's user proves itself with. A way that is set up and fails is an error, never nobody."""

import base64
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from gpuyard.kube import plugin
from gpuyard.kube.contexts import Context


@dataclass(frozen=True, slots=True)
class Proof:
    authorization: str | None = field(repr=False)
    identity: bytes | None = field(repr=False)
    expires: float | None = None


def of(context: Context, *, attended: bool) -> Proof:
    """`attended` says that someone at a terminal can answer a plugin. Raises ValueError."""
    user, identity = context.user.fields, _certificate(context)
    if user.get("auth-provider"):
        return Proof(_from_provider(user["auth-provider"]), identity)
    if user.get("token"):
        return Proof(_bearer(user["token"]), identity)
    if user.get("tokenFile"):
        return Proof(_bearer(context.user.file("tokenFile").decode("utf-8-sig")), identity)
    if user.get("exec"):
        given = plugin.run(context, attended=attended)
        return Proof(_bearer(given.token) if given.token else None, given.identity or identity, given.expires)
    if user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        return Proof(f"Basic {base64.b64encode(pair.encode()).decode()}", identity)
    return Proof(None, identity)


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token and token.isprintable() and token.isascii()):
        raise ValueError("its token is not one line of ASCII")
    return f"Bearer {token}"


def _certificate(context: Context) -> bytes | None:
    if not context.encrypted:
        return None
    certificate, key = context.user.content("client-certificate"), context.user.content("client-key")
    if key and not certificate:
        raise ValueError("it has a client-key but no client-certificate")
    return certificate and b"\n".join((certificate, key or b""))


def _from_provider(provider: dict[str, Any]) -> str:
    """The forerunner of exec plugins. The kubernetes library knows `oidc` and `gcp`."""
    from kubernetes.config import kube_config  # slow to import

    alone = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    name, found = provider["name"], SimpleNamespace(api_key={})
    try:
        kube_config.KubeConfigLoader(alone, "only").load_and_set(found)
    except Exception as error:  # those of several HTTP and OAuth libraries come through
        raise ValueError(f"its auth-provider {name} failed: {error}") from error
    if not found.api_key:
        raise ValueError(f"its auth-provider {name} gave no token; log in again, or use an exec plugin")
    return str(next(iter(found.api_key.values())))


def impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """Raises ValueError."""
    lists = {
        "Impersonate-User": [user["as"]] if user.get("as") else [],
        "Impersonate-Uid": [user["as-uid"]] if user.get("as-uid") else [],
        "Impersonate-Group": user.get("as-groups") or [],
    }
    for key, values in (user.get("as-user-extra") or {}).items():
        lists[f"Impersonate-Extra-{quote(key, safe='')}"] = values or []
    if not all(isinstance(values, list) for values in lists.values()):
        raise ValueError("as-groups and each entry of as-user-extra must be a list")
    headers = tuple((name, value) for name, values in lists.items() for value in values)
    if not all(isinstance(value, str) and value.isprintable() for _, value in headers):
        raise ValueError("as, as-uid, as-groups and as-user-extra must hold strings of one line")
    if headers and not user.get("as"):
        raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
    return headers
