"""Reads a context out of kubeconfig files. A way to log in that is set up and fails is an error."""

import base64
import os
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from kubernetes.config import kube_config

from gpuyard.kube import plugin

Fields = dict[str, Any]


def read(files: str, name: str | None, *, attended: bool) -> Fields:
    """The fields of a Config. `attended` says that someone at a terminal can answer a plugin.

    This calls the library's loader in parts. As a whole (version 37) it lets the last file choose the
    context, writes client keys to disk, ignores `as`, quotes secrets in its errors, and goes on as nobody
    when a user is missing or a plugin fails.
    """
    merger = kube_config.KubeConfigMerger(files)

    def entry(kind: str, called: str | None, needed: bool = True) -> tuple[Fields, str]:
        """With the folder that its paths are relative to."""
        if (found := merger.config[f"{kind}s"].get_with_name(called, safe=True)) is None:
            if needed and called:
                raise ValueError(f"it has no {kind} named {called}")
            return {}, ""
        fields = {key: value for key, value in (found.value.get(kind) or {}).items() if value}
        return fields, os.path.dirname(found.path)

    current = (file.get("current-context") for file in merger.config_files.values())
    if not (name := name or next(filter(None, current), None)):
        raise ValueError("it has no current context; pass --context")
    context, _ = entry("context", name)
    cluster, cluster_folder = entry("cluster", context["cluster"])
    # Behind `kubectl proxy`, which is plain HTTP, nobody needs a user.
    user, folder = entry("user", context.get("user"), needed=cluster["server"].startswith("https"))
    ca = _pem(cluster, "certificate-authority", cluster_folder)
    certificate, key = _pem(user, "client-certificate", folder), _pem(user, "client-key", folder)
    if key and not certificate:
        raise ValueError("it has a client-key but no client-certificate")
    authorization, expires = _authorization(user, folder), None
    if "exec" in user and not authorization:
        given = plugin.run(user["exec"], folder, cluster, ca, attended=attended)
        authorization, expires = given.token and f"Bearer {given.token.strip()}", given.expiration_timestamp
        if given.client_certificate_data:
            certificate, key = given.client_certificate_data, given.client_key_data
    if authorization and not (authorization.isprintable() and authorization.isascii()):
        raise ValueError("its token is not one line of ASCII")
    return {
        "server": cluster["server"].rstrip("/"),
        "context": name,
        "namespace": context.get("namespace", "default"),
        "authorization": authorization,
        "ca": ca,
        "identity": certificate and f"{certificate}\n{key or ''}",
        "impersonation": _impersonation(user),
        "insecure": "insecure-skip-tls-verify" in cluster,
        "tls_server_name": cluster.get("tls-server-name"),
        "proxy": cluster.get("proxy-url"),
    } | ({"expires": expires.timestamp() - 10} if expires else {})


def _pem(fields: Fields, field: str, folder: str) -> str | None:
    try:
        data = kube_config.FileOrData(fields, field, file_base_path=folder).as_data()
        if data == "":
            raise ValueError(f"{fields[field]} is empty")
        return base64.b64decode(data).decode("ascii", "ignore") if data else None
    except (OSError, ValueError) as error:
        raise ValueError(f"its {field} cannot be read: {error}") from error


def _authorization(user: Fields, folder: str) -> str | None:
    if not (way := next(filter(user.get, ("auth-provider", "token", "tokenFile", "username")), None)):
        return None
    alone = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {}}],
        "users": [{"name": "it", "user": {way: user[way], "password": user.get("password", "")}}],
    }
    found = SimpleNamespace(api_key={})
    try:
        kube_config.KubeConfigLoader(alone, "it", config_base_path=folder).load_and_set(found)
        scheme, token = found.api_key["BearerToken"].replace("\ufeff", "").strip().split(maxsplit=1)
    except (KeyError, ValueError):
        raise ValueError(f"its {way} gave no token") from None
    except Exception as error:  # those of several HTTP and OAuth libraries come through
        raise ValueError(f"its {way} failed: {error}") from error
    return f"{scheme} {token}"


def _impersonation(user: Fields) -> tuple[tuple[str, str], ...]:
    lists = {
        "Impersonate-User": [user["as"]] if "as" in user else [],
        "Impersonate-Uid": [user["as-uid"]] if "as-uid" in user else [],
        "Impersonate-Group": user.get("as-groups", []),
    }
    for key, values in user.get("as-user-extra", {}).items():
        lists[f"Impersonate-Extra-{quote(key, safe='')}"] = values or []
    if not all(isinstance(values, list) for values in lists.values()):
        raise ValueError("as-groups and each entry of as-user-extra must be a list")
    headers = tuple((name, value) for name, values in lists.items() for value in values)
    if not all(isinstance(value, str) and value.isprintable() for _, value in headers):
        raise ValueError("as, as-uid, as-groups and as-user-extra must hold strings of one line")
    if headers and "as" not in user:
        raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
    return headers
