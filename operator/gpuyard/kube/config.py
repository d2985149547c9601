"""Finds the cluster and its credentials as kubectl does. The kubernetes library does the parsing."""

import math
import os
import ssl
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import yaml

from gpuyard.kube.errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60
_LOADING = threading.Lock()
"""The library shares its temporary files between loaders, and each of ours deletes them."""


@dataclass(frozen=True, slots=True)
class Config:
    """How to reach one API server. `kubeconfig` and `context` say where to load it again from."""

    server: str
    namespace: str = "default"
    authorization: str | None = field(default=None, repr=False)
    ca: bytes | None = field(default=None, repr=False)
    identity: bytes | None = field(default=None, repr=False)
    """The client's certificate and key, as PEM. Held here, a killed process leaves no copy on disk."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """The Impersonate-* headers, of which some may repeat."""
    insecure: bool = False
    tls_server_name: str | None = None
    proxy: str | None = None
    kubeconfig: str | None = None  # None in a pod
    context: str | None = None
    expires: float = math.inf  # by time.time(): when to look for newer credentials

    def headers(self) -> list[tuple[str, str]]:
        """Those that say who asks, for every request."""
        proof = [("Authorization", self.authorization)] if self.authorization else []
        return [*proof, *self.impersonation]

    def reload(self) -> "Config":
        """Read the credentials again. This blocks, and may run an exec plugin."""
        return _from_files(self.kubeconfig, self.context) if self.kubeconfig else _in_cluster()

    def ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(
                cadata=self.ca.decode("ascii", "ignore") if self.ca else None
            )
            if self.identity:
                with tempfile.NamedTemporaryFile() as file:  # the ssl module reads keys only from files
                    file.write(self.identity)
                    file.flush()
                    context.load_cert_chain(file.name)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot load the certificates for {self.server}: {error}") from error
        # Python 3.13 turned this on, but the CAs of older clusters fail it and kubectl accepts them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def load_config(kubeconfig: str | Path | None = None, context: str | None = None) -> Config:
    """Use `kubeconfig`, else the files in $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount."""
    if kubeconfig:
        if not os.path.isfile(os.path.expanduser(kubeconfig)):
            raise ConfigError(f"kubeconfig {kubeconfig} does not exist")
        return _from_files(str(kubeconfig), context)
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if _usable(paths):
        return _from_files(paths, context)
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster()
    raise ConfigError(
        f"no cluster found: no kubeconfig at {paths}; pass --kubeconfig or run `gpuyard sandbox up`"
    )


def _usable(paths: str) -> list[str]:
    # Path.expanduser raises for a user without a home.
    files = [Path(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]
    return [str(file.absolute()) for file in files if file.is_file() and file.stat().st_size]


def _from_files(paths: str, context: str | None) -> Config:
    from kubernetes.config import ConfigException, kube_config  # slow to import

    files = os.pathsep.join(_usable(paths))
    if not files:
        raise ConfigError(f"kubeconfig {paths} is empty or missing")
    found = SimpleNamespace(api_key={})
    try:
        merger = kube_config.KubeConfigMerger(files)
        # The library lets the last file choose the context; kubectl lets the first.
        chosen = (file.get("current-context") for file in merger.config_files.values())
        context = context or next(filter(None, chosen), None)
        if context is None:
            raise ConfigError(f"kubeconfig {paths} has no current context; pass --context")
        with _LOADING, tempfile.TemporaryDirectory() as scratch:
            loader = kube_config.KubeConfigLoader(
                merger.config, context, config_base_path=None, temp_file_path=scratch
            )
            loader.load_and_set(found)
            namespace = loader.current_context["context"].get("namespace") or "default"
            expiry = getattr(loader, "expiry", None)
            expires = time.time() + _REREAD_SECONDS
            if expiry:
                expires = max(expiry.timestamp() - 10, time.time() + 1)
            name = loader.current_context["context"].get("user")
            users = merger.config.value.get("users") or ()
            user = next((one.value.get("user") for one in users if one["name"] == name), None)
            return _config(
                found,
                namespace=namespace,
                impersonation=_impersonation(user or {}),
                kubeconfig=files,
                context=context,
                expires=expires,
            )
    except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
        raise ConfigError(f"cannot use kubeconfig {paths}: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"{paths} is not a kubeconfig with clusters, users and contexts") from error


def _impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """The library ignores these fields. Raises ValueError."""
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


def _in_cluster() -> Config:
    from kubernetes.config import ConfigException, incluster_config

    found = SimpleNamespace(api_key={})
    try:
        loader = incluster_config.InClusterConfigLoader(
            SERVICE_ACCOUNT / "token", str(SERVICE_ACCOUNT / "ca.crt")
        )
        loader.load_and_set(found)
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        return _config(found, namespace=namespace, expires=time.time() + _REREAD_SECONDS)
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use the pod's ServiceAccount: {error}") from error


def _contents(found: SimpleNamespace, *settings: str) -> bytes | None:
    """Of the files that these settings name; None without the first."""
    paths = [getattr(found, setting, None) for setting in settings]
    return b"".join(Path(path).read_bytes() + b"\n" for path in paths if path) if paths[0] else None


def _config(found: SimpleNamespace, **origin: Any) -> Config:
    authorization = next(iter(found.api_key.values()), None)
    return Config(
        server=found.host,
        authorization=authorization and authorization.strip(),
        ca=_contents(found, "ssl_ca_cert"),
        identity=_contents(found, "cert_file", "key_file"),
        insecure=not getattr(found, "verify_ssl", True),
        tls_server_name=getattr(found, "tls_server_name", None),
        proxy=getattr(found, "proxy", None),
        **origin,
    )
