"""Snapshots of the sandbox's etcd, and restoring them the way Kubernetes says to: with everything stopped."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import urllib.request
from contextlib import suppress

_CLIENTS = ("kubelets", "kube-scheduler", "kube-controller-manager")


class Etcd:
    def __init__(self, sandbox):
        self._sandbox, self._processes, self._folder = sandbox, sandbox.processes, sandbox.directory
        self._flags = dict(flag.partition("=")[::2] for flag in self._processes.command("etcd")[1:])
        self._url, self._file = self._flags["--advertise-client-urls"], self._folder / "snapshot.db"
        self._tls = {name: self._flags[f"--{name}-file"] for name in ("trusted-ca", "cert", "key")}

    def snapshot(self):
        ca, cert, key = self._tls.values()
        access = f"--endpoints={self._url}", f"--cacert={ca}", f"--cert={cert}", f"--key={key}"
        self._run("etcdctl", *access, "snapshot", "save", self._file)

    def restore(self, *, bump):
        """With `bump`, as `--bump-revision --mark-compacted`. This etcd may lack those, so writes do it."""
        for name in (*_CLIENTS, "kube-apiserver"):
            self._processes.stop(name)
        last = self._put()
        self._processes.stop("etcd")
        shutil.rmtree(self._flags["--data-dir"])
        member = ("--data-dir", "--initial-cluster", "--initial-advertise-peer-urls")
        tool = "etcdutl" if self._beside_etcd("etcdutl").exists() else "etcdctl"
        self._run(tool, "snapshot", "restore", self._file, *(f"{key}={self._flags[key]}" for key in member))
        self._processes.start_again("etcd")
        revision = self._sandbox.wait("etcd", self._put)
        assert revision < last
        if bump:
            while revision < last + 10:
                revision = self._put()
            self._call("compaction", revision=revision)
        self._sandbox.start_api_server()
        for name in _CLIENTS:
            self._processes.start_again(name)

    def advance(self, revisions):
        """What the other writers of a busy cluster do."""
        for _ in range(revisions):
            self._put()

    def _put(self):
        with suppress(OSError):
            return int(self._call("put", key=base64.b64encode(b"/filler").decode())["header"]["revision"])

    def _call(self, verb, **body):
        ca, cert, key = self._tls.values()
        tls = ssl.create_default_context(cafile=ca)
        tls.load_cert_chain(cert, key)
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        with direct.open(f"{self._url}/v3/kv/{verb}", json.dumps(body).encode(), timeout=10) as reply:
            return json.load(reply)

    def _beside_etcd(self, tool):
        return self._sandbox.binaries["etcd"].with_name(tool)

    def _run(self, tool, *arguments):
        env = {key: value for key, value in os.environ.items() if not key.startswith("ETCD")}
        done = subprocess.run([self._beside_etcd(tool), *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
