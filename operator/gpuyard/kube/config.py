"""Finds the cluster and its credentials as kubectl does."""

import math
import os
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import yaml

from gpuyard.kube import contexts, credentials
from gpuyard.kube.errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60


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
        return (
            _from_files(self.kubeconfig, self.context, attended=False) if self.kubeconfig else _in_cluster()
        )

    def ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(
                cadata=self.ca.decode("ascii", "ignore") if self.ca else None
            )
            if self.identity:
                with _readable(self.identity) as certificate, _readable(self.identity) as key:
                    context.load_cert_chain(certificate, key)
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
        return _from_files(str(kubeconfig), context, attended=sys.stderr.isatty())
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if _usable(paths):
        return _from_files(paths, context, attended=sys.stderr.isatty())
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster()
    raise ConfigError(
        f"no cluster found: no kubeconfig at {paths}; pass --kubeconfig or run `gpuyard sandbox up`"
    )


def _usable(paths: str) -> list[str]:
    # Path.expanduser raises for a user without a home.
    files = [Path(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]
    return [str(file.absolute()) for file in files if file.is_file() and file.stat().st_size]


def _from_files(paths: str, context: str | None, *, attended: bool) -> Config:
    files = _usable(paths)
    if not files:
        raise ConfigError(f"kubeconfig {paths} is empty or missing")
    try:
        chosen = contexts.choose(files, context)
        cluster, proof = chosen.cluster, credentials.of(chosen, attended=attended)
        return Config(
            server=chosen.server,
            namespace=chosen.namespace,
            authorization=proof.authorization,
            ca=chosen.ca(),
            identity=proof.identity,
            impersonation=credentials.impersonation(chosen.user.fields),
            insecure=bool(cluster.fields.get("insecure-skip-tls-verify")),
            tls_server_name=cluster.fields.get("tls-server-name"),
            proxy=cluster.fields.get("proxy-url"),
            kubeconfig=os.pathsep.join(files),
            context=chosen.name,
            expires=max(proof.expires - 10, time.time() + 1)
            if proof.expires
            else time.time() + _REREAD_SECONDS,
        )
    except (yaml.YAMLError, OSError, ValueError) as error:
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
            ca=ca.read_bytes(),
            expires=time.time() + _REREAD_SECONDS,
        )
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use the pod's ServiceAccount: {error}") from error


@contextmanager
def _readable(content: bytes) -> Iterator[str]:
    """A path to read it from once. The ssl module takes keys only by path, and no disk may be writable."""
    out, into = os.pipe()
    try:
        with open(into, "wb", buffering=0) as pipe:
            os.set_blocking(into, False)
            if pipe.write(content) != len(content):
                raise ValueError(f"a client certificate and key of {len(content)} bytes are too long")
        yield f"/dev/fd/{out}"
    finally:
        os.close(out)
