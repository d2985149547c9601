"""Finds the cluster and its credentials as kubectl does."""

import functools
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from gpuyard.kube.errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Config:
    """How to reach one API server. `kubeconfig` and `context` say where to load it again from."""

    server: str
    namespace: str = "default"
    authorization: str | None = field(default=None, repr=False)
    ca: str | None = field(default=None, repr=False)
    identity: str | None = field(default=None, repr=False)
    """The client's certificate and key, as PEM. Held here, a killed process leaves no copy on disk."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """The Impersonate-* headers, of which some may repeat."""
    insecure: bool = False
    tls_server_name: str | None = None
    proxy: str | None = None
    kubeconfig: str | None = None  # None in a pod
    context: str | None = None
    expires: float = math.inf  # by time.time(): when to look for newer credentials

    def reload(self) -> "Config":
        """Read the credentials again. This blocks, and may run an exec plugin."""
        files = self.kubeconfig
        return _from_files(files, self.context, attended=False) if files else _in_cluster()

    def api_client(self, **session: Any) -> Any:
        """The library's ApiClient, with the certificates of now. `session` are options of aiohttp's."""
        library = _library()
        settings = library.Configuration(
            ca_cert_data=self.ca,
            verify_ssl=not self.insecure,
            connection_pool_maxsize=0,
            client_session_kwargs=session,
        )
        settings.disable_strict_ssl_verification = True  # older clusters' CAs fail it; kubectl lets them
        try:
            with _readable(self.identity) as certificate, _readable(self.identity) as key:
                settings.cert_file, settings.key_file = certificate, key
                return library.ApiClient(settings)
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot load the certificates for {self.server}: {error}") from error


@functools.cache
def _library() -> Any:
    """It is slow to import, and the import raises for a user without a home, as a container's may be."""
    if homeless := os.path.expanduser("~") == "~":
        os.environ["HOME"] = os.sep
    from kubernetes.aio import client

    if homeless:
        del os.environ["HOME"]
    return client


def load_config(kubeconfig: str | Path | None = None, context: str | None = None) -> Config:
    """Use `kubeconfig`, else the files in $KUBECONFIG, else ~/.kube/config, else the pod's ServiceAccount."""
    if kubeconfig:
        if not os.path.isfile(os.path.expanduser(kubeconfig)):
            raise ConfigError(f"kubeconfig {kubeconfig} does not exist")
        return _from_files(str(kubeconfig), context, attended=sys.stderr.isatty())
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if _usable(paths):
        return _from_files(paths, context, attended=sys.stderr.isatty())
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster()
    raise ConfigError(
        f"no cluster found: no kubeconfig at {paths}; pass --kubeconfig or run `gpuyard sandbox up`"
    )


def _usable(paths: str) -> str:
    # Path.expanduser raises for a user without a home.
    files = [Path(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]
    return os.pathsep.join(str(file.absolute()) for file in files if file.is_file() and file.stat().st_size)


def _from_files(paths: str, context: str | None, *, attended: bool) -> Config:
    from kubernetes.config import ConfigException  # slow to import

    from gpuyard.kube import kubeconfig

    if not (files := _usable(paths)):
        raise ConfigError(f"kubeconfig {paths} is empty or missing")
    try:
        found = kubeconfig.read(files, context, attended=attended)
        found["expires"] = max(found.get("expires", time.time() + _REREAD_SECONDS), time.time() + 1)
        return Config(**found, kubeconfig=files)
    except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
        raise ConfigError(f"cannot use kubeconfig {paths}: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"{paths} is not a kubeconfig with clusters, users and contexts") from error


def _in_cluster() -> Config:
    from kubernetes.config import ConfigException, incluster_config  # slow to import

    found, ca = SimpleNamespace(api_key={}), SERVICE_ACCOUNT / "ca.crt"
    try:
        incluster_config.InClusterConfigLoader(SERVICE_ACCOUNT / "token", str(ca)).load_and_set(found)
        return Config(
            server=found.host,
            namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
            authorization=next(iter(found.api_key.values())).strip(),
            ca=ca.read_text(),
            expires=time.time() + _REREAD_SECONDS,
        )
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use the pod's ServiceAccount: {error}") from error


@contextmanager
def _readable(content: str | None) -> Iterator[str | None]:
    """A path to read it from once. The ssl module takes keys only by path, and no disk may be writable."""
    out, into = os.pipe()
    try:
        with open(into, "wb", buffering=0) as pipe:
            os.set_blocking(into, False)
            if content and pipe.write(content.encode()) < len(content):
                raise ValueError(f"a client certificate and key of {len(content)} bytes are too long")
        yield content and f"/dev/fd/{out}"
    finally:
        os.close(out)
